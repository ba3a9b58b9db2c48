"""How far into a step a rank reaches the places at which ranks may wait for one another. It is stored."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Row

Seconds = Annotated[float, Meta(ge=0, le=1e10)]

BATCH, BACKWARD, COLLECTIVE, OPTIMIZER, GRADIENTS = MARKS = range(5)  # the order of the leads

_KEPT = 0.8  # the longest are left out: a rank that saves the checkpoints is no straggler


class StepMarks(Row, frozen=True):
    """A step's seconds, and those from its start to each mark that it reached. On a device, they are the device's."""

    seconds: float
    batch: Seconds | None
    backward: Seconds | None
    collective: Seconds | None
    optimizer: Seconds | None = None  # the length of its own step
    loading: Seconds | None = None  # how long it waited for batches
    gradients: Seconds | None = None  # to its last one, after which DDP waits
    # Only of a device: the most that it can have idled within each lead, and the least that it had work in the step.
    idle: Annotated[tuple[Seconds, ...], Meta(max_length=8)] = ()
    busy: Seconds | None = None
    in_sends: Annotated[tuple[Seconds, ...], Meta(max_length=8)] = ()  # of each lead: in `send` and `recv`, if timed

    @property
    def leads(self) -> tuple[float | None, ...]:
        return self.batch, self.backward, self.collective, self.optimizer, self.gradients

    @property
    def without_sends(self) -> "StepMarks":
        """Where its waits in them were not timed, only the backward pass and the optimizer are known to hold none."""
        if len(self.in_sends) < len(MARKS):
            in_backward = self.backward is not None and self.gradients and max(0, self.gradients - self.backward)
            return StepMarks(self.seconds, None, None, None, self.optimizer, None, in_backward or None)
        batch, backward, collective, optimizer, gradients = (
            lead and max(0, lead - waited) for lead, waited in zip(self.leads, self.in_sends, strict=False)
        )
        return StepMarks(self.seconds, batch, backward, collective, optimizer, None, gradients)

    @property
    def is_of_a_device(self) -> bool:
        return self.busy is not None and len(self.idle) >= len(MARKS)


def usual_of(steps: Sequence[StepMarks]) -> tuple[StepMarks, list[float]]:
    """Each figure without its longest fifth, and the variance of one step's leads."""
    leads = [_trimmed([step.leads[mark] for step in steps]) for mark in MARKS]
    batch, backward, collective, optimizer, gradients = (mean for mean, _ in leads)
    on_a_device = all(step.is_of_a_device for step in steps)
    usual = StepMarks(
        _trimmed([step.seconds for step in steps])[0] or 0,
        batch,
        backward,
        collective,
        optimizer,
        _trimmed([step.loading for step in steps])[0],
        gradients,
        tuple(_trimmed([step.idle[mark] for step in steps])[0] or 0 for mark in MARKS) if on_a_device else (),
        _trimmed([step.busy for step in steps])[0],
    )
    return usual, [variance for _, variance in leads]


def _trimmed(seconds: Sequence[float | None]) -> tuple[float | None, float]:
    """None for a mark that most steps do not have."""
    found = sorted(second for second in seconds if second is not None)
    if not found or len(found) < _KEPT * len(seconds):
        return None, 0
    kept = found[: max(1, round(_KEPT * len(found)))]
    mean = sum(kept) / len(kept)
    variance = sum((min(arrival, kept[-1]) - mean) ** 2 for arrival in found) / len(found)
    return round(mean, 5), min(round(variance, 9), 1e10)
