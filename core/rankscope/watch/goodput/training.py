"""The job makes steps."""

from collections.abc import Iterator

from rankscope.records.phases import TRAINING
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent

_JOINED_SECONDS = 0.1  # steps follow one another, but their times are rounded


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    start = end = since
    for steps in view.job.timeline.between(since, float("inf")):
        if steps.start - end > _JOINED_SECONDS:
            yield JobEvent(TRAINING, start, end)
            start = steps.start
        end = max(end, steps.end)
    yield JobEvent(TRAINING, start, end)
    yield from (JobEvent(TRAINING, span.start, span.end) for span in view.spans(since) if span.part == TRAINING)
