"""The ranks of a job that hold more and more of something, and the crash that this explains. No I/O."""

import re
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.api.watch import Incident
from rankscope.diagnosis.faults import takes_a_shared_tensor
from rankscope.messages import growth as wording
from rankscope.records.analysis import Fault, FindingReason
from rankscope.records.growth import MEMORY, Growth, Resource
from rankscope.records.pulses import Ending, Sample
from rankscope.watch.episode import Crash
from rankscope.watch.members import PodView

_LACKS = {
    Resource.FILES: re.compile(r"Too many open files|received 0 items of ancdata"),
    Resource.SHARED: re.compile(r"shared memory|/dev/shm|</torch_|Bus error"),
    Resource.HOST: re.compile(r"^MemoryError|ArrayMemoryError|(can't|Cannot) allocate memory|std::bad_alloc"),
}


@dataclass(frozen=True)
class Grower:
    pod: PodView
    resource: Resource
    held: float
    growth: Growth

    @property
    def read_at(self) -> float:
        return self.pod.heard_at - self.growth.age

    @property
    def seconds_left(self) -> float:
        return float("inf") if self.growth.seconds_left is None else self.growth.seconds_left


def samples_of(pod: PodView) -> list[Sample]:
    return pod.pulse.gauges.get(MEMORY, []) if pod.pulse else []


def among(pods: Iterable[PodView]) -> Iterator[Grower]:
    for pod in pods:
        for sample in samples_of(pod):
            if sample.growth and sample.of and len(sample.of) < 100 and (resource := Resource(sample.of)).is_known:
                yield Grower(pod, resource, sample.value, sample.growth)


def is_much(grower: Grower) -> bool:
    least = thresholds.GROWTH_FILES if grower.resource is Resource.FILES else thresholds.GROWTH_BYTES
    whole = grower.held + (float("inf") if grower.growth.room is None else grower.growth.room)
    return grower.growth.grown >= min(least, thresholds.GROWTH_OF_THE_LIMIT * whole)


def _lacked(ending: Ending, reason: FindingReason | None) -> tuple[set[Resource], bool]:
    """What a rank that ended so may have run out of, and whether it is certain that it ran out."""
    if ending.gpu_memory or (ending.caught and "OutOfMemoryError" in ending.caught.exception):
        return {Resource.DEVICE}, True
    errors = [f"{error.exception}: {error.message}" for error in (ending, ending.caught) if error]
    for resource, pattern in _LACKS.items():
        if any(map(pattern.search, errors)):
            return {resource}, True
    if reason is FindingReason.OUT_OF_MEMORY:
        return {Resource.HOST, Resource.SHARED}, True
    if takes_a_shared_tensor(ending):
        return {Resource.FILES, Resource.HOST, Resource.SHARED}, False
    signals = {ending.worker_signal, -(ending.exit_code or 0)}
    if signal.SIGBUS in signals:
        return {Resource.SHARED}, False
    is_killed = signal.SIGKILL in signals or (ending.was_killed and ending.exit_code is None)
    has_lost_a_worker = any(re.search(r"DataLoader worker .*(Killed|exited unexpectedly)", error) for error in errors)
    return {Resource.HOST, Resource.SHARED} if is_killed or has_lost_a_worker else set(), False


def _suspicion(grower: Grower) -> tuple[bool, float]:
    """Files and bytes cannot be compared, and a count of files is exact about its limit."""
    return grower.resource is Resource.FILES, grower.growth.grown


def behind(crash: Crash, pods: Iterable[PodView], incidents: list[Incident]) -> Crash:
    """The same crash, with the growth that led to it if there was one. `incidents` are the job's of that type."""
    finding = crash.finding
    blamed = (rank.ending for rank in crash.ended if (rank.ending.rank, rank.pod) == (finding.rank, finding.pod))
    if (ending := next(blamed, None)) is None:
        return crash
    if finding.fault not in (None, Fault.UNKNOWN, Fault.LIMIT) and not takes_a_shared_tensor(ending):
        return crash
    resources, is_certain = _lacked(ending, finding.reason)

    def explains(grower: Grower) -> bool:
        growth = grower.growth
        is_of_this_attempt = grower.read_at - growth.seconds < ending.at and grower.read_at > ending.born
        # The kernel kills the largest process, and a full /dev/shm fails whoever comes next.
        is_shared = grower.resource is Resource.SHARED or (is_certain and grower.resource is Resource.HOST)
        is_of_files = grower.resource is Resource.FILES
        horizon = thresholds.SUSPECT_FILES_SECONDS if is_of_files else thresholds.SUSPECT_MEMORY_SECONDS
        is_near = is_certain or grower.seconds_left <= horizon
        return is_of_this_attempt and is_near and (growth.rank == ending.rank or is_shared) and is_much(grower)

    own = among(pod for pod in pods if pod.member.pod == finding.pod)
    found = [grower for grower in own if grower.resource in resources and explains(grower)]
    if (grower := max(found, key=_suspicion, default=None)) is None:
        return crash
    growth = grower.growth
    clause = wording.before_a_crash(grower.resource, growth, growth.rank == ending.rank, is_certain)
    alike = (incident for incident in incidents if incident.growth and incident.growth.resource is grower.resource)
    warning = next((incident for incident in alike if not incident.end or incident.end.timestamp() > ending.born), None)
    finding = replace(
        finding,
        message=f"{finding.message}; {clause}",
        evidence=finding.evidence + (f" The incident {warning.id} warned of it." if warning else ""),
        next_step=wording.advice(grower.resource, growth),
        fault=Fault.LIMIT,
    )
    return Crash(finding, crash.ended)
