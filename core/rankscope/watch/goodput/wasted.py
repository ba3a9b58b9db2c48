"""The job makes steps that teach it nothing, so it will have to make them again."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import WASTED, JobEvent


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    for case in view.cases(IncidentType.WASTED_STEPS):
        yield JobEvent(WASTED, case.start, end.timestamp() if (end := case.incident.end) else until)
