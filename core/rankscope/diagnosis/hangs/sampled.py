"""py-spy's samples as the states of ranks, so that one analysis serves them, the probes and the flight recorder."""

from collections.abc import Sequence

from rankscope.diagnosis.hangs.findings import StillRank
from rankscope.records.hang_state import RankState
from rankscope.stacks import frames
from rankscope.stacks.model import frames_of
from rankscope.stacks.processes import Process, by_likeness


def still_ranks(processes: Sequence[Process]) -> list[StillRank]:
    """Empty unless those that wait have stood still. The rank that they wait for may well be busy."""
    states = [(process, _state(process)) for process in processes if process.dominant.stack]
    if not (waiting := [process for process, state in states if state.is_waiting]):
        # On GPUs the ranks block wherever they first read a result, in the job's own code. Processes with no rank
        # may be idle workers of any kind, so they are not outvoted and do not vote.
        states = [(process, state) for process, state in states if process.rank is not None]
        waiting = _likely_waiting(by_likeness([process for process, _ in states]))
    if not waiting or not all(process.is_still for process in waiting):
        return []
    unused = max(process.rank or 0 for process, _ in states) + 1
    return [
        StillRank(process.rank, state, process.pod or None, process.node)
        if process.rank is not None
        else StillRank(unused + at, state, process.pod or None, process.node, process.dominant.pid)
        for at, (process, state) in enumerate(states)
    ]


def _likely_waiting(groups: list[list[Process]]) -> list[Process]:
    """The largest group, or all if none is. Ranks that are all in one place may only be idle."""
    if len(groups) < 2:
        return []
    return groups[0] if len(groups[0]) > len(groups[1]) else [process for group in groups for process in group]


def _state(process: Process) -> RankState:
    stack = frames_of(process.dominant.stack)
    return RankState(
        process.rank,
        stack=stack,
        place=frames.resting_place(stack),
        is_waiting=frames.waits_for_peers(stack),
        still_seconds=process.seconds,
    )
