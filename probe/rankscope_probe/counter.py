"""The count of each source of steps. The training thread runs `count` at every step, so it does next to nothing."""

from __future__ import annotations

import itertools
import sys
from time import time
from types import FrameType

from . import steps
from .steps import Source

_MAX_SOURCES = 4096  # a job may make a new optimizer for every step
# Looking at a collective's stack costs microseconds, so only the first of each stretch of them are looked at.
_STRETCH, _LOOKED_AT = 65536, 1024
_ZERO_GROUPS = {"deepspeed.runtime.zero.stage_1_and_2": "bit16_groups", "deepspeed.runtime.zero.stage3": "fp16_groups"}


class StepCounter:
    def __init__(self) -> None:
        # By the id of the optimizer, or that of the dataset with a minus. Neither is kept alive, so ids are used again.
        self.sources: dict[int, Source] = {}
        self.only_counted: dict[int, Source] = {}  # those that the hooks count themselves
        self._by_site: dict[tuple[str, int], dict[int, int]] = {}  # each key, and its source's calls when it came
        self.collectives = 0
        self._orders = itertools.count()
        self._sites: list[tuple[int, bool]] = []
        self._rhythm: Source | None = None
        self._rhythm_at = 0  # the number of collectives at which it was last worked out

    def count(self, key: int, kind: str) -> Source | None:
        """The source, if this call ended one of its steps."""
        source = self.sources.get(key) or self._add(key, kind)
        source.calls += 1
        if source.calls % source.every:
            return None
        source.times.append(time())
        return source

    def _add(self, key: int, kind: str) -> Source:
        """A new optimizer or dataset at the place of one that has served for a while goes on with that one's count."""
        site = kind, _call_site(sys._getframe(), with_module=False)[0]
        earlier = self._by_site.get(site, {})
        served = [
            old for old, calls in earlier.items() if self.sources[old].calls >= calls + 2 * self.sources[old].every
        ]
        if served:
            old = min(served, key=lambda source: self.sources[source].last)
            source = self.sources.pop(old)
            del earlier[old]
            self.only_counted.pop(old, None)
        else:
            every = _nested_steps(key) * _parts_of_a_step() if kind is steps.OPTIMIZER else 1
            source = Source(kind, next(self._orders), time(), every)
        if len(self.sources) < _MAX_SOURCES:
            self.sources[key], earlier[key] = source, source.calls
            self._by_site[site] = earlier
        return source

    def forget(self, kind: str) -> None:
        for key in [key for key, source in list(self.sources.items()) if source.kind == kind]:
            self.only_counted.pop(key, None)
            del self.sources[key]
        self._by_site = {site: keys for site, keys in self._by_site.items() if site[0] != kind}

    def count_quickly(self, wanted: bool) -> None:
        if not wanted:
            self.only_counted.clear()
        elif len(self.only_counted) != len(self.sources):
            self.only_counted.update((key, source) for key, source in list(self.sources.items()) if source.every == 1)

    def count_collective(self) -> Source | None:
        place = self.collectives % _STRETCH
        self.collectives += 1
        if place < _LOOKED_AT:
            if place == 0:
                self._sites = []
            self._sites.append(_call_site(sys._getframe(1)))
        source = self._rhythm
        if source is None or self.collectives % source.every:
            return None
        source.calls = self.collectives
        source.times.append(time())
        return source

    def find_the_rhythm(self) -> None:
        """For the probe's own thread. A part of a stretch is used only while there is no whole one."""
        looked_at = len(self._sites) + self.collectives // _STRETCH * _STRETCH
        if looked_at == self._rhythm_at or (self.collectives > _STRETCH and len(self._sites) < _LOOKED_AT):
            return
        self._rhythm_at = looked_at
        every = steps.collectives_in_a_step(self._sites[:])
        if every and (self._rhythm is None or self._rhythm.every != every):
            self._rhythm = self.sources[0] = Source(steps.COLLECTIVES, next(self._orders), time(), every)


def _nested_steps(optimizer: int) -> int:
    """An optimizer whose `step` calls that of its base class can run torch's hooks once for each."""
    depth, frame = 0, sys._getframe().f_back
    while frame:
        if frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer":
            depth += "post_hook" in frame.f_code.co_varnames and id(frame.f_locals.get("self")) == optimizer
        frame = frame.f_back
    return max(1, depth)


def _parts_of_a_step() -> int:
    """DeepSpeed's ZeRO steps its optimizer once for each group of parameters."""
    frame = sys._getframe().f_back
    while frame:
        if groups := _ZERO_GROUPS.get(frame.f_globals.get("__name__", "")):
            zero = getattr(frame.f_locals.get("self"), "__dict__", {})
            if groups in zero and "backup_optimizer" not in zero:  # which would take some of the groups
                return len(zero[groups]) or 1
        frame = frame.f_back
    return 1


def _call_site(frame: FrameType | None, with_module: bool = True) -> tuple[int, bool]:
    """The layers of a model share their code, so the innermost module is a part of the place."""
    places, module = [], 0
    while frame:
        places.append(frame.f_lineno)
        if with_module and not module and frame.f_code.co_name == "_call_impl":
            module = id(frame.f_locals.get("self"))
        frame = frame.f_back
    return hash((module, *places)), bool(module)
