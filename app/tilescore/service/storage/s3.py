"""A store in an S3 bucket, configured by the usual `AWS_` variables."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tilescore.errors import InvalidInput
from tilescore.service.storage.store import digest_of, together

_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class BucketStore:
    """Needs a store that shows a write to every later read, as S3 does."""

    def __init__(self, bucket: str, prefix: str) -> None:
        plain = any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS)
        try:
            self._bucket = S3Store(
                bucket,
                prefix=prefix or None,
                client_options={
                    "allow_http": plain,
                    "connect_timeout": timedelta(seconds=3),
                    "read_timeout": timedelta(seconds=20),
                    "timeout": timedelta(minutes=10),
                },
                # The default keeps a caller waiting for three minutes. Callers have retries too.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
            )
        except (BaseError, ValueError) as error:
            raise InvalidInput(
                f"TILESCORE_STORAGE_URL or an AWS_ variable cannot be used: {_gist(error)}"
            ) from None

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        return together(self._put, blobs)

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        return iter(together(self._get, digests))

    def has(self, digest: str) -> bool:
        try:
            with _as_os_errors():
                self._bucket.head(_key(digest))
        except FileNotFoundError:
            return False
        return True

    def delete(self, digests: Sequence[str]) -> None:
        with _as_os_errors():
            self._bucket.delete([_key(digest) for digest in digests])

    def check(self) -> None:
        # Unlike asking for an object, listing fails when the bucket itself is missing.
        with _as_os_errors():
            self._bucket.list_with_delimiter("incoming")

    def tidy(self) -> None:
        """Every object is written in one request, so none is ever left in part."""

    def _put(self, blob: bytes) -> str:
        digest = digest_of(blob)
        with _as_os_errors():
            self._bucket.put(_key(digest), blob, use_multipart=False)
        return digest

    def _get(self, digest: str) -> bytes:
        with _as_os_errors():
            return bytes(self._bucket.get(_key(digest)).bytes())


def _key(digest: str) -> str:
    """As in a folder, so that any copying tool moves a store between the two."""
    return f"{digest[:2]}/{digest}"


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise OSError(_gist(error)) from None


def _gist(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0]
