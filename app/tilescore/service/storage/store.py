"""What any store of rasters does. Each is kept under the SHA-256 of its bytes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MARKER = "store-id"
"""The file that says whose store this is. It is not hidden, so that any copy takes it along."""
THREADS = 16
_POOL = ThreadPoolExecutor(THREADS, thread_name_prefix="store")


class StorageOutage(OSError):
    """The store as a whole cannot be used just now, whichever raster is asked for."""


class DamagedRaster(OSError):
    """A stored raster no longer has the hash that it is kept under."""


class Store(Protocol):
    """Where rasters live. A failure is an `OSError`."""

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        """Store each blob, and return their digests once all would survive a power cut.

        A damaged copy is replaced.
        """

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        """The blobs of those digests, in order, each checked against its digest.

        All of them may be in memory at once.
        """

    def has(self, digest: str) -> bool:
        """Whether the blob is there, sound or not."""

    def delete(self, digests: Sequence[str]) -> None:
        """Erase those blobs that are there. Only `garbage.collect` knows when that is safe."""

    def check(self) -> None:
        """Raise unless the store can be used."""

    def tidy(self) -> None:
        """Remove what killed writers left in part."""


class Backend(Store, Protocol):
    """A folder or a bucket. Opening one writes nothing."""

    marker_cache_seconds: float
    """How long a marker that was read may be relied on."""

    def read_marker(self, *, patient: bool) -> str | None:
        """The id in the marker, if there is one. A `patient` call waits for a busy store."""

    def write_marker(self, store_id: str) -> None:
        """Give the store that id."""

    def prepare(self) -> None:
        """Make whatever `put` needs."""

    def is_empty(self) -> bool:
        """Whether it holds no raster."""


def digest_of(blob: bytes) -> str:
    """The name that a blob is kept under."""
    return sha256(blob).hexdigest()


def verified(digest: str, blob: bytes) -> bytes:
    """The blob, if it has that digest. A changed byte may well decode, and give a wrong score."""
    if digest_of(blob) != digest:
        raise DamagedRaster(f"The raster {digest} is damaged: its bytes no longer have that hash.")
    return blob


def together(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Each item's result. Disks and buckets make a caller wait, and many can wait at once."""
    return list((_POOL.map if len(items) > 1 else map)(call, items))
