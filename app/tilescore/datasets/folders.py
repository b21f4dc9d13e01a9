"""Opens a side that is on disk: a file, a folder or an archive."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tilescore.datasets.archives import is_archive, members
from tilescore.datasets.layout import Side, arrange, find_table, metadata_for
from tilescore.datasets.metadata import TileMetadata
from tilescore.datasets.recognition import HEAD_BYTES, is_junk, single_id
from tilescore.datasets.tiles_csv import read_table
from tilescore.errors import InvalidInput, InvalidLayout, NotARaster


@dataclass(frozen=True)
class ReferenceSet:
    """The reference side of a benchmark, as files."""

    tiles: dict[str, dict[str, Path]]
    """Each tile's files, by layer."""
    metadata: dict[str, TileMetadata]
    """An entry for every tile, empty where `tiles.csv` has no row."""


@contextmanager
def open_references(path: str | Path, kind: str | None = None) -> Iterator[ReferenceSet]:
    """The references in a file, folder or archive. An archive's files last until the block ends.

    `kind` is the protocol's. It settles what a mask that lies beside a reference is.
    """
    with _opened(Path(path), "reference", kind) as (tiles, table):
        rows = read_table(table.read_bytes()) if table else {}
        yield ReferenceSet(tiles, metadata_for(tiles, rows))


@contextmanager
def open_predictions(path: str | Path) -> Iterator[dict[str, dict[str, Path]]]:
    """Each tile's files by layer, from a file, folder or archive."""
    with _opened(Path(path), "prediction") as (tiles, _):
        yield tiles


@contextmanager
def _opened(
    path: Path, main: Side, kind: str | None = None
) -> Iterator[tuple[dict[str, dict[str, Path]], Path | None]]:
    """The tiles at a path, and their table."""
    path = path.expanduser()
    if path.is_dir():
        yield _in_folder(path, main, kind, packed=False)
    elif is_single(path):
        yield {single_id(path.name): {main: path}}, None
    else:
        with TemporaryDirectory(prefix="tilescore-") as folder:
            _unpack(path, Path(folder))
            yield _in_folder(Path(folder), main, kind, packed=True)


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


@dataclass(frozen=True)
class _OnDisk:
    folder: Path

    def head(self, name: str) -> bytes:
        if not (path := self.folder / name).is_file():  # Reading a pipe would never end.
            return b""
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)

    def opens(self, name: str) -> bool:
        if not self.head(name):
            return False
        from tilescore.rasters import read_header

        try:
            read_header(self.folder / name)
        except InvalidInput as error:
            return not isinstance(error, NotARaster)
        return True


def _in_folder(
    folder: Path, main: Side, kind: str | None, packed: bool
) -> tuple[dict[str, dict[str, Path]], Path | None]:
    try:
        names = list(_walk(str(folder), "", frozenset({os.path.realpath(folder)})))
        arranged = arrange(names, main, packed=packed, contents=_OnDisk(folder), kind=kind)
    except OSError as error:
        raise InvalidLayout(f"{error.filename} cannot be read: {error.strerror}.") from None
    tiles = {
        tile: {layer: folder / name for layer, name in layers.items()}
        for tile, layers in arranged.items()
    }
    table = find_table(names)
    return tiles, folder / table if table else None


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Relative names of all files. Links to folders are followed, unless they make a loop."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_junk(entry.name)]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real := os.path.realpath(entry)) not in ancestors:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
