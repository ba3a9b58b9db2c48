"""The job hangs, by an incident that was not withdrawn."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType, Resolution
from rankscope.watch.goodput.ledger import JobEvent
from rankscope.watch.job_view import JobView


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    for case in view.cases(IncidentType.HANG):
        if case.incident.resolution is not Resolution.WITHDRAWN:
            yield JobEvent("Hung", case.start, end.timestamp() if (end := case.incident.end) else until)
