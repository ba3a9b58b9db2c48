"""Finds a run in its bucket."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rankscope.api.spec import Destination
from rankscope.api.status import ConditionType, Reason
from rankscope.client.fetch.keys import OWN_KEYS, NotInBucket, Way, own_access, read_failure, ways_to, with_any_key
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.sessions import Session, read_session, session_name
from rankscope.errors import UserError
from rankscope.messages import about_lookups
from rankscope.messages.extras import require
from rankscope.messages.text import join
from rankscope.messages.voices import READER
from rankscope.records.analysis import Analysis, read_analysis
from rankscope.retry import CLIENT
from rankscope.storage import Access, Location, StorageError, Store
from rankscope.storage.folder import FolderStore
from rankscope.storage.layout import BUCKET
from rankscope.storage.location import ANALYSIS, MANIFEST, is_safe_name
from rankscope.storage.manifest import Manifest, read_manifest
from rankscope.storage.store import NoSuchObject, Readable, StorageUnavailable


class NotARun(UserError):
    """The URL cannot be a run's, or its manifest.json is not ours."""


@dataclass(frozen=True)
class RemoteRun:
    store: Readable
    location: Location
    manifest: Manifest

    def read(self, path: str) -> bytes | None:
        """One of the small files that Rankscope made, checked against the manifest; or None if that lists none."""
        if (listed := next((artifact for artifact in self.manifest.derived if artifact.path == path), None)) is None:
            return None
        try:
            if not is_safe_name(path):
                raise ValueError("It is not a path inside the run.")
            data = CLIENT.call(lambda: self.store.get(self.location.key(path)), StorageUnavailable)
            if hashlib.sha256(data).hexdigest() != listed.sha256:
                raise ValueError("It does not match the manifest's checksum: it changed after the run.")
        except StorageError as error:
            if self.location.scheme != "file":
                raise read_failure(error, f"{self.location.url}{path}") from None
            raise UserError(str(error)) from None
        except ValueError as error:
            raise UserError(f"Could not read {self.location.url}{path}. {error}") from None
        return data

    def analysis(self) -> Analysis:
        if (data := self.read(ANALYSIS)) is None:
            raise UserError(f"{self.location.url} has no analysis. Fetch it with rankscope get, and name the folder.")
        try:
            return read_analysis(data)
        except ValueError as error:
            raise UserError(f"Could not read the analysis of {self.location.url}. {error}") from None


def run_in_folder(folder: Path) -> RemoteRun:
    """A downloaded run, or one that `rankscope run` made."""
    root = folder.parent if folder.name == MANIFEST else folder
    store = FolderStore(root / BUCKET if (root / BUCKET / MANIFEST).is_file() else root)
    try:
        return RemoteRun(store, store.location, read_manifest(store.get(MANIFEST)))
    except NoSuchObject:
        raise UserError(f"{folder} holds no run: it has no {MANIFEST}. For loose traces, use analyze.") from None
    except (StorageError, ValueError) as error:
        raise UserError(f"Could not read the run in {folder}. {error}") from None


def find_run(text: str, kube: KubeOptions, endpoint: str | None = None) -> RemoteRun:
    """`text` is a ProfileSession's name or a run's URL."""
    require("cli", "boto3")
    if "://" in text:
        location = parse_url(text.removesuffix(MANIFEST))
        return open_run(location, own_access(location, endpoint, None))
    if (name := session_name(text)) is None:
        raise UserError(f"{text} is neither a ProfileSession's name nor a run's s3:// or gs:// URL.")
    cluster = Connection(kube)
    return run_of(cluster, read_session(cluster, name), endpoint)


def run_of(cluster: Connection, session: Session, endpoint: str | None = None) -> RemoteRun:
    """Tries the session's own Secret, then the namespace's reader, then the user's keys."""
    require("cli", "boto3")
    location = parse_url(_finished_url(session))
    # The status has the destination that the controller accepted. The spec may name any endpoint at all.
    destination = (session.status.run and session.status.run.destination) or Destination()
    try:
        return open_with(location, ways_to(cluster, location, destination, endpoint))
    except NotInBucket:
        if (ready := session.status.condition(ConditionType.READY)) and ready.reason == Reason.STORAGE_FAILED:
            raise NotInBucket(f"The bucket failed before {session.name} was stored whole. Profile it again.") from None
        raise NotInBucket(
            f"{location.url} has no {MANIFEST}: the run of {session.name} is no longer in the bucket, or was not "
            "stored whole. Profile it again."
        ) from None


def open_run(location: Location, access: Access) -> RemoteRun:
    return open_with(location, iter([(OWN_KEYS, access)]))


def _finished_url(session: Session) -> str:
    name, status = f"{session.namespace}/{session.name}", session.status
    if not status.has_ended:
        raise UserError(
            join(
                f"The ProfileSession {name} is still {session.phase}.",
                about_lookups.FOLLOW_THE_SESSION(name=session.name, namespace=session.namespace),
            )
        )
    if not status.url:
        raise UserError(join(f"The ProfileSession {name} left nothing in the bucket.", session.message.voiced(READER)))
    return status.url


def parse_url(url: str) -> Location:
    try:
        return Location.parse(url)
    except ValueError as error:
        raise NotARun(f"{error}.") from None


def open_with(location: Location, ways: Iterator[Way]) -> RemoteRun:
    def attempt(store: Store) -> RemoteRun:
        return RemoteRun(store, location, read_manifest(store.get(location.key(MANIFEST))))

    try:
        return with_any_key(location, ways, attempt)
    except NoSuchObject:
        raise NotInBucket(
            f"{location.url} has no {MANIFEST}: the run has not ended, was deleted, or is in another folder. "
            "A run's URL is its ProfileSession's status.url."
        ) from None
    except ValueError as error:
        raise NotARun(f"Could not read {location.url}{MANIFEST}. {error}") from None
