"""One run's request: offered to every process that polls, and followed until each has a fate."""

import time
from typing import Any

import msgspec

from rankscope.protocol import Plan
from rankscope_sidecar.collectors.torch import exit_guard_files
from rankscope_sidecar.collectors.torch.process_roles import TracedProcess
from rankscope_sidecar.collectors.torch.request_state import ProcessSnapshot, RequestResult, last_offer, result_of
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.kineto import codec
from rankscope_sidecar.kineto.endpoint import Endpoint, is_bound
from rankscope_sidecar.kineto.pollers import Poller

_SILENT_MEANS_GONE = 25.0  # for a process whose socket lives on in the loader workers that it forked

Key = tuple[str, int]  # container and PID


class Track(msgspec.Struct):
    container: str
    pid: int
    ancestors: tuple[int, ...]
    address: str
    taken: bool = False
    warming_from: float = 0
    was_busy: bool = False
    idle_since: float | None = None  # after it was busy
    partial_bytes: int | None = None
    partial_changed: float = 0
    environment: tuple[int | None, int | None] = (None, None)  # RANK and WORLD_SIZE


class ProfileRequest:
    def __init__(
        self, endpoints: dict[str, Endpoint], plan: Plan, options: dict[str, Any], start: float, earlier: list[Any]
    ) -> None:
        """`earlier` is the `snapshot` of an agent that did not finish the run."""
        self._endpoints = endpoints
        self._plan = plan
        self._options = options
        self._start = start
        self._stem = f"{cleanup.PREFIX}{plan.run}"
        self._began = time.time()
        self._tracks = {(track.container, track.pid): track for track in msgspec.convert(earlier, list[Track])}
        self.processes: dict[Key, TracedProcess] = {}
        self.spared: set[Key] = set()  # not asked, for fear that they are loader workers

    def __enter__(self) -> "ProfileRequest":
        for endpoint in self._endpoints.values():
            exit_guard_files.announce(endpoint.folder, self._stem, self._plan, self._start)
            endpoint.offer = self
        return self

    def __exit__(self, *_: object) -> None:
        for endpoint in self._endpoints.values():
            endpoint.offer = None
            # A request that was taken may start later, so a pod on its way out keeps its guards informed.
            if all(process.result for process in self.processes.values()):
                exit_guard_files.withdraw(endpoint.folder)

    def snapshot(self) -> list[Any]:
        return [msgspec.to_builtins(track) for track in list(self._tracks.values())]

    def _track(self, container: str, poller: Poller) -> Track:
        if track := self._tracks.get((container, poller.pid)):
            return track
        environment = exit_guard_files.rank_of(self._endpoints[container].folder, poller.pid)
        fresh = Track(container, poller.pid, poller.ancestors, poller.address, environment=environment)
        return self._tracks.setdefault((container, poller.pid), fresh)

    def _is_spared(self, container: str, poller: Poller) -> bool:
        endpoint, key = self._endpoints[container], (container, poller.pid)
        doubtful = key not in self._tracks and endpoint.pollers.may_be_loader_worker(poller, self._plan.launcher_levels)
        if doubtful and not exit_guard_files.is_guarded(endpoint.folder, poller.pid):
            self.spared.add(key)
        return key in self.spared

    def learn(self, launcher: TracedProcess) -> None:
        """Its children are asked from now on."""
        address = self._tracks[launcher.container, launcher.pid].address
        self._endpoints[launcher.container].pollers.launchers.add(address)

    def request_for(self, container: str, poller: Poller, now: float) -> str | None:
        plan, place = self._plan, self._endpoints[container].folder
        if now > last_offer(plan, self._start, poller.interval) or exit_guard_files.exited_at(place, poller.pid):
            return None
        if self._is_spared(container, poller):
            return None
        track, path = self._track(container, poller), f"{place}/{self._stem}.json"
        if plan.steps:
            asked = track.taken or now < self._start
            return None if asked else codec.request_by_steps(path, self._options, plan.steps, plan.warmup, now)
        # Kineto drops a request if its tick comes a moment too late for the warm-up. The process is then idle when it
        # should be warming up, and is asked again.
        warmup = codec.warmup_that_fits(self._start, plan.warmup, now)
        if warmup is None or (track.taken and now < track.warming_from):
            return None
        track.warming_from = self._start - warmup
        return codec.request_by_time(path, self._options, self._start, plan.seconds, warmup)

    def taken_by(self, container: str, poller: Poller) -> None:
        self._track(container, poller).taken = True

    def file_of(self, process: TracedProcess | Track, whole: bool) -> tuple[str, str]:
        name = f"{self._stem}_{process.pid}.json"
        return self._endpoints[process.container].folder, name if whole else f"{name}.tmp"

    def look(self, now: float) -> list[TracedProcess]:
        """The subjects that got their fate just now."""
        decided = []
        for container, endpoint in self._endpoints.items():
            # Polls before files: a process that polls as idle has by then renamed its trace.
            pollers = {poller.pid: poller for poller in endpoint.pollers.all()}
            for poller in pollers.values():
                if poller.born <= self._start and not self._is_spared(container, poller):
                    self._track(container, poller)
            tracks = [track for track in list(self._tracks.values()) if track.container == container]
            alive = {track.pid for track in tracks if self._is_alive(track, pollers.get(track.pid), now)}
            files = untrusted.regular_files(endpoint.folder, self._stem)
            for track in tracks:
                process = self.processes.setdefault(
                    (container, track.pid),
                    TracedProcess(container, track.pid, track.ancestors, environment=track.environment),
                )
                if process.result is None:
                    seen = self._snapshot_of(track, pollers.get(track.pid), track.pid in alive, files, now)
                    process.result = result_of(seen, self._plan, self._start, now)
                    if process.result:
                        decided.append(process)
        return decided

    def _is_alive(self, track: Track, poller: Poller | None, now: float) -> bool:
        if poller and poller.idle and exit_guard_files.exited_at(self._endpoints[track.container].folder, track.pid):
            return False  # its guard has cancelled the capture
        return is_bound(track.address) and (poller is not None or now - self._began < _SILENT_MEANS_GONE)

    def _snapshot_of(
        self, track: Track, poller: Poller | None, alive: bool, files: dict[str, int], now: float
    ) -> ProcessSnapshot:
        partial_file = files.get(self.file_of(track, whole=False)[1])
        if partial_file != track.partial_bytes:
            track.partial_bytes, track.partial_changed = partial_file, now
        if partial_file is not None:
            track.taken = True  # an agent may have ended between its reply and its note of it
        if poller and not poller.idle and track.taken:
            track.was_busy, track.idle_since = True, None
        elif poller and track.was_busy:
            track.idle_since = track.idle_since or poller.last_poll
        return ProcessSnapshot(
            taken=track.taken,
            whole=self.file_of(track, whole=True)[1] in files,
            partial_bytes=partial_file,
            partial_changed=track.partial_changed,
            alive=alive,
            last_poll=poller.last_poll if poller else 0,
            idle=poller.idle if poller else not track.taken,
            idle_since=track.idle_since,
            interval=poller.interval if poller else 1,
        )

    def is_settled(self, now: float) -> bool:
        # A restarted agent needs a poll from everyone before it knows who there is.
        heard_all = now > max(last_offer(self._plan, self._start, 1), self._began + 1.5)
        return heard_all and all(process.result for process in self.processes.values())

    def ended_in_window(self, process: TracedProcess) -> bool:
        exited = exit_guard_files.exited_at(self._endpoints[process.container].folder, process.pid)
        if process.result is RequestResult.WHOLE:  # its guard may have waited for the trace
            closed = process.scan and process.scan.ended
            return bool(exited and closed and exited < closed)
        return (
            process.result is RequestResult.GONE
            and self._tracks[process.container, process.pid].partial_bytes is not None
        )
