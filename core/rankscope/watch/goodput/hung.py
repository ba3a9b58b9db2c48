"""The job hangs, by an incident that was not withdrawn."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType, Resolution
from rankscope.records.phases import HUNG
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    for case in view.cases(IncidentType.HANG):
        if case.incident.resolution is not Resolution.WITHDRAWN:
            end, line = case.incident.end, case.incident.where
            yield JobEvent(HUNG, case.start, end.timestamp() if end else until, line.frame if line else None)
