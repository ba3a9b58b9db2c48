"""Which rank each trace is. No I/O."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope.analysis._discovery import Source
from rankscope.manifest import RankSource
from rankscope.summary import Summary
from rankscope.wording import count, some


@dataclass(frozen=True)
class Trace:
    source: Source
    summary: Summary
    rank: int
    inferred: bool


def is_rank(source: Source, summary: Summary) -> bool:
    """Launchers and loader workers leave traces too, with nothing in them."""
    worked = summary.operators or summary.kernels or summary.steps or summary.device
    return bool(worked or source.artifact or summary.rank is not None)


def _number_in(path: Path, word: str) -> int | None:
    for name in path.name, path.parent.name:
        if found := re.search(
            rf"(?<![a-z])(?<!local[-_])(?<!node[-_]){word}[-_ =]?([0-9]{{1,6}})(?![0-9])", name, re.I
        ):
            return int(found[1])
    return None


def number(read: Sequence[tuple[Source, Summary]]) -> list[Trace]:
    """By the manifest, else the trace, else the file's name, else the order."""
    stated = [source.artifact.rank if source.artifact else summary.rank for source, summary in read]
    numbers = [
        _number_in(source.path, "rank") if rank is None else rank
        for rank, (source, _) in zip(stated, read, strict=True)
    ]
    workers = {at: _number_in(read[at][0].path, "worker") for at, rank in enumerate(numbers) if rank is None}
    claimed = [rank for rank in workers.values() if rank is not None]
    if len(set(claimed) - set(numbers)) == len(claimed):  # else a worker is a host, with several ranks
        numbers = [workers.get(at, rank) for at, rank in enumerate(numbers)]
    taken = set(numbers)
    free = (rank for rank in itertools.count() if rank not in taken)
    traces = []
    for rank, (source, summary) in zip(numbers, read, strict=True):
        guessed = source.artifact is not None and source.artifact.rank_source is RankSource.INFERRED
        traces.append(Trace(source, summary, next(free) if rank is None else rank, guessed or rank is None))
    return sorted(traces, key=lambda trace: trace.rank)


def doubts(traces: Sequence[Trace], chosen: Sequence[Trace]) -> list[str]:
    """Notes on the traces that are diagnosed. A profiler with a schedule writes several for each rank."""
    claims, notes = Counter(trace.rank for trace in traces), []
    if doubled := [trace for trace in chosen if claims[trace.rank] > 1 and not trace.source.artifact]:
        notes.append(
            f"More than one trace claims rank {some(trace.rank for trace in doubled)}. The verdict uses only the "
            f"latest of each: {some(trace.source.path for trace in doubled)}. To choose, name one window of one job."
        )
    if len(sizes := {trace.summary.world_size for trace in chosen} - {None}) > 1:
        notes.append(
            f"The traces are of different jobs, with world sizes {some(sizes)}, so their ranks do not compare."
        )
    if guessed := [trace for trace in chosen if trace.inferred and not trace.source.artifact]:
        order = some(f"{trace.source.path} as rank {trace.rank}" for trace in guessed)
        notes.append(f"The rank of {count(len(guessed), 'trace')} is inferred from the files' order: {order}.")
    return notes
