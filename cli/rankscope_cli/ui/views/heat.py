"""The heat map of ranks by time. A small job has a row for each rank, and a large one for each group of nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rankscope.cluster import Json
from rankscope.messages.wording import some
from rankscope.records.job_history import JobHistory, LateRank, RankGroup

_ROW_FOR_EACH = 64  # ranks
_NAMED = 6  # of a large job's ranks, those at fault and the latest also get a row of their own


@dataclass(frozen=True)
class Blame:
    """An incident that names a rank for more than being late."""

    start: float
    end: float
    link: str
    rank: int
    node: str
    role: str


@dataclass(frozen=True)
class _Row:
    name: str
    group: str
    ranks: list[tuple[int, int]]
    is_compared: bool = True
    role: str = ""

    def has(self, rank: int, other_role: str | None = None) -> bool:
        """Roles may count their ranks apart."""
        is_its_role = self.role == other_role if other_role else self.is_compared
        return is_its_role and any(first <= rank <= last for first, last in self.ranks)


def heat_of(history: JobHistory, blames: Sequence[Blame] = ()) -> Json | None:
    """None for a job whose ranks were never compared. The latest of the `blames` comes first."""
    if not history.lateness:
        return None
    size = sum(last - first + 1 for group in history.groups for first, last in group.ranks)
    rows = [row for group in history.groups for row in _rows(group, size <= _ROW_FOR_EACH)]
    lost = Counter[tuple[int, str]]()
    for span in history.lateness:
        lost.update({(late.rank, late.node): late.share * (span.end - span.start) for late in span.ranks})
    others = {group.role for group in history.groups} - {group.role for group in history.groups if group.is_compared}
    blamed = list(dict.fromkeys((blame.rank, blame.node) for blame in blames if blame.role not in others))
    named = dict.fromkeys([*blamed[: _NAMED // 2], *(key for key, _ in lost.most_common()), *blamed])
    # A rank that a resize has taken away has no other row.
    apart = [key for key in named if size > _ROW_FOR_EACH or not any(row.has(key[0]) for row in rows)]
    rows[:0] = (_Row(f"rank {rank}", node, [(rank, rank)]) for rank, node in dict(apart[:_NAMED]).items())
    places = {rank: [at for at, row in enumerate(rows) if row.has(rank)] for rank, _ in lost}
    spans = []
    for span in history.lateness:
        worst: dict[int, LateRank] = {at: late for late in reversed(span.ranks) for at in places[late.rank]}
        cells = [(at, round(late.share, 3), late.rank, late.node) for at, late in worst.items()]
        spans.append((span.start, span.end, cells))
    marks = [
        (blame.start, blame.end, at, blame.link)
        for blame in blames
        for at, row in enumerate(rows)
        if row.has(blame.rank, blame.role if blame.role in others else None)
    ]
    names = [(row.name, row.group, row.is_compared) for row in rows]
    return {"rows": names, "spans": spans, "blamed": marks} if rows else None


def _rows(group: RankGroup, has_one_for_each: bool) -> list[_Row]:
    nodes = group.node if group.nodes == 1 else f"{group.node} +{group.nodes - 1:,}"
    place = " · ".join(filter(None, [group.role, nodes]))
    if has_one_for_each:
        ranks = (rank for first, last in group.ranks for rank in range(first, last + 1))
        return [_Row(f"rank {rank}", place, [(rank, rank)], group.is_compared, group.role) for rank in ranks]
    spans = some((f"{first}-{last}" if last > first else first for first, last in group.ranks), 1)
    return [_Row(f"ranks {spans}", place, group.ranks, group.is_compared, group.role)]
