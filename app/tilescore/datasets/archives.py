"""Reads zip and tar archives that nobody vouches for."""

import bz2
import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, BinaryIO, cast

from tilescore.errors import InvalidInput, InvalidLayout, TooLarge

MAX_ENTRIES = 100_000
MAX_MEMBER_BYTES = 2**30
MAX_NAME_LENGTH = 1024
FREE_EXPANSION_BYTES = 2**28
"""Any archive may unpack to this much, plus `MAX_EXPANSION` times its own size."""
MAX_EXPANSION = 200

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSIONS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)
_TAR_HEADER_BYTES = 2**16


def is_archive(file: BinaryIO, name: str = "") -> bool:
    """Whether a seekable file is a zip or tar archive, and not one raster. Rewinds it.

    An NPZ file is a zip too: its `name` tells, and without one the way NumPy writes it.
    """
    head = _head(file)
    if not head.startswith(_ZIP):
        return head.startswith(tuple(_COMPRESSIONS)) or head[257:262] == b"ustar"
    if name.lower().endswith((".npz", ".zip")):
        return name.lower().endswith(".zip")
    # NumPy leaves the date unset and forces zip64, in the first entry as in all.
    first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    undated, zip64 = head[10:14] == b"\0\0\x21\0", head[30 + len(first) :].startswith(b"\x01\0")
    return not (first.endswith(b".npy") and undated and zip64)


def members(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Each file's relative name, with `/`, and content. One is in memory at a time."""
    limits = _Limits(file.seek(0, 2))
    head = _head(file)
    try:
        yield from _zip(file, limits) if head.startswith(_ZIP) else _tar(file, head, limits)
    except InvalidInput:
        raise
    except _DAMAGE as error:
        raise InvalidLayout(
            f"The archive is truncated, damaged or not a zip or tar file ({error}). Pack it again."
        ) from None


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(512)
    file.seek(0)
    return head


class _Limits:
    """Admits an archive's entries one by one, from what they declare."""

    def __init__(self, archive_bytes: int) -> None:
        self.allowed = FREE_EXPANSION_BYTES + MAX_EXPANSION * archive_bytes
        self.entries = 0
        self.total = 0
        self.names: set[str] = set()

    def admit(self, name: str, size: int, kind: str) -> str | None:
        """The clean name of a file, or None for a folder."""
        self.entries += 1
        if self.entries > MAX_ENTRIES:
            raise TooLarge(
                f"The archive has over {MAX_ENTRIES:,} entries. Give it unpacked, as a folder."
            )
        parts = name.replace("\\", "/").split("/")
        escapes = ".." in parts or (name and not parts[0]) or parts[0][1:2] == ":"
        if escapes or _has_controls(name) or len(name) > MAX_NAME_LENGTH:
            raise InvalidLayout(
                f"The archive's entry {name[:200]!r} is not a plain relative name in UTF-8. "
                "Pack the files from inside their folder."
            )
        if kind == "folder":
            return None
        if kind != "file":
            raise InvalidLayout(
                f"The archive's entry {name} is a link or a device. Pack the files themselves, "
                "as `tar --dereference --hard-dereference` does."
            )
        if size > MAX_MEMBER_BYTES:
            raise TooLarge(f"{name} is over {MAX_MEMBER_BYTES >> 20:,} MiB. Give it unpacked.")
        self.total += size
        self.check(self.total)
        clean = "/".join(part for part in parts if part not in ("", "."))
        if clean in self.names:
            raise InvalidLayout(
                f"The archive holds {clean} twice. Pack it again, with one of them."
            )
        self.names.add(clean)
        return clean

    def check(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > self.allowed:
            raise TooLarge(
                f"The archive unpacks to over {self.allowed >> 20:,} MiB, the limit for its size. "
                "Use a folder, or pack it without compression."
            )


def _has_controls(name: str) -> bool:
    """Control characters, or the surrogates that stand for bytes that are not UTF-8."""
    return any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in name)


def _zip(file: BinaryIO, limits: _Limits) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        admitted = [(_admit_zip_entry(entry, limits), entry) for entry in archive.infolist()]
        for name, entry in admitted:
            if name:
                with archive.open(entry) as member:
                    # Without a size, zipfile inflates all that is there before it cuts it short.
                    yield name, member.read(entry.file_size)


def _admit_zip_entry(entry: zipfile.ZipInfo, limits: _Limits) -> str | None:
    name = entry.filename
    if not entry.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    # zipfile cannot bound what the other methods inflate to.
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidLayout(
            f"{name!r} is encrypted, or compressed with another method than deflate. "
            "Pack it as a plain zip or as tar.gz."
        )
    link = stat.S_ISLNK(entry.external_attr >> 16)
    kind = "link" if link else "folder" if name.endswith(("/", "\\")) else "file"
    return limits.admit(name, entry.file_size, kind)


class _TarStream:
    """Bounds what tarfile reads: it trusts the sizes of long names and extended headers."""

    def __init__(self, stream: IO[bytes], limits: _Limits) -> None:
        self.stream, self.limits = stream, limits
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _TAR_HEADER_BYTES:
            raise tarfile.ReadError("an entry's header is too long")
        self.limits.check(self.tell() + size)
        return self.stream.read(size)


def _tar(file: BinaryIO, head: bytes, limits: _Limits) -> Iterator[tuple[str, bytes]]:
    opener = next((o for magic, o in _COMPRESSIONS.items() if head.startswith(magic)), None)
    stream: IO[bytes] = opener(file) if opener else file
    headers = _TarStream(stream, limits)
    with tarfile.open(fileobj=cast(IO[bytes], headers), mode="r:", encoding="utf-8") as archive:
        for entry in archive:
            plain = entry.isreg() and not entry.issparse()
            kind = "folder" if entry.isdir() else "file" if plain else "link"
            if entry.size < 0:
                raise tarfile.ReadError(f"{entry.name!r} has a negative size")
            if name := limits.admit(entry.name, entry.size, kind):
                stream.seek(entry.offset_data)
                if len(data := stream.read(entry.size)) < entry.size:
                    raise EOFError(f"{name} is cut short")
                yield name, data
        # tarfile takes a cut or a bad header for the end. Reading on checks gzip's checksum, too.
        if stream.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it has no end marker")
        while rest := headers.read(_TAR_HEADER_BYTES):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("data follows its end marker")
