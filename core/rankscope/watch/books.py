"""A job's ledger, with what its pods have told that is not in it yet. No I/O."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from rankscope.api.job_report import JobReport
from rankscope.records.phases import Span, joined
from rankscope.watch.history import History
from rankscope.watch.ledger import JobLedger, StepLoss
from rankscope.watch.members import Member

_KEPT_SECONDS = 1200.0  # before the ledger's end, in case the one in the bucket ends earlier
_MAX_SPANS = 4096
_MAX_UNJOINED = 256
_MAX_CHANGES = 4
_MAX_SIZES = 256


class Books:
    def __init__(self, ledger: JobLedger) -> None:
        self.ledger = ledger  # as far as it is settled
        self.history = History()
        self.shown: dict[str, Any] = {}  # its time, as the status last had it
        self.settled_at = 0.0
        self.stored: JobReport | None = None  # what the bucket has
        self.url: str | None = None  # of its folder there
        self.step_losses: dict[float, Sequence[StepLoss]] = {}  # by when they began
        self.queued_at = 0.0  # when a queue or a quota was last seen to hold it
        self.first_start: float | None = None  # of a container
        self.most_gpus = 0
        self._spans: list[Span] = []
        self._unjoined: list[Span] = []
        self._sizes = deque[tuple[float, int]](maxlen=_MAX_SIZES)  # from when it held how many GPUs

    def add(self, spans: Sequence[Span]) -> None:
        self._unjoined += spans
        if len(self._unjoined) > _MAX_UNJOINED:
            self._join()

    def _join(self) -> None:
        kept = (span for span in (*self._spans, *self._unjoined) if span.end > self.ledger.until - _KEPT_SECONDS)
        self._spans, self._unjoined = joined(kept)[-_MAX_SPANS:], []

    def spans(self, since: float, going_on: Iterable[Span]) -> list[Span]:
        if self._unjoined:
            self._join()
        return joined(span for span in (*self._spans, *going_on) if span.end >= since)

    def loses(self, since: float, losses: Sequence[StepLoss], now: float) -> None:
        """The latest estimate is the best for all the steps since they last changed, unless a capture had seen them."""
        captured = [at for at, known in self.step_losses.items() if at >= since and _are_findings(known)]
        if captured and not _are_findings(losses):
            since = min((at for at in self.step_losses if at > max(captured)), default=now)
        earlier = sorted(at for at in self.step_losses if at < since)[-_MAX_CHANGES:]
        self.step_losses = {**{at: self.step_losses[at] for at in earlier}, since: losses}

    def loses_nothing(self, now: float) -> None:
        """What it lost before has only gone out of sight, as when its ranks begin to leave."""
        if self.step_losses and self.step_losses[max(self.step_losses)]:
            self.loses(now, [], now)

    def note_the_starts(self, members: Iterable[Member]) -> None:
        """Kubernetes keeps only a container's last two starts, so after an exit only the pod's own is sure."""
        if self.first_start is None:
            starts = (member.started if member.exits else member.running_since for member in members)
            self.first_start = min(filter(None, starts), default=None)

    def holds(self, gpus: int, started: float, now: float) -> None:
        """A job that is first seen late has had them since its pods started."""
        if gpus != self.gpus_at(now):
            self._sizes.append((now if self._sizes else min(started or now, now), gpus))
            self.most_gpus = max(self.most_gpus, gpus)

    def gpus_at(self, moment: float) -> int:
        at = bisect_right(self._sizes, moment, key=lambda size: size[0])
        return self._sizes[at - 1][1] if at else 0


def _are_findings(losses: Sequence[StepLoss]) -> bool:
    return any(loss.finding for loss in losses)
