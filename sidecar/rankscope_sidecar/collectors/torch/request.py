"""One run's request to the processes that have no probe: offered at their polls, and followed to a result."""

import time

from rankscope_sidecar import trainers
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch import exit_guard_files
from rankscope_sidecar.collectors.torch.process_roles import Key, TracedProcess
from rankscope_sidecar.collectors.torch.request_state import ProcessSnapshot, RequestResult, last_offer, result_of
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.untrusted import SharedFile
from rankscope_sidecar.kineto import codec
from rankscope_sidecar.kineto.endpoint import is_bound
from rankscope_sidecar.kineto.pollers import Poller

_SILENT_MEANS_GONE = 25.0  # for a process whose socket lives on in the loader workers that it forked


class ProfileRequest:
    def __init__(self, capture: Capture, earlier: list[TracedProcess]) -> None:
        """`earlier` are those of an agent that did not finish the run."""
        self._endpoints = capture.kineto.endpoints
        self._probes = capture.probes
        self._plan = capture.plan
        self._options = capture.options
        self._start = capture.start
        self._stem = cleanup.stem(capture.plan.run)
        self._began = time.time()
        self.processes = {(process.container, process.pid): process for process in earlier}
        self.spared: set[Key] = set()  # not asked, for fear that they are loader workers
        self.unprobed: set[Key] = set()  # not asked, since the capture is automatic

    def __enter__(self) -> "ProfileRequest":
        for endpoint in self._endpoints.values():
            exit_guard_files.announce(endpoint.folder, self._stem, self._plan, self._start)
        return self

    def __exit__(self, *_: object) -> None:
        for endpoint in self._endpoints.values():
            # A request that was taken may start later, so a pod on its way out keeps its guards informed.
            if all(process.result for process in self.everyone):
                exit_guard_files.withdraw(endpoint.folder)

    @property
    def everyone(self) -> list[TracedProcess]:
        """A copy, since the daemon's thread adds processes."""
        return list(self.processes.values())

    def _track(self, container: str, poller: Poller) -> TracedProcess:
        if process := self.processes.get((container, poller.pid)):
            return process
        environment = exit_guard_files.rank_of(self._endpoints[container].folder, poller.pid)
        fresh = TracedProcess(container, poller.pid, poller.ancestors, address=poller.address, environment=environment)
        return self.processes.setdefault((container, poller.pid), fresh)

    def _is_left_out(self, container: str, poller: Poller) -> bool:
        endpoint, key = self._endpoints[container], (container, poller.pid)
        statuses = self._probes.statuses(container)
        if key not in self.processes and not trainers.is_asked_without_probe(poller, endpoint.folder, statuses):
            return True
        if self._plan.is_automatic:
            self.unprobed.add(key)
            return True
        levels = (
            self._plan.launcher_levels,
            sum(pid in statuses and not endpoint.pollers.get(pid) for pid in poller.ancestors),
        )
        doubtful = key not in self.processes and endpoint.pollers.may_be_loader_worker(poller, *levels)
        if doubtful and not exit_guard_files.is_guarded(endpoint.folder, poller.pid):
            self.spared.add(key)
        return key in self.spared

    def learn(self, launcher: TracedProcess) -> None:
        """Its children are asked from now on."""
        self._endpoints[launcher.container].pollers.launchers.add(launcher.address)

    def request_for(self, container: str, poller: Poller, now: float) -> str | None:
        plan, place = self._plan, self._endpoints[container].folder
        if now > last_offer(plan, self._start, poller.interval) or exit_guard_files.exited_at(place, poller.pid):
            return None
        if self._is_left_out(container, poller):
            return None
        process, path = self._track(container, poller), f"{place}/{self._stem}.json"
        if plan.steps:
            asked = process.taken or now < self._start
            return None if asked else codec.request_by_steps(path, self._options, plan.steps, plan.warmup, now)
        # Kineto drops a request if its tick comes a moment too late for the warm-up. The process is then idle when it
        # should be warming up, and is asked again.
        warmup = codec.warmup_that_fits(self._start, plan.warmup, now)
        if warmup is None or (process.taken and now < process.warming_from):
            return None
        process.warming_from = self._start - warmup
        return codec.request_by_time(path, self._options, self._start, plan.seconds, warmup)

    def taken_by(self, container: str, poller: Poller) -> None:
        self._track(container, poller).taken = True

    def file_of(self, process: TracedProcess, whole: bool) -> SharedFile:
        name = f"{self._stem}_{process.pid}.json"
        return SharedFile(self._endpoints[process.container].folder, name if whole else f"{name}.tmp")

    def look(self, now: float) -> list[TracedProcess]:
        """The processes that got their result just now."""
        decided = []
        for container, endpoint in self._endpoints.items():
            # Polls before files: a process that polls as idle has by then renamed its trace.
            pollers = {poller.pid: poller for poller in endpoint.pollers.all()}
            for poller in pollers.values():
                if poller.born <= self._start and not self._is_left_out(container, poller):
                    self._track(container, poller)
            known = [process for process in self.everyone if process.container == container]
            alive = {process.pid for process in known if self._is_alive(process, pollers.get(process.pid), now)}
            files = untrusted.regular_files(endpoint.folder, self._stem)
            for process in known:
                if process.result is None:
                    seen = self._snapshot_of(process, pollers.get(process.pid), process.pid in alive, files, now)
                    process.result = result_of(seen, self._plan, self._start, now)
                    if process.result:
                        decided.append(process)
        return decided

    def _is_alive(self, process: TracedProcess, poller: Poller | None, now: float) -> bool:
        if (
            poller
            and poller.idle
            and exit_guard_files.exited_at(self._endpoints[process.container].folder, process.pid)
        ):
            return False  # its guard has cancelled the capture
        return is_bound(process.address) and (poller is not None or now - self._began < _SILENT_MEANS_GONE)

    def _snapshot_of(
        self, process: TracedProcess, poller: Poller | None, alive: bool, files: dict[str, int], now: float
    ) -> ProcessSnapshot:
        size = files.get(self.file_of(process, whole=False).name)
        if size != process.partial_bytes:
            process.partial_bytes, process.partial_changed = size, now
        if size is not None:
            process.taken = True  # an agent may have ended between its reply and its note of it
        if poller and not poller.idle and process.taken:
            process.was_busy, process.idle_since = True, None
        elif poller and process.was_busy:
            process.idle_since = process.idle_since or poller.last_poll
        return ProcessSnapshot(
            taken=process.taken,
            whole=self.file_of(process, whole=True).name in files,
            partial_bytes=size,
            partial_changed=process.partial_changed,
            alive=alive,
            last_poll=poller.last_poll if poller else 0,
            idle=poller.idle if poller else not process.taken,
            idle_since=process.idle_since,
            interval=poller.interval if poller else 1,
        )

    def ended_in_window(self, process: TracedProcess) -> bool:
        exited = exit_guard_files.exited_at(self._endpoints[process.container].folder, process.pid)
        if process.result is RequestResult.WHOLE:  # its guard may have waited for the trace
            closed = process.scan and process.scan.ended
            return bool(exited and closed and exited < closed)
        return process.result is RequestResult.GONE and process.partial_bytes is not None
