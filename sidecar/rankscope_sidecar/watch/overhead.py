"""When our own captures have slowed the pod's trainers, or held them up. No I/O."""

from collections import deque

from rankscope import thresholds
from rankscope.records.protocol import MAX_CAPTURES
from rankscope_sidecar.probes.status import ProbeStatus

_SILENT_SECONDS = 2.5  # during a capture, a probe reports each second


class Overhead:
    def __init__(self) -> None:
        self.captures = deque[tuple[float, float]](maxlen=MAX_CAPTURES)  # from when until when
        self._attached: dict[tuple[str, int], float] = {}  # since when, by container and PID
        self._heard: dict[tuple[str, int], tuple[float, float]] = {}  # when, and until when a profiler may block it
        self._blocked_at = 0.0

    def is_captured(self, now: float) -> bool:
        return bool(self.captures) and now < self.captures[-1][1]

    def capturing(self, now: float) -> None:
        start = self.captures.pop()[0] if self.is_captured(now) else now
        self.captures.append((start, now + thresholds.AFTER_A_CAPTURE_SECONDS))

    def heard(self, container: str, status: ProbeStatus, now: float) -> None:
        key = container, status.pid
        # The trace may take longer to write than the run waits for it.
        if status.may_block_until or self._heard.get(key, (0, 0))[1] > now:
            self.capturing(now)
        self._heard[key] = now, status.may_block_until
        if status.is_profiler_attached:
            self._attached.setdefault(key, now)
        else:
            self._attached.pop(key, None)

    def forget(self, container: str, pid: int) -> None:
        self._heard.pop((container, pid), None)
        self._attached.pop((container, pid), None)

    @property
    def attached_at(self) -> float:
        return max(self._attached.values(), default=0)

    def blocked_at(self, now: float) -> float:
        """The last time at which a profiler of ours held a trainer up. Its peers wait for it meanwhile."""
        if any(heard_at + _SILENT_SECONDS < now < until for heard_at, until in self._heard.values()):
            self._blocked_at = now
            self.capturing(now)
        return self._blocked_at
