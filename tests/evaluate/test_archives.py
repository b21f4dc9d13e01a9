import gzip
import io
import stat
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest

from tests.rasters.files import noise, npy, npz
from tilescore.datasets import archives
from tilescore.datasets.archives import is_archive, members
from tilescore.errors import InvalidLayout, TooLarge


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(data), **fields}.items():
        setattr(info, key, value)
    return info.tobuf() + data + bytes(-len(data) % 512)


def tarred(files):
    return b"".join(entry(name, data) for name, data in files.items()) + bytes(1024)


def gzipped(files):
    return gzip.compress(tarred(files), 1)


def unpack(data):
    return dict(members(io.BytesIO(data)))


packings = pytest.mark.parametrize("pack", [zipped, tarred, gzipped])


@packings
def test_names_come_out_clean(pack):
    data = pack({"./a.tif": b"1", "s\\é.tif": b"22", "empty": b""})

    assert is_archive(io.BytesIO(data))
    assert unpack(data) == {"a.tif": b"1", "s/é.tif": b"22", "empty": b""}


def test_zip_names_in_undeclared_utf8():
    assert list(unpack(zipped({"XX.tif": b""}).replace(b"XX", "é".encode()))) == ["é.tif"]


def test_an_npz_is_a_raster_and_a_zip_of_one_npy_is_an_archive():
    assert is_archive(io.BytesIO(zipped({"a.npy": npy(noise(2, 2))})))
    for data in npz(a=noise(2, 2)), npz(np.savez_compressed, a=noise(2, 2)), npy(noise(2, 2)), b"":
        assert not is_archive(io.BytesIO(data))


@packings
@pytest.mark.parametrize("name", ["../a.tif", "s/../../a", "/a.tif", "..\\a", "C:\\a", "a\n.tif"])
def test_names_cannot_escape(pack, name):
    with pytest.raises(InvalidLayout, match="plain relative name"):
        unpack(pack({name: b""}))


def test_links_are_refused():
    link = zipfile.ZipInfo("a.tif")
    link.external_attr = stat.S_IFLNK << 16
    kinds = tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE

    for data in zipped({link: b"b"}), *(entry("a.tif", type=kind, linkname="b") for kind in kinds):
        with pytest.raises(InvalidLayout, match="link"):
            unpack(data)


@packings
def test_a_name_given_twice_is_refused(pack):
    with pytest.raises(InvalidLayout, match="twice"):
        unpack(pack({"a.tif": b"1", "./a.tif": b"2"}))


@packings
def test_every_truncation_is_refused(pack):
    data = pack({"a.npy": npy(noise(12, 8)), "b.npy": npy(noise(9, 9))})

    for kept in range(256, len(data) - (1023 if pack is tarred else 0), 64):
        with pytest.raises(InvalidLayout, match="truncated"):
            unpack(data[:kept])


@packings
def test_entries_are_counted(pack, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 3)

    with pytest.raises(TooLarge, match="over 3 entries"):
        unpack(pack(dict.fromkeys("abcd", b"")))


def zip_declaring(size):
    data = bytearray(zipped({"a.tif": bytes(2**24)}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: zip_declaring(2**29), TooLarge),
        (lambda: zip_declaring(10), InvalidLayout),
        (lambda: zipped({"a.tif": bytes(2**10)}, zipfile.ZIP_BZIP2), InvalidLayout),
        (lambda: gzip.compress(entry("a.tif", size=2**29)), TooLarge),
        (lambda: gzip.compress(entry("x", bytes(2**24), type=tarfile.XHDTYPE), 1), InvalidLayout),
    ],
    ids=["zip", "understated zip", "bzip2 in zip", "tar", "tar header"],
)
def test_expansion_is_refused_before_it_takes_memory(make, error):
    data = make()

    tracemalloc.start()
    try:
        with pytest.raises(error):
            unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()
