"""How soon each of the pod's ranks reaches its marks, over the steps since the last pulse. No I/O."""

from collections import defaultdict, deque
from collections.abc import Sequence

from rankscope.records.protocol import MAX_PROCESSES
from rankscope.records.pulses import Arrival, Lead, OnTheDevice
from rankscope.records.step_marks import StepMarks, usual_of
from rankscope_sidecar.probes.status import ProbeStatus

_MIN_STEPS = 10
_MIN_STEPS_OF_A_DEVICE = 4  # it times about one a second
_MAX_STEPS = 200


class Arrivals:
    def __init__(self) -> None:
        self._steps = defaultdict[int, deque[StepMarks]](lambda: deque(maxlen=_MAX_STEPS))
        self._latest: dict[int, ProbeStatus] = {}

    def add(self, status: ProbeStatus) -> None:
        if status.new_steps and status.group_rank and len(self._steps) < MAX_PROCESSES:
            self._steps[status.group_rank[0]].extend(status.new_steps)
            self._latest[status.group_rank[0]] = status

    def take(self) -> list[Arrival]:
        """Of all ranks at once, so that they are of the same steps."""
        if not any(map(_are_enough, self._steps.values())):
            return []
        taken = [_arrival(rank, steps, self._latest[rank]) for rank, steps in self._steps.items()]
        self._steps.clear()
        self._latest.clear()
        return taken


def _are_enough(steps: deque[StepMarks]) -> bool:
    return len(steps) >= (_MIN_STEPS_OF_A_DEVICE if steps[-1].is_of_a_device else _MIN_STEPS)


def _arrival(rank: int, steps: deque[StepMarks], status: ProbeStatus) -> Arrival:
    usual, leads = _usual(steps)
    if status.has_sends:  # its device's figures hold those waits too, and so tell no cause
        _, own = _usual([step.without_sends for step in steps])
        return Arrival(rank, len(steps), leads, None, status.gpu, own, status.sends_to)
    device = OnTheDevice(list(usual.idle), usual.loading or 0, usual.busy or 0) if usual.is_of_a_device else None
    return Arrival(rank, len(steps), leads, device, status.gpu)


def _usual(steps: Sequence[StepMarks]) -> tuple[StepMarks, list[Lead | None]]:
    usual, variances = usual_of(steps)
    pairs = zip(usual.leads, variances, strict=True)
    return usual, [None if mean is None else Lead(mean, variance) for mean, variance in pairs]
