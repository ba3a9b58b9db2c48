"""How one long step is shared out. Its length says how long the pause was, and its samples what it was for."""

from collections import defaultdict, deque
from collections.abc import Sequence

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records.frame import Frame
from rankscope.records.phases import HELD_UP, OTHER, TRAINING, Span
from rankscope_sidecar.watch.phases.seen import Seen

SAMPLE_SECONDS = 1.0

_REMEMBERED = 8

Shares = dict[str, tuple[float, Frame | None]]  # in the order in which the parts came: seconds, and the line with most


def by_part(samples: Sequence[Seen], parts: Sequence[str], seconds: Sequence[float]) -> Shares:
    lines = defaultdict[str, defaultdict[Frame | None, float]](lambda: defaultdict(float))
    for seen, part, spent in zip(samples, parts, seconds, strict=True):
        lines[part][seen.line] += spent
    return {part: (sum(own.values()), max(own, key=own.__getitem__)) for part, own in lines.items()}


def spans_of(shares: Shares, start: float, excess: float, plain_seconds: float | None) -> list[Span]:
    """With no plain step to compare with, only what the samples themselves show counts."""
    shares = {part: share for part, share in shares.items() if part != TRAINING}
    sampled = sum(spent for spent, _ in shares.values())
    scale = min(excess, sampled + (0 if plain_seconds is None else SAMPLE_SECONDS)) / sampled if sampled else 0
    spans = []
    for part, (spent, line) in shares.items():
        least = max(thresholds.UNEXPLAINED_PAUSE_SECONDS, plain_seconds or 0) if part == OTHER else 0
        if spent * scale > least and (plain_seconds is not None or part not in (OTHER, HELD_UP)):
            spans.append(Span(part, start, start + spent * scale, line))
        start += spent * scale
    return spans


class ShortPauses:
    """One that is shorter than the time between two samples may have none. Its length is still exact."""

    def __init__(self) -> None:
        self._sampled = deque[tuple[float, Span | None]](maxlen=_REMEMBERED)

    def sampled(self, excess: float, spans: Sequence[Span]) -> None:
        if excess < 2 * SAMPLE_SECONDS:
            self._sampled.append((excess, max(spans, key=lambda span: span.end - span.start, default=None)))

    def unsampled(self, start: float, excess: float) -> list[Span]:
        alike = [span for seconds, span in self._sampled if abs(seconds - excess) <= thresholds.PAUSES_ALIKE * seconds]
        is_of_one_kind = len({span and span.part for span in alike}) == 1
        return [replace(last, start=start, end=start + excess)] if is_of_one_kind and (last := alike[-1]) else []
