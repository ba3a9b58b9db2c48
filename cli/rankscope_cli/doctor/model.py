"""What the doctor says about one link of the chain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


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

    def worded(self, reword: Callable[[str], str]) -> Self:
        return replace(self, message=reword(self.message), fix=reword(self.fix))
