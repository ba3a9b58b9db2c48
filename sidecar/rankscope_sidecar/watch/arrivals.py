"""How soon each of the pod's ranks reaches its marks, over the steps since the last pulse. No I/O."""

from collections import defaultdict, deque
from collections.abc import Sequence

from rankscope.records.protocol import MAX_PROCESSES
from rankscope.records.pulses import Arrival, Lead
from rankscope_sidecar.probes.status import ProbeStatus, StepMarks

_MIN_STEPS = 10
_MAX_STEPS = 200
_KEPT = 0.8  # the longest are left out: a rank that saves the checkpoints is no straggler


class Arrivals:
    def __init__(self) -> None:
        self._steps = defaultdict[int, deque[StepMarks]](lambda: deque(maxlen=_MAX_STEPS))

    def add(self, status: ProbeStatus) -> None:
        if status.new_steps and status.group_rank and not status.has_sends and len(self._steps) < MAX_PROCESSES:
            self._steps[status.group_rank[0]].extend(status.new_steps)

    def take(self) -> list[Arrival]:
        """Of all ranks at once, so that they are of the same steps."""
        if all(len(steps) < _MIN_STEPS for steps in self._steps.values()):
            return []
        taken = [
            Arrival(
                rank,
                len(steps),
                [
                    _lead([marks.batch for marks in steps]),
                    _lead([marks.backward for marks in steps]),
                    _lead([marks.collective for marks in steps]),
                    _lead([marks.optimizer for marks in steps]),
                ],
            )
            for rank, steps in self._steps.items()
        ]
        self._steps.clear()
        return taken


def _lead(seconds: Sequence[float | None]) -> Lead | None:
    """None for a mark that most steps do not have."""
    found = sorted(second for second in seconds if second is not None)
    if len(found) < _KEPT * len(seconds):
        return None
    kept = found[: max(1, round(_KEPT * len(found)))]
    mean = sum(kept) / len(kept)
    variance = sum((min(arrival, kept[-1]) - mean) ** 2 for arrival in found) / len(found)
    return Lead(round(mean, 5), min(round(variance, 9), 1e10))
