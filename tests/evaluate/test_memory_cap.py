"""Files that claim or expand to far more than they hold, read by a process with little memory."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

from tests.evaluate.test_archives import entry, zip_declaring, zipped
from tests.rasters.files import noise, npy, write
from tests.rasters.test_uploads import tiff_declaring

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's RLIMIT_AS")

CAPPED = """
import json, resource, sys
from pathlib import Path
from tilescore.errors import InvalidInput
from tilescore.datasets.archives import members
from tilescore.rasters import SceneFile, Window, read_raster
from tilescore.rasters.scenes import SceneFiles

def scene(path):
    with SceneFiles() as files:
        files.open(SceneFile(path, sealed=True)).window(Window(0, 0, 8, 8))

ways = {
    "tile": lambda path: read_raster(path.read_bytes()),
    "scene": scene,
    "archive": lambda path: list(members(path.open("rb"))),
    "control": lambda path: bytearray(2**27),
}
folder, found = Path(sys.argv[1]), {}
scene(folder / "tile sound")
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26,) * 2)
for path in folder.iterdir():
    try:
        ways[path.name.split()[0]](path)
        found[path.name] = "read"
    except (InvalidInput, MemoryError) as error:
        found[path.name] = f"{type(error).__name__}: {error}"
print(json.dumps(found))
"""


def npy_declaring(*shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def png_declaring(side):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT", b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


RASTERS = {
    "tiff": (tiff_declaring(70_000, 70_000, 32_768 * 3), "TooLarge|NotARaster"),
    "blocks": (tiff_declaring(16, 16, 16_384), "TooLarge"),
    "bands": (tiff_declaring(16, 16, 16, bands=60_000), "TooLarge"),
    "png": (png_declaring(200_000), "TooLarge"),
    "npy": (npy_declaring(200_000, 200_000), "TooLarge"),
    "short": (npy_declaring(8000, 8000), "NotARaster"),
    "npz": (zipped({"a.npy": npy_declaring(8000, 8000)}), "NotARaster"),
    "pfm": (b"Pf\n200000 200000\n-1\n", "TooLarge"),
    "pickle": (npy(np.array([[{}]]), allow_pickle=True), "NotARaster"),
    "pointer": (b'<VRTDataset rasterXSize="90000" rasterYSize="90000"/>', "NotARaster"),
}
FILES = {f"{way} {name}": case for way in ("tile", "scene") for name, case in RASTERS.items()} | {
    "archive large": (zip_declaring(2**29), "TooLarge"),
    "archive understated": (zip_declaring(10), "InvalidLayout"),
    "archive bzip2": (zipped({"a.tif": bytes(2**10)}, zipfile.ZIP_BZIP2), "InvalidLayout"),
    "archive tar": (gzip.compress(entry("a.tif", size=2**29)), "TooLarge"),
    "archive escaping": (zipped({"../a.tif": b"a"}), "InvalidLayout"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capped")
    for name, (data, _) in FILES.items():
        (folder / name).write_bytes(data)
    write(folder / "tile sound", noise(64, 64))
    (folder / "control").touch()
    command = [sys.executable, "-c", CAPPED, folder]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)


def test_the_cap_binds_and_leaves_room_for_a_sound_file(outcomes):
    assert (outcomes["control"], outcomes["tile sound"]) == ("MemoryError: ", "read")


@pytest.mark.parametrize("name", FILES)
def test_each_is_refused_within_64_megabytes(outcomes, name):
    error, _, message = outcomes[name].partition(": ")

    assert error in FILES[name][1].split("|"), message
    assert "memory" not in message.lower()
