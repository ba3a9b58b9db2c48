"""The phases of all the pod's ranks, kept so that another controller can be told them again."""

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile

from msgspec.structs import replace

from rankscope.records.phases import MAX_SPANS, SAVED, Sampled, Span, joined
from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.watch.phases.rank import RankPhases
from rankscope_sidecar.watch.roles.cast import Cast

_TOLD_AGAIN_SECONDS = 1800.0  # the bucket has what is older
_NOTICE_SECONDS = 2.0  # to see that a process has gone, at most
_TICK_SECONDS = 0.01  # more than spans are rounded by
_LINES_SECONDS = 4.0  # between two pulses that have them


class PodPhases:
    def __init__(self, cast: Cast | None = None) -> None:
        self.ranks: dict[tuple[str, int], RankPhases] = {}
        self.cast = cast or Cast()
        self._kept = deque[Span](maxlen=MAX_SPANS)
        self._new = deque[Span](maxlen=8 * MAX_SPANS)
        self._unsent = 0  # of those that are kept
        self._lines_at = 0.0
        self._lost = 0.0, 0.0  # when the latest rank to go had started, and when it was seen to have gone

    def heard(self, container: str, status: ProbeStatus, now: float, is_captured: bool) -> None:
        if (rank := self.ranks.get((container, status.pid))) is None:
            rank = self.ranks[container, status.pid] = RankPhases(status, self._start_of(status))
        rank.heard(status, now, is_captured)
        self.cast.heard(container, status, rank.conduct, now)
        if self.cast.is_beside_the_trainers(container, status.pid):
            rank.spans.clear()
        elif rank.conduct.inference and not status.has_optimizer:  # it saves no step, though its trainers are elsewhere
            rank.spans = [span for span in rank.spans if span.part != SAVED]
        self._collect(rank)

    def _start_of(self, status: ProbeStatus) -> float:
        """A launcher may replace a rank before a busy sidecar has seen it go. The ledger needs them in order."""
        start, (earlier, gone_at) = status.started or status.born, self._lost
        is_its_successor = earlier + _NOTICE_SECONDS < start <= gone_at < start + _NOTICE_SECONDS
        return gone_at + _TICK_SECONDS if is_its_successor else start

    def lost(self, container: str, pid: int, now: float) -> None:
        is_beside = self.cast.is_beside_the_trainers(container, pid)
        self.cast.lost(container, pid)
        if (rank := self.ranks.pop((container, pid), None)) and _is_a_rank(rank.status) and not is_beside:
            rank.lost(now)
            self._lost = rank.started, now
            self._collect(rank)

    def _of_the_trainers(self) -> list[RankPhases]:
        return [rank for key, rank in self.ranks.items() if not self.cast.is_beside_the_trainers(*key)]

    def _collect(self, rank: RankPhases) -> None:
        self._new += rank.spans
        rank.spans.clear()

    def unsent(self) -> list[Span]:
        """Ranks pause together, so most of their spans are one."""
        new = joined(self._new)
        self._new.clear()
        self._kept += new
        self._unsent = min(self._unsent + len(new), len(self._kept))
        return list(islice(self._kept, len(self._kept) - self._unsent, None))

    def sent(self) -> None:
        self._unsent = 0

    def tell_again(self, now: float) -> None:
        old = sum(1 for _ in takewhile(lambda span: span.end < now - _TOLD_AGAIN_SECONDS, self._kept))
        self._unsent = max(self._unsent, len(self._kept) - old)

    def going_on(self, now: float) -> list[Span]:
        ranks = (rank for rank in self._of_the_trainers() if _is_a_rank(rank.status) and not rank.status.waits_for)
        return joined(span for rank in ranks for span in rank.going_on(now))[:MAX_SPANS]

    @property
    def usual_wait(self) -> float:
        """0 unless each rank that trains waits where it has waited before."""
        trainers = (rank for rank in self._of_the_trainers() if rank.status.has_optimizer and rank.status.step_source)
        return round(min((rank.usual_wait for rank in trainers), default=0), 1)

    def take_lines(self, now: float) -> list[Sampled]:
        if now - self._lines_at < _LINES_SECONDS:
            return []
        self._lines_at = now
        return list(filter(None, map(_lines_of, self._of_the_trainers())))


def _lines_of(rank: RankPhases) -> Sampled | None:
    """A host runs ahead of its device, and a pipeline's stages differ by design."""
    status = rank.status
    return rank.lines.take(status.rank[0] or 0, bool(status.group_rank) and not (status.gpu or status.has_sends))


def _is_a_rank(status: ProbeStatus) -> bool:
    return status.has_optimizer or status.rank[0] is not None or status.step is not None


def shifted(spans: Iterable[Span], offset: float) -> list[Span]:
    def moved(at: float) -> float:
        return round(min(max(0, at + offset), 1e10), 3)

    return [replace(span, start=moved(span.start), end=moved(span.end)) for span in spans]
