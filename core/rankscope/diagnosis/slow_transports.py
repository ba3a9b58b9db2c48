"""Ranks that move data more slowly than others over the same kind of link, by their library's own measurement."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

from rankscope import thresholds
from rankscope.records.analysis import Rank
from rankscope.records.summary import Phases, Transport


@dataclass(frozen=True)
class SlowTransport:
    rank: Rank
    transport: Transport
    usual_us: float  # what its bytes would take at the usual speed
    lost_us: float  # of a step: what computation does not hide


def find(peer_sets: Sequence[Sequence[Rank]], means: Mapping[int, Phases]) -> list[SlowTransport]:
    """The costliest first. Only peers send messages of the same sizes, and small ones are slow on any link."""
    alike = defaultdict(list)
    for at, peers in enumerate(peer_sets):
        for rank in peers:
            for transport in rank.digest.transports:
                if transport.bytes and transport.us:
                    alike[at, transport.name].append((rank, transport))
    found = []
    for same in alike.values():
        usual_bytes = median_high(transport.bytes for _, transport in same)
        ratio = thresholds.LIKE_GROUPS_BYTES
        same = [(rank, transport) for rank, transport in same if 1 / ratio <= transport.bytes / usual_bytes <= ratio]
        speed = median_high(transport.bytes / transport.us for _, transport in same)
        for rank, transport in same:
            if transport.us > thresholds.SLOW_LINK_RATIO * (usual_us := transport.bytes / speed):
                lost_us = min(transport.blocking_us * (1 - usual_us / transport.us), means[rank.number].collectives)
                found.append(SlowTransport(rank, transport, usual_us, lost_us))
    return sorted(found, key=lambda slow: -slow.lost_us)
