"""ProfileSessions in the user's cluster: create, read, list and follow them."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import ceil

from pydantic import ValidationError

from rankscope import names
from rankscope.api.status import ConditionType, Phase, Reason, Status
from rankscope.api.target import Target
from rankscope.client.kube.connection import ApiRefused, Connection, Unreachable
from rankscope.client.targets.naming import near
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages import about_lookups
from rankscope.messages.text import Text, join
from rankscope.retry import CLIENT, is_retryable_status

TAKE_UP_SECONDS = 15  # a controller that has not answered by then is probably down
_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 120.0


class NoSuchSession(UserError):
    pass


@dataclass(frozen=True)
class Session:
    body: Json

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    @property
    def target(self) -> Target:
        return Target.model_validate(self.body["spec"]["target"], extra="ignore")

    @cached_property
    def status(self) -> Status:
        """That of the latest run, which may be of an earlier spec; see `is_taken_up`."""
        try:
            return Status.read(self.body)
        except ValidationError:
            raise UserError(f"The status of {self.name} is from a newer Rankscope. Upgrade this command.") from None

    @property
    def is_taken_up(self) -> bool:
        return bool(self.status.observed_generation >= self.body["metadata"]["generation"])

    @property
    def phase(self) -> Phase:
        return self.status.phase if self.is_taken_up and self.status.phase else Phase.PENDING

    @property
    def has_ended(self) -> bool:
        return self.is_taken_up and self.status.has_ended

    @property
    def waits_for_the_bucket(self) -> bool:
        ready = self.status.condition(ConditionType.READY)
        return self.is_taken_up and ready is not None and ready.reason == Reason.WAITING_FOR_STORAGE

    @property
    def message(self) -> Text:
        """The cause of its phase."""
        condition = self.status.condition(ConditionType.READY)
        return condition.text if condition and self.is_taken_up else join("Waiting for the controller to take it up.")


def countdown(status: Status, now: datetime) -> str:
    if status.phase is not Phase.CAPTURING or (window := status.window) is None:
        return ""
    if now < window.start:
        return f"The window opens in {ceil((window.start - now).total_seconds())} s."
    return f"{ceil((window.end - now).total_seconds())} s left." if window.end and now < window.end else ""


def session_name(text: str) -> str | None:
    """The name in `slow-step` or `prof/slow-step`, or None if no ProfileSession can be called so."""
    found = re.fullmatch(r"(?:(?:prof|profilesessions?)(?:\.rankscope\.dev)?/)?([a-z0-9][-a-z0-9.]*)", text)
    return found[1] if found else None


def _path(cluster: Connection, name: str = "") -> str:
    if name and session_name(name) != name:
        raise UserError(f"{name!r} cannot be a ProfileSession's name.")
    return names.api_path(cluster.namespace, names.SESSIONS, name)


def create_session(cluster: Connection, manifest: Json, dry_run: bool = False) -> Session:
    # Without Strict, an older CRD would drop a field that it does not know, and something else would be run.
    query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
    return Session(
        cluster.call(f"create a ProfileSession in {cluster.namespace}", _path(cluster), query, "POST", manifest)
    )


def delete_session(cluster: Connection, name: str) -> None:
    cluster.call(f"delete the ProfileSession {cluster.namespace}/{name}", _path(cluster, name), method="DELETE")


def list_sessions(cluster: Connection) -> list[Session]:
    items = cluster.call(f"list the ProfileSessions of {cluster.namespace}", _path(cluster))["items"]
    return [Session(item) for item in items]


def find_session(cluster: Connection, name: str) -> Session | None:
    body = cluster.find(f"read the ProfileSession {name}", _path(cluster, name))
    return None if body is None else Session(body)


def read_session(cluster: Connection, name: str) -> Session:
    try:
        return Session(cluster.call(f"read the ProfileSession {cluster.namespace}/{name}", _path(cluster, name)))
    except ApiRefused as error:
        if error.status != 404 or error.is_unknown_resource:
            raise
    guesses = near(name, (session.name for session in list_sessions(cluster)))
    advice = f"Did you mean {' or '.join(guesses)}?" if guesses else about_lookups.LIST_THE_SESSIONS()
    raise NoSuchSession(join(f"There is no ProfileSession {name} in the namespace {cluster.namespace}.", advice))


def follow(cluster: Connection, session: Session, on_outage: Callable[[str], None]) -> Iterator[Session]:
    """The session each time that it is read, until its run has ended. It outlasts a short outage of the API server."""
    name, uid, heard = session.name, session.body["metadata"]["uid"], time.monotonic()
    failures = 0
    yield session
    while not session.has_ended:
        time.sleep(max(_POLL_SECONDS, CLIENT.delay(failures)))
        try:
            found = find_session(cluster, name)
        except (Unreachable, ApiRefused) as error:
            retryable = (
                isinstance(error, Unreachable) or error.status in (401, 403) or is_retryable_status(error.status)
            )
            if not retryable or time.monotonic() - heard > _OUTAGE_SECONDS:
                raise
            failures += 1
            on_outage(str(error))
            continue
        if found is None or found.body["metadata"]["uid"] != uid:
            left = f" Its run goes on, and will be in {session.status.url}" if session.status.run else ""
            raise UserError(f"The ProfileSession {name} was deleted.{left}")
        session, heard, failures = found, time.monotonic(), 0
        yield session
