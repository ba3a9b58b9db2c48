"""One of the launchers that share a folder leads. It needs no lock and no common clock, only exclusive creation.

A leader's term is a numbered file, which it rewrites every second. Whoever creates the next number is the next leader.
"""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rankscope.api.status import Status
from rankscope.cluster import Json
from rankscope.storage.atomic import replacing

SILENCE_SECONDS = 15.0  # after which a leader or an agent counts as dead


class Term(msgspec.Struct, rename="camel", frozen=True):
    beat: int = 0
    launchers: list[str] = []  # all that the leader has heard from
    status: Json = {}
    is_over: bool = False  # the leader has stepped down

    def status_for(self, launcher: str) -> Status | None:
        """None if the term is about another job."""
        return Status.read({"status": self.status}) if launcher in self.launchers else None


class Election:
    """Every call may raise OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = 0
        self._term = Term(is_over=True)
        self._changed = time.monotonic()

    def _latest_number(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        return max((int(path.name) for path in self._folder.iterdir() if path.name.isdecimal()), default=0)

    def watch(self) -> Term:
        """The latest term."""
        number = self._latest_number()
        term = self._term if number == self._number else Term()
        with suppress(FileNotFoundError, msgspec.DecodeError):  # it is empty at first
            term = msgspec.json.decode((self._folder / str(number)).read_bytes(), type=Term)
        if (number, term) != (self._number, self._term):
            self._number, self._term, self._changed = number, term, time.monotonic()
        return term

    def try_to_lead(self) -> bool:
        """It succeeds for one launcher, once the term that `watch` last gave is over or silent."""
        if not self._term.is_over and time.monotonic() - self._changed < SILENCE_SECONDS:
            return False
        try:
            (self._folder / str(self._number + 1)).touch(exist_ok=False)
        except FileExistsError:
            return False
        self._number += 1
        return True

    def publish(self, term: Term) -> bool:
        """For the leader. False if it was silent for so long that another has taken over."""
        if self._latest_number() > self._number:
            return False
        with replacing(self._folder / str(self._number)) as partial:
            partial.write_bytes(msgspec.json.encode(term))
        return True
