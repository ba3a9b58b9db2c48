"""The latest steps of one of the pod's trainers. All ranks of a job step together, so one stands for all. No I/O."""

from collections import deque
from itertools import takewhile

from msgspec.structs import replace

from rankscope.records.protocol import MAX_STEPS
from rankscope.records.pulses import Steps
from rankscope_sidecar.probes.status import ProbeStatus

_MIN_SECONDS = 0.2  # quicker steps are taken together, so that the history reaches back a quarter of an hour
_USUAL_STEPS = 3  # a longer wait for a user or for requests is no part of a step
_KINDS = ("optimizer", "loader", "collectives")  # in the order of preference


class StepHistory:
    def __init__(self) -> None:
        self._steps = deque[Steps](maxlen=MAX_STEPS)
        self._container = ""
        self._last: ProbeStatus | None = None
        self._is_first = True
        self._waited_for: str | None = None  # since its last step

    def after(self, moment: float) -> list[Steps]:
        return list(takewhile(lambda steps: steps.end > moment, reversed(self._steps)))[::-1]

    def forget(self, container: str, pid: int) -> None:
        if self._last and (container, pid) == (self._container, self._last.pid):
            self._last = None

    def add(self, container: str, status: ProbeStatus, is_captured: bool) -> None:
        last = self._last
        if status.device_step:  # the host's own steps come in bursts, as it fills the queue and then waits
            status = replace(status, step=status.device_step[0], step_at=status.device_step[1], new_steps=())
        elif status.gpu and status.new_steps:
            status = replace(status, new_steps=())  # they are not of steps in a row
        if status.step is None or status.step_source not in _KINDS:
            return
        is_better = last is None or _KINDS.index(status.step_source) < _KINDS.index(last.step_source or "")
        if last and not is_better:
            # In a long evaluation the probe counts batches. For the history that is one long step.
            if (container, status.pid, status.step_source) != (self._container, last.pid, last.step_source):
                return
            self._waited_for = status.waits_for or self._waited_for
            if bool(status.device_step) != bool(last.device_step):  # from one clock to the other
                self._last = status
                return
            if status.step_order == last.step_order:
                return self._go_on(last, status, is_captured)
        self._container, self._last, self._is_first = container, status, True
        self._waited_for = None

    def _go_on(self, last: ProbeStatus, status: ProbeStatus, is_captured: bool) -> None:
        count = (status.step or 0) - (last.step or 0)
        if count <= 0:
            return
        self._last, start, taken = status, last.step_at, 0
        waited_for, self._waited_for = self._waited_for, None
        if waited_for and status.step_at - start > _USUAL_STEPS * (last.step_seconds or 0):
            self._is_first |= waited_for == "user"  # a notebook's next cell may train another model
            return
        # An unwatched probe does not tell of each step, and a watched one only of the latest.
        end, ends = status.step_at, []
        for number, step in zip(range(count, 0, -1), reversed(status.new_steps), strict=False):
            ends.append((number, end))
            end -= step.seconds
        if len(ends) < count:
            ends.append((count - len(ends), end))
        for number, end in reversed(ends):
            is_last = number == count
            if (end - start >= _MIN_SECONDS and status.step_at - end >= _MIN_SECONDS / 2) or is_last:
                if 0 < end - start < 1e7 and number - taken < 2**31:  # unless the clock was set
                    work = status.work.amount if status.work else None
                    self._steps.append(Steps(end, end - start, number - taken, is_captured, self._is_first, work))
                    self._is_first = False
                start, taken = end, number


def shifted(steps: list[Steps], offset: float) -> list[Steps]:
    return [replace(other, end=round(max(0, other.end + offset), 4)) for other in steps]
