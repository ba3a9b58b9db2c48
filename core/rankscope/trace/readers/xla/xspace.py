"""The structure of a profile, as openxla/xla's xplane.proto has it: planes, their lines, and events with stats."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.intervals import Floats
from rankscope.trace.readers import format, protobuf
from rankscope.trace.readers.protobuf import Bytes, Numbers, fields

ABSENT = np.iinfo(np.int64).min  # of a stat
_BATCH = 20_000  # events
_MAX_PLANES, _MAX_LINES, _MAX_NAMES = 1024, 10_000, 500_000


@dataclass
class Line:
    name: str
    start_ns: int
    at: int  # where its first event is
    end: int


@dataclass(frozen=True)
class Meaning:
    """What the events with one id have in common."""

    name: str = ""
    display_name: str = ""
    stats: dict[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    """By columns. Times are microseconds. A stat that is a text is a number, which `Plane.text` gives back."""

    ids: Numbers
    lines: Numbers  # places among those that were read
    starts: Floats
    ends: Floats
    stats: dict[str, Numbers]

    def __len__(self) -> int:
        return len(self.ids)

    def at(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> "Events":
        stats = {name: column[which] for name, column in self.stats.items()}
        return Events(self.ids[which], self.lines[which], self.starts[which], self.ends[which], stats)

    @classmethod
    def joined(cls, parts: Sequence["Events"], stats: Iterable[str]) -> "Events":
        def column(pieces: list[NDArray[Any]], kind: type) -> NDArray[Any]:
            return np.concatenate([np.empty(0, kind), *pieces])

        return cls(
            column([part.ids for part in parts], np.int64),
            column([part.lines for part in parts], np.int64),
            column([part.starts for part in parts], float),
            column([part.ends for part in parts], float),
            {name: column([part.stats[name] for part in parts], np.int64) for name in stats},
        )


class Plane:
    def __init__(self, data: Bytes, start: int, end: int) -> None:
        self.data, self.name = data, ""
        self.lines: list[Line] = []
        self.horizon = np.inf  # of the last `read`: events that start later were left out
        self._meanings: dict[int, tuple[int, int]] = {}
        self._known: dict[int, Meaning] = {}
        self._texts: dict[int, str] = {}  # the names of stats, which also serve as their values
        self._inline: dict[bytes, int] = {}
        self._stats: list[tuple[int, int]] = []
        for number, first, last in islice(fields(data, start, end), _MAX_LINES + 2 * _MAX_NAMES):
            if number == 2:
                self.name = protobuf.text(data, first, last)
            elif number == 3 and len(self.lines) < _MAX_LINES:
                self.lines.append(self._line(first, last))
            elif number in (4, 5):
                entry = {inner: (value, stop) for inner, value, stop in fields(data, first, last)}
                key, place = entry.get(1, (0, 0))[0], entry.get(2, (0, 0))
                if number == 4:
                    self._meanings[key] = place
                else:
                    names = (protobuf.text(data, *span) for inner, *span in fields(data, *place) if inner == 2)
                    self._texts[key] = next(names, "")
            elif number == 6 and len(self._stats) < _MAX_LINES:
                self._stats.append((first, last))

    def _line(self, start: int, end: int) -> Line:
        """Its events may be millions, so the few fields after them are not looked for."""
        line, at = Line("", 0, end, end), start
        for number, value, stop in fields(self.data, start, end):
            if number == 4:
                line.at = at
                break
            at = stop or protobuf.varint(self.data, at + 1)[1]
            if number == 2:
                line.name = protobuf.text(self.data, value, stop)
            elif number == 3:
                line.start_ns = value
        return line

    def text(self, number: int) -> str:
        return self._texts.get(number, "")

    def _stat(self, start: int, end: int) -> tuple[str, int | str]:
        name, found = "", cast(int | str, 0)
        for number, value, stop in fields(self.data, start, end):
            if number == 1:
                name = self.text(value)
            elif number in (3, 4):
                found = value
            elif number in (5, 7):
                found = protobuf.text(self.data, value, stop) if number == 5 else self.text(value)
        return name, found

    @cached_property
    def stats(self) -> dict[str, int | str]:
        return dict(self._stat(*place) for place in self._stats)

    def meaning(self, id: int) -> Meaning:
        if id not in self._known:
            parts = list(fields(self.data, *self._meanings.get(id, (0, 0))))
            texts = {number: protobuf.text(self.data, *place) for number, *place in parts if number in (2, 4)}
            stats = dict(self._stat(*place) for number, *place in parts if number == 5)
            self._known[id] = Meaning(texts.get(2, ""), texts.get(4, ""), stats)
        return self._known[id]

    def blobs(self) -> Iterator[tuple[str, int, int]]:
        """The name of each meaning that has a stat of bytes, and where those are."""
        for id, place in self._meanings.items():
            for stat in (stat for number, *stat in fields(self.data, *place) if number == 5):
                yield from (
                    (self.meaning(id).name, start, end)
                    for number, start, end in fields(self.data, *stat)
                    if number == 6
                )

    def each(self, ids: Numbers, value_of: Callable[[Meaning], object], kind: type) -> NDArray[Any]:
        """A value for each event, which is worked out once for each id."""
        used, places = np.unique(ids, return_inverse=True)
        return np.array([value_of(self.meaning(id)) for id in used.tolist()], kind)[places]

    def read(
        self,
        lines: Sequence[Line],
        origin_ns: int,
        stats: Sequence[str] = (),
        wanted: Callable[[Meaning], bool] | None = None,
        until: float = np.inf,
        kept: Callable[[Events], NDArray[np.bool_]] | None = None,
    ) -> Events:
        """The lines advance together, so that where the events are too many, those of the first seconds are whole."""
        waiting = [(-np.inf, place, line.at) for place, line in enumerate(lines) if line.at < line.end]
        parts, size = [], 0
        while waiting and size < format.MAX_EVENTS:
            _, place, at = heapq.heappop(waiting)
            starts, ends = protobuf.run_of(self.data, at, lines[place].end, 4, _BATCH)
            if not len(starts):
                continue
            offset = (lines[place].start_ns - origin_ns) / 1000
            events, reached = self._events(starts, ends, place, offset, stats, wanted)
            parts.append(events.at((events.starts < until) & (kept(events) if kept else True)))
            size += len(parts[-1])
            if len(starts) == _BATCH and reached < until:
                heapq.heappush(waiting, (reached, place, int(ends[-1])))
        # A line that was never begun has no time by which to judge it.
        self.horizon = min((reached for reached, *_ in waiting if reached > -np.inf), default=np.inf)
        whole = Events.joined(parts, stats)
        del parts
        return whole.at(whole.starts < self.horizon) if waiting else whole

    def _events(
        self,
        starts: Numbers,
        ends: Numbers,
        line: int,
        offset: float,
        stats: Sequence[str],
        wanted: Callable[[Meaning], bool] | None,
    ) -> tuple[Events, float]:
        """Also when the last of all began. An event's id and times come before its stats."""
        heads = protobuf.fields_of_all(self.data, starts, ends, 3)
        ids, times, lengths = (heads.column(number, len(starts)) for number in (1, 2, 3))
        begins = offset + times / 1e6
        keep = self.each(ids, wanted, bool) if wanted else np.ones(len(ids), bool)
        keep &= heads.column(5, len(starts), ABSENT) == ABSENT  # such an event is a total, with no time
        columns = self._stats_of(starts[keep], ends[keep], stats)
        events = Events(ids[keep], np.full(keep.sum(), line), begins[keep], (begins + lengths / 1e6)[keep], columns)
        return events, float(begins[-1])

    @cached_property
    def _stat_ids(self) -> dict[str, int]:
        return {name: id for id, name in reversed(self._texts.items())}

    def _stats_of(self, starts: Numbers, ends: Numbers, names: Sequence[str]) -> dict[str, Numbers]:
        columns = {name: np.full(len(starts), ABSENT) for name in names}
        if not (ids := {name: self._stat_ids[name] for name in names if name in self._stat_ids}):
            return columns
        owners, firsts, lasts = protobuf.fields_of_all(self.data, starts, ends).parts(4)
        stats = protobuf.fields_of_all(self.data, firsts, lasts, 2)
        kinds = stats.column(1, len(firsts))[stats.owners]
        for name, id in ids.items():
            own = ((kinds == id) & (stats.numbers > 2)).nonzero()[0]
            values = stats.values[own]
            for at in (stats.numbers[own] == 5).nonzero()[0].tolist():
                values[at] = self._number_of(int(stats.starts[own[at]]), int(values[at]))
            columns[name][owners[stats.owners[own]]] = values
        return columns

    def _number_of(self, start: int, length: int) -> int:
        """For a text that an event holds itself."""
        raw = bytes(self.data[start : start + min(length, 300)])
        if raw not in self._inline and len(self._inline) < _MAX_NAMES:
            self._inline[raw] = number = -1 - len(self._inline)
            self._texts[number] = raw.decode(errors="replace")
        return self._inline.get(raw, 0)


@dataclass
class Space:
    planes: list[Plane] = field(default_factory=list)
    host: str | None = None
    is_cut_off: bool = False

    @classmethod
    def of(cls, data: Bytes) -> "Space":
        """A plane names its events after it has listed them, so one that is cut off is of no use."""
        space = cls(is_cut_off=True)
        with suppress(protobuf.CutOff):
            for number, start, end in islice(fields(data, 0, len(data)), _MAX_PLANES):
                if number == 1:
                    space.planes.append(Plane(data, start, end))
                elif number == 4:
                    space.host = ascii(protobuf.text(data, start, end, 253))[1:-1][:253]
            space.is_cut_off = False
        return space

    def named(self, name: str) -> Plane | None:
        return next((plane for plane in self.planes if plane.name == name), None)
