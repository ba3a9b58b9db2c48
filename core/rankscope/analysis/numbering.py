"""Which rank each trace is. No I/O."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope.analysis.discovery import Source
from rankscope.messages.wording import count, some
from rankscope.records.summary import Summary
from rankscope.storage.manifest import RankSource
from rankscope.trace.cycles import are_cycles, joined
from rankscope.trace.readers.ascend.layout import folder_of

_WINDOW = re.compile(r"(.+)\.\d{10,}\.pt\.trace\.json(?:\.\w+)?")  # as tensorboard_trace_handler names it

_Read = tuple[Source, Summary]


@dataclass(frozen=True)
class Trace:
    source: Source
    summary: Summary
    rank: int
    inferred: bool
    cycles: int = 1  # the number of files that the summary is of. `source` is the latest of them.


def is_rank(source: Source, summary: Summary) -> bool:
    """Launchers and loader workers leave traces too, with nothing in them."""
    worked = summary.operators or summary.kernels or summary.steps or summary.device
    return bool(worked or source.artifact or summary.rank is not None)


def _number_in(path: Path, word: str) -> int | None:
    for name in path.name, folder_of(path).name:
        if found := re.search(
            rf"(?<![a-z])(?<!local[-_])(?<!node[-_]){word}[-_ =]?([0-9]{{1,6}})(?![0-9])", name, re.I
        ):
            return int(found[1])
    return None


def number(read: Sequence[_Read]) -> list[Trace]:
    """The windows of one worker are one rank, and one trace if they have steps."""
    workers = _by_worker(read)
    traces = []
    for windows, first in zip(workers, _numbered([windows[0] for windows in workers]), strict=True):
        summaries = [summary for _, summary in windows]
        if len(windows) > 1 and are_cycles(summaries):
            latest, _ = max(windows, key=lambda window: window[1].steps[0].start)
            traces.append(Trace(latest, joined(summaries), first.rank, first.inferred, len(windows)))
        else:
            traces += (Trace(source, summary, first.rank, first.inferred) for source, summary in windows)
    return sorted(traces, key=lambda trace: trace.rank)


def _by_worker(read: Sequence[_Read]) -> list[list[_Read]]:
    """Pods may have the same process ids, so either the times or the names must show that it is one process."""
    alike = defaultdict[object, list[_Read]](list)
    for source, summary in read:
        worker = found[1] if (found := _WINDOW.fullmatch(source.path.name)) else None
        key = summary.host, summary.process, summary.rank, _number_in(source.path, "rank"), worker
        alike[source.path if source.artifact else key].append((source, summary))
    workers = []
    for windows in alike.values():
        summaries = [summary for _, summary in windows]
        is_named = (
            _WINDOW.fullmatch(windows[0][0].path.name) and len({source.path.parent for source, _ in windows}) == 1
        )
        is_one = are_cycles(summaries) or (is_named and not all(summary.steps for summary in summaries))
        workers += [windows] if is_one else [[window] for window in windows]
    order = {source.path: at for at, (source, _) in enumerate(read)}
    return sorted(workers, key=lambda windows: order[windows[0][0].path])


def _numbered(read: Sequence[_Read]) -> list[Trace]:
    """By the manifest, else the trace, else the file's name, else the order."""
    stated = [source.artifact.rank if source.artifact else summary.rank for source, summary in read]
    processes = Counter(source.path for source, _ in read)

    def named(source: Source, word: str) -> int | None:
        return _number_in(source.path, word) if processes[source.path] == 1 else None

    numbers = [named(source, "rank") if rank is None else rank for rank, (source, _) in zip(stated, read, strict=True)]
    workers = {at: named(read[at][0], "worker") for at, rank in enumerate(numbers) if rank is None}
    claimed = [rank for rank in workers.values() if rank is not None]
    if len(set(claimed) - set(numbers)) == len(claimed):  # else a worker is a host, with several ranks
        numbers = [workers.get(at, rank) for at, rank in enumerate(numbers)]
    taken = set(numbers)
    free = (rank for rank in itertools.count() if rank not in taken)
    traces = []
    for rank, (source, summary) in zip(numbers, read, strict=True):
        guessed = source.artifact is not None and source.artifact.rank_source is RankSource.INFERRED
        traces.append(Trace(source, summary, next(free) if rank is None else rank, guessed or rank is None))
    return traces


def doubts(traces: Sequence[Trace], chosen: Sequence[Trace]) -> list[str]:
    """Notes on the traces that are diagnosed. A profiler with a schedule writes several for each rank."""
    claims, notes = Counter(trace.rank for trace in traces), []
    if several := [trace for trace in chosen if trace.cycles > 1]:
        windows = some(f"{trace.cycles} of rank {trace.rank}" for trace in several)
        notes.append(f"The profiler's cycles are read together: {windows}. To look at one, name its files.")
    if doubled := [trace for trace in chosen if claims[trace.rank] > 1 and not trace.source.artifact]:
        notes.append(
            f"More than one trace claims rank {some(trace.rank for trace in doubled)}. The verdict uses only the "
            f"latest of each: {some(trace.source.name for trace in doubled)}. To choose, name one window of one job."
        )
    if len(sizes := {trace.summary.world_size for trace in chosen} - {None}) > 1:
        notes.append(
            f"The traces are of different jobs, with world sizes {some(sizes)}, so their ranks do not compare."
        )
    if guessed := [trace for trace in chosen if trace.inferred and not trace.source.artifact]:
        order = some(f"{trace.source.name} as rank {trace.rank}" for trace in guessed)
        notes.append(f"The rank of {count(len(guessed), 'trace')} is inferred from the files' order: {order}.")
    return notes
