"""Stacks as py-spy folds them, and what a pod tells the controller about its own."""

import re
from collections import Counter
from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Count, Label, Record
from rankscope.records.frame import Frame, Place

Stack = tuple[str, ...]  # the outermost frame first; a frame is "function (file:line)"
_HELPING = re.compile(
    r"^(worker \(multiprocessing/pool|_process_worker |_worker_loop |join \(torch/multiprocessing/spawn)"
)
_WAITS_FOR_A_CHILD = re.compile(
    r"(\w+\.)?(wait|communicate) \((.*/)?subprocess\.py|(\w+\.)?join \((.*/)?multiprocessing/(process|spawn)\.py"
)
_LINE = re.compile(r":\d+\)$")
_FRAME = re.compile(r"(.*?) \((.*?)(?::(\d{1,9}))?\)", re.DOTALL)


class DominantStack(Record, frozen=True):
    """Where one process's main thread spent the window."""

    pid: Count
    rank: Count | None
    stack: Annotated[list[Label], Meta(max_length=64)]  # the commonest
    share: Annotated[float, Meta(ge=0, le=1)]  # of the samples, on that stack's innermost line
    samples: Count
    wakeups: Count | None  # how often it slept and woke; None if the sampling itself woke it
    places: Annotated[list[Place], Meta(max_length=32)] = []  # in the user's own code, the longest first


class PodStacks(Record, frozen=True):
    seconds: Annotated[float, Meta(gt=0, le=1e4)]
    processes: Annotated[list[DominantStack], Meta(max_length=64)]
    folded: list[tuple[Annotated[list[Label], Meta(max_length=64)], Count]]  # the main threads' commonest stacks


def parse_folded(text: str) -> Counter[Stack]:
    counts = Counter[Stack]()
    for line in text.splitlines():
        frames, _, number = line.rpartition(" ")
        if frames and number.isascii() and number.isdigit():
            counts[tuple(frames.split(";"))] += int(number)
    return counts


def frames_of(stack: Stack | list[str]) -> list[Frame]:
    return [Frame(found[1], found[2], int(found[3] or 0)) for found in map(_FRAME.fullmatch, stack) if found]


def without_lines(stack: Stack | list[str]) -> Stack:
    return tuple(_LINE.sub(")", frame) for frame in stack)


def is_helper(stack: Stack | list[str]) -> bool:
    """A pool's or a loader's worker, or a launcher that waits for its children. Their commands look like ranks'."""
    return any(map(_HELPING.match, stack))


def waits_for_a_child(stack: Stack | list[str]) -> bool:
    return any(map(_WAITS_FOR_A_CHILD.match, stack))
