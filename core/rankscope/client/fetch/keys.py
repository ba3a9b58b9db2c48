"""The keys that a user may have for a bucket, tried in turn; and why none worked."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rankscope import names
from rankscope.api.spec import Destination
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.cluster import secrets
from rankscope.errors import UserError
from rankscope.messages import about_storage
from rankscope.messages.text import join
from rankscope.retry import CLIENT
from rankscope.storage import Access, Location, StorageError, Store, open_store
from rankscope.storage.store import NoSuchObject, ReadDenied, StorageUnavailable

_Found = TypeVar("_Found")

Way = tuple[str, Access] | str  # whose keys, and the keys; or a sentence on why a Secret gave none

OWN_KEYS = "your own keys"
_ADVICE = {"s3": about_storage.SET_S3_KEYS(), "gs": about_storage.SET_GOOGLE_KEYS()}
_OR_DELETED = "A key that may not list the bucket gets the same answer for a file that has been deleted."


class BucketError(UserError):
    pass


class BucketAway(BucketError):
    """The same request may work later."""

    def __init__(self, cause: object) -> None:
        super().__init__(join(f"{cause}\n", about_storage.TRY_ANOTHER_ENDPOINT()))


class NoKey(BucketError):
    pass


class NotInBucket(BucketError):
    pass


def read_failure(error: StorageError, what: str) -> BucketError:
    """For a file of a run whose manifest these keys could read."""
    if isinstance(error, StorageUnavailable):
        return BucketAway(error)
    if isinstance(error, NoSuchObject):
        return NotInBucket(f"{what} is no longer in the bucket. A lifecycle rule may have deleted it.")
    return NoKey(join(f"{error}\n", about_storage.RENEW_KEYS(what=what)))


def own_access(location: Location, endpoint: str | None, region: str | None) -> Access:
    if location.scheme == "s3":
        # boto3 reads these too, but the store must know, to keep the bucket out of the host's name.
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return Access(endpoint=endpoint or None, region=region)


def _from_secret(location: Location, data: dict[str, str], endpoint: str | None, region: str | None) -> Access | None:
    if location.scheme == "gs":
        key = secrets.google_key(data)
        return Access(endpoint=endpoint, google_key=key) if key else None
    access = own_access(location, endpoint or data.get("AWS_ENDPOINT_URL"), region or data.get("AWS_REGION"))
    keys = secrets.s3_keys(data)
    return replace(access, s3_keys=keys, ca=data.get("ca.crt") or None) if keys else None


def ways_to(cluster: Connection, location: Location, destination: Destination, endpoint: str | None) -> Iterator[Way]:
    """The destination's own Secret, then the namespace's reader, then the user's keys."""
    endpoint = endpoint or destination.endpoint
    own = destination.secret_ref.name if destination.secret_ref else None
    for name in filter(None, (own, names.READER_SECRET)):
        try:
            secret = cluster.call(f"read the Secret {cluster.namespace}/{name}", cluster.path("secrets", name))
        except ApiRefused as error:
            if name == own or error.status != 404:
                yield str(error)
            continue
        access = _from_secret(location, secrets.entries(secret), endpoint, destination.region)
        yield (f"the Secret {name}", access) if access else f"The Secret {name} holds no key for {location.scheme}://."
    yield OWN_KEYS, own_access(location, endpoint, destination.region)


def with_any_key(location: Location, ways: Iterator[Way], attempt: Callable[[Store], _Found]) -> _Found:
    """Raises NoSuchObject, BucketAway or NoKey."""
    refusals, outages, may_be_deleted = [], [], False
    for way in ways:
        if isinstance(way, str):
            refusals.append(way)
            continue
        try:
            return CLIENT.call(partial(attempt, open_store(location, way[1])), StorageUnavailable)
        except NoSuchObject:
            raise
        except StorageUnavailable as error:
            outages.append(str(error))  # the next keys may come with another endpoint
        except StorageError as error:
            refusals.append(f"With {way[0]}: {error}")
            may_be_deleted |= isinstance(error, ReadDenied)
    if outages:
        raise BucketAway(outages[0])
    if may_be_deleted:
        refusals.append(_OR_DELETED)
    advice = _ADVICE[location.scheme], about_storage.RESTART_THE_PAGE(), about_storage.ASK_FOR_READER()
    raise NoKey(join(*(f"{refusal}\n" for refusal in refusals), *advice))
