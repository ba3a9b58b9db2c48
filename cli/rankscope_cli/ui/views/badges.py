"""A state in a word or two, with its colour."""

from dataclasses import dataclass
from enum import StrEnum


class Tone(StrEnum):
    """The most urgent first."""

    BAD = "bad"
    WARNING = "warning"
    STALE = "stale"
    BUSY = "busy"
    GOOD = "good"
    QUIET = "quiet"


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone
