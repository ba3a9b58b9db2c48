"""From a trace to its Summary, in one streaming pass."""

import hashlib
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from rankscope.messages.wording import count
from rankscope.records.summary import BY_KERNELS, MemoryPeak, Phases, Step, Summary, Tally
from rankscope.trace import collectives
from rankscope.trace.device import LaunchTimes, attribute, edges_by_kernels, read_device
from rankscope.trace.events import ANY_EVENT
from rankscope.trace.gathering import Gathered
from rankscope.trace.host import in_python_us, read_host, split
from rankscope.trace.intervals import Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.one_rank import OneRank
from rankscope.trace.reader import TraceError, TraceReader

TOP = 30
MAX_STEPS = 20_000
_MAX_LOST = 0.1  # of a step's launches. An empty copy, for one, never reaches the device.
_ENOUGH_EVENTS, _ENOUGH_UNREADABLE = 20_000, 1000  # to tell that a file is not PyTorch's trace
_FEW_EVENTS = 100  # an empty trace still names its processes and threads
_KINETOS_KEYS = ("schemaVersion", "deviceProperties", "distributedInfo")


def summarise(file: BinaryIO) -> Summary:
    """Raises TraceError for what is not a timeline, or is past a limit."""
    reader, gathered = TraceReader(file), Gathered()
    for batch in reader.batches(ANY_EVENT):
        gathered.read(batch)
        batch.clear()  # so that the next one gets the same memory, which is in the cache
        if gathered.events > _ENOUGH_EVENTS or reader.skipped > _ENOUGH_UNREADABLE:
            _refuse_others(reader, gathered)
    _refuse_others(reader, gathered)
    gathered.settle()

    if len(processes := gathered.stepping_processes) > 1:
        raise TraceError(f"holds the steps of {len(processes)} processes, so it is merged. Name the ranks' own files.")

    on_host, on_device = (gathered.collectives[kind].take() for kind in (Kind.HOST_COLLECTIVE, Kind.COLLECTIVE_KERNEL))
    host = read_host(gathered, Intervals.of(on_host[0].copy(), on_host[1].copy()))
    calls = list(gathered.calls)
    described = collectives.describe(calls, on_host)
    totals = described.totals
    work = {kind: gathered.device[kind].take() for kind in (Kind.KERNEL, Kind.COPY)}
    device = launches = None
    lacks_device = False
    one_rank = OneRank(gathered)
    damage = reader.damage
    if gathered.impossible:
        damage.append(f"{gathered.impossible:,} of its device events have an impossible time")
    if len(on_device[0]) or any(len(columns[0]) for columns in work.values()):
        times = LaunchTimes(gathered)
        announced = gathered.collectives[Kind.COLLECTIVE_CALL].take()
        if len(on_device[0]):
            described = collectives.describe(calls, on_device, announced, times.of(on_device[2], on_device[0]))
            totals += described.totals
        if not gathered.host and not len(host.edges):
            names, correlations = gathered.first_kernels.take()
            edges = edges_by_kernels(names, times.of(correlations, np.full(len(names), np.nan)))
            host = replace(host, edges=edges, step_mark=BY_KERNELS if len(edges) else None)
        attribution = attribute(host, times, list(work.values()), on_device)
        is_whole = times.share_lost(host.edges) <= _MAX_LOST
        one_rank.find_launches(times)
        del times
        edges = attribution.edges
        device, launches, rows = read_device(host, attribution, work, Intervals.of(*on_device[:2]))
        rows[~is_whole] = 0
        # The last steps' kernels may simply have run after the window.
        if lacking := int((np.trim_zeros(is_whole, "b") == 0).sum()):
            damage.append(f"it has launches without kernels, and leaves out {count(lacking, 'step')} for that")
    else:
        edges, rows = host.edges, split(host, host.edges)
        has_a_gpu = len(gathered.launches.take()[0]) or reader.metadata.get("deviceProperties")
        lacks_device = bool(has_a_gpu and not gathered.names.unread_device)

    metadata = reader.metadata
    origin = (gathered.origin or 0) + (_number(metadata.get("baseTimeNanoseconds"), 2**63) or 0) / 1000
    rows[host.unrecorded.holds((host.edges[1:] + host.edges[:-1]) / 2)] = 0
    rows = rows[:MAX_STEPS].round(1)
    kept = np.flatnonzero(rows.any(axis=1))
    steps = [Step(round(origin + float(edges[at]), 1), Phases(*rows[at].tolist())) for at in kept.tolist()]
    distributed = metadata.get("distributedInfo")
    distributed = distributed if isinstance(distributed, dict) else {}
    details = one_rank.read(host, edges, kept, described, metadata)
    return Summary(
        events=gathered.events,
        seconds=max(0.0, round(float(gathered.last - gathered.first) / 1e6, 6)),
        steps=steps,
        step_mark=host.step_mark,
        rank=_number(distributed.get("rank")),
        world_size=_number(distributed.get("world_size")),
        host=ascii(metadata["host_name"])[1:-1][:253] if isinstance(metadata.get("host_name"), str) else None,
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
    )


def _refuse_others(reader: TraceReader, gathered: Gathered) -> None:
    """A launcher's trace has no operators either, but it has Kineto's header, or its span, or no spans at all."""
    if not gathered.events and reader.skipped:
        raise TraceError("is not a timeline: its list holds no trace events.")
    names = gathered.names
    if names.is_kinetos or names.unread_device or any(key in reader.metadata for key in _KINETOS_KEYS):
        return
    if gathered.has_spans or gathered.events > _FEW_EVENTS:
        raise TraceError(
            "is another profiler's timeline: none of its events is of PyTorch's profiler. "
            "Record one with torch.profiler, or open this one in Perfetto."
        )


def _number(value: Any, limit: int = 2**24) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < limit else None


def _of_kinds(gathered: Gathered, *kinds: Kind) -> list[int]:
    return [number for number in gathered.counts.nonzero()[0].tolist() if gathered.names.kinds[number] in kinds]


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
