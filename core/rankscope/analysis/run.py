"""The analysis of a run that has just ended, and the files that keep it. It does no I/O of its own."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from rankscope import report
from rankscope.analysis.collected import Collected, Contribution, File, Stored
from rankscope.analysis.gathering import evidence_of_run, ranks_of_run
from rankscope.analysis.packing import read_digests
from rankscope.analysis.sections import flame_graph, sections
from rankscope.analysis.suspects import Read, flames
from rankscope.diagnosis.engine import conclude
from rankscope.records.analysis import Analysis
from rankscope.storage.location import ANALYSIS, EVIDENCE, FLAME_GRAPH, MANIFEST, REPORT, artifact_path
from rankscope.storage.manifest import Artifact, Manifest

_MAX_LINKS = 4096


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


def _linked(manifest: Manifest, analysis: Analysis) -> list[str]:
    """A very large run's page has the files of the ranks that it names. Its manifest has them all."""
    if len(manifest.artifacts) <= _MAX_LINKS:
        return [artifact.path for artifact in manifest.artifacts]
    named = {0, *(finding.rank for finding in analysis.findings if finding.rank is not None)}
    return [MANIFEST, *(artifact.path for artifact in manifest.artifacts if artifact.rank in named)]


def analyze_run(
    manifest: Manifest,
    digests: Mapping[str, bytes],
    data: Mapping[str, Mapping[str, str]],
    contributions: Sequence[Contribution],
    read: Read = lambda path: None,
) -> RunAnalysis:
    """`digests` has those of each pod, compressed. `data` is by collector and pod, as the agents sent it."""
    files = {path: file for part in contributions for path, file in part.files.items()}
    kept = [bare for part in contributions if (bare := replace(part, files={})) != Contribution()]
    if data or kept:
        stored = Stored({collector: dict(sent) for collector, sent in data.items()}, kept)
        files[EVIDENCE] = msgspec.json.encode(stored), "application/json"
    # Read back from the files, so that this analysis rests on nothing that a later one of the same run would lack.
    collected = Collected.read({path: body for path, (body, _) in files.items()})

    by_path = {
        artifact_path(pod, manifest.run, name): digest
        for pod, body in digests.items()
        for name, digest in read_digests(body).items()
    }
    ranks = ranks_of_run(manifest, by_path)
    evidence = evidence_of_run(manifest, ranks, collected)
    analysis = conclude(evidence)
    if evidence.stack_groups:
        files[FLAME_GRAPH] = flame_graph(collected, evidence), "image/svg+xml"
    page = report.render(
        "/".join(filter(None, (manifest.namespace, manifest.name))) + f", run {manifest.run}",
        analysis,
        ranks,
        links=[*files, *_linked(manifest, analysis)],
        sections=list(sections(manifest, collected, evidence, analysis)),
        problems=problems_of(manifest),
        flames=flames(evidence, analysis, manifest, read),
        sampled_ranks=len(evidence.stacks or evidence.still_ranks),
    )
    files[ANALYSIS] = msgspec.json.encode(analysis), "application/json"
    files[REPORT] = page.encode(), "text/html; charset=utf-8"
    return RunAnalysis(analysis, files)
