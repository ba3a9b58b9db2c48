"""Each process group's transfers, with the waiting taken out.

The member that comes last to a collective waits for nobody. So in each step, the least time that any member spends in
a group's collectives is what the transfers took.
"""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from rankscope.diagnosis.lineup import Lineup
from rankscope.records.analysis import Rank


@dataclass(frozen=True)
class Link:
    name: str
    size: int  # 0 if unknown
    members: list[Rank]  # those that were captured
    spent_us: list[float]  # each member's mean step, waiting included
    transfers_us: list[int]  # step by step
    bus_bytes: int  # of a step; 0 if unknown

    @property
    def transfer_us(self) -> float:
        return fmean(self.transfers_us)

    @property
    def is_whole(self) -> bool:
        return len(self.members) >= self.size

    @property
    def nodes(self) -> set[str]:
        return {rank.node for rank in self.members if rank.node}

    def __str__(self) -> str:
        return f"group {self.name}" if self.name else "a group"


def links_of(lineup: Lineup) -> list[Link]:
    found = defaultdict(list)
    for rank, first in zip(lineup.ranks, lineup.firsts.tolist(), strict=True):
        for transfers in rank.digest.series.transfers if rank.digest.series else ():
            if transfers.us:
                found[transfers.group].append((rank, first, transfers))
    links = []
    for key, members in found.items():
        start = max(-first for _, first, _ in members)
        times = [transfers.us[start + first :] for _, first, transfers in members]
        if lineup.steps == 1 or not all(times):
            times = [[round(fmean(transfers.us))] for _, _, transfers in members]
        groups = members[0][0].digest.groups
        name, size = next(((group.name, group.size) for group in groups if group.key == key), ("", 0))
        spent, least = [sum(own) / len(own) for own in times], list(map(min, zip(*times, strict=False)))
        links.append(Link(name, size, [rank for rank, _, _ in members], spent, least, members[0][2].bus_bytes))
    return links


def bandwidth(bus_bytes: float, us: float) -> str:
    return f"{bus_bytes / us / 1000:.3g} GB/s"
