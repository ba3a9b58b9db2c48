"""A run's window, by the controller's clock."""

from dataclasses import dataclass

from rankscope import durations
from rankscope.api.spec import Window
from rankscope.records import protocol


@dataclass(frozen=True)
class TimeWindow:
    start: float
    warmup_seconds: float
    duration_seconds: float

    @property
    def end(self) -> float:
        return self.start + self.duration_seconds

    soonest_end = latest_end = end

    @property
    def timed_seconds(self) -> float:
        return self.duration_seconds


@dataclass(frozen=True)
class StretchingWindow:
    """A window by time that goes on while it holds too few steps."""

    start: float
    warmup_seconds: float
    duration_seconds: float
    longest_seconds: float

    end = None  # only the ranks can tell

    @property
    def timed_seconds(self) -> float:
        return self.duration_seconds

    @property
    def soonest_end(self) -> float:
        return self.start + self.duration_seconds

    @property
    def latest_end(self) -> float:
        return self.start + self.longest_seconds


@dataclass(frozen=True)
class StepWindow:
    start: float  # when the ranks are asked
    warmup_seconds: float
    steps: int
    timeout_seconds: float

    end = None  # only the ranks can tell
    timed_seconds = protocol.DEFAULT_SECONDS  # for a collector that cannot count steps

    @property
    def soonest_end(self) -> float:
        return self.start

    @property
    def latest_end(self) -> float:
        return self.start + self.timeout_seconds


RunWindow = TimeWindow | StretchingWindow | StepWindow


def window_at(start: float, asked: Window, stretch_seconds: float = 0) -> RunWindow:
    warmup = durations.seconds(asked.warmup)
    if asked.steps:
        return StepWindow(start, warmup, asked.steps, timeout_seconds=asked.seconds)
    if stretch_seconds:
        return StretchingWindow(start, warmup, asked.seconds, stretch_seconds)
    return TimeWindow(start, warmup, duration_seconds=asked.seconds)
