"""Finds a run in its bucket, and keys that can read it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rankscope import names
from rankscope._extras import require
from rankscope._retry import CLIENT
from rankscope.api.spec import Destination
from rankscope.client._kube.config import KubeOptions
from rankscope.client._kube.connection import ApiRefused, Connection
from rankscope.client._kube.sessions import Session, read_session, session_name
from rankscope.cluster import secrets
from rankscope.diagnosis.model import Analysis, read_analysis
from rankscope.errors import UserError
from rankscope.manifest import Manifest, read_manifest
from rankscope.storage import Access, Location, StorageError, open_store
from rankscope.storage._folder import FolderStore
from rankscope.storage._layout import BUCKET
from rankscope.storage.location import ANALYSIS, MANIFEST, is_safe_name
from rankscope.storage.store import NoSuchObject, Readable, StorageUnavailable

_ADVICE = {
    "s3": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Outside AWS, set AWS_ENDPOINT_URL too.",
    "gs": "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS.",
}
_WITHOUT_KEYS = f"With no key of your own, ask an administrator for the Secret {names.READER_SECRET} (docs/storage.md)."


@dataclass(frozen=True)
class RemoteRun:
    store: Readable
    location: Location
    manifest: Manifest

    def read(self, path: str) -> bytes | None:
        """One of the small files that Rankscope made, checked against the manifest; or None if that lists none."""
        if (listed := next((one for one in self.manifest.derived if one.path == path), None)) is None:
            return None
        try:
            if not is_safe_name(path):
                raise ValueError("It is not a path inside the run.")
            data = CLIENT.call(lambda: self.store.get(self.location.key(path)), StorageUnavailable)
            if hashlib.sha256(data).hexdigest() != listed.sha256:
                raise ValueError("It does not match the manifest's checksum: it changed after the run.")
        except (StorageError, ValueError) as error:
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
        location = _parse(text.removesuffix(MANIFEST))
        return open_run(location, _access(location, endpoint, None))
    if (name := session_name(text)) is None:
        raise UserError(f"{text} is neither a ProfileSession's name nor a run's s3:// or gs:// URL.")
    cluster = Connection(kube)
    return run_of(cluster, read_session(cluster, name), endpoint)


def run_of(cluster: Connection, session: Session, endpoint: str | None = None) -> RemoteRun:
    """Tries the session's own Secret, then the namespace's reader, then the user's keys."""
    require("cli", "boto3")
    location = _parse(_finished_url(session))
    # The status has the destination that the controller accepted. The spec may name any endpoint at all.
    destination = (session.status.run and session.status.run.destination) or Destination()
    endpoint = endpoint or destination.endpoint
    own = destination.secret_ref.name if destination.secret_ref else None
    failures: list[str] = []

    def ways() -> Iterator[tuple[str, Access]]:
        for name in filter(None, (own, names.READER_SECRET)):
            try:
                secret = cluster.call(f"read the Secret {cluster.namespace}/{name}", cluster.path("secrets", name))
            except ApiRefused as error:
                if name == own or error.status != 404:
                    failures.append(str(error))
                continue
            if access := _from_secret(location, secrets.entries(secret), endpoint, destination.region):
                yield f"the Secret {name}", access
            else:
                failures.append(f"The Secret {name} holds no key for {location.scheme}://.")
        yield "your own keys", _access(location, endpoint, destination.region)

    return _open(location, ways(), failures)


def open_run(location: Location, access: Access) -> RemoteRun:
    return _open(location, iter([("your own keys", access)]), [])


def _finished_url(session: Session) -> str:
    name, status = f"{session.namespace}/{session.name}", session.status
    if not status.has_ended:
        raise UserError(
            f"The ProfileSession {name} is still {session.phase}. Follow it with: "
            f"rankscope capture prof/{session.name} -n {session.namespace}"
        )
    if not status.url:
        raise UserError(f"The ProfileSession {name} left nothing in the bucket. {session.message}")
    return status.url


def _parse(url: str) -> Location:
    try:
        return Location.parse(url)
    except ValueError as error:
        raise UserError(f"{error}.") from None


def _access(location: Location, endpoint: str | None, region: str | None) -> Access:
    if location.scheme == "s3":
        # boto3 reads these too, but the store must know, to keep the bucket out of the host's name.
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return Access(endpoint=endpoint or None, region=region)


def _from_secret(location: Location, data: dict[str, str], endpoint: str | None, region: str | None) -> Access | None:
    if location.scheme == "gs":
        key = secrets.google_key(data)
        return Access(endpoint=endpoint, google_key=key) if key else None
    access = _access(location, endpoint or data.get("AWS_ENDPOINT_URL"), region or data.get("AWS_REGION"))
    keys = secrets.s3_keys(data)
    return replace(access, s3_keys=keys, ca=data.get("ca.crt") or None) if keys else None


def _open(location: Location, ways: Iterator[tuple[str, Access]], failures: list[str]) -> RemoteRun:
    for whose, access in ways:
        try:
            store = open_store(location, access)
            return RemoteRun(
                store,
                location,
                read_manifest(CLIENT.call(partial(store.get, location.key(MANIFEST)), StorageUnavailable)),
            )
        except NoSuchObject:
            raise UserError(
                f"{location.url} has no {MANIFEST}: the run has not ended, was deleted, or is in another folder. "
                "A run's URL is its ProfileSession's status.url."
            ) from None
        except StorageError as error:
            failures.append(f"With {whose}: {error}")
        except ValueError as error:
            raise UserError(f"Could not read {location.url}{MANIFEST}. {error}") from None
    raise UserError("\n".join([*failures, f"{_ADVICE[location.scheme]} {_WITHOUT_KEYS}"]))
