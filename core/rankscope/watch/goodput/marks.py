"""The moments that decide which steps are kept: checkpoints, failures and new starts."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType
from rankscope.records.phases import FAILED, FINISHED, MARKS, STARTING
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import BEGAN, JobEvent

_SAME_END_SECONDS = 60.0  # in which the peers of a rank that has left alone fail


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    spans = view.spans(since)
    failures = [span for span in spans if span.part == FAILED]
    for span in spans:
        has_left_alone = span.part == FINISHED and any(
            failure.start < span.end and abs(failure.end - span.end) < _SAME_END_SECONDS for failure in failures
        )
        if span.part in MARKS and not has_left_alone:
            yield JobEvent(span.part, span.start, span.end)
        elif span.part == STARTING:
            yield JobEvent(BEGAN, span.start, span.start)
    for case in view.cases(IncidentType.CRASH):  # a lost node tells of nothing
        yield JobEvent(FAILED, case.start, case.start)
    if started := view.job.running_since:
        yield JobEvent(BEGAN, started, started)
