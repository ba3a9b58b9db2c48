"""What Rankscope needs from a bucket."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from rankscope.messages.wording import redact
from rankscope.records.protocol import Grant

GRANT_SECONDS = 3600


class StorageError(Exception):
    """A request to the bucket failed. The text never holds a key or a signed URL."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class StorageUnavailable(StorageError):
    """The same request may work later."""


class StorageRefused(StorageError):
    """The request will not work until someone changes the keys, the rights or the address."""


class NoSuchObject(StorageRefused):
    pass


class ReadDenied(StorageRefused):
    """S3 also answers so for an object that does not exist, if the keys may not list the bucket."""


class VersionChanged(StorageUnavailable):
    """Someone else has written the object."""


def unreachable(endpoint: str, cause: str) -> StorageUnavailable:
    return StorageUnavailable(f"Cannot reach the bucket at {endpoint} ({cause}).")


@dataclass(frozen=True)
class S3Keys:
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Access:
    """How to reach a bucket. With no keys, the SDK's default chain finds the process's own identity."""

    endpoint: str | None = None
    region: str | None = None
    s3_keys: S3Keys | None = None
    google_key: str | None = field(default=None, repr=False)  # a service account's JSON
    ca: str | None = None  # PEM
    server_side_encryption: str | None = None
    kms_key_id: str | None = None


class Readable(Protocol):
    """The part of a Store that a finished run is read through."""

    def get(self, key: str) -> bytes: ...

    def stream(self, key: str) -> Iterator[bytes]: ...


class Store(Protocol):
    """One bucket. Keys are whole keys, and every call blocks."""

    def put(self, key: str, body: bytes, content_type: str) -> None: ...

    def put_by_grant(self, key: str, body: bytes, content_type: str) -> None:
        """The same, and it fails if the holder of a grant would."""

    def put_over(self, version: str | None, key: str, body: bytes, content_type: str) -> str | None:
        """Only if the object still has this version, or for None, does not exist. Raises VersionChanged.

        Returns its new version, if the service has told it.
        """

    def version(self, key: str) -> str | None:
        """None if there is no such object."""

    def get(self, key: str) -> bytes: ...

    def stream(self, key: str) -> Iterator[bytes]: ...

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of every object whose key starts with the prefix."""

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly below a prefix that ends with a slash."""

    def grant(self, key: str) -> Grant:
        """The right to write this one object, for someone who holds no key."""

    def grants(self, keys: Sequence[str]) -> list[Grant]:
        """The same for many, in less time."""

    def begin_parts(self, key: str) -> str: ...

    def grant_part(self, key: str, upload_id: str, number: int) -> Grant: ...

    def finish_parts(self, key: str, upload_id: str, etags: list[str]) -> None: ...

    def abort_parts(self, prefix: str) -> None:
        """Abort the unfinished multipart uploads under the prefix. Some services match only a whole key."""


def read_at_most(store: Readable, key: str, limit: int) -> bytes:
    """For an object that someone else could have made large."""
    body = bytearray()
    for chunk in store.stream(key):
        body += chunk
        if len(body) > limit:
            raise StorageRefused(f"{key} is larger than {limit:,} bytes.")
    return bytes(body)
