"""What the ranks' own samples show: their starts, and the pauses between their steps."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType
from rankscope.records.phases import CHECKPOINTING, COMPILING, EVALUATING, HELD_UP, HUNG, OTHER, STARTING, WAITING, Span
from rankscope.watch.goodput import wasted
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent

# The other ranks wait for the one that works, so its phase is the job's.
_ORDER = (COMPILING, CHECKPOINTING, EVALUATING, WAITING, HELD_UP, OTHER)
_TOLD_SECONDS = 10.0  # after a first step, by which the history of steps has begun


def pauses(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    spans = [span for span in view.spans(since) if span.part in _ORDER and not span.is_before_steps]
    # A hang is withdrawn if the job goes on. It has still hung, unless it was doing something that is known.
    hangs = [(case.start, end.timestamp()) for case in view.cases(IncidentType.HANG) if (end := case.incident.end)]
    wasted_steps = list(wasted.events(view, since, until))  # with no update between them, they look like one pause
    for span in sorted(spans, key=lambda span: _ORDER.index(span.part)):
        middle = (span.start + span.end) / 2
        if span.part == OTHER and any(steps.start < middle < steps.end for steps in wasted_steps):
            continue
        if span.part == OTHER and any(start < middle < end for start, end in hangs):
            yield JobEvent(HUNG, span.start, span.end, span.line)
        elif span.part != HELD_UP:
            yield JobEvent(span.part, span.start, span.end, span.line)
        elif view.job.has_other_roles:
            yield JobEvent(WAITING, span.start, span.end, span.line)


def starts_of_the_job(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    """What recurs in these is no step."""
    firsts, told = view.job.first_steps, _TOLD_SECONDS + (view.job.timeline.step_seconds() or 0)
    spans = _starts(view, since)
    own = [span for span in spans if any(-1 < first - span.end < told for first in firsts)]
    return (JobEvent(span.part, span.start, span.end, span.line) for span in own)


def starts_of_any_rank(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    """One that never makes a step has started once the others make theirs."""
    for span in _starts(view, since):
        end = min([span.end, *(first for first in view.job.first_steps if first > span.start)])
        yield JobEvent(span.part, span.start, end, span.line)


def _starts(view: JobView, since: float) -> list[Span]:
    spans = (span for span in view.spans(since) if span.is_before_steps)
    return sorted(spans, key=lambda span: span.part == STARTING)
