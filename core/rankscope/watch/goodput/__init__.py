"""Where a watched job's time went. Each source tells when the job did one thing. No I/O."""

from collections.abc import Callable, Iterable

from rankscope.records.phases import FAILED, FINISHED, STARTING, STEPPED
from rankscope.watch.goodput import hung, marks, phases, queued, starting, training, wasted
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent, JobLedger, account, resumed

# Each is given the time between two moments. Where two of them saw the same second, the earlier has it.
SOURCES: list[Callable[[JobView, float, float], Iterable[JobEvent]]] = [
    hung.events,
    phases.pauses,
    phases.starts_of_the_job,
    wasted.events,
    training.events,
    phases.starts_of_any_rank,
    starting.events,
    queued.events,
    marks.events,
]

_SETTLE_SECONDS = 30.0  # by then each pod has told what it did
_LONGEST_START_SECONDS = 1800.0  # the steps are not remembered for much longer


def settled(view: JobView, now: float) -> JobLedger:
    """Only up to the last step or start, since what came after it may yet turn out to be a hang or a long step."""
    job = view.job
    if now - job.books.ledger.until < 2 * _SETTLE_SECONDS or now - job.books.settled_at < _SETTLE_SECONDS:
        return job.books.ledger
    if not job.timeline.end and job.is_running(now) and now - job.seen_at < _LONGEST_START_SECONDS:
        return job.books.ledger  # its lead may yet tell of steps from before this watch, or before a restart
    job.books.settled_at, spans = now, view.spans(job.books.ledger.until)
    began = max((span.start for span in spans if span.part == STARTING), default=0)
    has_stepped = any(span.part == STEPPED and span.end >= began for span in spans)
    until = max(job.timeline.end, began) if has_stepped or now - began > _LONGEST_START_SECONDS else began
    return _up_to(view, min(until if job.is_running(now) else max(until, job.ended_at), now - _SETTLE_SECONDS))


def at_present(view: JobView, now: float) -> JobLedger:
    """The clock stops while the job has no rank, no container that runs, and nothing that waits to run."""
    job = view.job
    return _up_to(view, now if job.is_running(now) or job.is_waiting(now) else job.ended_at)


def to_store(view: JobView, now: float) -> JobLedger:
    """Ranks that have gone cannot tell another controller of their last minutes."""
    job = view.job
    if not job.is_running(now):
        return at_present(view, now)
    ends = (event.end for event in marks.events(view, job.books.ledger.until, now) if event.part in (FAILED, FINISHED))
    return _up_to(view, max(ends, default=0))


def taken_up(view: JobView, stored: JobLedger) -> JobLedger:
    """What the sidecars tell again is better than a status's sums, unless steps are missing from it."""
    known = view.job.books.ledger
    is_told_again = _up_to(view, known.until, stored).stepped_seconds > known.stepped_seconds - _SETTLE_SECONDS / 2
    return stored if is_told_again else resumed(stored, known)


def _up_to(view: JobView, until: float, earlier: JobLedger | None = None) -> JobLedger:
    books = view.job.books
    earlier = earlier or books.ledger
    events = [event for source in SOURCES for event in source(view, earlier.until, until)]
    return account(earlier, events, until, books.gpus_at, books.step_losses)
