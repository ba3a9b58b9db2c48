"""One watched job with its incidents, as the detectors and the job's ledger see it. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from rankscope.api.watch import IncidentType, WatchSpec
from rankscope.records.phases import Span
from rankscope.watch.cases import Case
from rankscope.watch.episode import Episode
from rankscope.watch.job import WatchedJob

_RECONNECT_SECONDS = 10.0  # after a restart, for the sidecars to tell what a container's exit code does not


@dataclass(frozen=True)
class JobView:
    job: WatchedJob
    spec: WatchSpec
    watch_uid: str
    watch_created: float
    listening_since: float  # when this controller took up the watch, or the last sidecars found it
    all_cases: Callable[[], list[Case]]  # of the job, the latest first
    all_pods: int  # that its controller watches

    @cached_property
    def spans(self) -> Callable[[float], list[Span]]:
        """The job's since a moment. Most sources of the ledger ask for the same, and a view lasts for one look."""
        return cache(self.job.spans)

    def cases(self, *kinds: IncidentType) -> list[Case]:
        return [case for case in self.all_cases() if not kinds or case.incident.type in kinds]

    def open_case(self, kind: IncidentType) -> Case | None:
        return next((case for case in self.cases(kind) if case.is_open), None)

    def is_due(self, episode: Episode, now: float) -> bool:
        may_tell_more = any(pod.member.running_since and not pod.pulse for pod in self.job.pods.values())
        return episode.is_due(now) and not (may_tell_more and now - self.listening_since < _RECONNECT_SECONDS)
