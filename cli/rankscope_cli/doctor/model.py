"""What the doctor says about one link of the chain."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from rankscope.messages.text import Text, render
from rankscope.messages.voices import Voice


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"  # it could not be checked; the message says why


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    message: Text | str
    fix: Text | str = ""

    def worded(self, voice: Voice) -> Self:
        return replace(self, message=render(self.message, voice), fix=render(self.fix, voice))
