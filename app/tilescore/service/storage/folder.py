"""A store in a local folder or a shared volume."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from tilescore.service.storage.store import MARKER, digest_of, together, verified

PARTIAL_SECONDS = 86_400
_COMPARED_BYTES = 1 << 20


class FolderStore:
    """A `Backend` that is safe for any number of processes."""

    marker_cache_seconds = 0.0
    """A volume can be unmounted at any moment, and its marker is cheap to read."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.incoming = self.root / "incoming"

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        digests = together(self._put, blobs)
        # Also for blobs that were there: another process may have yet to sync their names.
        together(sync_folder, list({self._path(digest).parent for digest in digests}))
        return digests

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        return (verified(digest, self._path(digest).read_bytes()) for digest in digests)

    def has(self, digest: str) -> bool:
        return self._path(digest).exists()

    def delete(self, digests: Sequence[str]) -> None:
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

    def read_marker(self, *, patient: bool) -> str | None:
        try:
            return (self.root / MARKER).read_text(errors="replace").strip()
        except FileNotFoundError:
            return None

    def write_marker(self, store_id: str) -> None:
        self.prepare()
        self._write(self.root / MARKER, f"{store_id}\n".encode())
        sync_folder(self.root)

    def prepare(self) -> None:
        self.incoming.mkdir(parents=True, exist_ok=True)
        for prefix in range(256):
            (self.root / f"{prefix:02x}").mkdir(exist_ok=True)
        sync_folder(self.root)
        sync_folder(self.root.parent)

    def is_empty(self) -> bool:
        return not any(self.root.glob("[0-9a-f]" * 2 + "/" + "?" * 64))

    def _path(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def _put(self, blob: bytes) -> str:
        digest = digest_of(blob)
        if not _holds(path := self._path(digest), blob):
            self._write(path, blob)
        return digest

    def _write(self, path: Path, content: bytes) -> None:
        """A file gets its name only once it is whole."""
        partial = self.incoming / uuid4().hex
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError:
            partial.unlink(missing_ok=True)
            raise


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _holds(path: Path, blob: bytes) -> bool:
    """Whether the file can be read, and is that blob. A large one is never in memory twice."""
    try:
        with path.open("rb") as file:
            return all(
                file.read(_COMPARED_BYTES) == blob[start : start + _COMPARED_BYTES]
                for start in range(0, len(blob) + 1, _COMPARED_BYTES)
            )
    except OSError:
        return False
