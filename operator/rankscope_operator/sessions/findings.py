"""From the pods' digests to the ranks that are diagnosed, and from an Analysis to the status."""

from collections.abc import Mapping

import msgspec

from rankscope.api.status import MAX_FINDINGS, FindingEntry
from rankscope.diagnosis.model import Analysis, Rank
from rankscope.manifest import RankSource
from rankscope.outcomes import Outcome
from rankscope.run._decisions.deadlines import AgentProgress
from rankscope.run._decisions.outcomes import RunResult
from rankscope.storage.location import REPORT, pod_path
from rankscope.summary import Digest
from rankscope.wording import clip, count
from rankscope_operator.collectors import Contribution

_decode = msgspec.json.Decoder(Digest).decode


def ranks_of(done: RunResult, agents: Mapping[str, AgentProgress]) -> list[Rank]:
    texts = {
        pod_path(pod.pod, upload.name): upload.digest
        for pod in done.pods
        if (progress := agents.get(pod.uid)) and progress.report
        for upload in progress.report.uploads
    }
    nodes = {pod.pod: pod.node for pod in done.pods}
    ranks: dict[tuple[int, str | None], Rank] = {}
    for artifact in done.artifacts:
        if artifact.rank is not None and (text := texts.get(artifact.path)):
            try:
                digest = _decode(text)
            except (msgspec.DecodeError, RecursionError):
                continue  # the analysis says how many ranks it used
            inferred = artifact.rank_source is RankSource.INFERRED
            rank = Rank(artifact.rank, digest, inferred, artifact.pod, nodes[artifact.pod or ""], artifact.path)
            earlier = ranks.get((rank.number, rank.pod))
            if earlier is None or earlier.digest.steps < digest.steps:  # a rank may have delivered several traces
                ranks[rank.number, rank.pod] = rank
    return list(ranks.values())


def job_size(done: RunResult) -> int:
    """The number of ranks, taking a pod that delivered none, or was not sampled, to hold as many as the fullest."""
    pods = [pod for pod in done.pods if pod.outcome is not Outcome.NO_RANK]
    fullest = max((len(pod.ranks) for pod in pods), default=0)
    return max(done.world_size, sum(len(pod.ranks) or fullest for pod in pods))


def with_contributions(analysis: Analysis | None, contributions: list[Contribution], files: int) -> Analysis:
    """`analysis` is None if the run has no torch trace to speak of."""
    added = [finding for part in contributions for finding in part.findings]
    findings = [
        msgspec.structs.replace(
            finding, evidence=" ".join([*more, finding.evidence]), message=f"{finding.message}; {more[0].rstrip('.')}"
        )
        if (
            more := [
                part.evidence[finding.pod] for part in contributions if finding.pod and finding.pod in part.evidence
            ]
        )
        else finding
        for finding in (analysis.findings if analysis else ())
    ]
    own = "; ".join(part.verdict for part in contributions if part.verdict)
    verdict = (
        added[0].message
        if added
        else analysis.verdict
        if analysis
        else own or f"{count(files, 'file')} delivered; the report lists them"
    )
    notes = [*(analysis.notes if analysis else ()), *(note for part in contributions for note in part.notes)]
    return msgspec.structs.replace(
        analysis or Analysis("", []), verdict=verdict, findings=added + findings, notes=notes
    )


def status_fields(analysis: Analysis, url: str | None) -> dict[str, object]:
    """`url` is the run's, if the report reached it."""
    # The whole job's findings are few, and a crowd of stragglers must not push them out.
    kept = sorted(analysis.findings, key=lambda finding: finding.rank is not None)[:MAX_FINDINGS]
    findings = [
        FindingEntry(
            type=finding.type,
            cause=finding.cause,
            rank=finding.rank,
            pod=finding.pod,
            node=finding.node,
            percent=None if finding.share is None else min(round(finding.share * 100), 10**6),
            message=clip(finding.message, 400),
            evidence=clip(finding.evidence, 400),
            next_step=clip(finding.next_step, 300),
        )
        for finding in analysis.findings
        if finding in kept
    ]
    return {
        "verdict": clip(analysis.verdict, 600),
        "findings": findings,
        "notes": [clip(note, 300) for note in analysis.notes[:6]] or None,
        "step_micros": analysis.profile and round(analysis.profile.phases.total),
        "report": url and url + REPORT,
    }
