"""How each process of one attempt ended. In a large job most end alike, and those are only counted. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rankscope.diagnosis.crashes import EndedRank
from rankscope.records.pulses import Ending
from rankscope.watch.members import PodView

_KEPT = 512  # whatever their kind
_KEPT_OF_A_KIND = 4
_MAX_KINDS = 256  # then stacks no longer tell kinds apart, and past twice as many, nothing does

_Key = tuple[str, str, int]  # a pod's UID, a container and a PID


@dataclass(eq=False)
class _Kind:
    kept: set[_Key] = field(default_factory=set)
    counted: int = 0
    earliest: float = float("inf")
    kept_as_the_earliest: _Key | None = None


class Endings:
    def __init__(self) -> None:
        self.kept: dict[_Key, tuple[PodView, Ending]] = {}
        self._all: dict[tuple[str, str], dict[int, tuple[Ending, _Kind]]] = {}  # of those counted, only who and when
        self._kinds: dict[object, _Kind] = {}
        self._ended_at: dict[int | None, float] = {}  # by the rank

    @property
    def pod_uids(self) -> set[str]:
        return {uid for uid, _ in self._all}

    def of(self, pod: PodView, container: str) -> list[Ending]:
        return [ending for ending, _ in self._all.get((pod.member.uid, container), {}).values()]

    def known(self, pod: PodView, ending: Ending) -> Ending | None:
        """Of a process with the same PID."""
        return self._all.get((pod.member.uid, ending.container), {}).get(ending.pid, (None,))[0]

    def is_of_a_successor(self, ending: Ending) -> bool:
        """Whether its process took the place of one that has ended."""
        ended_at = self._ended_at.get(ending.rank)
        return ended_at is not None and (ending.born > ended_at if ending.born else ending.rank is not None)

    def add(self, pod: PodView, ending: Ending) -> bool:
        """Whether it is news. A sidecar tells an ending again, as when the exit code has come."""
        key, kind = (pod.member.uid, ending.container, ending.pid), self._kind_of(pod, ending)
        own = self._all.setdefault(key[:2], {})
        if was_kept := key in self.kept:
            if own[ending.pid][0] == ending:
                return False
            own[ending.pid][1].kept.remove(key)
        elif ending.pid in own:
            if own[ending.pid][1] is kind:
                return False
            own[ending.pid][1].counted -= 1
        self._ended_at[ending.rank] = min(ending.at, self._ended_at.get(ending.rank, ending.at))
        has_room = was_kept or len(self.kept) < _KEPT or len(kind.kept) < _KEPT_OF_A_KIND
        if not has_room and ending.at >= kind.earliest:
            self._count(key, ending, kind)
            return True
        if not has_room:
            if (later := kind.kept_as_the_earliest) and later in kind.kept:
                kind.kept.remove(later)
                self._count(later, self.kept.pop(later)[1], kind)
            kind.kept_as_the_earliest = key
        kind.kept.add(key)
        kind.earliest = min(kind.earliest, ending.at)
        self.kept[key], own[ending.pid] = (pod, ending), (ending, kind)
        return True

    def _count(self, key: _Key, ending: Ending, kind: _Kind) -> None:
        kind.counted += 1
        self._all[key[:2]][ending.pid] = Ending(ending.at, ending.container, ending.pid, born=ending.born), kind

    def _kind_of(self, pod: PodView, ending: Ending) -> _Kind:
        """All that may set the rank at fault apart from those that died of it."""
        how = (
            (ending.exception, ending.exit_code, ending.was_killed, ending.was_stopped, ending.may_be_a_helper),
            (ending.caught and ending.caught.exception, ending.health is None, ending.memory_kill, ending.sent),
            (EndedRank(ending).died_of_a_peer, pod.is_deleted),
        )
        for traits, most in ((how, *ending.stack), _MAX_KINDS), (how, 2 * _MAX_KINDS):
            if traits in self._kinds or len(self._kinds) < most:
                return self._kinds.setdefault(traits, _Kind())
        return self._kinds.setdefault(None, _Kind())

    def with_the_counted(self) -> Iterator[tuple[PodView, Ending, int]]:
        """Those that are kept. The last of each kind comes with the number of the others."""
        kinds = (kind for kind in self._kinds.values() if kind.counted and kind.kept)
        more = {max(kind.kept, key=lambda key: (self.kept[key][1].at, key)): kind.counted for kind in kinds}
        return ((pod, ending, more.get(key, 0)) for key, (pod, ending) in self.kept.items())
