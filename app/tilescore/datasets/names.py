"""Tile ids: how file names give them, and how two sides' ids pair up."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from tilescore.datasets.companions import marks_valid_pixels, masks_beside, several_kinds
from tilescore.datasets.pairing import match
from tilescore.errors import InvalidLayout, listed

RASTER_EXTENSIONS = frozenset(
    """tif tiff gtif gtiff geotiff cog png jpg jpeg npy npz pfm
    jp2 j2k img lbl cub vic vrt asc hgt dem dt0 dt1 dt2 bil bip bsq flt grd nc h5 hdf5
    bmp gif pgm ppm pnm webp exr mat tga ers hdf he5 nc4 grib""".split()  # noqa: SIM905
)
"""Known without loading GDAL: the usual ones, and those that its list of drivers leaves out."""

_CUT_ID = re.compile(r"(.+)__r\d{5,}_c\d{5,}(\D.*)?")


def extension(name: str) -> str:
    """The raster extension of a file's name, in lower case, or "" if it has none."""
    stem, _, ending = name.rpartition(".")
    return ending.lower() if stem and ending.lower() in RASTER_EXTENSIONS else ""


def tile_id(relative_name: str) -> str:
    """The id of a file below its layer's folder: no extension, and `__` for `/`."""
    ending = extension(relative_name)
    return normal_id(relative_name[: -len(ending) - 1] if ending else relative_name)


def normal_id(stem: str) -> str:
    """The id of a file whose extension is gone already."""
    return unicodedata.normalize("NFC", stem).replace("\\", "/").replace("/", "__")


def cut_id(scene: str, row: int, column: int) -> str:
    """The id of the tile, or block, that starts at this pixel of a scene."""
    return f"{scene}__r{row:05}_c{column:05}"


def source_of(tile: str) -> str | None:
    """The scene that a tile is named after, if it was cut from one."""
    return parts[1] if (parts := _CUT_ID.fullmatch(tile)) else None


def is_cut_from(name: str, sources: Collection[str]) -> bool:
    """Whether a file is named after a tile of one of these scenes, rather than a whole one."""
    return source_of(name) in sources and name not in sources


def pair(
    prediction_ids: Iterable[str], reference_ids: Iterable[str], kind: str | None = None
) -> dict[str, str]:
    """The reference's id for each prediction's. References without a prediction are left out.

    So are a model's own masks of valid pixels. `kind` is the protocol's, if it is known.
    """
    predictions, references = dict.fromkeys(prediction_ids), dict.fromkeys(reference_ids)
    if not predictions.keys() <= references.keys():
        for mask, tile in masks_beside(predictions).items():
            if mask not in references and marks_valid_pixels(mask, tile, kind):
                del predictions[mask]
    pairs = match(predictions, references)
    if extra := sorted(name for name in predictions if name not in pairs):
        raise InvalidLayout(
            f"No reference has the name of these predictions: {listed(extra)}. "
            + _remedy(predictions, references)
        )
    return pairs


def _remedy(predictions: Iterable[str], references: Iterable[str]) -> str:
    for side, names in (("references", references), ("predictions", predictions)):
        if kinds := several_kinds(names):
            return (
                f"The {side} hold several kinds of file for one frame: {kinds}. "
                "Keep only the kind that is to be scored."
            )
    return (
        f"Name each after the tile that it predicts, such as {listed(sorted(references), 3)}, "
        "and not by its place in a list. Remove any file that predicts none of them."
    )
