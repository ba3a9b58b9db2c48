"""Ranks by phase, coloured by how far each is from the typical rank."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_high, median_low

from rankscope.records.analysis import Rank
from rankscope.records.summary import PHASE_NAMES, Phases, phase_names

LEVELS = (0.02, 0.05, 0.1, 0.2, 0.35)  # shares of a step at which the colour deepens
MAX_ROWS = 16
MAX_COLUMNS = 256
_STRAGGLER_ROWS = 8
_BUSIEST_ROWS = 5
_WAITING = PHASE_NAMES.index("collectives")


@dataclass(frozen=True)
class Cell:
    rank: Rank
    us: float
    shade: str  # a class of the style sheet
    phase: int = 0  # its place in Phases


@dataclass(frozen=True)
class Line:
    rank: Rank
    phases: Phases
    straggler: bool


@dataclass(frozen=True)
class Column:
    first: int
    last: int
    cells: list[Cell]
    stragglers: list[int]


class HeatMap:
    """Of ranks that have whole steps, in the order of their numbers. There must be one."""

    def __init__(self, ranks: Sequence[Rank], stragglers: Collection[int]) -> None:
        self.lines = [Line(rank, rank.digest.mean, rank.number in stragglers) for rank in ranks]
        self.names = phase_names(any(rank.digest.has_phases for rank in ranks))
        # A slow rank works more and waits less. So where the ranks split in half, the other half is typical.
        by_phase = enumerate(zip(*(line.phases.values for line in self.lines), strict=True))
        self.typical = Phases(*((median_high if at == _WAITING else median_low)(times) for at, times in by_phase))
        self.step = median_low(line.phases.total for line in self.lines)
        self.ranks_per_column = -(-len(self.lines) // MAX_COLUMNS)

    def cells(self, line: Line) -> list[Cell]:
        return [self._cell(line, at) for at in range(len(PHASE_NAMES))]

    def rows(self) -> list[Line]:
        """The ranks whose figures are written out: all of a small job, else those that stand out."""
        if len(self.lines) <= MAX_ROWS:
            return self.lines
        busiest = sorted(self.lines, key=lambda line: -line.phases.work)
        stragglers = [line for line in busiest if line.straggler][:_STRAGGLER_ROWS]
        return stragglers + [line for line in busiest if not line.straggler][:_BUSIEST_ROWS]

    def columns(self) -> list[Column]:
        """The whole of a large job. A cell shows its most unusual rank, since a mean would hide one among many."""
        if len(self.lines) <= MAX_ROWS:
            return []
        width = self.ranks_per_column
        return [self._column(self.lines[start : start + width]) for start in range(0, len(self.lines), width)]

    def _column(self, lines: list[Line]) -> Column:
        cells = []
        by_phase = zip(*(line.phases.values for line in lines), strict=True)
        for at, (times, typical) in enumerate(zip(by_phase, self.typical.values, strict=True)):
            distances = [abs(time - typical) for time in times]
            cells.append(self._cell(lines[distances.index(max(distances))], at))
        stragglers = [line.rank.number for line in lines if line.straggler]
        return Column(lines[0].rank.number, lines[-1].rank.number, cells, stragglers)

    def _cell(self, line: Line, at: int) -> Cell:
        us = line.phases.values[at]
        excess = us - self.typical.values[at]
        level = bisect_right(LEVELS, abs(excess) / self.step) if self.step else 0
        return Cell(line.rank, us, f"{'more' if excess > 0 else 'less'}{level}" if level else "even", at)
