"""A profiler with a schedule writes a trace for each cycle. Those of one process make one summary."""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from rankscope.records.summary import Device, Idle, Launches, MemoryPeak, Phases, StepBreakdown, Summary, Transfers

T = TypeVar("T", bound=Struct)

_LONGEST_PAUSE_US = 6 * 3600e6  # in a container, a later run of the job may well have the same process id


def are_cycles(summaries: Sequence[Summary]) -> bool:
    """Whether they are windows of one process, one after another."""
    if len({(one.host, one.process, one.world_size, bool(one.device)) for one in summaries}) > 1:
        return False
    if not all(one.steps and one.process is not None for one in summaries):
        return False
    ordered = sorted(summaries, key=lambda one: one.steps[0].start)
    pauses = (after.steps[0].start - one.steps[-1].start for one, after in pairwise(ordered))
    return all(
        one.steps[-1].phases.total / 2 < us < _LONGEST_PAUSE_US for one, us in zip(ordered, pauses, strict=False)
    )


def joined(summaries: Sequence[Summary]) -> Summary:
    """For summaries that `are_cycles`. Totals add up, and means count by their steps."""
    cycles = sorted(summaries, key=lambda one: one.steps[0].start)
    steps = [step for one in cycles for step in one.steps]
    whole = [1.0] * len(cycles)
    by_steps = [len(one.steps) / len(steps) for one in cycles]
    by_time = _parts([sum(step.phases.total for step in one.steps) for one in cycles])

    def rows(name: str, weights: list[float], key: Callable[[Any], Hashable], *added: str) -> list[Any]:
        return _added([getattr(one, name) for one in cycles], weights, key, *added)

    quickest = sorted((row for one in cycles for row in one.bandwidths), key=lambda row: -row.us)
    devices = [astuple(one.device) for one in cycles if one.device]
    return replace(
        cycles[-1],
        events=sum(one.events for one in cycles),
        seconds=sum(one.seconds for one in cycles),
        steps=steps,
        damage=list(dict.fromkeys(text for one in cycles for text in one.damage)),
        device=Device(*map(sum, zip(*devices, strict=True))) if devices else None,
        launches=_launches(cycles, by_steps),
        kernels=rows("kernels", whole, lambda row: row.name, "us", "count"),
        operators=rows("operators", whole, lambda row: row.name, "us", "count"),
        collectives=rows("collectives", whole, lambda row: (row.kind, row.group, row.bytes), "us", "count"),
        memory=_memory(cycles),
        transfers=_transfers(cycles),
        places=rows("places", by_time, lambda row: astuple(row)[:4], "share")[:5],
        breakdown=_breakdown([one.breakdown for one in cycles if one.breakdown]),
        bandwidths=sorted({astuple(row)[:3]: row for row in quickest}.values(), key=lambda row: -row.bytes),
        annotations=rows("annotations", by_steps, lambda row: row.name, "host_us", "device_us", "count"),
    )


def _parts(amounts: Sequence[float]) -> list[float]:
    return [amount / (sum(amounts) or 1) for amount in amounts]


def _mean(rows: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    return [round(sum(map(float.__mul__, weights, column))) for column in zip(*rows, strict=True)]


def _added(lists: Sequence[list[T]], weights: Sequence[float], key: Callable[[T], Hashable], *added: str) -> list[T]:
    """One row for each key, with the weighted sums of the `added` fields. The first of those gives the order."""
    alike: dict[Hashable, list[tuple[T, float]]] = {}
    for rows, weight in zip(lists, weights, strict=True):
        for row in rows:
            alike.setdefault(key(row), []).append((row, weight))

    def total(found: list[tuple[T, float]], name: str) -> object:
        values, parts = [getattr(row, name) for row, _ in found], [weight for _, weight in found]
        if isinstance(values[0], Phases):
            return Phases(*_mean([value.values for value in values], parts))
        return round(sum(value if part == 1 else value * part for value, part in zip(values, parts, strict=True)), 3)

    merged = [replace(found[-1][0], **{name: total(found, name) for name in added}) for found in alike.values()]
    return sorted(merged, key=lambda row: -getattr(row, added[0]))


def _launches(cycles: Sequence[Summary], by_steps: list[float]) -> Launches | None:
    if not (found := [one.launches for one in cycles if one.launches]):
        return None
    kernels = sum(one.kernels for one in found)
    return Launches(
        kernels,
        round(sum(one.kernels * one.mean_kernel_us for one in found) / max(1, kernels), 3),
        sum(one.gaps for one in found),
        round(sum(one.gap_us for one in found), 3),
        round(sum(one.starved_us * part for one, part in zip(found, by_steps, strict=True)), 3),
    )


def _memory(cycles: Sequence[Summary]) -> list[MemoryPeak]:
    peaks = sorted((peak for one in cycles for peak in one.memory), key=lambda peak: peak.allocated_bytes)
    return sorted({peak.device: peak for peak in peaks}.values(), key=lambda peak: peak.device)


def _transfers(cycles: Sequence[Summary]) -> list[Transfers]:
    """Those of the groups that every cycle has, so that each has a time for every step."""
    known = [{group.group: group.us for group in one.transfers} for one in cycles]
    return [
        replace(group, us=[us for times in known for us in times[group.group]])
        for group in cycles[-1].transfers
        if all(group.group in times for times in known)
    ]


def _breakdown(breakdowns: Sequence[StepBreakdown]) -> StepBreakdown | None:
    if not (breakdowns := [one for one in breakdowns if one.steps]):
        return None
    weights = _parts([float(one.steps) for one in breakdowns])
    kernels, copies, collectives = _mean(
        [(one.kernels_us, one.copies_us, one.collectives_us) for one in breakdowns], weights
    )
    figures = ("us", "count", "spent_us", "bytes", "phases")
    return StepBreakdown(
        sum(one.steps for one in breakdowns),
        kernels,
        copies,
        collectives,
        Idle(*_mean([one.idle.values for one in breakdowns], weights)),
        _added([one.losses for one in breakdowns], weights, lambda row: row.reason, *figures),
        _added([one.copies for one in breakdowns], weights, lambda row: astuple(row)[:2], "us", "count", "bytes")[:16],
        _added([one.products for one in breakdowns], weights, lambda row: row.precision, "us", "flop"),
        breakdowns[-1].gpu,
    )
