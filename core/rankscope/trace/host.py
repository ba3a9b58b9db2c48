"""The host's side of a trace: where its steps end, and which phase it is in at each moment."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from statistics import median

import numpy as np

from rankscope import thresholds
from rankscope.trace.gathering import Gathered
from rankscope.trace.intervals import NOTHING, Floats, Intervals
from rankscope.trace.kinds import Kind


@dataclass(frozen=True)
class Host:
    """The sets overlap. Where they do, the earlier one counts."""

    data: Intervals
    waiting: Intervals  # a collective is under way, and the training threads compute nothing
    optimizer: Intervals
    backward: Intervals
    forward: Intervals
    edges: Floats  # of the whole steps
    step_mark: str | None
    threads: frozenset[int] = frozenset()  # those that train
    unrecorded: Intervals = NOTHING  # between two cycles of the profiler. Each such span lies between two edges.
    operators: Intervals = NOTHING  # of `forward`, which also holds the Python inside DDP's and FSDP's forward

    @property
    def in_order(self) -> list[tuple[int, Intervals]]:
        """Each set with its column among the Phases."""
        return [(0, self.data), (4, self.waiting), (3, self.optimizer), (2, self.backward), (1, self.forward)]


def split(host: Host, edges: Floats, taken: Intervals = NOTHING) -> Floats:
    """A row of Phases for each step, of the time that is not `taken`."""
    rows = np.zeros((max(0, len(edges) - 1), 6))
    covered = taken.between(edges)
    for column, phase in host.in_order:
        if phase:
            taken = taken | phase
            now_covered = taken.between(edges)
            rows[:, column], covered = now_covered - covered, now_covered
    rows[:, 5] = np.diff(edges) - covered
    return rows.clip(min=0)


def _around_operators(host: Host) -> Intervals:
    """All but the long stretches in which the training threads run no operator."""
    busy = host.operators | host.data | host.waiting | host.optimizer | host.backward
    return Intervals.of(busy.starts.copy(), busy.ends.copy(), bridge=thresholds.PYTHON_STRETCH_US) if busy else busy


def in_python_us(host: Host) -> float:
    """Of the median step: the long stretches in which the training threads run no operator, inside the model too."""
    if len(host.edges) < 2 or not (bridged := _around_operators(host)):
        return 0
    return max(0.0, round(float(np.median(np.diff(host.edges) - bridged.between(host.edges)))))


def without_python_in_forward(host: Host) -> Host:
    """A device that idles through a long stretch of Python waits for its host, even inside DDP's or FSDP's forward."""
    return replace(host, forward=host.forward - ~_around_operators(host)) if host.operators else host


def read_host(gathered: Gathered, collectives: Intervals) -> Host:
    marks = {kind: columns.take() for kind, columns in gathered.marks.items() if len(columns)}
    sets = {key: collecting.take() for key, collecting in gathered.host.items()}
    # Other threads pin memory, prefetch, or run gloo's copies, while the step goes on without them.
    stepping = {
        int(thread)
        for kind in (Kind.OPTIMIZER_STEP, Kind.PROFILER_STEP, Kind.STEP_END)
        if kind in marks
        for thread in set(marks[kind][3])
    }
    drivers = {thread for kind, thread in sets if kind in (Kind.FORWARD_MARK, Kind.BACKWARD)}
    threads = (
        (stepping | drivers) or {thread for kind, thread in sets if kind is Kind.DATA} or {thread for _, thread in sets}
    )

    def union(*kinds: Kind) -> Intervals:
        return reduce(
            or_, (found for (kind, thread), found in sets.items() if kind in kinds and thread in threads), NOTHING
        )

    work, backward = union(Kind.WORK), union(Kind.BACKWARD)
    optimizer = union(Kind.OPTIMIZER)
    if Kind.OPTIMIZER_STEP in marks:
        optimizer |= _updates(marks[Kind.OPTIMIZER_STEP], backward)
    data = union(Kind.DATA)
    opened = min(gathered.first, marks[Kind.WINDOW][0].min() if Kind.WINDOW in marks else np.inf)
    parts = [data, union(Kind.FORWARD_MARK), backward]
    edges, step_mark = _edges(marks, gathered.names.labels, backward, work, parts, opened)
    calls = union(Kind.COLLECTIVE_CALL)
    waiting = ((collectives | calls) - work) | union(Kind.COLLECTIVE_WAIT)
    data = _without_waiting_for_peers(data, waiting, calls | union(Kind.COLLECTIVE_WAIT))
    operators = work | union(Kind.WRAPPER)
    forward = operators | union(Kind.FORWARD_MARK)
    unrecorded = NOTHING
    if step_mark == "ProfilerStep" and (
        unrecorded := _between_cycles(marks[Kind.PROFILER_STEP], gathered.names.labels)
    ):
        edges = np.union1d(edges, unrecorded.starts[unrecorded.starts < edges[-1]])
    return Host(
        data, waiting, optimizer, backward, forward, edges, step_mark, frozenset(threads), unrecorded, operators
    )


def _without_waiting_for_peers(data: Intervals, waiting: Intervals, calls: Intervals) -> Intervals:
    """A loader that calls a collective waits for the rank that reads the batch, and loads nothing itself.

    A collective from before the loader's range only runs beside it.
    """
    if not data or not calls:
        return data
    first_calls = np.append(calls.starts, np.inf)[calls.starts.searchsorted(data.starts)]
    has_one = first_calls < data.ends
    return data - (waiting - ~Intervals(first_calls[has_one], data.ends[has_one])) if has_one.any() else data


def _between_cycles(marks: list[Floats], labels: list[str]) -> Intervals:
    """Where the profiler's steps skip a number, and time passes between them."""
    starts, ends, names = (column[marks[0].argsort()] for column in marks[:3])
    texts = (labels[int(name)].partition("#")[2] for name in names.tolist())
    numbers = np.array([float(text) if text.isdecimal() else np.nan for text in texts])
    skips = (np.diff(numbers) > 1) & (starts[1:] > ends[:-1])
    return Intervals.of(ends[:-1][skips], starts[1:][skips])


def _updates(marks: list[Floats], backward: Intervals) -> Intervals:
    """An optimizer with a closure, as under Lightning, runs the forward and backward passes before its own work."""
    starts, ends = marks[:2]
    if backward:
        last = backward.ends[(np.searchsorted(backward.ends, ends, side="right") - 1).clip(min=0)]
        starts = np.where((starts < last) & (last <= ends), last, starts)
    return Intervals.of(starts.copy(), ends.copy())


def _edges(
    marks: dict[Kind, list[Floats]],
    labels: list[str],
    backward: Intervals,
    work: Intervals,
    parts: list[Intervals],
    opened: float,
) -> tuple[Floats, str | None]:
    if Kind.STEP_END in marks:
        starts, _, names, _ = marks[Kind.STEP_END]
        last = names[starts.argmax()]  # the probe's last choice of source
        return np.unique(starts[names == last]), labels[int(last)].partition("#")[0]
    by_optimizer: Floats = np.empty(0)
    if updates := marks.get(Kind.OPTIMIZER_STEP):
        is_fused = backward.holds(updates[0]).mean() > 0.5
        by_optimizer = _fused_edges(updates[1], backward, work) if is_fused else _optimizer_edges(updates, backward)
    if Kind.PROFILER_STEP in marks:
        starts, ends = (np.sort(column) for column in marks[Kind.PROFILER_STEP][:2])
        # The profiler opens one more step than it records, and closes it at once.
        whole = len(starts) - int(
            len(starts) > 1 and ends[-1] - starts[-1] < 0.1 * median((ends - starts)[:-1].tolist())
        )
        if whole > 1 or len(by_optimizer) <= 2:
            return np.append(starts[:whole], ends[whole - 1]), "ProfilerStep"
    if len(by_optimizer):
        with_first = np.append(opened, by_optimizer)
        return (with_first if _first_is_whole(with_first, parts) else by_optimizer), "Optimizer.step"
    for kind, name in ((Kind.DATA, "DataLoader"), (Kind.FORWARD_MARK, "forward")):
        if kind in marks:
            starts, _, names, _ = marks[kind]
            own = np.unique(starts[names == names[starts.argmin()]])
            if len(own) > 1:
                return own, name
    return np.empty(0), None


def _fused_edges(updates: Floats, backward: Intervals, work: Intervals) -> Floats:
    """With an optimizer for each parameter inside the backward pass, a step ends at the last before a forward pass."""
    ends = np.sort(updates)
    forward = (work - backward).between(np.append(ends, work.ends[-1] if work else ends[-1]))
    # Between two parameters there is next to no other work, such as a copy that the engine makes.
    lasts = np.flatnonzero(forward > 0.02 * forward.max())
    if len(lasts) > 1 and len(ends) - 1 - lasts[-1] == lasts[-1] - lasts[-2]:
        lasts = np.append(lasts, len(ends) - 1)
    return ends[lasts]


def _optimizer_edges(marks: list[Floats], backward: Intervals) -> Floats:
    """Optimizers that wrap or follow one another end one step. Of those that alternate, the rarest sets the beat."""
    order = np.argsort(marks[1], kind="stable")
    ends, names = marks[1][order], marks[2][order]
    if backward:
        last_of_run = np.append(backward.between(ends) > 0, True)
        if len(ends) > 2 and not last_of_run[:-1].all() and not (backward.ends[-1] > ends[-1]):
            # The window may have closed between two optimizers of one step.
            last_of_run[-1] = names[-1] in names[:-1][last_of_run[:-1]] or not last_of_run[:-1].any()
        ends, names = ends[last_of_run], names[last_of_run]
    kinds, counts = np.unique(names, return_counts=True)
    usable = counts >= min(3, counts.max())
    return ends[np.flatnonzero(names == kinds[usable][counts[usable].argmin()])]


def _first_is_whole(edges: Floats, parts: list[Intervals]) -> bool:
    """A window by steps opens where a step begins; one by time opens anywhere."""
    counts = np.array([np.diff(np.searchsorted(part.starts, edges)) for part in parts])
    if len(edges) == 2:
        return bool(counts[:2].any() and counts[2, 0])
    lengths = np.diff(edges)
    # Backward operators that touch are counted as one, so that count is only roughly the same in each step.
    enough = counts[:, 1:].min(axis=1) * np.array([1, 1, 0.8])
    # A window that opens in a stall shows a whole step on the rank that stalls, and none on those that wait in it.
    is_usual = 0.8 * lengths[1:].min() <= lengths[0] <= 1.5 * lengths[1:].max()
    return bool((counts[:, 0] >= enough).all() and is_usual)
