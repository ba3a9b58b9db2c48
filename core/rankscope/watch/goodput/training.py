"""The job makes steps."""

from collections.abc import Iterator

from rankscope.watch.goodput.ledger import JobEvent
from rankscope.watch.job_view import JobView

_JOINED_SECONDS = 0.1  # steps follow one another, but their times are rounded


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    start = end = since
    for steps in view.job.timeline.between(since, float("inf")):
        if steps.start - end > _JOINED_SECONDS:
            yield JobEvent("Training", start, end)
            start = steps.start
        end = max(end, steps.end)
    yield JobEvent("Training", start, end)
