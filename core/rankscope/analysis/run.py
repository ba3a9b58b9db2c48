"""The analysis of a run that has just ended, and the files that keep it. It does no I/O of its own."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from rankscope import report
from rankscope.analysis.collected import Collected, Contribution, File, Stored
from rankscope.analysis.gathering import evidence_of_run, ranks_of_run
from rankscope.analysis.sections import flame_graph, sections
from rankscope.analysis.suspects import Read, flames
from rankscope.diagnosis.engine import conclude
from rankscope.records.analysis import Analysis
from rankscope.records.summary import Digest
from rankscope.storage.location import ANALYSIS, EVIDENCE, FLAME_GRAPH, REPORT
from rankscope.storage.manifest import Artifact, Manifest


@dataclass(frozen=True)
class RunAnalysis:
    analysis: Analysis
    files: dict[str, File] = field(default_factory=dict)  # by their path in the run

    @property
    def artifacts(self) -> list[Artifact]:
        return [
            Artifact(
                path=path, pod=None, collector="analysis", bytes=len(body), sha256=hashlib.sha256(body).hexdigest()
            )
            for path, (body, _) in self.files.items()
        ]


def problems_of(manifest: Manifest) -> list[tuple[str, str]]:
    return [(entry.pod, entry.message) for entry in manifest.pods if entry.outcome.is_problem]


def analyze_run(
    manifest: Manifest,
    digests: Mapping[str, Digest],
    data: Mapping[str, Mapping[str, str]],
    contributions: Sequence[Contribution],
    read: Read = lambda path: None,
) -> RunAnalysis:
    """`digests` is by path. `data` is by collector and pod, as the agents sent it."""
    files = {path: file for part in contributions for path, file in part.files.items()}
    kept = [bare for part in contributions if (bare := replace(part, files={})) != Contribution()]
    if data or kept:
        stored = Stored({collector: dict(sent) for collector, sent in data.items()}, kept)
        files[EVIDENCE] = msgspec.json.encode(stored), "application/json"
    # Read back from the files, so that this analysis rests on nothing that a later one of the same run would lack.
    collected = Collected.read({path: body for path, (body, _) in files.items()})

    ranks = ranks_of_run(manifest, digests)
    evidence = evidence_of_run(manifest, ranks, collected)
    analysis = conclude(evidence)
    if evidence.stack_groups:
        files[FLAME_GRAPH] = flame_graph(collected, evidence), "image/svg+xml"
    page = report.render(
        "/".join(filter(None, (manifest.namespace, manifest.name))) + f", run {manifest.run}",
        analysis,
        ranks,
        links=[*files, *(artifact.path for artifact in manifest.artifacts)],
        sections=list(sections(manifest, collected, evidence, analysis)),
        problems=problems_of(manifest),
        flames=flames(evidence, analysis, manifest, read),
        sampled_ranks=len(evidence.stacks or evidence.still_ranks),
    )
    files[ANALYSIS] = msgspec.json.encode(analysis), "application/json"
    files[REPORT] = page.encode(), "text/html; charset=utf-8"
    return RunAnalysis(analysis, files)
