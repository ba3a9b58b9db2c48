"""From a crash until the job's containers run again."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType
from rankscope.watch.goodput.ledger import JobEvent
from rankscope.watch.job_view import JobView


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    if (started := view.job.running_since) is None:
        return
    crashed = max((case.start for case in view.cases(IncidentType.CRASH) if case.start < started), default=started)
    if not any(crashed < start < started for start in view.job.first_steps):  # or it has recovered from that crash
        yield JobEvent("Restarting", crashed, started)
