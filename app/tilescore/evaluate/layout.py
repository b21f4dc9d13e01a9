"""Arranges the files of a folder or archive into tiles and layers."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

from tilescore.errors import InvalidLayout, listed
from tilescore.evaluate.archives import is_archive, members
from tilescore.evaluate.metadata import TileMetadata
from tilescore.evaluate.names import extension, match, pair, tile_id
from tilescore.evaluate.table import read_table

__all__ = [
    "REFERENCE_LAYERS",
    "ReferenceSet",
    "arrange",
    "attach",
    "attach_files",
    "find_table",
    "is_single",
    "metadata_for",
    "open_predictions",
    "open_references",
    "pair",
    "tile_id",
    "tile_layers",
]

Side = Literal["prediction", "reference"]
T = TypeVar("T")

REFERENCE_LAYERS = frozenset({"reference", "mask", "ortho"})
"""Layers that a prediction never brings: with its own mask it could choose where it is scored."""
_KNOWN_LAYERS = REFERENCE_LAYERS | {"prediction"}
_OTHER_TABLE = re.compile(r"(^|/)tiles\.(xlsx?|ods|numbers|tsv|csv\.csv|csv\.txt)$", re.IGNORECASE)


@dataclass(frozen=True)
class ReferenceSet:
    """The reference side of a benchmark, as files."""

    tiles: dict[str, dict[str, Path]]
    """Each tile's files, by layer."""
    metadata: dict[str, TileMetadata]
    """An entry for every tile, empty where `tiles.csv` has no row."""


@contextmanager
def open_references(path: str | Path) -> Iterator[ReferenceSet]:
    """The references in a file, folder or archive. An archive's files last until the block ends."""
    with _opened(Path(path), "reference") as (tiles, table):
        rows = read_table(table.read_bytes()) if table else {}
        yield ReferenceSet(tiles, metadata_for(tiles, rows))


@contextmanager
def open_predictions(path: str | Path) -> Iterator[dict[str, dict[str, Path]]]:
    """Each tile's files by layer, from a file, folder or archive."""
    with _opened(Path(path), "prediction") as (tiles, _):
        yield tiles


def tile_layers(prediction: Mapping[str, T], reference: Mapping[str, T]) -> dict[str, T]:
    """Both sides' layers of one tile. The prediction's side replaces none of the reference's."""
    own = {name: layer for name, layer in prediction.items() if name not in REFERENCE_LAYERS}
    return {**own, **reference}


def layer_warnings(references: Mapping[str, Collection[str]], read: Collection[str]) -> list[str]:
    """Layers of the references that may be meant to limit the scored pixels, and do not."""
    warnings = []
    found = {layer for layers in references.values() for layer in layers}
    if idle := sorted(found - {*read, *REFERENCE_LAYERS, "prediction"}):
        warnings.append(
            f"No metric reads the layer {listed(idle)}. If it marks valid pixels, call it mask."
        )
    if "mask" in found and (
        bare := [tile for tile, own in references.items() if "mask" not in own]
    ):
        warnings.append(f"Other tiles have a mask, but these are scored whole: {listed(bare)}.")
    return warnings


def arrange(
    names: Collection[str], main: Side, *, packed: bool = True
) -> dict[str, dict[str, str]]:
    """File names by layer, for each tile in order of id.

    `names` are relative, with `/`. When they come `packed`, as from an archive, a folder that
    holds them all is not part of any id.
    """
    if main == "reference" and not find_table(names):
        _refuse_other_tables(names)
    files = {name: name.split("/") for name in _rasters(names)}
    if not files:
        raise InvalidLayout(
            f"There are no {main} rasters. Give a file such as .tif, .npy or .png for each tile."
        )
    wrapped = len({parts[0] for parts in files.values()}) == 1 and min(map(len, files.values())) > 1
    inner = {name: parts[1:] for name, parts in files.items()}
    if wrapped and (main in _folders(inner) or (packed and main not in _folders(files))):
        files = inner
    folders = _folders(files)
    if main not in folders:
        if misplaced := sorted(folders & _KNOWN_LAYERS):
            swapped = main == "prediction" and "reference" in misplaced
            raise InvalidLayout(
                f"The {main}s' side has {'/, '.join(misplaced)}/ but no {main}/ folder. "
                + "Are the two sides swapped? The prediction comes first. " * swapped
                + f"Put the {main}s in one, or give the folder that holds only them."
            )
        files = {name: [main, *parts] for name, parts in files.items()}
    foreign = REFERENCE_LAYERS if main == "prediction" else {"prediction"}
    layers: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, (folder, *below) in files.items():
        if below and (layer := _layer(folder)) not in foreign:
            layers[layer][tile_id("/".join(below))].append(name)
    _refuse_duplicates(names for layer in layers.values() for names in layer.values())
    tiles: dict[str, dict[str, str]] = {
        tile: {main: found[0]} for tile, found in sorted(layers.pop(main).items())
    }
    for layer, found in layers.items():
        # A case folder's other layers may cover tiles that have no prediction.
        paired = (
            attach_files(layer, found, tiles, f"{layer}/")
            if main == "reference"
            else match(found, tiles)
        )
        for name, tile in paired.items():
            tiles[tile][layer] = found[name][0]
    return tiles


def find_table(names: Iterable[str]) -> str | None:
    """The name of the `tiles.csv` nearest the top, if there is one."""
    tables = [n for n in names if n.lower().rpartition("/")[2] == "tiles.csv" and not _is_junk(n)]
    return min(tables, key=lambda name: (name.count("/"), name), default=None)


def metadata_for(
    tiles: Collection[str], rows: Mapping[str, TileMetadata]
) -> dict[str, TileMetadata]:
    """Every tile's metadata, given the rows of `tiles.csv`."""
    paired = attach(rows, tiles, "rows of tiles.csv")
    return dict.fromkeys(tiles, TileMetadata()) | {tile: rows[n] for n, tile in paired.items()}


def attach(names: Collection[str], tiles: Collection[str], what: str) -> dict[str, str]:
    """Pairs things that go with tiles. Spare ones are harmless only when no tile goes without."""
    paired = match(names, tiles)
    if len(paired) < min(len(names), len(tiles)):
        raise InvalidLayout(
            f"These {what} belong to no tile: {listed(n for n in names if n not in paired)}; and "
            f"these tiles have none: {listed(sorted(set(tiles) - set(paired.values())))}. "
            "Make the names agree (spreadsheets drop leading zeros), or remove the spare ones."
        )
    return paired


def attach_files(
    layer: str, names: Collection[str], tiles: Collection[str], folder: str
) -> dict[str, str]:
    """Pairs a layer's files with tiles. A scene's only ortho is seldom named like its terrain."""
    if layer == "ortho" and len(names) == len(tiles) == 1:
        return dict(zip(names, tiles, strict=True))
    return attach(names, tiles, f"files in {folder}")


def _refuse_other_tables(names: Iterable[str]) -> None:
    """Left unread, one would change scores: it holds pixel sizes and scenes."""
    for name in names:
        if _OTHER_TABLE.search(name) and not _is_junk(name):
            raise InvalidLayout(
                f'{name} would not be read. Save it as tiles.csv ("CSV UTF-8"), or remove it.'
            )


def _refuse_duplicates(groups: Iterable[list[str]]) -> None:
    if clashes := sorted(" and ".join(sorted(names)) for names in groups if len(names) > 1):
        raise InvalidLayout(
            f"These files give the same tile twice: {listed(clashes)}. Keep one of each."
        )


def _is_junk(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def _rasters(names: Iterable[str]) -> list[str]:
    """The names of rasters. A detached label counts only when its data is not among them."""
    rasters = [name for name in names if extension(name) and not _is_junk(name)]
    if len(set(rasters)) < len(rasters):
        copies = defaultdict(list)
        for name in rasters:
            copies[name].append(name)
        _refuse_duplicates(copies.values())
    data = {tile_id(name) for name in rasters if extension(name) != "lbl"}
    return [name for name in rasters if extension(name) != "lbl" or tile_id(name) not in data]


def _layer(folder: str) -> str:
    """A folder's layer: `Masks` is `mask`, and names of the user's own are kept as they are."""
    known = folder.lower().removesuffix("s")
    return known if known in _KNOWN_LAYERS else unicodedata.normalize("NFC", folder)


def _folders(files: Mapping[str, list[str]]) -> set[str]:
    return {_layer(folder) for folder in {parts[0] for parts in files.values() if len(parts) > 1}}


@contextmanager
def _opened(path: Path, main: Side) -> Iterator[tuple[dict[str, dict[str, Path]], Path | None]]:
    """The tiles at a path, and their table."""
    path = path.expanduser()
    if path.is_dir():
        yield _in_folder(path, main, packed=False)
    elif is_single(path):
        yield {tile_id(path.name): {main: path}}, None
    else:
        with TemporaryDirectory(prefix="tilescore-") as folder:
            _unpack(path, Path(folder))
            yield _in_folder(Path(folder), main, packed=True)


def is_single(path: Path) -> bool:
    """Whether a path is one raster, rather than a folder or an archive."""
    if (path := path.expanduser()).is_dir():
        return False
    try:
        with path.open("rb") as file:
            return not is_archive(file, path.name)
    except OSError as error:
        raise InvalidLayout(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def _unpack(archive: Path, folder: Path) -> None:
    with archive.open("rb") as file:
        for name, data in members(file):
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as target:
                    target.write(data)
            except OSError as error:
                raise InvalidLayout(
                    f"{name} cannot be unpacked from {archive}: {error.strerror}. "
                    "Unpack the archive yourself, and give its folder."
                ) from None


def _in_folder(
    folder: Path, main: Side, packed: bool
) -> tuple[dict[str, dict[str, Path]], Path | None]:
    try:
        names = list(_walk(str(folder), "", frozenset({os.path.realpath(folder)})))
    except OSError as error:
        raise InvalidLayout(f"{error.filename} cannot be read: {error.strerror}.") from None
    tiles = {
        tile: {layer: folder / name for layer, name in layers.items()}
        for tile, layers in arrange(names, main, packed=packed).items()
    }
    table = find_table(names)
    return tiles, folder / table if table else None


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Relative names of all files. Links to folders are followed, unless they make a loop."""
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not _is_junk(entry.name)]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real := os.path.realpath(entry)) not in ancestors:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
