"""Copies a finished run from its bucket to a folder, checked against its manifest."""

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from threading import Event

from rankscope.client.fetch.keys import BucketAway
from rankscope.errors import UserError
from rankscope.retry import CLIENT
from rankscope.storage import Location, StorageError
from rankscope.storage.atomic import replacing
from rankscope.storage.location import MANIFEST, is_safe_name
from rankscope.storage.manifest import Artifact, Manifest, read_manifest
from rankscope.storage.store import Readable, StorageUnavailable

_AT_ONCE = 8


def download_run(
    store: Readable, run: Location, folder: Path, advance: Callable[[int], None] = lambda size: None
) -> Manifest:
    """As in the bucket, the manifest is written last, so a folder that has one is whole."""
    stopping = Event()

    def fetch(artifact: Artifact) -> None:
        target = folder / artifact.path
        if _is_whole(target, artifact):
            return advance(artifact.bytes)
        CLIENT.call(
            lambda: _save(store.stream(run.key(artifact.path)), artifact, target, advance, stopping), StorageUnavailable
        )

    try:
        text = CLIENT.call(lambda: store.get(run.key(MANIFEST)), StorageUnavailable)
        manifest = read_manifest(text)
        artifacts = {artifact.path: artifact for artifact in manifest.files}
        for path in artifacts:
            if not is_safe_name(path):
                raise ValueError(f"Its manifest lists {path!r}, which is not a path inside the run.")
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for done in as_completed([pool.submit(fetch, artifact) for artifact in artifacts.values()]):
                done.result()
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)
        with replacing(folder / MANIFEST) as partial:
            partial.write_bytes(text)
    except StorageUnavailable as error:
        raise BucketAway(f"Could not download {run.url} to {folder}. {error}") from None
    except (StorageError, OSError, ValueError) as error:
        raise UserError(f"Could not download {run.url} to {folder}. {error}") from None
    return manifest


def _is_whole(target: Path, artifact: Artifact) -> bool:
    if not target.is_file() or target.stat().st_size != artifact.bytes:
        return False
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == artifact.sha256


def _save(
    chunks: Iterable[bytes], artifact: Artifact, target: Path, advance: Callable[[int], None], stopping: Event
) -> None:
    digest, size = hashlib.sha256(), 0
    with replacing(target) as partial, partial.open("wb") as file:
        try:
            for chunk in chunks:
                if stopping.is_set():
                    raise CancelledError
                digest.update(chunk)
                size += file.write(chunk)
                advance(len(chunk))
                if size > artifact.bytes:
                    break
        except StorageUnavailable:
            advance(-size)
            raise
        if digest.hexdigest() != artifact.sha256:
            raise ValueError(f"{artifact.path} does not match the manifest's checksum: it changed after the run.")
