"""The offset between this node's clock and the controller's. No I/O."""

from collections import deque


class ClockOffset:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=8)  # round trip, offset

    def add(self, sent: float, theirs: float, received: float) -> None:
        if received >= sent:
            self._samples.append((received - sent, theirs - (sent + received) / 2))

    @property
    def seconds(self) -> float:
        """The controller's clock less ours. An offset within the error of its measurement is none: NTP knows better."""
        round_trip, offset = min(self._samples, default=(0.0, 0.0))
        return offset if abs(offset) > round_trip / 2 else 0.0
