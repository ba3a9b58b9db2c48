"""What a detector is, and what it tells the watch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from rankscope.api.watch import Resolution
from rankscope.watch.cases import Case
from rankscope.watch.job_view import JobView


@dataclass(frozen=True)
class Opened:
    case: Case


@dataclass(frozen=True)
class Closed:
    case: Case
    at: float
    resolution: Resolution
    preface: str = ""  # for its verdict


class Detector(Protocol):
    """Each job has its own, so it may remember what it has seen."""

    def observe(self, view: JobView, now: float) -> Iterable[Opened | Closed]:
        """Each change is made before the next is asked for, so the view already shows it."""
