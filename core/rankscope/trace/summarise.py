"""From a trace to its Summary, in one streaming pass."""

import hashlib
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from rankscope import thresholds
from rankscope.messages.wording import count
from rankscope.records.summary import BY_KERNELS, MemoryPeak, Phases, Step, Summary, Tally
from rankscope.trace import collectives, readers
from rankscope.trace.device import LaunchTimes, attribute, edges_by_kernels, read_device, steps_that_lost_kernels
from rankscope.trace.gathering import Gathered
from rankscope.trace.host import in_python_us, read_host, split, without_python_in_forward
from rankscope.trace.intervals import Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.loader_pace import with_hidden_loading
from rankscope.trace.one_rank import OneRank
from rankscope.trace.readers.format import ALONE, Beside, RankEvents, TraceError

TOP = 30
MAX_STEPS = 20_000


def summaries(file: BinaryIO, beside: Beside = ALONE) -> list[Summary]:
    """One for each process of the file. Raises TraceError for what is not a timeline, or is past a limit."""
    return [rank if isinstance(rank, Summary) else _summary(rank) for rank in readers.read(file, beside)]


def summarise(file: BinaryIO) -> Summary:
    """For a file that has to be of one process."""
    if len(found := summaries(file)) != 1:
        raise TraceError(f"holds {count(len(found), 'process')}, where one was expected.")
    return found[0]


def _summary(rank: RankEvents) -> Summary:
    gathered = rank.events
    gathered.settle()
    on_host, on_device = (gathered.collectives[kind].take() for kind in (Kind.HOST_COLLECTIVE, Kind.COLLECTIVE_KERNEL))
    host = read_host(gathered, Intervals.of(on_host[0].copy(), on_host[1].copy()))
    calls = list(gathered.calls)
    described = collectives.describe(calls, on_host)
    totals = described.totals
    work = {kind: gathered.device[kind].take() for kind in (Kind.KERNEL, Kind.COPY)}
    if gathered.kernel_phases is not None:
        work[Kind.KERNEL] += gathered.kernel_phases.take()
    device = launches = None
    lacks_device = False
    one_rank = OneRank(gathered)
    damage = list(rank.damage)
    if gathered.impossible:
        damage.append(f"{gathered.impossible:,} of its device events have an impossible time")
    last_kernel = max(ends.max(initial=-np.inf) for ends in (work[Kind.KERNEL][1], on_device[1]))
    lost_all_kernels = last_kernel == -np.inf and _launches_kernels(gathered)
    if last_kernel > -np.inf or (len(work[Kind.COPY][0]) and not lost_all_kernels):
        host, times = without_python_in_forward(host), LaunchTimes(gathered)
        announced = gathered.collectives[Kind.COLLECTIVE_CALL].take()
        if len(on_device[0]):
            described = collectives.describe(calls, on_device, announced, times.of(on_device[2], on_device[0]))
            totals += described.totals
        if not gathered.has_operators and not len(host.edges):
            names, correlations, starts = gathered.first_kernels.take()
            launched = times.of(correlations, np.full(len(names), np.nan))
            edges = edges_by_kernels(names, starts if np.isnan(launched).all() else launched)
            host = replace(host, edges=edges, step_mark=BY_KERNELS if len(edges) else None)
        attribution = attribute(host, times, list(work.values()), on_device)
        is_whole = (times.share_lost(host.edges) <= thresholds.MAX_LOST_LAUNCHES) & ~times.are_cut_off(host.edges)
        one_rank.find_launches(times)
        del times
        edges = attribution.edges
        device, launches, rows = read_device(host, attribution, work, Intervals.of(*on_device[:2]))
        rows[~is_whole] = 0
        rows = with_hidden_loading(rows, gathered, host, one_rank.blocking_calls(host).union())
        if lacking := steps_that_lost_kernels(is_whole, edges, gathered.last - last_kernel):
            damage.append(f"it has launches without kernels, and leaves out {count(lacking, 'step')} for that")
    else:
        edges, rows = host.edges, split(host, host.edges)
        has_a_gpu = len(gathered.launches.take()[0]) or rank.has_a_gpu
        lacks_device = bool(has_a_gpu and not gathered.names.unread_device)
        if lacks_device and lost_all_kernels:
            damage.append("it has launches without kernels, and none of its steps shows the GPU's work")

    origin = (gathered.origin or 0) + rank.base_us
    rows[host.unrecorded.holds((host.edges[1:] + host.edges[:-1]) / 2)] = 0
    rows = rows[:MAX_STEPS].round(1)
    kept = np.flatnonzero(rows.any(axis=1))
    steps = [Step(round(origin + float(edges[at]), 1), Phases(*rows[at].tolist())) for at in kept.tolist()]
    details = one_rank.read(host, edges, kept, described, rank)
    return Summary(
        events=gathered.events,
        seconds=max(0.0, round(float(gathered.last - gathered.first) / 1e6, 6)),
        steps=steps,
        step_mark=host.step_mark,
        rank=rank.rank,
        world_size=rank.world_size,
        host=rank.host,
        damage=damage,
        device=device,
        launches=launches,
        kernels=_top(gathered, Kind.KERNEL, Kind.COLLECTIVE_KERNEL),
        operators=_top(gathered, Kind.WORK, Kind.WRAPPER),
        collectives=collectives.without_stray_sends(totals, len(steps)),
        memory=[MemoryPeak(name, *peaks) for name, peaks in sorted(gathered.memory.items())],
        shape=_shape(gathered),
        transfers=described.by_step(edges, kept),
        places=details.places,
        breakdown=details.breakdown,
        bandwidths=details.bandwidths,
        annotations=details.annotations,
        unread_device=gathered.names.unread_device,
        process=gathered.process,
        lacks_device=lacks_device,
        python_us=0 if device else in_python_us(host),
        platform=rank.platform,
        transports=list(rank.transports),
        own_kernels=details.own_kernels,
        own_operators=details.own_operators,
    )


def _of_kinds(gathered: Gathered, *kinds: Kind) -> list[int]:
    return [number for number in gathered.counts.nonzero()[0].tolist() if gathered.names.kinds[number] in kinds]


def _launches_kernels(gathered: Gathered) -> bool:
    return any("Mem" not in gathered.names.labels[number] for number in _of_kinds(gathered, Kind.LAUNCH))


def _top(gathered: Gathered, *kinds: Kind) -> list[Tally]:
    numbers = sorted(_of_kinds(gathered, *kinds), key=(-gathered.totals).tolist().__getitem__)[:TOP]
    labels = gathered.names.labels
    return [
        Tally(labels[at], int(gathered.counts[at]), min(1e15, round(float(gathered.totals[at]), 3))) for at in numbers
    ]


def _shape(gathered: Gathered) -> str:
    """The backward operators and their proportions, which a window's ragged ends hardly change."""
    numbers = _of_kinds(gathered, Kind.BACKWARD)
    least = min((gathered.counts[number] for number in numbers), default=1)
    parts = sorted(
        (gathered.names.labels[at], round(float(np.log2(gathered.counts[at] / least)) + 0.2)) for at in numbers
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10] if parts else ""
