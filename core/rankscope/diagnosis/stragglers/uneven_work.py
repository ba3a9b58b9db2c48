"""Whether a straggler has been given more work than its peers, by what it receives or sends in an all-to-all."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence
from rankscope.diagnosis.stragglers.lateness import Straggler
from rankscope.messages.phrases import by_cause
from rankscope.records.analysis import Cause, Finding, FindingReason
from rankscope.records.roles import Exchange

_BALANCE_THE_ROUTER = (
    "Balance the router, with an auxiliary loss, a bias for each expert or a capacity limit.",
    "Or spread the hot experts over the ranks. Its device and its node are fine.",
)
_BALANCE_THE_BATCHES = (
    "Give the ranks equal numbers of tokens: pack the sequences.",
    "Its device and its node are fine.",
)


@dataclass(frozen=True)
class Surplus:
    function: str
    times: float  # its even share
    is_received: bool
    gained: float  # of its lateness. An even share-out gives its peers the rest to do.


class _Load(NamedTuple):
    """Bytes in one direction of an uneven exchange."""

    function: str
    is_received: bool
    mine: float
    even: float
    usual: float  # of the lighter half of the ranks, against which a straggler's time is measured too


def surplus_of(straggler: Straggler, evidence: Evidence) -> Surplus | None:
    """A step's first uneven exchange shares the work out. A later one brings the results back, and is its mirror."""
    for load in _loads(straggler, evidence):
        if load.mine >= thresholds.UNEVEN_EXCHANGE * load.even:
            gained = (load.mine - load.even) / (load.mine - load.usual)
            surplus = Surplus(load.function, load.mine / load.even, load.is_received, min(1, gained))
            return surplus if _explains(straggler, load.mine, load.usual) else None
    return None


def has_only_its_share(straggler: Straggler, evidence: Evidence) -> bool:
    """Whether it seems slow only because a hot expert leaves other ranks with little to do."""
    load = next(_loads(straggler, evidence), None)
    if load is None or straggler.cause is not Cause.COMPUTE:
        return False
    return load.mine < thresholds.UNEVEN_EXCHANGE * load.even and _explains(straggler, load.mine, load.usual)


def _loads(straggler: Straggler, evidence: Evidence) -> Iterator[_Load]:
    """Those in which it has more than is usual, in the order of a step."""
    own = evidence.probes.get(straggler.rank.number)
    if not own or straggler.cause not in (Cause.COMPUTE, Cause.HOST, Cause.UNKNOWN):
        return
    like = [exchange.function for exchange in own.exchanges]
    peers = [
        figures.exchanges for figures in evidence.by_probes if [each.function for each in figures.exchanges] == like
    ]
    for exchange, *alike in zip(own.exchanges, *peers, strict=True):
        for is_received in (True, False):
            mine, amounts = _bytes(exchange, is_received), sorted(_bytes(other, is_received) for other in alike)
            even, usual = fmean(amounts), median(amounts[: max(1, len(amounts) // 2)])
            if mine > usual and amounts[-1] >= thresholds.UNEVEN_EXCHANGE * even:
                yield _Load(exchange.function, is_received, mine, even, usual)


def _bytes(exchange: Exchange, is_received: bool) -> float:
    return (exchange.received_bytes if is_received else exchange.sent_bytes) / (exchange.calls or 1)


def _explains(straggler: Straggler, mine: float, usual: float) -> bool:
    """A device can be slow as well."""
    own, others = (by_cause(phases)[Cause.COMPUTE] for phases in (straggler.own, straggler.usual))
    return (own - others) * usual <= thresholds.EXCHANGE_EXPLAINS * (mine - usual) * others or not others


def explained(finding: Finding, opening: str, surplus: Surplus) -> Finding:
    """The fault is in the routing, so the finding names no node."""
    verb = "receives" if surplus.is_received else "sends"
    advice, further = _BALANCE_THE_ROUTER if surplus.is_received else _BALANCE_THE_BATCHES
    return replace(
        finding,
        message=f"{opening}, because it {verb} {surplus.times:.1f} times its share in {surplus.function}",
        evidence=f"{finding.evidence} The cost is what an even share-out gains.",
        next_step=advice,
        further=further,
        reason=FindingReason.UNEVEN_WORK,
        node=None,
        gpu=None,
    )
