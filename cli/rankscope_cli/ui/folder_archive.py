"""The folder of `rankscope run`, read as a namespace's folder in a bucket is. Every call blocks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rankscope.client.fetch.keys import NotInBucket
from rankscope.client.fetch.places import MAX_FILE_BYTES, IncidentName, RunName
from rankscope.client.fetch.remote import RemoteRun, run_in_folder
from rankscope.errors import UserError
from rankscope.storage import StorageError
from rankscope.storage.folder import FolderStore
from rankscope.storage.store import NoSuchObject, read_at_most
from rankscope_cli.standalone.folder import OutFolder

_Found = TypeVar("_Found")

FOLDER_NAMESPACE, FOLDER_WATCH, FOLDER_JOB = "local", "watch", "job"
_OWN_RUN = "capture"  # the name of the run that the folder holds without --watch


@dataclass(frozen=True)
class FolderArchive:
    folder: OutFolder

    def _place_of(self, name: str) -> Path:
        return self.folder.root if name == _OWN_RUN else self.folder.capture(name)

    def latest(self, name: str) -> RunName:
        with suppress(UserError):
            if RunName(name, "any").is_valid:
                return RunName(name, run_in_folder(self._place_of(name)).manifest.run)
        raise NotInBucket(f"{self.folder.root} has no run {name}. A capture appears there once it has ended.")

    def open(self, run: RunName) -> RemoteRun:
        if self.latest(run.name) != run:
            raise NotInBucket(f"{self.folder.root} no longer has the run {run}. A later one has taken its place.")
        return run_in_folder(self._place_of(run.name))

    def runs(self, max_names: int) -> tuple[list[RunName], int]:
        found = []
        for name in _OWN_RUN, *(incident.id for incident in self.incident_names()):
            with suppress(NotInBucket):
                found.append(self.latest(name))
        return sorted(found, key=lambda run: run.id, reverse=True)[:max_names], max(0, len(found) - max_names)

    def capture_of(self, report: str | None) -> RunName | None:
        """The folder may have been moved since."""
        with suppress(NotInBucket):
            return self.latest(Path(report).parent.parent.name) if report else None
        return None

    def incident_names(self) -> list[IncidentName]:
        names = (IncidentName(FOLDER_WATCH, path.name) for path in self.folder.incidents.glob("*/"))
        return [name for name in names if name.is_valid]

    def incident_file(self, incident: IncidentName, name: str) -> bytes:
        if not incident.is_valid:
            raise NotInBucket(f"{self.folder.root} has no such incident.")
        return _read(self.folder.incident(incident.id), name)

    def of_incidents(
        self, incidents: Sequence[IncidentName], name: str, parse: Callable[[bytes], _Found]
    ) -> dict[IncidentName, _Found]:
        found = {}
        for incident in incidents:
            with suppress(UserError):
                found[incident] = parse(self.incident_file(incident, name))
        return found

    def whole_watch(self, watch: str) -> bytes:
        return _read(self.folder.root, self.folder.watch_status.name)

    def job_folder(self, url: str | None, kind: str, name: str) -> str:
        return FOLDER_JOB

    def job_file(self, folder: str, name: str) -> bytes:
        return _read(self.folder.root, name)


def _read(folder: Path, name: str) -> bytes:
    try:
        return read_at_most(FolderStore(folder), name, MAX_FILE_BYTES)
    except NoSuchObject:
        raise NotInBucket(f"There is no {folder / name}. It has not been written yet, or was deleted.") from None
    except StorageError as error:
        raise UserError(str(error)) from None
