"""The endings of one attempt of a job, until it is clear whether they are a crash. No I/O."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rankscope import thresholds
from rankscope.cluster.fates import OUTLIVES_SECONDS, ROUNDING_SECONDS, ContainerExit, has_ended_inside, with_its_exit
from rankscope.diagnosis import crashes, disruptions
from rankscope.diagnosis.crashes import EndedRank
from rankscope.diagnosis.disruptions import LostPod
from rankscope.records.analysis import Finding
from rankscope.records.pulses import Ending, Eviction
from rankscope.watch.endings import Endings
from rankscope.watch.members import PodView

_MAX_WAIT_SECONDS = 5.0  # a pod that ends waits for that answer, for twice as long at most
_AGAIN_SECONDS = 5.0  # exit codes come later
_MAX_EXITS = 512


class Stop(NamedTuple):
    is_asked_for: bool | None = None  # it is deleted, suspended or scaled down. None if only its pods can tell.
    deadline: Eviction | None = None  # if that has passed


@dataclass(frozen=True)
class Crash:
    finding: Finding
    ended: list[EndedRank]  # the earliest first


def _adds_an_eviction(exit: ContainerExit, known: ContainerExit) -> bool:
    """The kubelet may give the pod's reason only after its containers' exits."""
    return bool(exit.eviction) and not known.eviction and 0 <= exit.at - known.at < OUTLIVES_SECONDS


def _has_raised_before(moment: float, ended: list[EndedRank]) -> bool:
    return any(rank.ending.exception and rank.has_failed_itself and rank.ending.at < moment for rank in ended)


class Episode:
    def __init__(self, first: float, now: float) -> None:
        self.incident: str | None = None
        self.is_job_stopped: bool | None = None  # by its workload, since a job that fails has its pods deleted too
        self.deadline: Eviction | None = None  # its workload's, if that has passed
        self.had_hung = False
        self.is_an_echo = False  # of an earlier crash, which has its incident
        self.is_new = True  # its pods have not been listed since it began
        self.first = self.latest = first  # of the endings
        self._began = self._heard_at = now
        self._judged_at: float | None = None
        self._endings = Endings()
        self._exits: dict[tuple[str, str], tuple[PodView, ContainerExit]] = {}

    @property
    def is_judged(self) -> bool:
        return self._judged_at is not None and self._judged_at >= self._heard_at

    def is_due(self, now: float) -> bool:
        if self.is_judged:
            return now - (self._judged_at or 0) >= _AGAIN_SECONDS
        return (
            now - self._heard_at >= thresholds.CRASH_QUIET_SECONDS
            or now - (self._judged_at or self._began) >= _MAX_WAIT_SECONDS
        )

    def is_over(self, restarted_at: float, now: float) -> bool:
        return self.is_judged and (restarted_at > self.latest or now - self._began > thresholds.CRASH_LASTS_SECONDS)

    def takes(self, pod: PodView, ending: Ending) -> bool:
        """False for a process of another attempt."""
        if known := self._endings.known(pod, ending):
            return abs(known.born - ending.born) < ROUNDING_SECONDS
        _, exit = self._exits.get((pod.member.uid, ending.container), (pod, None))
        if exit and not has_ended_inside(ending, exit):
            return False
        return not self._endings.is_of_a_successor(ending) and self._is_of_its_time(ending.born, ending.at)

    def takes_exit(self, pod: PodView, container: str, exit: ContainerExit) -> bool:
        if known := self._exits.get((pod.member.uid, container)):
            return known[1].at == exit.at or _adds_an_eviction(exit, known[1])
        if endings := self._endings.of(pod, container):
            return any(has_ended_inside(ending, exit) for ending in endings)
        return self._is_of_its_time(exit.started, exit.at)

    def _is_of_its_time(self, born: float, ended: float) -> bool:
        return (
            born <= self.first + thresholds.SAME_ATTEMPT_SECONDS
            and abs(ended - self.first) <= thresholds.CRASH_LASTS_SECONDS
        )

    def add(self, pod: PodView, ending: Ending, now: float) -> None:
        self.first, self.latest = min(self.first, ending.at), max(self.latest, ending.at)
        if self._endings.add(pod, ending):
            self._heard_at = now

    def has(self, pod: PodView, ending: Ending) -> bool:
        return self._endings.known(pod, ending) is not None

    def add_exit(self, pod: PodView, container: str, exit: ContainerExit, now: float) -> None:
        self.latest = max(self.latest, exit.at)
        known = self._exits.get((pod.member.uid, container))
        has_room = len(self._exits) < _MAX_EXITS * (2 if exit.eviction or exit.is_out_of_memory else 1)
        if _adds_an_eviction(exit, known[1]) if known else has_room:
            self._exits[pod.member.uid, container], self._heard_at = (pod, exit), now

    @property
    def is_clean(self) -> bool:
        """Whether each rank has left of its own accord, and with no error."""
        return not any(exit.code or exit.eviction for _, exit in self._exits.values()) and not any(
            pod.is_deleted or ending.was_killed or ending.exception or ending.exit_code
            for pod, ending in self._endings.kept.values()
            if not ending.may_be_a_helper
        )

    def judge(self, pods: Collection[PodView], now: float) -> Crash | None:
        self._judged_at = now
        ended = sorted(self._ranks(), key=lambda rank: rank.ending.at)
        lost = [LostPod(pod.member.pod, pod.member.node) for pod in pods if pod.ranks and not pod.is_fresh(now)]
        if disruption := self._disruption(pods, ended):
            return disruption
        is_stopped = self._was_stopped(pods, ended, now)
        if not is_stopped and (eviction := self._eviction(ended)):
            return eviction
        if finding := crashes.explain(ended, lost, is_stopped, self.had_hung):
            return Crash(finding, ended)
        if is_stopped or any(rank.was_interrupted for rank in ended):
            return None
        failed = sorted(self._failed_containers(), key=lambda container: container.ending.at)
        return Crash(crashes.of_a_container(failed[0]), failed) if failed else None

    def _disruption(self, pods: Collection[PodView], ended: list[EndedRank]) -> Crash | None:
        """Its pods are deleted as for a stop, but nobody who owns the job has asked for that."""
        # At the end of its grace period a sidecar is killed with the ranks, and cannot tell of them.
        killed = (
            EndedRank(Ending(exit.at, key[1], 0), pod.member.pod, pod.member.node)
            for key, (pod, exit) in self._exits.items()
        )
        evidence = crashes.those_that_ended(ended)
        if not (ended := ended or sorted(killed, key=lambda rank: rank.ending.at)):
            return None
        if self.deadline and not _has_raised_before(float("inf"), ended):
            return Crash(disruptions.of_a_deadline(self.deadline, evidence), ended)
        own = self._endings.pod_uids | {uid for uid, _ in self._exits}
        disrupted = (pod for pod in pods if pod.member.disruption and (pod.member.uid in own or pod.ranks))
        first = min(disrupted, key=lambda pod: pod.stopped_at or 0, default=None)
        if first is None or not first.member.disruption or _has_raised_before(first.stopped_at or 0, ended):
            return None
        pod = LostPod(first.member.pod, first.member.node)
        return Crash(disruptions.of_a_disruption(pod, first.member.disruption, evidence), ended)

    def _eviction(self, ended: list[EndedRank]) -> Crash | None:
        """Whatever an evicted pod's ranks did as they were stopped, they are not at fault."""
        evicted = [(exit, pod.member, key[1]) for key, (pod, exit) in self._exits.items() if exit.eviction]
        if not evicted:
            return None
        exit, member, container = min(evicted, key=lambda found: found[0].at)
        assert exit.eviction
        began = min((rank.ending.at for rank in ended if rank.pod == member.pod), default=exit.at)
        if _has_raised_before(began, ended):
            return None
        evidence = crashes.those_that_ended(ended)
        finding = disruptions.of_an_eviction(LostPod(member.pod, member.node), exit.eviction, evidence)
        return Crash(finding, ended or [EndedRank(Ending(exit.at, container, 0), member.pod, member.node)])

    def _was_stopped(self, pods: Collection[PodView], ended: list[EndedRank], now: float) -> bool:
        """A job that failed just before it was stopped has crashed all the same."""
        stops = [pod.stopped_at for pod, _ in self._endings.kept.values() if pod.stopped_at is not None]
        # When one pod is evicted, the others are deleted too, but only after that.
        have_all_gone = all(rank.is_deleted for rank in ended) and all(pod.is_deleted for pod in pods if pod.ranks)
        went_at_once = bool(ended) and have_all_gone and max(stops) - min(stops) < thresholds.DELETED_AT_ONCE_SECONDS
        is_asked = all(pod.is_deleted for pod in pods) if self.is_job_stopped is None else self.is_job_stopped
        is_asked |= any(pod.member.is_stopped_by_its_queue for pod, _ in self._endings.kept.values())
        troubled = min((rank.ending.at for rank in ended if not rank.is_deleted and rank.is_untidy), default=now)
        return (is_asked or went_at_once) and any(pod.was_stopped_before(troubled) for pod in pods)

    def _ranks(self) -> Iterator[EndedRank]:
        for pod, ending, more in self._endings.with_the_counted():
            exit = pod.member.exits.get(ending.container)
            _, exit = self._exits.get((pod.member.uid, ending.container), (pod, exit))
            ending = with_its_exit(ending, exit, is_alone=len(self._endings.of(pod, ending.container)) == 1)
            if not ending.may_be_a_helper:
                yield EndedRank(ending, pod.member.pod, pod.member.node, pod.was_stopped_before(ending.at), more)

    def _failed_containers(self) -> Iterator[EndedRank]:
        for (_, name), (pod, exit) in self._exits.items():
            ending = Ending(
                exit.at, name, 0, exit_code=exit.code, is_out_of_memory=exit.is_out_of_memory, born=exit.started
            )
            is_deleted = pod.was_stopped_before(exit.at + ROUNDING_SECONDS)
            if (container := EndedRank(ending, pod.member.pod, pod.member.node, is_deleted)).has_failed_itself:
                yield container
