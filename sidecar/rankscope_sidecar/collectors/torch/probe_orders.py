"""One run's order to the processes that have the probe, followed until each has a result."""

import time
from typing import Any

from msgspec.structs import replace

from rankscope.records.probe_evidence import ProcessEvidence
from rankscope_sidecar import xla_server
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch import probe_evidence
from rankscope_sidecar.collectors.torch.process_roles import Key, TracedProcess
from rankscope_sidecar.collectors.torch.request_state import ProbeNotes, last_offer, result_of_an_order
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.disk_space import Disk
from rankscope_sidecar.files.untrusted import SharedFile
from rankscope_sidecar.kineto import codec
from rankscope_sidecar.kineto.pollers import Poller
from rankscope_sidecar.probes.status import ProbeStatus, sure_trainers, to_ask

_AGAIN_SECONDS = 1.0
_RECONNECT_SECONDS = 2.5
_WORKERS_AT_ONCE = 4  # of one trainer. They all do the same.
_MAX_WORKERS = 32  # over a window, in which each epoch may bring new ones
_ONLY_BY_THE_PROFILER = ("memory", "flops")


class ProbeOrders:
    def __init__(self, capture: Capture, earlier: list[TracedProcess]) -> None:
        """`earlier` are those of an agent that did not finish the run."""
        self._capture = capture
        self._plan = capture.plan
        self._stem = cleanup.stem(capture.plan.run)
        self._began = time.time()
        self.processes = {(process.container, process.pid): process for process in earlier}
        self._calls_the_server = "xla" in capture.plan.collectors and xla_server.answers(capture.plan.collectors["xla"])
        self._sent: dict[Key, float] = {}
        self._heard: dict[Key, float] = {}

    @property
    def everyone(self) -> list[TracedProcess]:
        return list(self.processes.values())

    def _folder(self, container: str) -> str:
        return self._capture.kineto.endpoints[container].folder

    def _uses_daemon(self, container: str) -> bool:
        options = self._capture.options
        wants_profiler = options.get("method") == "profiler" or any(map(options.get, _ONLY_BY_THE_PROFILER))
        return not wants_profiler and not self._capture.kineto.endpoints[container].replaced

    def request_for(self, container: str, poller: Poller) -> str | None:
        """On the daemon's thread. Once only: a second request would wait in Kineto, and block the next run's."""
        process = self.processes[container, poller.pid]
        status = self._capture.probes.statuses(container).get(poller.pid)
        if process.taken or not (status and status.wants_request and status.stem == self._stem):
            return None
        return codec.request_for_a_probe(f"{self._folder(container)}/{self._stem}.json", self._capture.options)

    def look(self, now: float) -> list[TracedProcess]:
        """The processes that got their result just now."""
        decided: list[TracedProcess] = []
        for container in self._capture.kineto.endpoints:
            # Connections before files: a process that has ended has by then written all that it will.
            statuses = self._capture.probes.statuses(container)
            files = untrusted.regular_files(self._folder(container), self._stem)
            if now <= last_offer(self._plan, self._capture.start, 1):
                self._enlist(container, statuses)
            for process in self.everyone:
                if process.container == container and process.result is None:
                    self._follow(process, statuses, files, now)
                    if process.result:
                        decided.append(process)
                        self._sample_workers(process, statuses, seconds=0)
        return decided

    def _enlist(self, container: str, statuses: dict[int, ProbeStatus]) -> None:
        cast = self._capture.probes.cast
        of_other_roles = {pid: status for pid, status in statuses.items() if cast.runs_a_model(container, pid)}
        sure = {status.pid for status in sure_trainers(statuses.values())}
        for status in ({status.pid: status for status in to_ask(statuses.values())} | of_other_roles).values():
            # A first step is named once the job makes steps. A process that does not train by then, as Ray's driver,
            # would only hold the run up.
            if status.pid in sure or (status.born <= self._began and not self._plan.first_step):
                fresh = TracedProcess(container, status.pid, status.ancestors, probe=ProbeNotes())
                process = self.processes.setdefault((container, status.pid), fresh)
                process.surely_trains = status.pid in sure

    def _follow(
        self, process: TracedProcess, statuses: dict[int, ProbeStatus], files: dict[str, int], now: float
    ) -> None:
        notes, key, status = process.probe, (process.container, process.pid), statuses.get(process.pid)
        assert notes
        if status:
            self._heard[key] = now
            notes.rank, notes.world_size, notes.rank_source = status.rank
            notes.error = status.error
            if status.stem == self._stem:
                notes.has_the_order, notes.closed = True, status.closed or notes.closed
            elif now <= last_offer(self._plan, self._capture.start, 1) + _AGAIN_SECONDS:
                self._send(key, now)
            self._sample_workers(process, statuses, max(self._plan.seconds, self._plan.stretch_seconds))
        is_finished = self.journal_of(*key, whole=True).name in files
        is_alive = now - self._heard.get(key, self._began) < _RECONNECT_SECONDS
        if is_finished or not is_alive:
            ended = probe_evidence.read(self.journal_of(*key, whole=is_finished))
            notes.opened, notes.closed, notes.steps = ended.opened, ended.closed, [end.number for end in ended.steps]
            notes.method, notes.because, notes.cut = ended.method, ended.because, ended.cut
            notes.left_cupti = ended.left_cupti
        has_trace = self.trace_of(process, whole=True).name in files
        process.result = result_of_an_order(
            notes, is_finished, is_alive, has_trace, self._plan, self._capture.start, now
        )

    def _order(self, container: str) -> dict[str, Any]:
        plan = self._plan
        return {
            "stem": self._stem,
            "start": self._capture.start,
            "seconds": plan.seconds,
            "steps": plan.steps or 0,
            "firstStep": plan.first_step or 0,
            "stretchSeconds": plan.stretch_seconds,
            "enoughBytes": plan.memory_bytes,
            "sharers": max(len(self.processes), len(self._capture.probes.trainers()), 1),
            "diskBytes": Disk.under([self._folder(container)], plan.storage_limit).room,
            "podsOnTheNode": plan.pods_on_the_node,
            "isAutomatic": plan.is_automatic,
            "callsTheServer": self._calls_the_server,
            "useDaemon": self._uses_daemon(container),
            "options": [name for name, value in self._capture.options.items() if value is True],
        }

    def _send(self, key: Key, now: float) -> None:
        if now - self._sent.get(key, 0) > _AGAIN_SECONDS:
            self._sent[key] = now
            self._capture.probes.send(*key, self._order(key[0]))

    def _sample_workers(self, process: TracedProcess, statuses: dict[int, ProbeStatus], seconds: float) -> None:
        """With 0 seconds they stop."""
        assert process.probe
        asked, order = process.probe.workers, {"stem": self._stem, "start": self._capture.start, "onlySamples": True}
        for status in statuses.values():
            trainer = next((pid for pid in status.ancestors if (process.container, pid) in self.processes), None)
            has_room = len(statuses.keys() & asked) < _WORKERS_AT_ONCE and len(asked) < _MAX_WORKERS
            if seconds and status.is_worker and trainer == process.pid and status.pid not in asked and has_room:
                asked.append(status.pid)
                self._capture.probes.send(process.container, status.pid, order | {"seconds": seconds})
        for pid in () if seconds else asked:
            self._capture.probes.send(process.container, pid, order | {"seconds": 0})

    def trace_of(self, process: TracedProcess, whole: bool) -> SharedFile:
        return SharedFile(self._folder(process.container), f"{self._stem}_{process.pid}.json{'' if whole else '.tmp'}")

    def journal_of(self, container: str, pid: int, whole: bool) -> SharedFile:
        return SharedFile(self._folder(container), f"{self._stem}_{pid}.probe{'' if whole else '.tmp'}")

    def journals_of(self, process: TracedProcess) -> list[SharedFile]:
        """Its workers' too."""
        pids = [process.pid, *(process.probe.workers if process.probe else ())]
        return [self.journal_of(process.container, pid, whole) for pid in pids for whole in (True, False)]

    def evidence_of(self, process: TracedProcess) -> ProcessEvidence:
        def read(pid: int) -> ProcessEvidence:
            # The partial file first: it may be renamed at any moment.
            found = (probe_evidence.read(self.journal_of(process.container, pid, whole)) for whole in (False, True))
            return replace(
                next((process for process in found if process.opened), ProcessEvidence()),
                pid=pid,
                container=process.container,
            )

        notes, own = process.probe, read(process.pid)
        assert notes
        workers = [probe_evidence.within(read(pid), own) for pid in notes.workers]
        return replace(
            own,
            rank=notes.rank,
            world_size=notes.world_size,
            workers=[process for process in workers if process.samples],
        )
