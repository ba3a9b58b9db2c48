"""One device's operations, whatever the device, and how they become a rank's kernels, launches and steps."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.events import Call
from rankscope.trace.gathering import Columns, Gathered
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.ranges import Steps
from rankscope.trace.siblings import Load

Places = NDArray[np.intp]

_COLLECTIVE = re.compile(
    r"(ragged.)?(all.?reduce|all.?gather|reduce.?scatter|all.?to.?all)|(async.)?collective|barrier.cores"
    r"|(psum|pmax|pmin|ppermute|pbroadcast)(?![a-z])|(send|recv)(.done)?($|\.)"
)
_JUST_AFTER_US = 0.05


class Pass(IntEnum):
    """The columns of Phases, and two more."""

    INPUT = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3
    PLAIN = 6  # it is neither differentiated nor a derivative
    UNNAMED = 7


class Operation(NamedTuple):
    """A kernel, a collective, a copy, or DATA for a device that waits for its host."""

    kind: Kind
    name: str
    of_pass: Pass = Pass.UNNAMED
    bytes: int = 0


def pass_of(scope: str) -> Pass:
    """JAX names each operation's scope for the transformations that made it, and TensorFlow its gradients' scope."""
    if "transpose(" in scope or "gradient_tape/" in scope:
        return Pass.BACKWARD
    return Pass.FORWARD if "jvp(" in scope else Pass.PLAIN if "/" in scope else Pass.UNNAMED


def instruction(name: str, category: str, scope: str) -> Operation:
    """`category` is its opcode, or what a TPU makes of that."""
    if "infeed" in (category or name) or category.startswith("host recv"):
        return Operation(Kind.DATA, "XLA::infeed")
    if category.endswith(" fusion") or not (_COLLECTIVE.match(category) or _COLLECTIVE.match(name)):
        return Operation(Kind.KERNEL, name, pass_of(scope))
    return Operation(Kind.COLLECTIVE_KERNEL, name if name.startswith(category) else f"{category} {name}")


@dataclass(frozen=True)
class Operations:
    device: str  # such as TPU:0
    known: list[Operation]
    which: Places  # in `known`
    starts: Floats
    ends: Floats
    runs: Places  # each is one execution of a program; -1 for an operation that is of none
    programs: list[str]  # the name of each run's
    launches: tuple[Floats, Floats] | None = None  # the start and end of each one's call on the host; NaN if unknown
    steps: Floats | None = None  # their edges, if the device gives those itself

    @property
    def kinds(self) -> NDArray[np.int8]:
        return np.array([operation.kind for operation in self.known], np.int8)[self.which]

    @property
    def passes(self) -> NDArray[np.int8]:
        return np.array([operation.of_pass for operation in self.known], np.int8)[self.which]

    @property
    def load(self) -> Load:
        kinds = self.kinds
        computes = kinds == Kind.KERNEL
        us = Intervals.of(self.starts[computes], self.ends[computes]).length
        return Load(int(computes.sum()), us, bool((kinds == Kind.COLLECTIVE_KERNEL).any()))

    def by_run(self, combine: np.ufunc, values: Floats, default: float) -> Floats:
        """With one more at the end, for the operations of no run."""
        found = np.full(len(self.programs) + 1, default)
        combine.at(found, self.runs, values)
        return found


def add(operations: Operations, events: Gathered, annotated: Steps | None) -> None:
    """`annotated` are the steps that the job has marked on its host."""
    known, kinds = operations.known, operations.kinds
    launched, correlations = _add_launches(operations, events)
    amounts = np.array(
        [events.number_of(Call(one.name)) if one.kind is Kind.COLLECTIVE_KERNEL else one.bytes for one in known], float
    )[operations.which]
    amounts[kinds == Kind.KERNEL] = _phases(operations)[kinds == Kind.KERNEL]
    names = np.array([events.names.number(one.kind, one.name) for one in known], np.intp)[operations.which]
    events.kernel_phases, events.shows_launches = Columns(1), operations.launches is not None
    events.add(names, operations.starts, operations.ends, 0, correlations, amounts)
    if steps := _steps(operations, launched, annotated):
        steps.add_to(events)


def _add_launches(operations: Operations, events: Gathered) -> tuple[Floats, Floats]:
    """When each operation was launched, and its launch's number.

    Where the profile shows no launches, a program is one, at its start. The rest of a program that has waited for its
    host is another.
    """
    starts = operations.by_run(np.minimum, operations.starts, np.inf)[operations.runs]
    starts = np.where(operations.runs < 0, operations.starts, starts)
    fed = np.append(-np.inf, np.sort(operations.ends[operations.kinds == Kind.DATA]))
    starts = ends = np.maximum(starts, fed[fed.searchsorted(operations.starts + _JUST_AFTER_US) - 1])
    if operations.launches:
        starts, ends = operations.launches
    is_seen = ~np.isnan(starts) & (operations.kinds != Kind.DATA)
    times, firsts, numbers = np.unique(starts[is_seen], return_index=True, return_inverse=True)
    # A number below the first launch's is of one from before the window.
    correlations = np.where(operations.starts < times[0], 1.0, -1.0) if len(times) else np.full(len(starts), -1.0)
    correlations[is_seen] = numbers + 2
    name = events.names.number(Kind.LAUNCH, "launch")
    events.add(name, times, ends[is_seen][firsts], 0, np.arange(len(times)) + 2)
    # The thread that launches a program need not be the one that asked for it.
    first, last = operations.by_run(np.fmin, starts, np.nan), operations.by_run(np.fmax, ends, np.nan)
    first[-1] = last[-1] = times[0] if len(times) else np.nan
    events.add(
        events.names.number(Kind.WRAPPER, "launching a program"),
        first[first <= last],
        last[first <= last] + _JUST_AFTER_US,
    )
    return starts, correlations


def _phases(operations: Operations) -> NDArray[np.int8]:
    """What follows the start of a program's backward pass, and is no part of either pass, is its optimizer's."""
    passes = operations.passes
    turns = operations.by_run(np.minimum, np.where(passes == Pass.BACKWARD, operations.starts, np.inf), np.inf)
    is_update = (passes == Pass.PLAIN) & (operations.starts > turns[operations.runs])
    return np.select([is_update, passes > Pass.OPTIMIZER], [Pass.OPTIMIZER, Pass.FORWARD], passes).astype(np.int8)


def _steps(operations: Operations, launched: Floats, annotated: Steps | None) -> Steps | None:
    """A step ends with a run of the job's main program: the costliest that has a backward pass, or of all."""
    if operations.steps is not None and len(operations.steps) > 2:
        order = operations.starts.argsort(kind="stable")
        latest = np.fmax.accumulate(np.append(operations.steps[0] - 1, launched[order]))
        return Steps("Steps", latest[operations.starts[order].searchsorted(operations.steps)] + _JUST_AFTER_US)
    names, programs = np.unique(operations.programs, return_inverse=True)
    lengths, sizes, derivatives = (
        operations.by_run(np.add, values.astype(float), 0.0)[:-1]
        for values in (operations.ends - operations.starts, operations.runs >= 0, operations.passes == Pass.BACKWARD)
    )
    counts, spent, trains = (np.bincount(programs, weights, len(names)) for weights in (None, lengths, derivatives))
    if not (recurring := (counts >= 2).nonzero()[0].tolist()):
        return annotated
    main = max(recurring, key=lambda program: (trains[program] > 0, spent[program]))
    stride = 1
    if annotated and (ratio := round(counts[main] / len(annotated.edges))) > 1:  # gradients are accumulated
        once = [program for program in recurring if abs(counts[program] - len(annotated.edges)) <= 2]
        main, stride = (max(once, key=spent.__getitem__), 1) if once else (main, ratio)
    lasts = operations.by_run(np.fmax, launched, np.nan)[:-1]
    own = ((programs == main) & ~np.isnan(lasts)).nonzero()[0]
    own = own[lasts[own].argsort()]
    if len(own) > 1 and sizes[own[-1]] < sizes[own[1:-1]].min(initial=sizes[own[-2]]):  # the window closed in it
        own = own[:-1]
    return Steps(str(names[main]), lasts[own][::-stride][::-1] + _JUST_AFTER_US)
