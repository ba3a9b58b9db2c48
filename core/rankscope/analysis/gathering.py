"""From a run's manifest, ranks and other files to the evidence that the rules read. No I/O."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rankscope.analysis.collected import Collected
from rankscope.analysis.roles import Casting, casting_of
from rankscope.devices import gpu_report, readings
from rankscope.diagnosis import comparison
from rankscope.diagnosis.evidence import Evidence, Note, OtherRole, Remark, Statement
from rankscope.diagnosis.hangs.findings import StillRank, numbered
from rankscope.messages import about_diagnoses
from rankscope.messages.text import join
from rankscope.messages.wording import count
from rankscope.records import hang_state
from rankscope.records.analysis import Rank
from rankscope.records.hang_state import RankState
from rankscope.records.outcomes import Outcome
from rankscope.records.probe_evidence import StepFigures
from rankscope.records.protocol import SAMPLES_COLLECTOR
from rankscope.records.roles import TRAINER, Role
from rankscope.records.summary import Digest
from rankscope.stacks.model import PodStacks
from rankscope.stacks.processes import Process
from rankscope.storage.manifest import Artifact, Manifest, RankSource

_OF_TORCH = ("torch", SAMPLES_COLLECTOR)


@dataclass(frozen=True)
class Candidate:
    """One of the traces that claim a rank."""

    rank: Rank
    ended: float = 0  # when its last step began. The traces of one run are of one window, and leave it out.


def one_per_rank(candidates: Sequence[Candidate]) -> list[Rank]:
    """The latest trace of each rank, or of one window's, that with the most steps. Two pods may both claim a rank."""
    claims = defaultdict(list)
    for candidate in candidates:
        claims[candidate.rank.number, candidate.rank.pod or "", candidate.rank.role].append(candidate)
    return [
        max(claims[key], key=lambda candidate: (candidate.ended, candidate.rank.digest.steps)).rank
        for key in sorted(claims)
    ]


def ranks_of_run(manifest: Manifest, digests: Mapping[str, Digest]) -> list[Rank]:
    """`digests` is by each trace's path in the run, which is also each rank's `file`."""
    nodes, casting = {entry.pod: entry.node for entry in manifest.pods}, casting_of(manifest)

    def candidate(artifact: Artifact, number: int) -> Candidate:
        inferred = artifact.rank_source is RankSource.INFERRED
        node, role = nodes.get(artifact.pod or ""), casting.role_of(artifact)
        return Candidate(
            Rank(
                number,
                digests[artifact.path],
                inferred,
                artifact.pod,
                node,
                artifact.path,
                role.name if role else "",
                artifact.mesh or "",
            )
        )

    traces = [artifact for artifact in manifest.artifacts if artifact.path in digests]
    ranks = one_per_rank([candidate(artifact, artifact.rank) for artifact in traces if artifact.rank is not None])
    return ranks if manifest.namespace else [replace(rank, pod=None) for rank in ranks]


def evidence_of_run(manifest: Manifest, ranks: Sequence[Rank], collected: Collected) -> Evidence:
    casting = casting_of(manifest)
    whole = _evidence(manifest, ranks, collected)
    has_ranks_that_train = any(role.trains and role.name == rank.role for role in casting.roles[:1] for rank in ranks)
    if not casting.roles or (whole.still_ranks and not has_ranks_that_train) or whole.hangs:
        return whole
    main, *others = (_of_a_role(role, casting, manifest, ranks, collected) for role in casting.roles)
    beside = [OtherRole(own.role, own.by_probes) for own in others if own.role and not own.role.trains]
    # The baseline is of the job's step, and a crash is told once.
    others = [dataclasses.replace(own, baseline=None, baseline_problem=None, history=None, added=()) for own in others]
    parts = [dataclasses.replace(main, other_roles=beside), *others]
    return dataclasses.replace(whole, by_role={role.name: own for role, own in zip(casting.roles, parts, strict=True)})


def _of_a_role(
    role: Role, casting: Casting, manifest: Manifest, ranks: Sequence[Rank], collected: Collected
) -> Evidence:
    artifacts = [artifact for artifact in manifest.artifacts if casting.role_of(artifact) == role]
    numbers, told = defaultdict[str | None, set[int]](set), defaultdict[str | None, set[str | None]](set)
    for artifact in artifacts:
        numbers[artifact.pod].add(artifact.rank or 0)
        told[artifact.pod].add(artifact.role)
    pods = [replace(entry, ranks=sorted(numbers[entry.pod])) for entry in manifest.pods if entry.pod in numbers]
    # A world may hold other roles too, so its size says nothing of this one's.
    own_ranks = [
        replace(rank, digest=replace(rank.digest, world_size=None)) for rank in ranks if rank.role == role.name
    ]
    evidence = _evidence(replace(manifest, pods=pods, artifacts=artifacts, world_size=0), own_ranks, collected)
    sent = collected.sent_by_pods("torch", list[StepFigures])
    figures = [
        figures
        for entry in pods
        for figures in sent.get(entry.pod, ())
        if (figures.role.name if figures.role else None) in told[entry.pod]
    ]
    stacks = [process for process in evidence.stacks if process.rank in evidence.homes]
    return dataclasses.replace(evidence, role=role, by_probes=figures, stacks=stacks, still_ranks=())


def _evidence(manifest: Manifest, ranks: Sequence[Rank], collected: Collected) -> Evidence:
    figures = collected.sent_by_pods("torch", list[StepFigures])
    has_traces = bool(ranks) or any(artifact.collector in _OF_TORCH for artifact in manifest.artifacts)
    baseline, profilers = manifest.baseline, (rank.digest.profiler for rank in ranks)
    if baseline and baseline.profile and (clash := comparison.of_another_profiler(baseline.profile, profilers)):
        baseline = replace(baseline, profile=None, problem=clash)
    return Evidence(
        ranks=ranks,
        job_size=_job_size(manifest),
        baseline=(baseline.name, baseline.profile) if baseline and baseline.profile else None,
        baseline_problem=join(about_diagnoses.BASELINE_UNUSABLE(name=baseline.name), baseline.problem)
        if baseline and not baseline.profile
        else None,
        usual_steps_us=baseline.usual_steps_us if baseline else (),
        stacks=_stacks(manifest, collected),
        by_probes=[trainer for entry in manifest.pods for trainer in figures.get(entry.pod, ())],
        homes=_homes(manifest),
        about_pods=_about_pods(collected),
        added=list(_added(collected, has_traces)),
        throttled=readings.clocks_lost(collected.gpus.readings) if collected.gpus else {},
        still_ranks=_still_ranks(manifest, collected),
        is_in_a_long_step=any(part.is_in_a_long_step for part in collected.stored.contributions),
        history=next((part.history for part in collected.stored.contributions if part.history), None),
        has_traces=has_traces,
        files=len(manifest.artifacts),
        pods=len(manifest.pods),
        incomplete_pods=sum(entry.outcome.is_problem for entry in manifest.pods),
    )


def _job_size(manifest: Manifest) -> int:
    """The number of ranks, taking a pod that delivered none, or was not sampled, to hold as many as the fullest."""
    pods = [pod for pod in manifest.pods if pod.outcome is not Outcome.NO_RANK]
    fullest = max((len(pod.ranks) for pod in pods), default=0)
    return max(manifest.world_size or 0, sum(len(pod.ranks) or fullest for pod in pods))


def _homes(manifest: Manifest) -> dict[int, tuple[str | None, str | None]]:
    return {rank: (pod.pod if manifest.namespace else None, pod.node) for pod in manifest.pods for rank in pod.ranks}


def _stacks(manifest: Manifest, collected: Collected) -> list[Process]:
    sent = collected.sent_by_pods("pyspy", PodStacks)
    return [
        Process(entry.pod if manifest.namespace else "", entry.node, process, process.rank, stacks.seconds)
        for entry in manifest.pods
        if (stacks := sent.get(entry.pod))
        for process in stacks.processes
    ]


def _still_ranks(manifest: Manifest, collected: Collected) -> list[StillRank]:
    """None of them, if a pod that delivered ranks was not stuck. Another role may go on beside stuck trainers."""
    sent = collected.sent_by_pods(hang_state.KEY, list[RankState])
    has_trainers = any(artifact.role_kind == TRAINER for artifact in manifest.artifacts)
    traces = (artifact for artifact in manifest.artifacts if artifact.collector in _OF_TORCH)
    if any(trace.pod not in sent and (trace.role_kind in (TRAINER, None) or not has_trainers) for trace in traces):
        return []
    stacks = collected.sent_by_pods(hang_state.STACKS, hang_state.Stack)
    for states in sent.values():
        states[:] = (replace(state, stack=stacks.get(state.stack_name, state.stack)) for state in states)
    pods = [(entry.pod if manifest.namespace else None, entry.node, sent.get(entry.pod, [])) for entry in manifest.pods]
    return numbered(pods)


def _about_pods(collected: Collected) -> dict[str, list[str]]:
    sources = [part.evidence for part in collected.stored.contributions]
    if collected.gpus:
        sources.append(gpu_report.evidence(collected.gpus.readings))
    sentences = defaultdict(list)
    for source in sources:
        for pod, sentence in source.items():
            sentences[pod].append(sentence)
    return dict(sentences)


def _added(collected: Collected, has_traces: bool) -> Iterator[Statement]:
    if (gpus := collected.gpus) and gpus.readings:
        if gpus.unread:
            yield Note(about_diagnoses.GPUS_UNREAD(pods=len(gpus.unread), file=readings.FILE))
        if gpus.bad_lines:
            yield Note(f"gpuMetrics skipped {count(gpus.bad_lines, 'malformed line')} from dcgm-exporter.")
    for part in collected.stored.contributions:
        yield from part.findings
        yield from map(Note, part.notes)
        if part.verdict and not has_traces:
            yield Remark(part.verdict)
