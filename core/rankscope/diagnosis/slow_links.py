"""Groups whose transfers take longer than those of other groups that do the same."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median, median_low

from rankscope import thresholds
from rankscope.diagnosis.links import Link
from rankscope.records.summary import Phases


@dataclass(frozen=True)
class SlowLink:
    link: Link
    usual_us: float  # what its transfers would take at the speed of its like
    like: int  # how many other groups do the same
    lost_us: float  # of a step: what computation does not hide


def find(links: list[Link], means: Mapping[int, Phases]) -> list[SlowLink]:
    """The costliest first."""
    alike = defaultdict(list)
    for link in links:
        if link.size > 1:
            # A group inside one node is faster than one between nodes, and so are large messages.
            kind = next(
                (
                    collective.kind
                    for collective in link.members[0].digest.collectives
                    if collective.group_name == link.name
                ),
                "",
            )
            alike[link.size, len(link.nodes) > 1, kind, bool(link.bus_bytes)].append(link)
    found = (slow for same in alike.values() for similar in _by_volume(same) for slow in _among(similar, means))
    return sorted(found, key=lambda slow: -slow.lost_us)


def _by_volume(links: list[Link]) -> Iterator[list[Link]]:
    run: list[Link] = []
    for link in sorted(links, key=lambda link: link.bus_bytes):
        if run and link.bus_bytes > thresholds.LIKE_GROUPS_BYTES * run[0].bus_bytes:
            yield run
            run = []
        run.append(link)
    yield run


def _among(links: list[Link], means: Mapping[int, Phases]) -> Iterator[SlowLink]:
    paces = [link.transfer_us / (link.bus_bytes or 1) for link in links]
    usual_pace = median_low(sorted(paces)[: math.ceil(len(paces) * 0.75)])
    for link in links:
        usual = usual_pace * (link.bus_bytes or 1)
        # By the median, since a single step may have waited for something that no rank's steps show.
        if median(link.transfers_us) > thresholds.SLOW_LINK_RATIO * usual > 0:
            exposed = min(means[rank.number].collectives for rank in link.members)
            yield SlowLink(link, usual, len(links) - 1, min(link.transfer_us - usual, exposed))


def lost_us(slow: list[SlowLink]) -> float:
    """Slow groups run side by side, unless a rank is in several."""
    by_rank = defaultdict[int, float](float)
    for slow_link in slow:
        for rank in slow_link.link.members:
            by_rank[rank.number] += slow_link.lost_us
    return max(by_rank.values(), default=0)
