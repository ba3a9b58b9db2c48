"""From the workload's creation until its first container runs."""

from collections.abc import Iterator

from rankscope.records.phases import OTHER, QUEUED
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent

# Their pods may have been replaced, or been given our label, at any time since they were created.
_LASTING_KINDS = ("Deployment", "StatefulSet", "LeaderWorkerSet", "RayCluster")
_AT_ONCE_SECONDS = 60.0  # in which a controller makes a new workload's pods


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    job = view.job
    if job.books.ledger.began_at or job.books.ledger.seconds.keys() - {QUEUED, OTHER}:
        return
    members = [pod.member for pod in job.pods.values()]
    first_pod = min((member.created or member.started or until for member in members), default=until)
    was_seen = job.books.queued_at or (
        view.watch_created <= job.books.ledger.since and job.name.kind not in _LASTING_KINDS
    )
    start = job.books.ledger.since if was_seen or first_pod - job.books.ledger.since < _AT_ONCE_SECONDS else first_pod
    yield JobEvent(QUEUED, start, job.books.first_start or until)
