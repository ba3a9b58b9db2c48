"""Copies the traces, logs, dumps and archives under a bucket's prefix, or the one object that a URL names."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

from rankscope.analysis import archives, dumps
from rankscope.analysis.scratch import PastALimit, Scratch, below
from rankscope.client.fetch.keys import OWN_KEYS, NotInBucket, own_access, read_failure, with_any_key
from rankscope.client.fetch.remote import parse_url
from rankscope.errors import UserError
from rankscope.messages.extras import require
from rankscope.messages.wording import some
from rankscope.retry import CLIENT
from rankscope.storage import Location, StorageError, Store
from rankscope.storage.location import MANIFEST
from rankscope.storage.store import NoSuchObject, StorageUnavailable

_AT_ONCE = 8
_LIKE_A_DUMP = re.compile(r".*\d(\.(pkl|pickle|dump))?", re.IGNORECASE)


def _listed(location: Location, store: Store) -> tuple[Store, dict[str, int]]:
    """An object whose key is the prefix itself stands alone, unless it only marks a folder."""
    if sizes := store.sizes(f"{location.prefix}/".lstrip("/")):
        return store, sizes
    return store, {key: size for key, size in store.sizes(location.prefix).items() if key == location.prefix}


def _is_taken(name: str, size: int, is_of_a_run: bool) -> bool:
    return archives.is_wanted(name) or (size <= dumps.MAX_BYTES and bool(is_of_a_run or _LIKE_A_DUMP.fullmatch(name)))


def copy_of(url: str, endpoint: str | None, scratch: Scratch) -> Path:
    """A folder, or a file."""
    require("cli", "boto3")
    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.removesuffix(f"/{MANIFEST}").partition("/")
    parse_url(f"{scheme}://{bucket}")  # the keys of others may hold any character
    location = Location(scheme, bucket, prefix.strip("/"))
    try:
        ways = iter([(OWN_KEYS, own_access(location, endpoint, None))])
        store, sizes = with_any_key(location, ways, partial(_listed, location))
    except NoSuchObject:
        sizes = {}
    if not sizes:
        raise NotInBucket(f"{url} has no {MANIFEST} and no other file. A run's URL is its ProfileSession's status.url.")
    is_one = location.prefix in sizes
    root = location.prefix.rpartition("/")[0] if is_one else location.prefix
    folder = scratch.folder_for(Location(scheme, bucket, root).url)
    is_of_a_run = any(key.rpartition("/")[2] == MANIFEST for key in sizes)
    targets, left_out = {}, []
    for key in (key for key in sizes if not key.endswith("/")):
        target = below(folder, name := key.removeprefix(root).lstrip("/"))
        if target and (is_one or _is_taken(target.name, sizes[key], is_of_a_run)):
            targets[key] = target
        else:
            left_out.append(name)
    if left_out:
        scratch.notes.append(
            f"Left out of {location.url}, as they are not named like traces or logs: {some(left_out)}."
        )
    try:
        scratch.reserve(folder, len(targets), sum(sizes[key] for key in targets))
    except PastALimit as error:
        raise UserError(f"{url} {error} Name a prefix with less in it.") from None
    _download(store, f"{scheme}://{bucket}", targets, sizes)
    return targets.get(location.prefix, folder)


def _download(store: Store, bucket: str, targets: dict[str, Path], sizes: dict[str, int]) -> None:
    stopping = Event()

    def save(key: str) -> None:
        targets[key].parent.mkdir(parents=True, exist_ok=True)
        with targets[key].open("wb") as file:
            for chunk in store.stream(key):
                file.write(chunk)
                if stopping.is_set() or file.tell() > sizes[key]:  # no more than was counted against the limit
                    return

    def fetch(key: str) -> None:
        try:
            CLIENT.call(partial(save, key), StorageUnavailable)
        except StorageError as error:
            raise read_failure(error, f"{bucket}/{key}") from None
        except OSError as error:
            raise UserError(f"Could not copy {bucket}/{key} into $TMPDIR: {error.strerror}.") from None

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(fetch, targets))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
