"""Memory or open files grow steadily towards their limit. A job has one incident for each resource."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.api.watch import IncidentGrowth, IncidentType, Resolution
from rankscope.messages import growth as wording
from rankscope.records.analysis import Finding, FindingType
from rankscope.records.growth import Resource
from rankscope.run.decisions.status import moment
from rankscope.watch import cases, growers
from rankscope.watch.cases import Case
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.growers import Grower
from rankscope.watch.job_view import JobView
from rankscope.watch.members import PodView

_LOOK_SECONDS = 2.0  # no probe reads more often
_NEWS = 1.5  # times as much grown, or as little time left, for which an incident is written again


class MemoryGrowths:
    def __init__(self) -> None:
        self._looked_at = 0.0
        self._level_since: dict[str, float] = {}  # by the incident

    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        if now - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at, pods = now, view.job.training(now)
        found = sorted(
            (grower for grower in growers.among(pods) if not grower.growth.has_ended),
            key=lambda grower: (grower.seconds_left, -grower.growth.per_second),
        )
        known = view.cases(IncidentType.MEMORY_GROWTH)
        for resource in Resource if found or known else ():
            growing = [grower for grower in found if grower.resource is resource]
            own = [case for case in known if case.incident.growth and case.incident.growth.resource is resource]
            if case := next((case for case in own if case.is_open), None):
                yield from self._follow(view, case, growing, pods, now)
            elif growing and view.spec.triggers.memory_growth.enabled:
                yield from _new(view, growing, own, pods)

    def _follow(
        self, view: JobView, case: Case, growing: list[Grower], pods: list[PodView], now: float
    ) -> Iterator[Closed]:
        incident, told = case.incident, case.incident.growth
        assert told
        # What still grows at a fraction of the rate has levelled off. If that matters, it is an incident of its own.
        going_on = [
            grower
            for grower in growing
            if grower.growth.per_second >= thresholds.ALIKE_GROWTH * told.per_second and growers.is_much(grower)
        ]
        own = [pod for pod in view.job.pods.values() if pod.member.pod == incident.pod]
        has_ended = any(
            grower.growth.has_ended and grower.growth.rank == incident.rank and grower.read_at > case.start
            for grower in growers.among(own)
        )
        if going_on:
            self._level_since.pop(incident.id, None)
            blamed = (one for one in going_on if (one.growth.rank, one.pod.member.pod) == (incident.rank, incident.pod))
            if _is_news(case, grower := next(blamed, going_on[0])):
                _tell(case, grower, growing, pods)
        elif has_ended or view.job.restarted_at > case.start + told.seconds:
            self._level_since.pop(incident.id, None)
            yield Closed(case, now, Resolution.JOB_ENDED)
        elif not any(sample.of == told.resource for pod in pods for sample in growers.samples_of(pod)) or any(
            pod not in pods and not pod.is_deleted for pod in own
        ):
            self._level_since.pop(incident.id, None)  # nothing is known
        elif now - self._level_since.setdefault(incident.id, now) >= max(
            thresholds.LEVEL_SECONDS, thresholds.LEVEL_SHARE * told.seconds
        ):
            since = self._level_since.pop(incident.id)
            yield Closed(case, since, Resolution.WITHDRAWN, "withdrawn, since it has levelled off: ")


def _peers(grower: Grower, growing: list[Grower], pods: list[PodView]) -> tuple[list[int], int]:
    """The other ranks of its role that grow much as it does, and how many are known not to."""
    growth, role = grower.growth, grower.pod.member.role
    if grower.resource is Resource.SHARED:  # a pod's ranks share it
        return [], 0
    least = thresholds.ALIKE_GROWTH * growth.per_second
    others = [other.growth for other in growing if other.pod.member.role == role and other.growth.rank != growth.rank]
    alike = {other.rank for other in others if other.per_second >= least and other.rank is not None}
    level = len({other.rank for other in others} - alike)
    for sample in (sample for pod in pods if pod.member.role == role for sample in growers.samples_of(pod)):
        if sample.peers and sample.of == grower.resource:
            fastest = sample.peers.fastest or [0]
            level += int(sample.value) if fastest[min(growth.window, len(fastest) - 1)] < least else 0
    return sorted(alike), level


def _is_due(grower: Grower, is_alone: bool) -> bool:
    """A cache looks like a leak until it is full. So the further off the limit is, the longer the growth must last."""
    seconds, left = grower.growth.seconds, grower.seconds_left
    if left <= thresholds.URGENT_GROWTH * seconds:
        return True
    if is_alone:
        least, foresight = thresholds.LONE_GROWTH_SECONDS, thresholds.LONE_GROWTH_FORESIGHT
    else:
        least, foresight = thresholds.GROWTH_SECONDS, thresholds.GROWTH_FORESIGHT
    return seconds >= least and left <= min(foresight * seconds, thresholds.GROWTH_HORIZON_SECONDS)


def _new(view: JobView, growing: list[Grower], earlier: list[Case], pods: list[PodView]) -> Iterator[Opened]:
    ended = max((end.timestamp() for case in earlier if (end := case.incident.end)), default=0)
    candidates = [one for one in growing if one.read_at > ended + 1 and growers.is_much(one) and _is_due(one, True)]
    for grower in candidates[:4]:  # every rank of a large job may grow
        alike, level = _peers(grower, growing, pods)
        if _is_due(grower, is_alone=level > len(alike)):
            start = max(grower.read_at - grower.growth.seconds, ended + 1)
            start += list(Resource).index(grower.resource) / 500  # an incident's name comes from its start
            case = cases.new(view.watch_uid, IncidentType.MEMORY_GROWTH, view.job.name, start, "")
            _tell(case, grower, growing, pods)
            yield Opened(case)
            return


def _is_news(case: Case, grower: Grower) -> bool:
    told, growth = case.incident.growth, grower.growth
    assert told
    if (growth.rank, grower.pod.member.pod) != (case.incident.rank, case.incident.pod):
        return True
    if growth.grown >= _NEWS * told.grown or growth.per_second >= _NEWS * told.per_second:
        return True
    return told.seconds_left is not None and _NEWS * max(grower.seconds_left, 10) <= told.seconds_left


def _tell(case: Case, grower: Grower, growing: list[Grower], pods: list[PodView]) -> None:
    resource, growth, member = grower.resource, grower.growth, grower.pod.member
    finding = Finding(
        FindingType.MEMORY_GROWTH,
        wording.verdict(resource, growth, member.pod, member.node, *_peers(grower, growing, pods)),
        wording.evidence(resource, grower.held, growth),
        wording.advice(resource, growth),
        rank=growth.rank,
        pod=member.pod,
        node=member.node,
    )
    left = None if growth.seconds_left is None else round(min(growth.seconds_left, 1e9))
    figures = IncidentGrowth(
        resource=resource,
        is_in_workers=growth.is_in_workers or None,
        per_second=float(f"{growth.per_second:.3g}"),
        grown=round(min(growth.grown, 2**53)),
        seconds=round(growth.seconds),
        seconds_left=left,
        limit_at=None if left is None else moment(int(grower.read_at + left)),
    )
    case.findings = [finding]
    case.blame(finding)
    case.change(verdict=f"{finding.message}. {finding.next_step}", growth=figures)
