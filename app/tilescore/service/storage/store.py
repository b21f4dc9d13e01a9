"""Rasters, kept under the SHA-256 of their bytes."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname
from uuid import uuid4

from tilescore.errors import InvalidInput

T = TypeVar("T")
R = TypeVar("R")

PARTIAL_SECONDS = 86_400
_THREADS = ThreadPoolExecutor(16, thread_name_prefix="store")


class Store(Protocol):
    """Where rasters live. A failure is an `OSError`."""

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        """Store each blob, and return their digests once all would survive a power cut."""

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        """The blobs of those digests, in order. All of them may be in memory at once."""

    def has(self, digest: str) -> bool:
        """Whether the blob is there."""

    def delete(self, digests: Sequence[str]) -> None:
        """Erase those blobs that are there. Only `freeing.collect` knows when that is safe."""

    def check(self) -> None:
        """Raise unless the store can be used."""

    def tidy(self) -> None:
        """Remove what killed writers left in part."""


def digest_of(blob: bytes) -> str:
    """The name that a blob is kept under."""
    return sha256(blob).hexdigest()


def open_store(url: str) -> Store:
    """The store at a folder's path, a `file://` URL or an `s3://` URL."""
    if "://" not in url:
        return FolderStore(Path(url))
    if (parts := urlsplit(url)).scheme == "file" and parts.netloc in ("", "localhost"):
        return FolderStore(Path(url2pathname(parts.path)))
    if parts.scheme == "s3" and parts.netloc and "@" not in parts.netloc and not parts.query:
        from tilescore.service.storage.s3 import BucketStore

        return BucketStore(parts.netloc, parts.path.strip("/"))
    raise InvalidInput(
        "TILESCORE_STORAGE_URL must be a folder's path, a file:/// URL or s3://BUCKET/PREFIX. "
        "An S3 endpoint and its keys go in the AWS_ variables."
    )


class FolderStore:
    """A store in a local folder or a shared volume, safe for any number of processes."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.incoming = self.root / "incoming"
        self.incoming.mkdir(parents=True, exist_ok=True)
        for prefix in range(256):
            (self.root / f"{prefix:02x}").mkdir(exist_ok=True)
        sync_folder(self.root)
        sync_folder(self.root.parent)

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        digests = together(self._put, blobs)
        # Also for blobs that were there: another process may have yet to sync their names.
        together(sync_folder, [self.root / prefix for prefix in {own[:2] for own in digests}])
        return digests

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        return (self._path(digest).read_bytes() for digest in digests)

    def has(self, digest: str) -> bool:
        return self._path(digest).exists()

    def delete(self, digests: Sequence[str]) -> None:
        self.check()  # On a volume that is not mounted, every file would seem to be gone.
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)

    def check(self) -> None:
        if not os.access(self.incoming, os.W_OK):
            raise OSError(f"{self.root} cannot be written to")

    def tidy(self) -> None:
        for partial in self.incoming.iterdir():
            with suppress(FileNotFoundError):
                if partial.stat().st_mtime < time.time() - PARTIAL_SECONDS:
                    partial.unlink()

    def _path(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def _put(self, blob: bytes) -> str:
        """A file gets its name only once it is whole, so a name is always to be trusted."""
        digest = digest_of(blob)
        if (path := self._path(digest)).exists():
            return digest
        partial = self.incoming / uuid4().hex
        try:
            with partial.open("wb") as file:
                file.write(blob)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        return digest


def together(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Each item's result. Disks and buckets make a caller wait, and many can wait at once."""
    return list((_THREADS.map if len(items) > 1 else map)(call, items))


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
