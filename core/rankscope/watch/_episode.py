"""The endings of a job's ranks that come close together, until it is clear whether they are a crash. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from rankscope._pulses import Ending
from rankscope.diagnosis import _crashes
from rankscope.diagnosis._crashes import EndedRank, LostPod
from rankscope.diagnosis.model import Finding
from rankscope.watch._members import PodView

_QUIET_SECONDS = 2.0  # after the last news, before a first answer
_MOST_WAIT_SECONDS = 5.0  # a pod that ends waits for that answer, for twice as long at most
_AGAIN_SECONDS = 5.0  # exit codes come later
_LASTS_SECONDS = 60.0
_MOST_ENDINGS = 512


@dataclass(frozen=True)
class Crash:
    finding: Finding
    ended: list[EndedRank]  # the earliest first


class Episode:
    def __init__(self, now: float) -> None:
        self.incident: str | None = None
        self.is_job_stopped: bool | None = None  # by its workload, since a job that fails has its pods deleted too
        self.had_hung = False
        self.latest = 0.0  # of the endings
        self._began = self._heard_at = now
        self._judged_at: float | None = None
        self._endings: dict[tuple[str, str, int], tuple[PodView, Ending]] = {}

    @property
    def is_judged(self) -> bool:
        return self._judged_at is not None and self._judged_at >= self._heard_at

    def is_due(self, now: float) -> bool:
        if self.is_judged:
            return now - (self._judged_at or 0) >= _AGAIN_SECONDS
        return now - self._heard_at >= _QUIET_SECONDS or now - (self._judged_at or self._began) >= _MOST_WAIT_SECONDS

    def is_over(self, restarted_at: float, now: float) -> bool:
        return self.is_judged and (restarted_at > self.latest or now - self._began > _LASTS_SECONDS)

    def add(self, pod: PodView, endings: Iterable[Ending], now: float) -> None:
        for ending in endings:
            key = pod.member.uid, ending.container, ending.pid
            self.latest = max(self.latest, ending.at)
            has_room = len(self._endings) < _MOST_ENDINGS * (2 if EndedRank(ending).has_failed_itself else 1)
            if self._endings.get(key, (pod, None))[1] != ending and (has_room or key in self._endings):
                self._endings[key], self._heard_at = (pod, ending), now

    @property
    def is_clean(self) -> bool:
        """Whether each rank has left of its own accord, and with no error."""
        return not any(
            pod.is_deleted or one.was_killed or one.exception or one.exit_code for pod, one in self._endings.values()
        )

    def judge(self, pods: Collection[PodView], now: float) -> Crash | None:
        self._judged_at = now
        ended = sorted((self._ended(*pair) for pair in self._endings.values()), key=lambda one: one.ending.at)
        lost = [LostPod(one.member.pod, one.member.node) for one in pods if one.ranks and not one.is_fresh(now)]
        is_stopped = all(one.is_deleted for one in pods) if self.is_job_stopped is None else self.is_job_stopped
        finding = _crashes.explain(ended, lost, is_stopped, self.had_hung)
        return Crash(finding, ended) if finding else None

    def _ended(self, pod: PodView, ending: Ending) -> EndedRank:
        """A container's exit code is that of its rank, if it has only one."""
        member = pod.member
        if (exit := member.exits.get(ending.container)) and exit.at >= ending.at - 2:
            is_alone = sum(key[:2] == (member.uid, ending.container) for key in self._endings) == 1
            if is_alone and ending.exit_code is None:
                ending = replace(ending, exit_code=exit.code)
            ending = replace(
                ending, is_out_of_memory=exit.is_out_of_memory and ending.exit_code in (None, -9) and ending.was_killed
            )
        return EndedRank(ending, member.pod, member.node, pod.is_deleted)
