"""What the doctor says about one link of the chain."""

from dataclasses import dataclass
from enum import StrEnum


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"  # it could not be checked; the message says why


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    message: str
    fix: str = ""
