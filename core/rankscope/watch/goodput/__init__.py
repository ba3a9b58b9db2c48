"""Where a watched job's time went. Each file beside ledger.py tells when the job did one thing. No I/O."""

from collections.abc import Callable, Iterable

from rankscope.watch.goodput import hung, restarting, starting, training
from rankscope.watch.goodput.ledger import JobEvent, JobLedger, account
from rankscope.watch.job_view import JobView

# Each is given the time between two moments. Where two of them saw the same second, the earlier has it.
SOURCES: list[Callable[[JobView, float, float], Iterable[JobEvent]]] = [
    training.events,
    hung.events,
    starting.events,
    restarting.events,
]

_SETTLE_SECONDS = 30.0


def settled(ledger: JobLedger, view: JobView, now: float) -> JobLedger:
    """Only up to the last step, since what has happened after it may yet turn out to be a hang or a long step."""
    until = min(view.job.timeline.end, now)
    return _up_to(ledger, view, until) if until - ledger.until >= _SETTLE_SECONDS else ledger


def at_present(ledger: JobLedger, view: JobView, now: float) -> JobLedger:
    """For the status. The clock stops while the job has no rank and no container that runs."""
    job = view.job
    return _up_to(ledger, view, now if job.running_since or job.training(now) else job.last_alive)


def _up_to(ledger: JobLedger, view: JobView, until: float) -> JobLedger:
    return account(ledger, [event for source in SOURCES for event in source(view, ledger.until, until)], until)
