"""From a window's samples to where a rank waits for its input, and to the task that it works on. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from rankscope.records.frame import Frame, Place
from rankscope.stacks import frames
from rankscope.stacks.phases import shown_by
from rankscope.stacks.roles import hints_of, waits_for_a_process


class Tasks(NamedTuple):
    wait: Place | None  # where it waits most, with the share of all its waits for other processes
    task: Place | None  # the line from which it calls its model, or else works most
    busy_share: float


def tasks_of(micros_by_stack: Iterable[tuple[Sequence[Frame], int]]) -> Tasks:
    waits, tasks, total = Counter[Frame](), Counter[Frame](), 0
    for stack, micros in micros_by_stack:
        total += micros
        if not stack:
            continue
        if not waits_for_a_process(tuple(stack)):
            outside = list(takewhile(lambda frame: not shown_by((frame,)).runs_a_model, stack))
            tasks[(frames.own_frames(outside) or stack)[-1]] += micros
        elif not hints_of(tuple(stack)).reduces:
            waits[(frames.own_frames(stack) or stack)[-1]] += micros

    def longest(micros: Counter[Frame], activity: str, is_of_all: bool) -> Place | None:
        if not micros or not total:
            return None
        frame, most = micros.most_common(1)[0]
        return frame.clipped().as_place(activity, min(1, round((micros.total() if is_of_all else most) / total, 3)))

    busy_share = round(tasks.total() / total, 3) if total else 0
    return Tasks(longest(waits, frames.COLLECTIVE, True), longest(tasks, frames.OTHER, False), busy_share)
