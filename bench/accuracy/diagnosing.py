"""Diagnose the stored cases with the current code."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

import rankscope
from bench.accuracy import cases
from bench.accuracy.score import Judged
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Finding, Rank
from rankscope.records.probe_evidence import PodEvidence
from rankscope.records.summary import Summary
from rankscope.stacks.places import figures_of
from rankscope.trace.digest import digest
from rankscope.trace.summarise import summarise
from tests.release.source import python_of, released


def _summary(trace: Path, cache: bool) -> Summary:
    cached = trace.with_suffix(".summary")
    if cache and cached.exists():
        return msgspec.json.decode(cached.read_bytes(), type=Summary)
    with trace.open("rb") as file:
        summary = summarise(file)
    cached.write_bytes(msgspec.json.encode(summary))
    return summary


def findings_of(folder: Path, cache: bool = False) -> list[Finding]:
    """With `cache`, the traces' summaries are those of the last time that they were read."""
    if (folder / cases.NSYS_EXPORT).exists():
        return rankscope.analyze(folder / cases.NSYS_EXPORT).findings
    per_node = cases.truth_of(folder).ranks_per_node if cases.is_stored(folder) else None
    ranks = [
        Rank(number, digest(_summary(trace, cache)), node=cases.node_name(number // per_node) if per_node else None)
        for number, trace in enumerate(cases.traces_of(folder))
    ]
    probes = folder / "probe.json"
    processes = msgspec.json.decode(probes.read_bytes(), type=PodEvidence).processes if probes.exists() else []
    return conclude(Evidence(ranks, by_probes=list(filter(None, map(figures_of, processes))))).findings


def judge(root: Path, cache: bool = False, only: str = "") -> list[Judged]:
    """The cases whose folders' names hold the text `only`, on two processes."""
    truths = {folder: cases.truth_of(folder) for folder in cases.stored_in(root) if only in folder.name}
    controls = {folder: folder.with_name(truth.control) for folder, truth in truths.items() if truth.control}
    folders = [*truths, *set(controls.values())]
    with ProcessPoolExecutor(2) as pool:
        found = dict(zip(folders, pool.map(partial(findings_of, cache=cache), folders), strict=True))
    return [Judged(str(one), truth, found[one], found.get(controls.get(one), ())) for one, truth in truths.items()]


_RIGHT_CASES = """
import json, pathlib, sys
sys.path.insert(0, sys.argv[1])
from bench.accuracy.diagnosing import judge
print(json.dumps([case.name for case in judge(pathlib.Path(sys.argv[2]), only=sys.argv[3]) if case.is_right]))
"""


def right_at(commit: str, root: Path, only: str = "") -> set[str]:
    """The cases that an earlier commit gets right, with its own rules and its own scorer."""
    return set(python_of(released(commit), "-c", _RIGHT_CASES, str(released(commit)), str(root), only))
