"""Where each kind of device has its operations in a profile, and how those fall into runs of programs."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import Kind, kind_of_kernel
from rankscope.trace.readers.protobuf import Numbers
from rankscope.trace.readers.xla.hlo import PROGRAM_ID, Programs
from rankscope.trace.readers.xla.operations import Operation, Operations, Places, instruction, pass_of
from rankscope.trace.readers.xla.xspace import ABSENT, Events, Meaning, Plane

_COPY = re.compile(r"Memcpy([HDP])2([HDP])")
_BYTES = re.compile(r"(?:size|num_bytes):(\d{1,15})")
_HOLDS_OTHERS = re.compile(r"(while|cond|conditional|call|closed_call)(\.|$)")
_ENDS = "end: "


def _distinct(describe: Callable[..., Operation], *columns: Numbers) -> tuple[list[Operation], Places]:
    """An operation for each distinct row, and each row's place among those."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, places = np.unique(column, return_inverse=True)
        key = np.unique(key * len(values) + places, return_inverse=True)[1]
    firsts = np.unique(key, return_index=True)[1]
    return [describe(*row) for row in zip(*(column[firsts].tolist() for column in columns), strict=True)], key


def of_a_tpu(plane: Plane, origin_ns: int, until: float) -> Operations:
    def line(name: str, wanted: Callable[[Meaning], bool] | None = None) -> Events:
        events = plane.read([line for line in plane.lines if line.name == name], origin_ns, (), wanted, until)
        return events.at(np.lexsort((-events.ends, events.starts)))

    def describe(id: int) -> Operation:
        meaning = plane.meaning(id)
        name = meaning.display_name or meaning.name.partition(" = ")[0].removeprefix("%")
        return instruction(name, str(meaning.stats.get("hlo_category", "")), str(meaning.stats.get("tf_op", "")))

    programs, steps = line("XLA Modules"), line("Steps")
    barriers = line("XLA TraceMe", lambda meaning: meaning.name == "barrier-cores")
    events = line("XLA Ops")
    # A loop or a call is listed beside the operations that it holds.
    holds = (events.starts[1:] < events.ends[:-1] - 1e-3) & (events.ends[1:] <= events.ends[:-1] + 1e-3)
    events = events.at(np.append(~holds, True)[: len(events)])
    if len(barriers) and len(events):  # the wait for the other cores counts in the operation that it delays
        at = (events.ends.searchsorted(barriers.ends)).clip(max=len(events) - 1)
        is_inside = (events.starts[at] < barriers.ends) & (barriers.ends <= events.ends[at])
        events.starts[at[is_inside]] = barriers.ends[is_inside]
    events = Events.joined([events, barriers.at(barriers.starts < plane.horizon)], ())
    runs = programs.starts.searchsorted(events.starts + 1e-3, side="right") - 1
    runs[events.starts > np.append(programs.ends, -np.inf)[runs]] = -1
    names = [PROGRAM_ID.sub("", plane.meaning(id).name) for id in programs.ids.tolist()]
    edges = np.append(steps.starts[:1], steps.ends) if len(steps) else None
    edges = edges[edges < plane.horizon] if edges is not None else None
    return Operations(
        _name(plane), *_distinct(describe, events.ids), events.starts, events.ends, runs, names, steps=edges
    )


def _name(plane: Plane) -> str:
    return plane.name.removeprefix("/device:").partition(" ")[0][:40]


def launches_on(host: Plane, origin_ns: int) -> Events:
    """In the order of their correlations. On NVIDIA's GPUs a launch has its kernel's name, and on AMD's the call's."""
    events = host.read(
        host.lines,
        origin_ns,
        ["correlation_id"],
        wanted=lambda meaning: not meaning.name.startswith("$"),
        kept=lambda events: events.stats["correlation_id"] != ABSENT,
    )
    return events.at(events.stats["correlation_id"].argsort(kind="stable"))


def of_a_gpu(plane: Plane, origin_ns: int, until: float, launches: Events | None) -> Operations:
    def describe(id: int, scope: int, old_scope: int, details: int, _instruction: int) -> Operation:
        name = plane.meaning(id).name.removesuffix(".kd")
        if (copy := _COPY.match(name)) or name.startswith(("Memset", "Memcpy")):
            size = _BYTES.search(plane.text(details))
            return Operation(
                Kind.COPY, f"Memcpy {copy[1]}to{copy[2]}" if copy else name, bytes=int(size[1]) if size else 0
            )
        return Operation(kind_of_kernel(name), name, pass_of(plane.text(scope) or plane.text(old_scope)))

    described = "name", "tf_op", "memcpy_details", "hlo_op"
    streams = [line for line in plane.lines if line.name.startswith("Stream")]
    events = plane.read(streams, origin_ns, (*described, "correlation_id", "hlo_module"), until=until)
    known, which = _distinct(describe, events.ids, *(events.stats.pop(name) for name in described))
    calls, issued = None, events.starts
    if launches and events:
        numbers, own = launches.stats["correlation_id"], events.stats["correlation_id"]
        at = numbers.searchsorted(own).clip(max=len(numbers) - 1)
        if (is_found := numbers[at] == own).mean() > 0.5:
            calls = np.where(is_found, launches.starts[at], np.nan), np.where(is_found, launches.ends[at], np.nan)
            issued = np.where(is_found, calls[0], np.where(events.starts < np.nanmin(calls[0]), -np.inf, events.starts))
    pauses_from = np.where(np.isinf(issued), events.starts, issued)
    runs, names = _unnumbered_runs(plane, events, which, issued, pauses_from)
    return Operations(_name(plane), known, which, events.starts, events.ends, runs, names, calls)


def _unnumbered_runs(
    plane: Plane, events: Events, which: Places, issued: Floats, done: Floats
) -> tuple[Places, list[str]]:
    """For events that do not name the run of their program. The host went on with each once it was `done`."""
    runs, names = np.full(len(events), -1), list[str]()
    for module in np.unique(events.stats["hlo_module"]).tolist():
        if module != ABSENT:
            order = (events.stats["hlo_module"] == module).nonzero()[0]
            order = order[np.lexsort((events.starts[order], issued[order]))]
            begun = np.where(np.isinf(issued[order]), events.starts[order], issued[order])
            pauses = np.append(begun[1:] - done[order][:-1], np.nan)
            runs[order] = len(names) + (numbered := _runs(which[order], pauses))
            names += [plane.text(module)] * (int(numbered[-1]) + 1)
    return runs, names


def _runs(which: Places, pauses: Floats) -> Places:
    """Some operations come once in a run. A run ends with the one of those that the longest pauses follow."""
    counts = np.bincount(which)
    if counts.max() < 2:
        return np.zeros(len(which), np.intp)
    is_once = (counts >= 2) & (counts <= counts[counts >= 2].min() + 1)
    least = np.where(is_once, np.inf, -np.inf)
    np.fmin.at(least, which, pauses)
    return np.append(0, (which == least.argmax()).cumsum()[:-1])


def of_cpus(host: Plane, origin_ns: int, programs: Programs) -> Iterator[Operations]:
    """XLA computes on threads of its own, or for a small program on the caller's, and the caller need not wait."""

    def may_compute(meaning: Meaning) -> bool:
        return not meaning.name.startswith("$") and "::" not in meaning.name

    def describe(id: int, program: int) -> Operation:
        name = host.meaning(id).name
        return instruction(name, *programs.instruction(program, name))

    stats = "hlo_module", "program_id", "run_id", "device_ordinal", "_p", "_c"
    events = host.read(host.lines, origin_ns, stats, may_compute)
    # An operation that hands its work to other threads returns early, and another event tells when that is done.
    done = events.at(host.each(events.ids, lambda meaning: meaning.name.startswith(_ENDS), bool))
    done = done.at(done.stats["_c"].argsort())
    holds_others = host.each(events.ids, lambda meaning: bool(_HOLDS_OTHERS.match(meaning.name)), bool)
    events = events.at((events.stats["hlo_module"] != ABSENT) & ~holds_others)
    if len(done):
        at = done.stats["_c"].searchsorted(events.stats["_p"]).clip(max=len(done) - 1)
        has_ended = (done.stats["_c"][at] == events.stats["_p"]) & (events.stats["_p"] != ABSENT)
        # That event comes only after the operations that were waiting for this one, if they run on its thread.
        starts = np.append(np.sort(events.starts), np.inf)
        ended = np.minimum(done.starts[at], starts[starts.searchsorted(events.ends)])
        np.maximum(events.ends, ended, out=events.ends, where=has_ended)
    for ordinal in np.unique(events.stats["device_ordinal"]).tolist():
        own = events.at(events.stats["device_ordinal"] == ordinal)
        known, which = _distinct(describe, own.ids, own.stats["program_id"])
        _, firsts, runs = np.unique(own.stats["run_id"], return_index=True, return_inverse=True)
        names = [host.text(module) for module in own.stats["hlo_module"][firsts].tolist()]
        if (own.stats["run_id"] == ABSENT).all():  # as in older releases
            runs, names = _unnumbered_runs(host, own, which, own.starts, own.ends)
        yield Operations(f"CPU:{max(0, ordinal)}", known, which, own.starts, own.ends, runs, names)
