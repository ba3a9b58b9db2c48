"""What a pod's ranks were seen to do, as its sidecar tells it. It is part of the protocol."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Count, Label, Row
from rankscope.records.frame import Frame, Place
from rankscope.records.probe_evidence import Moment
from rankscope.records.pulses import RankNumber

# The owners of a job's seconds, in the order in which they are shown.
PARTS = (
    QUEUED, STARTING, COMPILING, TRAINING, EVALUATING, CHECKPOINTING, REDONE, HUNG, RESTARTING, WAITING, OTHER,
) = (
    "Queued", "Starting", "Compiling", "Training", "Evaluating", "Checkpointing", "Redone", "Hung", "Restarting",
    "Waiting", "Other",
)  # fmt: skip
HELD_UP = "HeldUp"  # by its peers or its device. Only the whole job shows whether that is a wait for another role.
# At their ends a checkpoint is whole, a rank ends well or badly, and a new one makes its first step.
MARKS = SAVED, FINISHED, FAILED, STEPPED = "Saved", "Finished", "Failed", "Stepped"

MAX_SPANS = 1024
MAX_LINES = 6


class Span(Row, frozen=True):
    part: Label
    start: Moment  # of a failure: when that process started
    end: Moment
    line: Frame | None = None
    is_before_steps: bool = False  # of its process. The job's other ranks may be training meanwhile.


class Sampled(Row, frozen=True):
    """Where a rank's training thread was in its steps, since it last told. Waits for others are only counted."""

    rank: RankNumber
    samples: Count
    lines: Annotated[list[Place], Meta(max_length=MAX_LINES)]
    waits: Count | None = None  # of the samples: for its peers. None where its host's waits say nothing.
    in_pauses: Count = 0  # of the samples. They count as no wait: all wait for a rank that evaluates or hangs.


def joined(spans: Iterable[Span]) -> list[Span]:
    """Those of one kind that overlap become one, with the line of the longest. The earliest first."""
    found: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.part, span.is_before_steps, span.start)):
        last = found[-1] if found else None
        if not last or (last.part, last.is_before_steps) != (span.part, span.is_before_steps) or span.start > last.end:
            found.append(span)
        else:
            longest = max(last, span, key=lambda other: other.end - other.start)
            end = (min if span.part == FAILED else max)(last.end, span.end)
            found[-1] = Span(span.part, last.start, end, longest.line or last.line, span.is_before_steps)
    return sorted(found, key=lambda span: span.start)
