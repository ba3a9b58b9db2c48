"""The transfers of one group or node are slow, with the waiting taken out."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.diagnosis import replay, slow_transports
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import Claim, Owner, Part, StepLedger
from rankscope.diagnosis.links import Link, bandwidth
from rankscope.diagnosis.slow_links import SlowLink, lost_us
from rankscope.diagnosis.slow_transports import SlowTransport
from rankscope.messages.phrases import duration, ranks_named
from rankscope.messages.wording import count, size, some
from rankscope.records.analysis import Cause, Finding, FindingType, Rank

_MAX_FINDINGS = 4
_ADVICE = "Run {} on {}, and look for a link that is down, congested or retransmitting."
_OWNER = Owner(FindingType.SLOW_LINK, Cause.COMMUNICATION)
# A straggler that is in no slow group hides the link, and the job gains less by fixing that straggler.
_OTHERWISE = (Part.UNEVEN, Part.STRAGGLERS)


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings):
        return
    measured = slow_transports.find(timings.peer_sets, timings.means)
    measured = [slow for slow in measured if slow.lost_us >= thresholds.SLOW_LINK * timings.step_us]
    # It names the rank, where the groups' times name only the group. Slow links work side by side.
    if measured and (cost := ledger.claim(_OWNER, {Part.COMMUNICATION: measured[0].lost_us}, _OTHERWISE)):
        yield _of_transports(measured, cost)
        return
    large = [slow for slow in timings.slow_links if slow.lost_us >= thresholds.SLOW_LINK * timings.step_us]
    # Where a straggler is last in some calls, and a rank that a slow link has delayed in others, all members wait.
    slow_ranks = {straggler.rank.number for straggler in timings.stragglers}
    large = [slow for slow in large if slow_ranks.isdisjoint(rank.number for rank in slow.link.members)] or large
    if partial := [slow.link for slow in large if not slow.link.is_whole]:
        yield Remark(f"the waiting leads to {_named(partial[0])}, of which some ranks were not captured")
    if not (whole := [slow for slow in large if slow.link.is_whole]):
        return
    shared = set.intersection(*(slow.link.nodes for slow in whole))
    node = shared.pop() if len(shared) == 1 else None
    faults = [whole] if node else [[slow] for slow in whole]
    # Slow groups run side by side, so each has only a part of what they cost together.
    parts = replay.split_evenly([lost_us(fault) for fault in faults])
    costs = [ledger.claim(_OWNER, {Part.COMMUNICATION: us * lost_us(whole) / sum(parts)}, _OTHERWISE) for us in parts]
    yield from (_finding(fault, cost, node) for fault, cost in zip(faults[:_MAX_FINDINGS], costs, strict=False) if cost)
    if len(faults) > 1:
        together = ledger.owned_by(FindingType.SLOW_LINK)
        yield Note(f"The {len(faults):,} slow groups cost {together} together, which is split among them.")
    if len(faults) > _MAX_FINDINGS:
        yield Note(f"Only the worst {_MAX_FINDINGS} of {len(whole):,} slow groups are listed.")


def _of_transports(found: list[SlowTransport], cost: Claim) -> Finding:
    worst, transport = found[0], found[0].transport
    ranks = {slow.rank.number: slow.rank for slow in found if slow.transport.name == transport.name}
    nodes = sorted({rank.node for rank in ranks.values() if rank.node})
    peer = "" if transport.peer is None else f" Its slowest link is to rank {transport.peer}."
    return Finding(
        FindingType.SLOW_LINK,
        f"the {transport.name} transfers of {ranks_named(sorted(ranks))} are {transport.us / worst.usual_us:.1f} times "
        f"as slow as the other ranks', which costs {cost} of each step",
        f"With the waiting taken out, rank {worst.rank.number} moves {size(transport.bytes)} a step at "
        f"{bandwidth(transport.bytes, transport.us)}, against {bandwidth(transport.bytes, worst.usual_us)} on a "
        f"typical rank.{peer}",
        _advice(worst.rank, nodes),
        cost.share,
        Cause.COMMUNICATION,
        rank=worst.rank.number if len(ranks) == 1 else None,
        node=nodes[0] if len(nodes) == 1 else None,
    )


def _advice(rank: Rank, nodes: list[str]) -> str:
    where = f"{'node' if len(nodes) == 1 else 'nodes'} {some(nodes)}" if nodes else "these ranks' nodes"
    return _ADVICE.format("HCCL Test" if rank.digest.is_of_ascend else "nccl-tests", where)


def _named(link: Link) -> str:
    return f"{link} ({ranks_named(sorted(rank.number for rank in link.members))})"


def _finding(slow: list[SlowLink], cost: Claim, node: str | None) -> Finding:
    worst, link = slow[0], slow[0].link
    whose = f"node {node}, in {count(len(slow), 'group')}," if len(slow) > 1 else _named(link)
    evidence = (
        f"With the waiting taken out, the collectives of {_named(link)} take {duration(link.transfer_us)} a step, "
        f"against {duration(worst.usual_us)} among the {worst.like + 1} groups that do the same."
    )
    if link.bus_bytes:
        speeds = (bandwidth(link.bus_bytes, us) for us in (link.transfer_us, worst.usual_us))
        evidence += f" Its bus bandwidth is {', against '.join(speeds)}."
    nodes = [node] if node else sorted(link.nodes)
    # One rank that all of the slow groups have, as when its own card or adapter is at fault.
    common = set.intersection(*({rank.number for rank in slow_link.link.members} for slow_link in slow))
    return Finding(
        FindingType.SLOW_LINK,
        f"the transfers of {whose} are {link.transfer_us / worst.usual_us:.1f} times as slow as their like, which "
        f"costs {cost} of each step",
        evidence,
        _advice(link.members[0], nodes),
        cost.share,
        Cause.COMMUNICATION,
        rank=common.pop() if len(common) == 1 else None,
        node=node,
        further=""
        if link.members[0].digest.is_of_ascend
        else "NCCL_DEBUG=INFO shows whether it has fallen back to sockets.",
    )
