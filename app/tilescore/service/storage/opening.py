"""Opens the store that a URL names."""

from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tilescore.errors import InvalidInput
from tilescore.service.storage.folder import FolderStore
from tilescore.service.storage.store import Backend


def open_store(url: str) -> Backend:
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
