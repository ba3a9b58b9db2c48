"""A job, as far as the files on this machine show it."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rankscope import report, thresholds
from rankscope.analysis.archives import unpack_among
from rankscope.analysis.collected import FILE_NAMES, Collected
from rankscope.analysis.discovery import Discovery, Source, StoredRun, discover
from rankscope.analysis.dumps import dumps_among, read_dumps
from rankscope.analysis.gathering import Candidate, evidence_of_run, one_per_rank, ranks_of_run
from rankscope.analysis.logs import first_failure, logs_among
from rankscope.analysis.numbering import Trace, doubts, is_rank, number
from rankscope.analysis.reading import Refusal, read_all
from rankscope.analysis.run import problems_of
from rankscope.analysis.scratch import Scratch
from rankscope.analysis.sections import sections, where_ranks_are
from rankscope.analysis.suspects import flames
from rankscope.diagnosis import comparison
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.errors import UserError
from rankscope.messages.text import render
from rankscope.messages.voices import READER
from rankscope.messages.wording import some
from rankscope.records.analysis import Analysis, FindingType, Profile, Rank, read_analysis
from rankscope.records.summary import Summary
from rankscope.storage.location import ANALYSIS, EVIDENCE, MANIFEST, PLAN, POD_PROBE, POD_REPORT, POD_SUMMARIES
from rankscope.trace.digest import with_all_own_times

_OUR_RECORDS = (ANALYSIS, EVIDENCE, MANIFEST, PLAN, POD_PROBE, POD_REPORT, POD_SUMMARIES)
_AS_STORED = (
    "This run was stored without some of its evidence, so this is the verdict that it was stored with. "
    "To diagnose its traces alone, name those files."
)


@dataclass(frozen=True)
class Job:
    title: str
    traces: list[Trace]
    chosen: list[Trace]  # the trace of each of the evidence's ranks
    evidence: Evidence
    notes: list[str]  # on the reading of the files
    skipped: list[str]  # those of the notes that are about a file which is no trace
    run: StoredRun | None
    collected: Collected
    stored: Analysis | None  # only for a run that was stored without all of its evidence
    copies: frozenset[str] = frozenset()  # the traces that are in an archive or a bucket, so that no link leads to them

    def analyse(self, baseline: tuple[str, Profile] | None = None) -> Analysis:
        if baseline and (
            clash := comparison.of_another_profiler(baseline[1], (rank.digest.profiler for rank in self.evidence.ranks))
        ):
            raise UserError(f"{self.title} cannot be compared with {baseline[0]}: {clash}")
        evidence = replace(self.evidence, baseline=baseline, baseline_problem=None) if baseline else self.evidence
        analysis, notes = conclude(evidence), self.notes
        if self.stored and not baseline and self.stored.verdict != analysis.verdict:
            analysis, notes = self.stored, [*notes, _AS_STORED]
        return msgspec.structs.replace(analysis, notes=[*analysis.notes, *notes])

    def report(self, analysis: Analysis, beside: Path) -> str:
        """Its links work from the folder `beside`."""
        ranks = [
            rank
            if rank.file in self.copies
            else msgspec.structs.replace(rank, file=os.path.relpath(rank.file or "", beside))
            for rank in self.evidence.ranks
        ]
        manifest = self.run.manifest if self.run else None
        return report.render(
            self.title,
            analysis,
            ranks,
            links=[rank.file or "" for rank in ranks if rank.file not in self.copies],
            problems=problems_of(manifest) if manifest else [],
            sections=list(sections(manifest, self.collected, self.evidence, analysis))
            if manifest
            else where_ranks_are(self.evidence.still_ranks),
            flames=flames(self.evidence, analysis, manifest, self._read),
            sampled_ranks=len(self.evidence.stacks or self.evidence.still_ranks),
        )

    def _read(self, path: str) -> bytes | None:
        with suppress(OSError):
            return self.run.read(path) if self.run else None
        return None


def load_job(paths: Sequence[Path], jobs: int | None = None, scratch: Scratch | None = None) -> Job:
    """`scratch` has those of the paths that are copies."""
    with nullcontext(scratch) if scratch else Scratch() as scratch:
        job = _load(paths, jobs, scratch)
        if job.run and scratch.holds(job.run.folder):
            with suppress(OSError):  # what the report will want
                flames(job.evidence, job.analyse(), job.run.manifest, job.run.hold)
        return job


def _load(named: Sequence[Path], jobs: int | None, scratch: Scratch) -> Job:
    name_of, places = scratch.name_of, list(map(scratch.name_of, named))
    paths, archives = unpack_among(named, scratch)
    found = discover(paths, scratch, archives)
    dumps = [] if found.run else dumps_among(paths)
    logs = [] if found.run else logs_among(paths)
    found.sources = [source for source in found.sources if source.path not in dumps]
    read, empty, skipped = _summarise(found.sources, set(logs), jobs)
    failure, cut_short = first_failure(logs, name_of) if logs and not read else (None, [])
    skipped = cut_short if failure else skipped + cut_short  # beside its logs, a job's other files are no news
    skipped = [*scratch.notes, *skipped]
    notes, whole = [*found.notes, *skipped], found.run if found.is_whole_run else None
    still, unread = read_dumps(dumps, name_of) if dumps else ([], [])
    notes, skipped = notes + unread, skipped + unread
    if still and failure and failure.type is FindingType.HANG:  # the dumps say more of it
        failure = None
    if empty:
        notes.append(f"With no operators or kernels, as from a launcher, these are not ranks: {some(empty)}.")
    if logs and not (read or still or failure or empty or skipped):
        raise UserError(
            f"There is no rank's trace in {some(places)}, and {_show_no_failure(list(map(name_of, logs)))}."
        )
    if not read and not still and not failure and not (whole and whole.manifest.artifacts and not whole.traces):
        why = (
            notes[-1] if empty else "Name traces of PyTorch, XLA, Nsight Systems or Ascend, or a folder that has them."
        )
        why = render(whole.manifest.text, READER) if whole and not whole.manifest.artifacts else why
        raise UserError(" ".join([f"There is no rank's trace in {some(places)}.", why, *(skipped or found.notes)[:1]]))

    traces = number(read)
    ranks, by_file = _ranks(traces, found), {(trace.source.name, trace.rank): trace for trace in traces}
    chosen = [by_file[rank.file or "", rank.number] for rank in ranks]
    notes += doubts(traces, chosen)
    collected = _collected(whole, notes, name_of) if whole else Collected()
    evidence = evidence_of_run(whole.manifest, ranks, collected) if whole else Evidence(ranks)
    if still:
        evidence = replace(evidence, still_ranks=still, from_dumps=True, has_traces=bool(ranks))
    if failure:
        evidence = replace(evidence, added=[failure], has_traces=False)
    if found.run and not whole and (problems := problems_of(found.run.manifest)):
        notes.append(f"These pods did not deliver everything: {some(pod for pod, _ in problems)}.")
    stored = _stored_analysis(whole) if whole and whole.manifest.world_size is None else None
    copies = frozenset(trace.source.name for trace in chosen if scratch.holds(trace.source.path))
    return Job(some(places, 2), traces, chosen, evidence, notes, skipped, found.run, collected, stored, copies)


def _show_no_failure(logs: Sequence[str]) -> str:
    return f"no failure in {logs[0] if len(logs) == 1 else f'its {len(logs):,} logs'}"


def _summarise(
    sources: list[Source], logs: set[Path], jobs: int | None
) -> tuple[list[tuple[Source, Summary]], list[str], list[str]]:
    """The ranks' traces, the empty ones, and a sentence on each file that was skipped."""
    read, empty, skipped = [], [], []
    with closing(read_all([source.path for source in sources], jobs)) as results:
        for source, result in zip(sources, results, strict=True):
            if not isinstance(result, Refusal):
                ranks = [(source, summary) for summary in result if is_rank(source, summary)]
                read += ranks
                empty += [] if ranks else [source.name]
            elif source.path in logs:  # a trace may have a log's name
                continue
            elif source.named:
                raise UserError(f"{source.name} {result.cause}")
            elif not result.merged and source.path.name not in _OUR_RECORDS:
                skipped.append(f"{source.name} {result.cause} It is skipped.")
    return read, empty, skipped


def _ranks(traces: list[Trace], found: Discovery) -> list[Rank]:
    """Each rank's `file` is its trace as the user named it."""
    of_run = {trace.source.artifact.path: trace for trace in traces if trace.source.artifact}
    digests = {path: with_all_own_times(trace.summary) for path, trace in of_run.items()}
    ranks = [
        msgspec.structs.replace(rank, file=of_run[rank.file or ""].source.name)
        for rank in (ranks_of_run(found.run.manifest, digests) if found.run else ())
    ]
    loose = [trace for trace in traces if not trace.source.artifact]
    several_hosts = len({trace.summary.host for trace in loose} - {None}) > 1

    def candidate(trace: Trace) -> Candidate:
        summary, node = trace.summary, trace.summary.host if several_hosts else None
        rank = Rank(trace.rank, with_all_own_times(summary), trace.inferred, node=node, file=trace.source.name)
        return Candidate(rank, ended=summary.steps[-1].start if summary.steps else float("-inf"))

    return sorted([*ranks, *one_per_rank(list(map(candidate, loose)))], key=lambda rank: rank.number)


def _collected(run: StoredRun, notes: list[str], name_of: Callable[[Path], str]) -> Collected:
    files = {}
    for name in FILE_NAMES:
        try:
            if (body := run.read(name)) is not None:
                Collected.read({name: body})
                files[name] = body
        except OSError as error:
            notes.append(f"The verdict lacks what {name_of(run.folder / name)} holds: {error.strerror}.")
        except ValueError as error:
            notes.append(f"The verdict lacks some of the run's evidence. {error}")
    return Collected.read(files)


def _stored_analysis(run: StoredRun) -> Analysis | None:
    with suppress(OSError, ValueError):
        return read_analysis(run.read(ANALYSIS) or b"")
    return None


def profile_of(name: str, analysis: Analysis) -> Profile:
    profile = analysis.profile or analysis.sampled_profile
    if not isinstance(profile, Profile) or profile.steps == 1:  # one step says nothing of how steps vary
        raise UserError(
            f"{name} has no steps to compare: that takes {thresholds.MIN_STEPS} whole ones, of one job. "
            f"Its verdict is: {analysis.verdict}"
        )
    return profile
