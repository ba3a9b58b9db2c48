"""A namespace's folders in buckets, where its runs and incidents stay after the cluster has forgotten them.

A place is known only from a URL that the controller wrote into a status. What a request or a stored file names is
looked for below such a place and nowhere else, so neither can lead the user's keys to another bucket or endpoint.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from rankscope.api.job_report import JOBS_FOLDER
from rankscope.api.spec import Destination
from rankscope.api.status import Status
from rankscope.api.watch import WATCHES_FOLDER, WHOLE_WATCH
from rankscope.client.fetch.keys import BucketError, NotInBucket, ways_to, with_any_key
from rankscope.client.fetch.remote import RemoteRun, open_with
from rankscope.client.kube.connection import Connection
from rankscope.cluster import Json
from rankscope.storage import Location, Store
from rankscope.storage.location import REPORT
from rankscope.storage.store import NoSuchObject, StorageRefused, read_at_most

_Found = TypeVar("_Found")

JOB_FOLDER = re.compile(r"(?P<name>[a-z0-9][-a-z0-9._]*)\.(?P<kind>[a-z]+)\.(?P<created>\d{8}-\d{6})")
_NAME = r"[a-z0-9][-a-z0-9.]{0,252}"
_RUN = r"[A-Za-z0-9][-A-Za-z0-9]{0,62}"
MAX_FILE_BYTES = 32 * 2**20
_LISTINGS_AT_ONCE = 16


@dataclass(frozen=True)
class Place:
    location: Location  # it ends with the namespace
    destination: Destination


@dataclass(frozen=True)
class RunName:
    name: str  # of its ProfileSession
    id: str

    @property
    def is_valid(self) -> bool:
        return bool(re.fullmatch(_NAME, self.name) and re.fullmatch(_RUN, self.id))

    @property
    def began(self) -> datetime | None:
        with suppress(ValueError):
            return datetime.strptime(self.id.partition("-")[0], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        return None

    def __str__(self) -> str:
        return f"{self.name}/{self.id}"


class IncidentName(NamedTuple):
    watch: str
    id: str

    @property
    def is_valid(self) -> bool:
        return all(re.fullmatch(_NAME, part) for part in self)


def latest_first(names: Iterable[IncidentName], now: datetime) -> list[IncidentName]:
    """By their ids, which hold the day and the time, but not the year."""

    def age(name: IncidentName) -> tuple[bool, str]:
        began = found[1] if (found := re.search(r"-(\d{4}-\d{6})-\w+$", name.id)) else ""
        return "" < began <= f"{now + timedelta(hours=1):%m%d-%H%M%S}", began

    return sorted(names, key=age, reverse=True)


def _above(url: str | None, namespace: str, tail: str) -> Location | None:
    with suppress(ValueError):
        if found := re.fullmatch(rf"(.+/{re.escape(namespace)})/{tail}/", url or ""):
            return Location.parse(found[1])
    return None


def places_of(namespace: str, sessions: Iterable[Json], watches: Iterable[Json]) -> list[Place]:
    """No I/O. A spec may name any endpoint at all, so only one that the controller has accepted is taken."""
    places: dict[str, Place] = {}
    for session in sessions:
        with suppress(ValidationError):
            status = Status.read(session)
            if location := _above(status.url, namespace, f"(?:{_NAME}/{_RUN}|_check)"):
                destination = (status.run and status.run.destination) or Destination()
                places.setdefault(f"{location.url} {destination}", Place(location, destination))
    for watch in watches:
        asked = ((watch["spec"].get("template") or {}).get("spec") or {}).get("destination") or {}
        told = watch.get("status") or {}
        jobs = told.get("jobs") or ()
        for resource in told, *(told.get("incidents") or ()), *(job.get("loss") or {} for job in jobs), *jobs:
            tail = f"(?:{WATCHES_FOLDER}/{_NAME}(?:/{_NAME})?|{JOBS_FOLDER}/[^/]+|{_NAME}/{_RUN})"
            location = _above(resource.get("url"), namespace, tail)
            if location and all(place.location != location for place in places.values()):
                keys = {key: asked[key] for key in ("secretRef", "region") if key in asked}
                places[location.url] = Place(location, Destination.model_validate(keys))
    return list(places.values())


def run_named_by(report_url: str | None, places: Iterable[Place]) -> RunName | None:
    """None unless that is the report of a run in one of these places."""
    for place in places:
        pattern = f"{re.escape(place.location.url)}({_NAME})/({_RUN})/{re.escape(REPORT)}"
        if found := re.fullmatch(pattern, report_url or ""):
            return RunName(found[1], found[2])
    return None


@dataclass(frozen=True)
class Archive:
    """Every call blocks, and raises a BucketError."""

    cluster: Connection
    places: list[Place]
    endpoint: str | None = None

    def open(self, run: RunName) -> RemoteRun:
        def attempt(place: Place) -> RemoteRun:
            location = place.location.join(run.name, run.id)
            return open_with(location, ways_to(self.cluster, location, place.destination, self.endpoint))

        return self._in_any(attempt, f"run {run}", run.is_valid)

    def latest(self, name: str) -> RunName:
        """It takes the right to list."""

        def attempt(place: Place) -> RunName:
            if found := self._ask(place, lambda store: _runs_named(store, place, name)):
                return max(found, key=lambda run: run.id)
            raise NoSuchObject(name)

        return self._in_any(attempt, f"run {name}", bool(re.fullmatch(_NAME, name)))

    def runs(self, max_names: int) -> tuple[list[RunName], int]:
        """The newest first, and how many ProfileSessions' names were left out. It takes the right to list."""

        def listed(store: Store, place: Place) -> tuple[list[RunName], int]:
            names = [name for name in store.folders(f"{place.location.key()}/") if re.fullmatch(_NAME, name)]
            with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
                found = pool.map(lambda name: _runs_named(store, place, name), sorted(names)[-max_names:])
                return [run for runs in found for run in runs], max(0, len(names) - max_names)

        lists = self._in_each(listed)
        runs = {run for found, _ in lists for run in found}
        return sorted(runs, key=lambda run: (run.id, run.name), reverse=True), sum(omitted for _, omitted in lists)

    def capture_of(self, report: str | None) -> RunName | None:
        return run_named_by(report, self.places)

    def incident_names(self) -> list[IncidentName]:
        """Also of watches that have been deleted. It takes the right to list."""

        def listed(store: Store, place: Place) -> list[IncidentName]:
            above = place.location.key(WATCHES_FOLDER)
            watches = (watch for watch in store.folders(f"{above}/") if re.fullmatch(_NAME, watch))
            return [IncidentName(watch, id) for watch in watches for id in store.folders(f"{above}/{watch}/")]

        return list(dict.fromkeys(name for names in self._in_each(listed) for name in names if name.is_valid))

    def incident_file(self, incident: IncidentName, name: str) -> bytes:
        return self._file([WATCHES_FOLDER, *incident, name], f"{name} of the incident {incident.id}", incident.is_valid)

    def of_incidents(
        self, incidents: Sequence[IncidentName], name: str, parse: Callable[[bytes], _Found]
    ) -> dict[IncidentName, _Found]:
        """That file of each, with one connection. One that is missing or too large is left out."""

        def read(store: Store, place: Place, incident: IncidentName) -> dict[IncidentName, _Found]:
            with suppress(StorageRefused):
                key = place.location.key(WATCHES_FOLDER, *incident, name)
                return {incident: parse(read_at_most(store, key, MAX_FILE_BYTES))}
            return {}

        def read_all(store: Store, place: Place) -> list[dict[IncidentName, _Found]]:
            with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
                return list(pool.map(lambda incident: read(store, place, incident), incidents))

        found = (one for some in self._in_each(read_all) for one in some) if incidents else ()
        return {incident: parsed for one in found for incident, parsed in one.items()}

    def whole_watch(self, watch: str) -> bytes:
        is_valid = bool(re.fullmatch(_NAME, watch))
        return self._file([WATCHES_FOLDER, watch, WHOLE_WATCH], f"list of the jobs of {watch}", is_valid)

    def job_folder(self, url: str | None, kind: str, name: str) -> str:
        """With no URL, that of the latest workload of this name. That takes the right to list."""
        if url:
            return url.rstrip("/").rpartition("/")[2]
        lists = self._in_each(lambda store, place: store.folders(f"{place.location.key(JOBS_FOLDER)}/"))
        found = filter(None, (JOB_FOLDER.fullmatch(folder) for folders in lists for folder in folders))
        if not (own := [folder[0] for folder in found if (folder["kind"], folder["name"]) == (kind.lower(), name)]):
            raise NotInBucket(f"No {kind} {name} is stored for the namespace {self.cluster.namespace}.")
        return max(own)

    def job_file(self, folder: str, name: str) -> bytes:
        return self._file([JOBS_FOLDER, folder, name], f"{name} of {folder}", bool(JOB_FOLDER.fullmatch(folder)))

    def _file(self, parts: list[str], what: str, is_valid: bool) -> bytes:
        def attempt(place: Place) -> bytes:
            return self._ask(place, lambda store: read_at_most(store, place.location.key(*parts), MAX_FILE_BYTES))

        return self._in_any(attempt, what, is_valid)

    def _in_each(self, attempt: Callable[[Store, Place], _Found]) -> list[_Found]:
        """Raises only if no place can be read."""
        found, failures = {}, []
        for place in self.places:
            try:
                if place.location not in found:
                    found[place.location] = self._ask(place, lambda store: attempt(store, place))  # noqa: B023
            except BucketError as error:
                failures.append(error)
        if failures and not found:
            raise failures[0]
        return list(found.values())

    def _ask(self, place: Place, attempt: Callable[[Store], _Found]) -> _Found:
        ways = ways_to(self.cluster, place.location, place.destination, self.endpoint)
        return with_any_key(place.location, ways, attempt)

    def _in_any(self, attempt: Callable[[Place], _Found], what: str, is_valid: bool) -> _Found:
        failures = []
        for place in self.places if is_valid else ():
            try:
                return attempt(place)
            except (NoSuchObject, NotInBucket):
                continue
            except BucketError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        if not self.places:
            raise NotInBucket(f"Nothing in {self.cluster.namespace} tells which bucket would hold the {what}.")
        where = " or ".join(dict.fromkeys(place.location.url for place in self.places))
        raise NotInBucket(f"There is no {what} in {where}. It was never stored, or has been deleted.")


def _runs_named(store: Store, place: Place, name: str) -> list[RunName]:
    found = (RunName(name, folder) for folder in store.folders(f"{place.location.key(name)}/"))
    return [run for run in found if run.is_valid]
