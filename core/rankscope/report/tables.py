"""The report's tables, from the ranks' digests."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rankscope.diagnosis.peers import sample_across_nodes
from rankscope.messages.wording import figure, size, some
from rankscope.records.analysis import Change, Comparison, Contribution, Explanation, Rank
from rankscope.report.device_tables import device_sections
from rankscope.report.section import Section
from rankscope.report.units import duration, growth, share

_ROWS = 20
_MAX_RANKS = 8192
_SPREAD = ("Least", "Median", "Most")


@dataclass(frozen=True)
class Ranks:
    """Whose kernels and collectives are shown. To read those of a very large job's every rank would take seconds."""

    some: Sequence[Rank]
    remark: str

    @classmethod
    def among(cls, ranks: Sequence[Rank], named: Collection[int | None]) -> Self:
        if len(ranks) <= _MAX_RANKS:
            return cls(ranks, "")
        numbers = {rank.number for rank in sample_across_nodes(ranks, about=_MAX_RANKS // 2)} | set(named)
        some = [rank for rank in ranks if rank.number in numbers]
        return cls(some, f" Of {len(some):,} of the {len(ranks):,} ranks, with those that a finding names.")


class _Readings:
    """Values, and the rank that has each. A large job has hundreds of thousands."""

    def __init__(self) -> None:
        self.values, self.ranks = array("d"), array("q")

    def add(self, value: float, rank: Rank) -> None:
        self.values.append(value)
        self.ranks.append(rank.number)


def _spread(readings: _Readings, write: Callable[[float], str]) -> list[str]:
    values, ranks = np.frombuffer(readings.values), np.frombuffer(readings.ranks, np.int64)
    least, middle, most = np.quantile(values, (0, 0.5, 1), method="lower").tolist()
    low, high = ranks[values == least].min(), ranks[values == most].max()
    return [f"{write(least)} (rank {low})", write(middle), f"{write(most)} (rank {high})"]


def _percent(part: float) -> str:
    return share(part, 1)


def devices(ranks: Sequence[Rank]) -> list[Section]:
    found: dict[tuple[str, Callable[[float], str]], _Readings] = defaultdict(_Readings)
    for rank in ranks:
        if (device := rank.digest.device) and device.span_us:
            for name, us in (
                ("Busy", device.busy_us),
                ("Computing", device.compute_us),
                ("In collectives", device.comm_us),
            ):
                found[name, _percent].add(us / device.span_us, rank)
            if device.comm_us:
                hidden = device.overlap_us / device.comm_us
                found["Share of collectives hidden by computing", _percent].add(hidden, rank)
        if launches := rank.digest.launches:
            found["Mean kernel", duration].add(launches.mean_kernel_us, rank)
            found["Idle while the host is in operators, in a step", duration].add(launches.starved_us, rank)
        if rank.digest.peak_bytes:
            found["Peak memory", size].add(rank.digest.peak_bytes, rank)
    rows = [[name, *_spread(readings, write)] for (name, write), readings in found.items()]
    return [Section("Devices", "Over each rank's whole trace.", ("Figure", *_SPREAD), rows)] if rows else []


def kernels(ranks: Ranks) -> list[Section]:
    sections = []
    for on_device, noun, remark in (True, "Kernel", ""), (False, "Operator", " An operator includes those it calls."):
        found: dict[str, _Readings] = defaultdict(_Readings)
        for rank in ranks.some:
            if (rank.digest.device is not None) == on_device and (window := rank.digest.seconds * 1e6):
                for tally in rank.digest.kernels:
                    found[tally.name].add(tally.us / window, rank)
        top = sorted(found, key=lambda name: -sum(found[name].values))[:_ROWS]
        if rows := [[name, f"{len(found[name].values):,}", *_spread(found[name], _percent)] for name in top]:
            intro = f"Share of the window, on the ranks where it is among the longest.{remark}{ranks.remark}"
            sections.append(Section(f"{noun}s", intro, (noun, "Ranks", *_SPREAD), rows))
    return sections


def collectives(ranks: Ranks) -> list[Section]:
    calls: dict[tuple[str, int, int], _Readings] = defaultdict(_Readings)
    groups: dict[tuple[str, int, int], set[str]] = defaultdict(set)
    totals: dict[tuple[str, int, int], float] = defaultdict(float)
    for rank in ranks.some:
        for collective in rank.digest.collectives:
            if collective.count:
                key = collective.kind, collective.group_size, collective.bytes
                calls[key].add(collective.us / collective.count, rank)
                groups[key].add(collective.group_name)
                totals[key] += collective.us
    rows = []
    for key in sorted(totals, key=lambda key: -totals[key])[:_ROWS]:
        kind, members, payload = key
        about = [some(sorted(groups[key] - {""}), 2) or "-", f"{members:,}" if members else "-"]
        rows.append([kind, *about, size(payload) if payload else "-", *_spread(calls[key], duration)])
    intro = "The mean time of one call. It includes waiting, so the rank that comes last has the shortest."
    intro += ranks.remark
    return [Section("Collectives", intro, ("Kind", "Group", "Members", "Size", *_SPREAD), rows)] if rows else []


def changes(comparison: Comparison | None) -> list[Section]:
    if comparison is None:
        return []

    def rows(changed: Sequence[Change], missing: str = "not measured") -> list[list[str]]:
        def shown(us: float | None) -> str:
            return missing if us is None else duration(us)

        return [[change.name, shown(change.before_us), shown(change.after_us), growth(change)] for change in changed]

    columns = ("Before", "After", "Change")
    intro = f"One step of the rank that sets the pace, compared with {comparison.baseline}."
    sections = [Section("Change by phase", intro, ("Phase", *columns), rows([comparison.step, *comparison.phases]))]
    if rates := comparison.throughput:
        grown = f"{rates.after / rates.before - 1:+.1%}" if rates.before else ""
        row = [f"{rates.unit} a second", figure(rates.before), figure(rates.after), grown]
        sections.append(
            Section("Throughput", "Of all ranks, by their batches' shapes.", ("Throughput", *columns), [row])
        )
    explained = comparison.explanation or Explanation([], [], [])
    for kind, intro, found in (
        ("operator", "Each without those that it calls, and with the kernels that it launches.", explained.operators),
        ("kernel", "Kernels that run together split their time, and hide copies and collectives.", explained.kernels),
        ("line", "The host's time in each of your functions, which is named by its busiest line.", explained.lines),
    ):
        if found:
            rows_of_kind = [*map(_contribution, found), ["In all", *rows([comparison.step])[0][1:]]]
            sections.append(Section(f"Change by {kind}", intro, (kind.capitalize(), *columns), rows_of_kind))
    if comparison.kernels and not (explained.operators or explained.kernels):
        largest = rows(comparison.kernels[:_ROWS], "not among the longest")
        sections.append(Section("Change by kernel", "Time in one step.", ("Kernel or operator", *columns), largest))
    return sections


def _contribution(row: Contribution) -> list[str]:
    is_the_rest = row.before_us is None and row.after_us is None
    times = [
        "" if is_the_rest else "not listed" if us is None else duration(us) for us in (row.before_us, row.after_us)
    ]
    if row.before_us is not None and row.after_us is not None:
        return [row.name, *times, growth(Change(row.name, row.before_us, row.after_us))]
    return [row.name, *times, growth(Change(row.name, 0, row.change_us)) + " or more" * (not is_the_rest)]


def missing(problems: Sequence[tuple[str, str]]) -> list[Section]:
    pods: dict[str, list[str]] = defaultdict(list)
    for pod, message in problems:
        pods[message].append(pod)
    rows = [[message, some(names, 8)] for message, names in pods.items()]
    intro = "The verdict knows nothing of ranks that are missing."
    return [Section("Pods that did not deliver", intro, ("What happened", "Pods"), rows, urgent=True)] if rows else []


def of_one_rank(ranks: Sequence[Rank]) -> list[Section]:
    """Of the rank that sets the pace, which is the one that waits least."""
    ranks = [rank for rank in ranks if not rank.digest.lacks_device] or ranks
    stepping = [rank for rank in ranks if rank.digest.bands]
    pacer = min(stepping, key=lambda rank: rank.digest.mean.collectives) if stepping else next(iter(ranks), None)
    return device_sections(pacer) if pacer else []
