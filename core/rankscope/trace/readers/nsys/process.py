"""One process of an export, as a rank's events."""

from dataclasses import replace

import numpy as np

from rankscope.trace import ranges
from rankscope.trace.events import Call
from rankscope.trace.gathering import Gathered
from rankscope.trace.kinds import Kind
from rankscope.trace.readers.nsys.cuda import Rows
from rankscope.trace.readers.nsys.nvtx import Ranges

_PHASES = (Kind.WORK, Kind.WRAPPER, Kind.BACKWARD, Kind.FORWARD_MARK, Kind.DATA, Kind.OPTIMIZER, Kind.OPTIMIZER_STEP)


def gather(work: Rows, calls: Rows, marked: Rows, nvtx: Ranges) -> tuple[Gathered, bool]:
    """Also whether its steps have phases. `work` is one device's, and `marked` are the process's ranges."""
    events = Gathered()
    tids, counts = np.unique(np.append(calls.places, marked.places), return_counts=True)
    numbers = (-counts).argsort(kind="stable").argsort()  # the busiest threads get numbers of their own

    def add(rows: Rows, threads: np.ndarray | int, amounts: np.ndarray | int = 0) -> None:
        used, which = np.unique(rows.which, return_inverse=True)
        names = np.array([events.names.number(*rows.known[at]) for at in used.tolist()], np.intp)[which]
        events.add(names, rows.starts, rows.ends, threads, rows.correlations, amounts)

    is_launch = calls.kinds == Kind.LAUNCH
    add(work, 0, _amounts(work, calls.at(is_launch), marked, nvtx, events))
    events.settle()  # before any range, so that the kernels' beat is kept
    add(calls, numbers[tids.searchsorted(calls.places)])

    threads = numbers[tids.searchsorted(marked.places)]
    kinds, labels = [kind for kind, _ in marked.known], [name for _, name in marked.known]
    steps = ranges.find_steps(labels, kinds, marked.which, marked.starts, marked.ends, threads)
    has_phases = bool(np.isin(marked.kinds, _PHASES).any())
    plain = [(kind, ranges.without_numbers(name) if kind is Kind.ANNOTATION else name) for kind, name in marked.known]
    marked = replace(marked, known=plain) if len(work.starts) else _without_a_device(replace(marked, known=plain))
    is_told = [kind is Kind.HOST_COLLECTIVE or name.startswith("nccl:") for kind, name in marked.known]
    told = [
        events.number_of(Call(name)) if wanted else 0 for (_, name), wanted in zip(marked.known, is_told, strict=True)
    ]
    add(marked, threads, np.array(told, float)[marked.which])
    if steps:
        steps.add_to(events)
    return events, has_phases


def _without_a_device(marked: Rows) -> Rows:
    """A collective then runs in its range. Without torch's operators, the job's own ranges stand for its work."""
    used = {marked.known[at][0] for at in np.unique(marked.which).tolist()}
    has_passes = Kind.BACKWARD in used and not used.isdisjoint((Kind.WRAPPER, Kind.FORWARD_MARK))

    instead = {} if Kind.HOST_COLLECTIVE in used else {Kind.COLLECTIVE_CALL: Kind.HOST_COLLECTIVE}
    if not has_passes and Kind.WORK not in used:  # with both passes marked, the rest of a step is the host's own
        instead[Kind.ANNOTATION] = Kind.WRAPPER
    return replace(marked, known=[(instead.get(kind, kind), name) for kind, name in marked.known])


def _amounts(work: Rows, launches: Rows, marked: Rows, nvtx: Ranges, events: Gathered) -> np.ndarray:
    amounts = work.amounts.clip(min=0).astype(float)
    collectives = work.at(is_collective := work.kinds == Kind.COLLECTIVE_KERNEL)
    launched = np.full(len(collectives.starts), np.nan)
    if len(launches.starts):
        order = launches.correlations.argsort(kind="stable")
        at = order[launches.correlations[order].searchsorted(collectives.correlations).clip(max=len(order) - 1)]
        launched = np.where(launches.correlations[at] == collectives.correlations, launches.starts[at], np.nan)
    names = [work.known[at][1] for at in collectives.which.tolist()]
    amounts[is_collective] = nvtx.calls_of(marked, names, launched, events.number_of)
    return amounts
