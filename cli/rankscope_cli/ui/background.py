"""Reads that may take long. A request that stops waiting leaves the work to the next."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_LONGEST_SECONDS = 300.0  # a Secret's keys may be replaced
_RECENT = 3  # times as long as a value is fresh


@dataclass
class _Read(Generic[_Value]):
    task: asyncio.Task[_Value]
    earlier: asyncio.Task[_Value] | None
    earlier_began: float
    began: float = field(default_factory=time.monotonic)
    is_told: bool = False

    def is_spent(self, fresh_seconds: float) -> bool:
        """A failure is told once, and then tried again."""
        if not self.task.done():
            return False
        age = time.monotonic() - self.began
        return age > _LONGEST_SECONDS or (self.is_told and (age > fresh_seconds or self.task.exception() is not None))


class Background(Generic[_Value]):
    def __init__(self, kept: int = 8, shows_earlier: bool = False) -> None:
        """With `shows_earlier`, the last value stands in while it is read again. A recent one does so at once."""
        self._kept, self._shows_earlier = kept, shows_earlier
        self._reads: dict[Hashable, _Read[_Value]] = {}

    async def get(self, key: Hashable, read: Callable[[], _Value], fresh_seconds: float = _LONGEST_SECONDS) -> _Value:
        return await _told(self._begun(key, read, fresh_seconds))

    async def peek(
        self, key: Hashable, read: Callable[[], _Value], seconds: float, fresh_seconds: float = _LONGEST_SECONDS
    ) -> _Value | None:
        """None if it takes longer. The last failure stands meanwhile, so that a page does not flicker."""
        begun = self._begun(key, read, fresh_seconds)
        has_earlier = self._shows_earlier and begun.earlier and not begun.earlier.exception()
        is_recent = time.monotonic() - begun.earlier_began < _RECENT * fresh_seconds
        await asyncio.wait([begun.task], timeout=0 if has_earlier and is_recent else seconds)
        if begun.task.done():
            return await _told(begun)
        if begun.earlier and (self._shows_earlier or begun.earlier.exception()):
            return begun.earlier.result()
        return None

    def _begun(self, key: Hashable, read: Callable[[], _Value], fresh_seconds: float) -> _Read[_Value]:
        if (last := self._reads.get(key)) is None or last.is_spent(fresh_seconds):
            task = asyncio.create_task(asyncio.to_thread(read))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may come back for it
            self._reads[key] = last = _Read(task, last.task if last else None, last.began if last else 0)
            if len(self._reads) > self._kept:
                del self._reads[min(self._reads, key=lambda old: self._reads[old].began)]
        return last


async def _told(read: _Read[_Value]) -> _Value:
    try:
        return await asyncio.shield(read.task)
    finally:
        read.is_told = read.task.done()
