"""The lines at which a job's steps are spent, by its ranks' stack samples of the last minutes. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from rankscope import thresholds
from rankscope.messages.phrases import duration, percent
from rankscope.records.frame import Place
from rankscope.records.phases import Sampled
from rankscope.stacks import frames

MAX_SHARE = 0.99  # that a job which makes steps can lose
_BUCKET_SECONDS = 5.0
_MAX_BUCKETS = 96
_STALE_SHARE = 0.1  # of the time that the lines were worked out from
_MAX_LINES = 24  # in a bucket
_MAX_RANKS = 8  # a line that more of them run is the whole job's
_OWN_SAMPLES = 8  # of one rank, to say that the line is that rank's


@dataclass(frozen=True)
class Line:
    place: Place  # with its share of a step
    error: float  # of that share
    rank: int | None = None  # if only few run it, and the others wait

    @property
    def is_a_loss(self) -> bool:
        """Samples cannot tell how fast a model could be."""
        is_the_work = self.place.activity in (frames.MODEL, frames.OPTIMIZER, frames.EVALUATION, frames.COLLECTIVE)
        return not is_the_work and self.place.share - 2 * self.error >= thresholds.LINE_LOSS

    def describe(self) -> str:
        who = "its ranks spend" if self.rank is None else f"rank {self.rank} spends"
        what = "on batches" if self.place.activity == frames.INPUT else "outside the model and the optimizer"
        return f"{who} {percent(self.place.share)} of each step in {self.place.where}, {what}"


@dataclass(frozen=True)
class Grown:
    line: Line
    before: float  # seconds of a step
    after: float

    def describe(self) -> str:
        who = "its ranks spend" if self.line.rank is None else f"rank {self.line.rank} spends"
        before = duration(self.before * 1e6) if self.before else "none"
        return (
            f"by stack samples, {who} {duration(self.after * 1e6)} of it in {self.line.place.where}, against {before}"
        )


def losses_among(lines: Iterable[Line]) -> list[Line]:
    """Ranks that lose time at different lines may do so at once, so only the worst rank's count."""
    losses = [line for line in lines if line.is_a_loss]
    worst = next((line.rank for line in losses if line.rank is not None), None)
    return [line for line in losses if line.rank in (None, worst)]


@lru_cache(1 << 14)
def _shared(place: Place) -> Place:
    """Or each bucket would hold each line's texts again."""
    return place


@dataclass(slots=True)
class _Bucket:
    at: float
    samples: int = 0
    lines: dict[Place, dict[int | None, int]] = field(default_factory=dict)  # by rank; None for those beyond the first


class SampledLines:
    def __init__(self) -> None:
        self.told_at = 0.0
        self._buckets = deque[_Bucket](maxlen=_MAX_BUCKETS)
        self._latest: tuple[object, float, list[Line] | None] = None, 0, None
        self._compared: object = None

    def add(self, told: Iterable[Sampled], now: float) -> None:
        for sampled in told:
            if not self._buckets or now - self._buckets[-1].at >= _BUCKET_SECONDS:
                self._buckets.append(_Bucket(now))
            bucket, self.told_at = self._buckets[-1], now
            bucket.samples += sampled.samples
            for place in sampled.lines:
                key = _shared(place.as_place(place.activity))
                if key in bucket.lines or len(bucket.lines) < _MAX_LINES:
                    ranks = bucket.lines.setdefault(key, {})
                    rank = sampled.rank if sampled.rank in ranks or len(ranks) < _MAX_RANKS else None
                    ranks[rank] = ranks.get(rank, 0) + round(place.share * sampled.samples)

    def since(self, start: float, ranks: int) -> list[Line] | None:
        """It is asked at each look, and the last few samples hardly change what minutes of them have shown."""
        asked, good_until, lines = self._latest
        if asked != (start, ranks) or self.told_at > good_until:
            lines = self.between(start, float("inf"), ranks)
            seconds = self.told_at - max(start, self._buckets[0].at) if lines is not None else 0
            self._latest = (start, ranks), self.told_at + _STALE_SHARE * seconds, lines
        return lines

    def grown(self, at: float, step_before: float, step_after: float, ranks: int) -> Grown | None:
        """The line that explains why the step has become longer at that time."""
        if self._compared == (key := (at, self.told_at)):
            return None
        self._compared, after = key, self.between(at + _BUCKET_SECONDS, float("inf"), ranks)
        if not after or (before := self.between(0, at, ranks, thresholds.LINE_SAMPLES // 2)) is None:
            return None
        earlier = {line.place.frame: line.place.share * step_before for line in before}
        lines = [Grown(line, earlier.get(line.place.frame, 0), line.place.share * step_after) for line in after]
        most = max(lines, key=lambda grown: grown.after - grown.before)
        surely = most.after - most.before - 2 * most.line.error * (step_after + step_before * bool(most.before))
        return most if surely >= thresholds.LINE_EXPLAINS * (step_after - step_before) else None

    def between(self, start: float, end: float, ranks: int, least: int = thresholds.LINE_SAMPLES) -> list[Line] | None:
        """The largest first, of samples that were told in that time. None if there are too few."""
        buckets = [bucket for bucket in self._buckets if start <= bucket.at and bucket.at + _BUCKET_SECONDS <= end]
        if (samples := sum(bucket.samples for bucket in buckets)) < least:
            return None
        by_line = defaultdict[Place, Counter[int | None]](Counter)
        for bucket in buckets:
            for place, counts in bucket.lines.items():
                sums = by_line[place]
                for rank, count in counts.items():
                    sums[rank] += count
        lines = (_line(place, counts, samples, max(1, ranks)) for place, counts in by_line.items())
        return sorted(lines, key=lambda line: -line.place.share)


def _line(place: Place, counts: Counter[int | None], samples: int, ranks: int) -> Line:
    """A line costs the job what it costs the ranks that run it, since the others wait for them."""
    rank, most = counts.most_common(1)[0]
    others = (counts.total() - most) / max(1, ranks - 1)
    is_one_rank_s = ranks > 1 and rank is not None and most >= _OWN_SAMPLES and others < most / 4
    count, among = (most, samples / ranks) if is_one_rank_s else (counts.total(), samples)
    share = min(MAX_SHARE, count / among)
    error = (share * (1 - share) / among) ** 0.5
    return Line(place.as_place(place.activity, round(share, 3)), error, rank if is_one_rank_s else None)
