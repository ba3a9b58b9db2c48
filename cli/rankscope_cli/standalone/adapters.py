"""The run's ports, with launchers for pods and a folder for a bucket."""

import asyncio
import dataclasses
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rankscope.api.spec import Destination, Spec
from rankscope.api.status import Phase, Reason, Status
from rankscope.cluster.fates import ContainerExit, Fate
from rankscope.messages import about_diagnoses, about_pods
from rankscope.messages.catalog import read_each
from rankscope.messages.text import Text, render
from rankscope.messages.voices import STANDALONE
from rankscope.records.analysis import Baseline, FindingType
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Answer, Grant, Request
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Candidate
from rankscope.run.decisions.status import StatusFields, with_phase
from rankscope.run.states.events import PodsFound
from rankscope.storage.folder import FolderStore
from rankscope.storage.store import StorageRefused, read_at_most
from rankscope_cli.standalone import messages
from rankscope_cli.standalone.election import Election, Term
from rankscope_cli.standalone.environment import CONTAINER
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.standalone.launcher import Launcher
from rankscope_cli.standalone.mailboxes import MailboxServer

# Between windows in which no rank trained. To give up at the first would cost the user a restart of the job.
_PAUSES_SECONDS = (10, 30, 60, 120, 240)
_STOP_NOTED_SECONDS = 0.3  # after its signal, which may have reached the ranks directly


def in_rank_order(launchers: list[Launcher]) -> list[PlannedPod]:
    ordered = sorted(launchers, key=lambda launcher: (launcher.index is None, launcher.index, launcher.name))
    indexes = [launcher.index for launcher in ordered]
    places = indexes if None not in indexes and len(set(indexes)) == len(indexes) else range(len(ordered))
    return [
        PlannedPod(
            launcher.name, launcher.name, launcher.node, "", place, launcher.launched_ranks, launcher.launcher_levels
        )
        for launcher, place in zip(ordered, places, strict=True)
    ]


def fate_of(folder: OutFolder, launcher: str) -> Fate:
    exits, stopped_at = {}, None
    with suppress(OSError, ValueError):
        file = folder.exit_code(launcher)
        code, pid = map(int, file.read_text().split())
        exits[CONTAINER] = dataclasses.replace(ContainerExit.of(file.stat().st_mtime, code), pid=pid)
    with suppress(OSError):
        stopped_at = folder.stopped(launcher).stat().st_mtime - _STOP_NOTED_SECONDS
    return Fate(stopped_at, exits)


class LauncherDiscovery:
    def __init__(self, server: MailboxServer, expected: int | None) -> None:
        self._server = server
        self._expected = expected
        self._first_seen: dict[str, float] = {}

    async def find_pods(self, spec: Spec) -> PodsFound:
        pods, now = in_rank_order(self._server.present), time.monotonic()
        states = await self._server.agents.probe([AgentId(pod.uid, kind) for pod in pods for kind in AgentKind])
        candidates = [
            Candidate(
                pod,
                states.get(AgentId(pod.uid)),
                age_seconds=now - self._first_seen.setdefault(pod.uid, now),
                ephemeral=states.get(AgentId(pod.uid, AgentKind.EPHEMERAL)),
            )
            for pod in pods
        ]
        return PodsFound(candidates, self._expected)

    async def pause(self, seconds: float, until_a_change: bool) -> None:
        """Looking costs nothing here."""

    async def staying(self, spec: Spec, ended_only: bool) -> set[str]:
        return {launcher.name for launcher in self._server.present}

    async def fates(self, spec: Spec) -> dict[str, Fate]:
        return {name: fate_of(self._server.folder, name) for name in self._server.heard_from}


class FolderStorage:
    """It holds one run, and so is that run's folder too. The agents write into it themselves, and need no grant."""

    def __init__(self, folder: OutFolder) -> None:
        self.grants_in_advance: int | None = None
        self._out = folder
        self._store = FolderStore(folder.bucket)
        self.url = self._store.location.url
        self.ca: str | None = None

    async def open(self, destination: Destination | None, folder: Sequence[str]) -> "FolderStorage":
        if not folder:  # a new run begins
            try:
                if earlier := self._out.set_aside_earlier_run():
                    messages.say(f"The earlier run in this folder is now in {earlier}.")
            except OSError as error:
                raise StorageRefused(f"Could not move the earlier run out of {self._out.root}: {error}.") from None
        return self

    async def baseline(self, name: str) -> Baseline:
        return Baseline(name, problem="with no cluster, use rankscope compare.")

    async def put(self, path: str, body: bytes, content_type: str) -> None:
        await asyncio.to_thread(self._store.put, path, body, content_type)

    put_by_grant = put

    async def trouble(self) -> None:
        """Agents tell of their own."""

    async def get(self, path: str, max_bytes: int) -> bytes:
        return await asyncio.to_thread(read_at_most, self._store, path, max_bytes)

    async def sizes(self, start: str) -> dict[str, int]:
        return await asyncio.to_thread(self._store.sizes, start)

    async def grants(self, files: Sequence[tuple[str, str]]) -> list[Grant]:
        return []

    async def answer(self, pod: str, request: Request) -> Answer:
        return Answer(request.id, error="this run has no bucket.", final=True)

    async def abort_unfinished(self, also: Iterable[str]) -> None:
        """An agent removes its own unfinished file."""


def _nobody_trained(fields: StatusFields) -> bool:
    return {result.outcome for result in fields.get("results") or ()} == {Outcome.EMPTY}


def _progress(status: Status) -> int:
    """How far the ranks have come. Once they have ended, the job looks as it did before they began."""
    results = status.results or ()
    if not results or any(result.outcome in (Outcome.UNREACHABLE, Outcome.NO_PROCESS) for result in results):
        return 0
    return 1 if any(result.text.has(about_pods.RANKS_STARTING) for result in results) else 2


class TermStatus:
    """The status is kept in the leader's term, where the other launchers read it, and a successor resumes from it."""

    def __init__(self, election: Election, server: MailboxServer, status: Status) -> None:
        self.status = self.furthest = status
        self._election = election
        self._server = server
        self._beat = 0
        self._pauses = iter(_PAUSES_SECONDS)
        self.not_before = 0.0  # when the next run may begin, on the monotonic clock

    def set_phase(self, phase: Phase, reason: Reason, message: Text | str, fields: StatusFields) -> None:
        if phase is Phase.CAPTURING and self.status.phase is not phase:
            messages.say(render(message, STANDALONE))
        notes = read_each(fields.get("notes"), fields.get("note_parts"))
        is_starting = phase.is_final and any(note.has(about_diagnoses.BEFORE_THE_FIRST_STEP) for note in notes)
        if (is_starting or (phase is Phase.FAILED and _nobody_trained(fields))) and (pause := next(self._pauses, None)):
            messages.tell_not_training(pause, fields.get("verdict"))
            self.status, self.not_before = Status(), time.monotonic() + pause  # the followers must not see an end
            return
        self.status = with_phase(self.status, phase, reason, message, time.time(), fields)
        if _progress(self.status) >= _progress(self.furthest):
            self.furthest = self.status

    def reset(self) -> None:
        self.status = Status()

    def warn(self, reason: Reason | FindingType, message: str) -> None:
        """The final status says the same, and is printed."""

    async def flush(self) -> bool:
        return self.publish()

    def publish(self, is_over: bool = False) -> bool:
        """False if another launcher has become the leader."""
        self._beat += 1
        return self._election.publish(Term(self._beat, list(self._server.heard_from), self.status.as_json(), is_over))
