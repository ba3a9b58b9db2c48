"""The lines at which one rank's steps are spent, since that was last told."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from rankscope.records.frame import Frame, Place
from rankscope.records.phases import MAX_LINES, Sampled
from rankscope.stacks import frames
from rankscope.stacks.roles import may_wait_for_peers
from rankscope_sidecar.watch.phases.seen import Seen

_MAX_SAMPLES = 300  # that wait for a controller


class Lines:
    def __init__(self) -> None:
        self._samples = Counter[Place | None]()
        self._waits = self._in_pauses = 0

    def add(self, samples: Iterable[Seen], has_a_device: bool, is_a_pause: bool) -> None:
        """While a device has work, the host's code costs nothing, or only waits for it."""
        for seen in samples:
            if self._samples.total() >= _MAX_SAMPLES:
                self._samples.clear()
                self._waits = self._in_pauses = 0
            self._waits += not is_a_pause and may_wait_for_peers(seen.stack)
            self._in_pauses += is_a_pause
            is_hidden = has_a_device and seen.has_work is not False
            self._samples[None if is_hidden else _place(seen.stack)] += 1

    def take(self, rank: int, is_comparable: bool = False) -> Sampled | None:
        samples, self._samples = self._samples, Counter()
        waits, in_pauses, self._waits, self._in_pauses = self._waits, self._in_pauses, 0, 0
        total, _ = samples.total(), samples.pop(None, 0)
        lines = [
            place.as_place(place.activity, round(count / total, 4), place.may_be_python)
            for place, count in samples.most_common(MAX_LINES)
            if place
        ]
        return Sampled(rank, total, lines, waits if is_comparable else None, in_pauses) if total else None


@lru_cache(maxsize=256)
def _place(stack: tuple[Frame, ...]) -> Place | None:
    if (found := frames.place_of(stack)) is None or frames.waits_for_peers(stack):
        return None
    frame, activity = found
    return frame.clipped().as_place(activity, 1, activity == frames.MODEL and frames.may_be_python(frame, stack))
