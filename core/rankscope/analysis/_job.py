"""A job, as far as the files on this machine show it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rankscope.analysis._discovery import discover
from rankscope.analysis._numbering import Trace, is_rank, number, one_per_rank
from rankscope.analysis._reading import Refusal, read_all
from rankscope.diagnosis import diagnose
from rankscope.diagnosis.model import Analysis, Profile, Rank
from rankscope.errors import UserError
from rankscope.storage.location import ANALYSIS, MANIFEST, PLAN, POD_REPORT, POD_SUMMARIES
from rankscope.trace.digest import digest
from rankscope.wording import some
from rankscope_cli.output.terminal import tell

_OUR_RECORDS = (ANALYSIS, MANIFEST, PLAN, POD_REPORT, POD_SUMMARIES)


@dataclass(frozen=True)
class Job:
    traces: list[Trace]
    ranks: list[Rank]  # one of each number
    notes: list[str]
    problems: list[tuple[str, str]]

    def analyse(self, baseline: tuple[str, Profile] | None = None) -> Analysis:
        analysis = diagnose(self.ranks, baseline)
        return replace(analysis, notes=[*analysis.notes, *self.notes])


def load_job(paths: Sequence[Path], jobs: int | None = None) -> Job:
    found = discover(paths)
    notes, read, empty = found.notes, [], []
    with closing(read_all([source.path for source in found.sources], jobs)) as results:
        for source, result in zip(found.sources, results, strict=True):
            if not isinstance(result, Refusal):
                if is_rank(source, result):
                    read.append((source, result))
                else:
                    empty.append(source.path)
            elif source.named:
                raise UserError(f"{source.path} {result.cause}")
            elif not result.merged and source.path.name not in _OUR_RECORDS:
                tell(f"Warning: {source.path} {result.cause} It is skipped.")
                notes.append(f"{source.path} {result.cause} It is skipped.")
    if empty:
        notes.append(f"With no operators or kernels, as from a launcher, these are not ranks: {some(empty)}.")
    if not read:
        why = notes[-1] if empty else "Name PyTorch profiler traces (*.json or *.json.gz), or a folder that has them."
        raise UserError(f"There is no rank's trace in {some(paths)}. {why}")
    if found.problems:
        notes.append(f"These pods did not deliver everything: {some(pod for pod, _ in found.problems)}.")

    traces = number(read)
    chosen, doubts = one_per_rank(traces)
    several_hosts = len({trace.summary.host for trace in chosen} - {None}) > 1
    ranks = [
        Rank(
            trace.rank,
            digest(trace.summary),
            trace.inferred,
            pod=trace.source.artifact.pod if trace.source.artifact else None,
            node=trace.source.node or (trace.summary.host if several_hosts else None),
            file=str(trace.source.path),
        )
        for trace in chosen
    ]
    return Job(traces, ranks, notes + doubts, found.problems)


def profile_of(name: str, analysis: Analysis) -> Profile:
    if analysis.profile is None:
        raise UserError(f"{name} has no steps to compare: {analysis.verdict}")
    return analysis.profile
