"""From uploaded bytes to stored rasters, arranged into tiles."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Generic, Literal, TypeVar
from unicodedata import normalize

from sqlalchemy.exc import SQLAlchemyError

from tilescore.datasets.archives import MAX_ENTRIES, is_archive, members
from tilescore.datasets.layout import arrange, find_table
from tilescore.datasets.metadata import TileMetadata
from tilescore.datasets.names import extension
from tilescore.datasets.recognition import HEAD_BYTES, SHARED_EXTENSIONS
from tilescore.datasets.tiles_csv import read_table
from tilescore.errors import InvalidInput, InvalidLayout, NotARaster, TooLarge
from tilescore.rasters import Header, read_header
from tilescore.service.context import Service
from tilescore.service.settings import Settings
from tilescore.service.sidecars import refuse_sidecar
from tilescore.service.storage import garbage
from tilescore.service.storage.store import digest_of

NamedFile = tuple[str, BinaryIO]
Key = TypeVar("Key")

FLUSH_BYTES = 16 << 20
"""How much of an upload is held in memory."""
UNUSED_SECONDS = 600
"""How long the rasters of a refused upload are kept, as a mended one tends to follow."""


@dataclass(frozen=True)
class Stored:
    """A raster in the store."""

    digest: str
    header: Header

    @classmethod
    def load(cls, digest: str, header: str) -> "Stored":
        """From the columns of a `StoredLayer`."""
        return cls(digest, Header.model_validate_json(header))

    def columns(self) -> dict[str, str]:
        """As the columns of a `StoredLayer`."""
        return {"digest": self.digest, "header": self.header.model_dump_json()}


Layers = dict[str, Stored]


@dataclass
class Upload:
    """What one request brought."""

    tiles: dict[str, Layers] = field(default_factory=dict)
    metadata: dict[str, TileMetadata] = field(default_factory=dict)


def headers(layers: Mapping[str, Stored]) -> dict[str, Header]:
    """Each layer's header."""
    return {layer: raster.header for layer, raster in layers.items()}


def digests_of(tiles: Mapping[str, Layers]) -> set[str]:
    """The rasters of those tiles."""
    return {raster.digest for layers in tiles.values() for raster in layers.values()}


def stored_raster(
    service: Service, tile: str, layer: str, data: bytes
) -> AbstractContextManager[Upload]:
    """Store a body that is one layer of one tile."""
    return stored_layers(service, [(tile, layer, data)])


def stored_archive(service: Service, archive: BinaryIO) -> AbstractContextManager[Upload]:
    """Store an archive whose entries are named exactly `LAYER/TILE`."""

    def entries() -> Iterator[tuple[str, str, bytes]]:
        for name, data in _contents([("", archive)], service.settings):
            layer, _, tile = normalize("NFC", name).partition("/")
            if not tile:
                raise InvalidLayout(
                    "Send a tar or zip archive whose entries are named LAYER/TILE, such as "
                    "prediction/t017. To have files paired with tiles by their names, POST them."
                )
            yield tile, layer, data

    return stored_layers(service, entries())


@contextmanager
def stored_layers(service: Service, layers: Iterable[tuple[str, str, bytes]]) -> Iterator[Upload]:
    """Store each tile's layer as it comes. All are freed again if the block raises."""
    upload, writer = Upload(), _Writer[tuple[str, str]](service)
    headers: dict[tuple[str, str], Header] = {}
    try:
        for tile, layer, data in layers:
            if (tile, layer) in headers:
                raise InvalidLayout(f"The {layer} of tile {tile} comes twice. Send it once.")
            headers[tile, layer] = _header(f"The {layer} of tile {tile}", data)
            writer.add((tile, layer), data)
        for (tile, layer), digest in writer.flush().items():
            upload.tiles.setdefault(tile, {})[layer] = Stored(digest, headers[tile, layer])
        yield upload
    except Exception:
        _discard(service, set(writer.digests.values()))
        raise


@contextmanager
def stored_files(
    service: Service,
    files: Iterable[NamedFile],
    main: Literal["prediction", "reference"],
    kind: str | None = None,
) -> Iterator[Upload]:
    """Store rasters and the contents of archives, and arrange them by their names.

    Only those that are among the upload's tiles when the block ends, without raising, are kept.
    `kind` is the protocol's. It settles what a mask that lies beside a reference is.
    """
    writer = _Writer[str](service)
    kept: set[str] = set()
    try:
        yield (upload := _store_files(service, files, main, kind, writer))
        kept = digests_of(upload.tiles)
    finally:
        _discard(service, set(writer.digests.values()) - kept)


class _Writer(Generic[Key]):
    """Stores rasters some at a time, so that small ones share the wait for the disk."""

    def __init__(self, service: Service) -> None:
        self.digests: dict[Key, str] = {}
        self._store = service.store
        self._pending: dict[Key, bytes] = {}
        self._bytes = 0

    def add(self, key: Key, data: bytes) -> None:
        self._pending[key] = data
        self._bytes += len(data)
        if self._bytes >= FLUSH_BYTES:
            self.flush()

    def flush(self) -> dict[Key, str]:
        try:
            stored = self._store.put(list(self._pending.values()))
        except OSError:
            # Some may have been stored, and only what is listed here is ever freed.
            self.digests |= {key: digest_of(data) for key, data in self._pending.items()}
            raise
        self.digests.update(zip(self._pending, stored, strict=True))
        self._pending, self._bytes = {}, 0
        return self.digests


def _discard(service: Service, digests: set[str]) -> None:
    if digests:
        # The caller is owed the upload's own outcome, and this could only waste some space.
        with suppress(SQLAlchemyError), service.database.write() as session:
            garbage.discard(session, digests, UNUSED_SECONDS)


def _store_files(
    service: Service,
    files: Iterable[NamedFile],
    main: Literal["prediction", "reference"],
    kind: str | None,
    writer: _Writer[str],
) -> Upload:
    upload = Upload()
    headers: dict[str, Header | InvalidInput] = {}
    table: dict[str, bytes] = {}
    heads: dict[str, bytes] = {}
    for name, data in _contents(files, service.settings):
        refuse_sidecar(name, data)
        if name in headers:
            raise InvalidLayout(f"Two files are named {name}. Send each once.")
        if main == "reference" and find_table([*table, name]) == name:
            table = {name: data}
        try:
            headers[name] = _header(name, data)
        except InvalidInput as error:
            # Only the whole list of names tells a broken raster from a stray file.
            headers[name] = error.with_traceback(None)
            if name.lower().endswith((".xml", ".txt", ".csv")):
                heads[name] = data[:HEAD_BYTES]
            continue
        writer.add(name, data)
    digests = writer.flush()

    for data in table.values():
        upload.metadata = read_table(data)
    if table and len(headers) == 1:
        return upload
    contents = _Uploaded(digests.keys(), heads)
    for tile, names in arrange(list(headers), main, contents=contents, kind=kind).items():
        for layer, name in names.items():
            if isinstance(header := headers[name], InvalidInput):
                raise header if extension(name) else _needs_conversion(name)
            upload.tiles.setdefault(tile, {})[layer] = Stored(digests[name], header)
    return upload


@dataclass(frozen=True)
class _Uploaded:
    """What is known of files that GDAL may not open, since they could name others on the server."""

    rasters: Collection[str]
    heads: Mapping[str, bytes]

    def head(self, name: str) -> bytes:
        return self.heads.get(name, b"")

    def opens(self, name: str) -> bool:
        # What may be a tile offline is refused rather than left out.
        return name in self.rasters or name.rpartition(".")[2].lower() in SHARED_EXTENSIONS


def _needs_conversion(name: str) -> NotARaster:
    return NotARaster(
        f"{name} is in no format that the server reads. Send the files with the tilescore command "
        "or the Python client, which convert rasters and leave other files out."
    )


def _contents(files: Iterable[NamedFile], settings: Settings) -> Iterator[tuple[str, bytes]]:
    """Each archive has limits of its own, and these keep many small ones from adding up."""
    limit, count, total = settings.max_raster_size, 0, 0
    for filename, file in files:
        archive = is_archive(file, filename)
        for name, data in members(file) if archive else [(filename, file.read(limit + 1))]:
            if len(data) > limit:
                raise TooLarge(
                    f"{name} is over the limit of {limit:,} bytes. "
                    "Make its reference a scene to cut, as --tile-size does."
                )
            count, total = count + 1, total + len(data)
            if count > MAX_ENTRIES or total > settings.max_upload_size:
                raise TooLarge(
                    f"One request may unpack to {MAX_ENTRIES:,} files and "
                    f"{settings.max_upload_size:,} bytes. Send the tiles in several."
                )
            yield name, data


def _header(name: str, data: bytes) -> Header:
    try:
        return read_header(data)
    except InvalidInput as error:
        refusal = type(error)(f"{name}: {error}")
    # Raised out here so that it keeps no hold on the bytes.
    raise refusal
