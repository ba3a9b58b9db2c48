"""A state in a word or two, with its colour."""

from dataclasses import dataclass
from enum import StrEnum


class Tone(StrEnum):
    GOOD = "good"
    WARNING = "warning"
    BAD = "bad"
    BUSY = "busy"
    QUIET = "quiet"
    STALE = "stale"


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone
