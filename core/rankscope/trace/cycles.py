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
    if len({(summary.host, summary.process, summary.world_size, bool(summary.device)) for summary in summaries}) > 1:
        return False
    if not all(summary.steps and summary.process is not None for summary in summaries):
        return False
    ordered = sorted(summaries, key=lambda summary: summary.steps[0].start)
    pauses = (after.steps[0].start - summary.steps[-1].start for summary, after in pairwise(ordered))
    return all(
        summary.steps[-1].phases.total / 2 < us < _LONGEST_PAUSE_US
        for summary, us in zip(ordered, pauses, strict=False)
    )


def joined(summaries: Sequence[Summary]) -> Summary:
    """For summaries that `are_cycles`. Totals add up, and means count by their steps."""
    cycles = sorted(summaries, key=lambda summary: summary.steps[0].start)
    steps = [step for summary in cycles for step in summary.steps]
    whole = [1.0] * len(cycles)
    by_steps = [len(summary.steps) / len(steps) for summary in cycles]
    by_time = _parts([sum(step.phases.total for step in summary.steps) for summary in cycles])

    def rows(name: str, weights: list[float], key: Callable[[Any], Hashable], *added: str) -> list[Any]:
        return _added([getattr(summary, name) for summary in cycles], weights, key, *added)

    quickest = sorted((row for summary in cycles for row in summary.bandwidths), key=lambda row: -row.us)
    devices = [astuple(summary.device) for summary in cycles if summary.device]
    return replace(
        cycles[-1],
        events=sum(summary.events for summary in cycles),
        seconds=sum(summary.seconds for summary in cycles),
        steps=steps,
        damage=list(dict.fromkeys(text for summary in cycles for text in summary.damage)),
        device=Device(*map(sum, zip(*devices, strict=True))) if devices else None,
        launches=_launches(cycles, by_steps),
        kernels=rows("kernels", whole, lambda row: row.name, "us", "count"),
        operators=rows("operators", whole, lambda row: row.name, "us", "count"),
        own_kernels=rows("own_kernels", by_steps, lambda row: row.name, "us"),
        own_operators=rows("own_operators", by_steps, lambda row: row.name, "us"),
        collectives=rows("collectives", whole, lambda row: (row.kind, row.group, row.bytes), "us", "count"),
        memory=_memory(cycles),
        transfers=_transfers(cycles),
        places=rows("places", by_time, lambda row: astuple(row)[:4], "share")[:5],
        breakdown=_breakdown([summary.breakdown for summary in cycles if summary.breakdown]),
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
    if not (found := [summary.launches for summary in cycles if summary.launches]):
        return None
    kernels = sum(launches.kernels for launches in found)
    return Launches(
        kernels,
        round(sum(launches.kernels * launches.mean_kernel_us for launches in found) / max(1, kernels), 3),
        sum(launches.gaps for launches in found),
        round(sum(launches.gap_us for launches in found), 3),
        round(sum(launches.starved_us * part for launches, part in zip(found, by_steps, strict=True)), 3),
    )


def _memory(cycles: Sequence[Summary]) -> list[MemoryPeak]:
    peaks = sorted((peak for summary in cycles for peak in summary.memory), key=lambda peak: peak.allocated_bytes)
    return sorted({peak.device: peak for peak in peaks}.values(), key=lambda peak: peak.device)


def _transfers(cycles: Sequence[Summary]) -> list[Transfers]:
    """Those of the groups that every cycle has, so that each has a time for every step."""
    known = [{group.group: group.us for group in summary.transfers} for summary in cycles]
    return [
        replace(group, us=[us for times in known for us in times[group.group]])
        for group in cycles[-1].transfers
        if all(group.group in times for times in known)
    ]


def _breakdown(breakdowns: Sequence[StepBreakdown]) -> StepBreakdown | None:
    if not (breakdowns := [step for step in breakdowns if step.steps]):
        return None
    weights = _parts([float(step.steps) for step in breakdowns])
    kernels, copies, collectives = _mean(
        [(step.kernels_us, step.copies_us, step.collectives_us) for step in breakdowns], weights
    )
    figures = ("us", "count", "spent_us", "bytes", "phases")
    return StepBreakdown(
        sum(step.steps for step in breakdowns),
        kernels,
        copies,
        collectives,
        Idle(*_mean([step.idle.values for step in breakdowns], weights)),
        _added([step.losses for step in breakdowns], weights, lambda row: row.reason, *figures),
        _added([step.copies for step in breakdowns], weights, lambda row: astuple(row)[:2], "us", "count", "bytes")[
            :16
        ],
        _added([step.products for step in breakdowns], weights, lambda row: row.precision, "us", "flop"),
        breakdowns[-1].gpu,
    )
