"""From the pods' reports to an outcome for each pod, the list of artifacts, and the run's phase."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from rankscope.api.collectors import MODELS
from rankscope.api.status import Phase, Reason
from rankscope.messages import about_pods, about_runs
from rankscope.messages.catalog import read_each
from rankscope.messages.problems import advice_on, detail_of, problem_of
from rankscope.messages.text import Text, join
from rankscope.messages.wording import sentence, some
from rankscope.records.analysis import Finding
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import (
    PROBE_COLLECTOR,
    SAMPLES_COLLECTOR,
    SUMMARY_COLLECTOR,
    PodReport,
    Problem,
    Trainer,
)
from rankscope.records.roles import coordinates
from rankscope.run.decisions import rank_numbers
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.run.decisions.reports import Ending
from rankscope.storage.location import artifact_path, is_safe_name
from rankscope.storage.manifest import Artifact, PodEntry, RankSource

_DERIVED = (SUMMARY_COLLECTOR, PROBE_COLLECTOR)
_OF_EVERY_RANK = {name for name, model in MODELS.items() if model.has_every_rank}
_OF_ANY_POD = {name for name, model in MODELS.items() if not model.needs_a_rank}
_HOLDS_NO_RANK = {Outcome.EMPTY, Outcome.NO_PROCESS}
_RANKLESS_TOO = {Outcome.NOT_INJECTED, Outcome.NOT_RUNNING, Outcome.UNREACHABLE, Outcome.TOO_YOUNG}


@dataclass(frozen=True)
class RunResult:
    phase: Phase
    reason: Reason
    message: Text
    pods: list[PodEntry]
    artifacts: list[Artifact]
    derived: list[Artifact]
    ended_in_window: list[str]  # pods
    world_size: int = 0  # as the trainers tell it


def holds_no_rank(outcome: Outcome, is_head: bool) -> bool:
    """Whether this is what a pod without a rank would show. A head or a launcher need not even have a sidecar."""
    return outcome in _HOLDS_NO_RANK or (is_head and outcome in _RANKLESS_TOO)


def _only_stood_by(problem: Problem, trainers: list[Trainer]) -> bool:
    """As a driver does that has imported torch, in a window by steps that was asked for before the job's first."""
    return problem.outcome is Outcome.TIMED_OUT and bool(trainers) and all(trainer.rank is None for trainer in trainers)


def _trainers(report: PodReport | None, collector: str) -> list[Trainer]:
    """Where another collector knows the rank of the same process, this one's trainer gets it too."""
    results = report.results if report else []
    known = {
        (item.container, item.pid): item for result in results for item in result.trainers if item.rank is not None
    }
    return [
        own if own.rank is not None else replace(known.get((own.container, own.pid), own), idle=own.idle)
        for result in results
        if result.collector == collector
        for own in result.trainers
    ]


def _gatherer(collector: str) -> str:
    return "torch" if collector == SAMPLES_COLLECTOR else collector


def _artifacts(
    run: str, member: PlannedPod, report: PodReport | None, numberings: dict[str, rank_numbers.Numbering]
) -> list[Artifact]:
    artifacts = {}
    results = report.results if report else ()
    trainers = {(item.container, item.pid): item for result in results for item in result.trainers if item.role}
    for upload in report.uploads if report else ():
        if is_safe_name(upload.name):
            rank, source = numberings.get(_gatherer(upload.collector), {}).get(
                (member.uid, upload.container or "", upload.pid or 0), (None, None)
            )
            trainer = trainers.get((upload.container or "", upload.pid or 0))
            role = trainer.role if trainer else None
            artifacts[upload.name] = Artifact(
                path=artifact_path(member.name, run, upload.name),
                pod=member.name,
                collector=upload.collector,
                bytes=upload.bytes,
                sha256=upload.sha256,
                rank=rank,
                rank_source=source,
                container=upload.container,
                pid=upload.pid,
                damaged=upload.damaged,
                method=upload.method,
                role=role.name if role else None,
                role_kind=role.kind if role else None,
                mesh=coordinates(trainer.axes) or None if trainer else None,
            )
    return sorted(artifacts.values(), key=lambda artifact: (artifact.rank is None, artifact.rank, artifact.path))


def _shortfall(member: PlannedPod, trainers: list[Trainer], came: int, ranks_missing: bool) -> Problem | None:
    """Ranks that should be there and are not, though the sidecar saw nothing go wrong."""
    idle = [f"{trainer.container}/{trainer.pid}" for trainer in trainers if trainer.idle]
    did_nothing = about_pods.NO_OPERATOR(processes=some(idle)) if idle else ""
    if trainers and came < (member.launched_ranks or 0):
        return problem_of(
            Outcome.INCOMPLETE, about_pods.RANKS_MISSING(came=came, launched=member.launched_ranks or 0), did_nothing
        )
    if idle and ranks_missing and not member.launched_ranks:
        return problem_of(Outcome.INCOMPLETE, about_pods.BELOW_WORLD_SIZE(), did_nothing)
    return None


def _entry(
    member: PlannedPod, report: PodReport | None, problems: list[Problem], artifacts: list[Artifact]
) -> PodEntry:
    numbers = sorted({artifact.rank for artifact in artifacts if artifact.rank is not None})
    results = report.results if report else ()
    warnings = [text.bounded(400) for result in results for text in read_each(result.warnings, result.warning_parts)]
    inferred = " (inferred)" if any(artifact.rank_source is RankSource.INFERRED for artifact in artifacts) else ""
    ranks = f"{'rank' if len(numbers) == 1 else 'ranks'} {some(numbers, 8)}{inferred}"
    delivered = about_pods.DELIVERED(ranks=ranks) if numbers else None
    outcome = problems[0].outcome if problems else Outcome.CAPTURED
    said = join(*map(detail_of, problems[:3]), delivered, *warnings)
    text = join(said.bounded(600) if problems or warnings else said, advice_on(outcome))
    return PodEntry(
        pod=member.name,
        uid=member.uid,
        node=member.node,
        image=member.image,
        role=member.role,
        part=member.part,
        outcome=outcome,
        message=str(text),
        message_parts=text.messages,
        ranks=numbers,
        warnings=list(map(str, warnings)),
        sidecar_version=report.version if report else None,
        clock_offset_seconds=report.clock_offset if report else None,
    )


def lost_a_process(endings: Mapping[str, Ending]) -> bool:
    """Only then does `conclude` need to know which pods have gone."""
    results = (result for report in endings.values() if isinstance(report, PodReport) for result in report.results)
    return any(problem.outcome is Outcome.PROCESS_GONE for result in results for problem in result.problems)


def conclude(
    plan: RunPlan,
    endings: Mapping[str, Ending],
    stored: Mapping[str, int] | None = None,
    gone: Collection[str] = (),
    crash: Finding | None = None,
) -> RunResult:
    """`endings` is by the pod's UID.

    `stored` has the size of each path in the bucket, if it could be listed; `gone` the UIDs of pods that left.
    """
    reports = {uid: ending for uid, ending in endings.items() if isinstance(ending, PodReport)}
    collectors = {result.collector for report in reports.values() for result in report.results if result.trainers}
    seen = {
        name: rank_numbers.without_doubtful({uid: _trainers(report, name) for uid, report in reports.items()})
        for name in collectors
    }
    numberings = {name: rank_numbers.number(plan.members, trainers) for name, trainers in seen.items()}
    everyone = [list(chain(*trainers.values())) for trainers in seen.values()]
    world_size = max((trainer.world_size or 0 for trainer in chain(*everyone)), default=0)
    working = max((sum(not trainer.idle for trainer in trainers) for trainers in everyone), default=0)
    numbered = {trainer.rank for trainer in chain(*everyone) if trainer.world_size}
    of_every_rank = min(collectors & _OF_EVERY_RANK, default="")  # they exclude each other
    sampled = any(
        member.excluded_because and member.excluded_because.outcome is Outcome.NOT_SAMPLED for member in plan.members
    )

    pods, all_artifacts, derived, ended_in_window = [], [], [], []
    unseen_heads = {}  # the entries that they get if they may hold ranks after all
    for member in plan.members:
        ending, report = endings.get(member.uid), reports.get(member.uid)
        problems = [problem for problem in (member.excluded_because, ending) if isinstance(problem, Problem)]
        claimed = _artifacts(plan.run, member, report, numberings)
        arrived = [item for item in claimed if stored is None or stored.get(item.path) == item.bytes]
        artifacts = [item for item in arrived if item.collector not in _DERIVED]
        derived += [item for item in arrived if item.collector in _DERIVED]
        if report:
            problems += [item for result in report.results for item in result.problems if item.outcome.is_problem]
            if len(artifacts) < sum(upload.collector not in _DERIVED for upload in report.uploads):
                problems.insert(0, problem_of(Outcome.UPLOAD_FAILED, about_pods.FILE_MISSING()))
            came = len(
                {
                    (item.role, item.rank)
                    for item in artifacts
                    if _gatherer(item.collector) == of_every_rank and item.rank is not None
                }
            )
            if not problems and not artifacts:
                problems.append(problem_of(Outcome.EMPTY, about_pods.NO_FILE()))
            shortfall = _shortfall(member, _trainers(report, of_every_rank), came, working < world_size and not sampled)
            problems = problems or ([shortfall] if shortfall else [])
            if problems and problems[0].outcome is Outcome.PROCESS_GONE and (report.terminating or member.uid in gone):
                problems.insert(0, problem_of(Outcome.POD_GONE, about_pods.GONE_DURING_RUN()))
            if any(result.ended_in_window for result in report.results):
                ended_in_window.append(member.name)
        if problems and all(item.collector in _OF_ANY_POD for item in artifacts):
            is_head = member.place is None
            if (is_head or 0 < world_size <= working) and holds_no_rank(problems[0].outcome, is_head):
                if problems[0].outcome in _RANKLESS_TOO:
                    doubt = about_pods.MAY_HOLD_THE_REST(came=working, world_size=world_size)
                    problem = problem_of(problems[0].outcome, doubt, detail_of(problems[0]))
                    unseen_heads[member.uid] = _entry(member, report, [problem], artifacts)
                problems = [Problem(Outcome.NO_RANK)]
            elif 0 < world_size <= len(numbered) and _only_stood_by(problems[0], _trainers(report, of_every_rank)):
                problems = [Problem(Outcome.NO_RANK)]
        pods.append(_entry(member, report, problems, artifacts))
        all_artifacts += artifacts
    # Without a workload's size, the missing ranks may be in pods that the target leaves out.
    if plan.expected_pods and working < world_size and not sampled and not any(pod.outcome.is_problem for pod in pods):
        pods = [unseen_heads.get(pod.uid, pod) for pod in pods]
    phase, reason, message = _phase(plan, pods, all_artifacts, ended_in_window)
    if crash:
        phase, reason = Phase.PARTIALLY_SUCCEEDED if all_artifacts else Phase.FAILED, Reason.TRAINER_CRASHED
        message = join(about_runs.JOB_CRASHED(crash=sentence(crash.message)), message)
    return RunResult(phase, reason, message, pods, all_artifacts, derived, ended_in_window, world_size)


def describe_endings(plan: RunPlan, ended_in_window: Collection[str]) -> Text:
    may_have_crashed = any(pod.lacks_probe and pod.name in ended_in_window for pod in plan.members)
    return about_runs.ENDED_WITHOUT_PROBE() if may_have_crashed else about_runs.TRAINER_ENDED()


def describe_missing_probes(plan: RunPlan) -> Text | None:
    """What the user has to know before the window opens."""
    if not (pods := [pod.name for pod in plan.chosen if pod.lacks_probe]):
        return None
    return about_runs.PROBE_MISSING(pods=some(pods))


def describe_problems(pods: list[PodEntry]) -> Text:
    problems = [pod for pod in pods if pod.outcome.is_problem] or [
        pod for pod in pods if pod.outcome is Outcome.NO_RANK
    ]
    if not problems:
        return Text()
    tally = ", ".join(
        f"{number} {outcome}" for outcome, number in Counter(pod.outcome for pod in problems).most_common()
    )
    return join(about_runs.PROBLEM_TALLY(tally=tally), about_runs.FIRST_PROBLEM(pod=problems[0].pod), problems[0].text)


def _phase(
    plan: RunPlan, pods: list[PodEntry], artifacts: list[Artifact], ended_in_window: list[str]
) -> tuple[Phase, Reason, Text]:
    crash = describe_endings(plan, ended_in_window) if ended_in_window else None
    if not artifacts:
        reason = Reason.NOTHING_CAPTURED if plan.chosen else Reason.NO_POD_READY
        return Phase.FAILED, reason, join(about_runs.NOTHING_CAPTURED(), describe_problems(pods), crash)
    delivering = len({artifact.pod for artifact in artifacts})
    by_collector = Counter(
        collector
        for *_, collector in {(item.pod, item.role, item.rank, item.collector) for item in artifacts if item.role}
    )
    came = max([sum(len(pod.ranks) for pod in pods), *by_collector.values()])
    summary = (
        about_runs.CAPTURED_RANKS(ranks=came, pods=delivering)
        if came
        else about_runs.CAPTURED_FILES(files=len(artifacts), pods=delivering)
    )
    if any(pod.outcome.is_problem for pod in pods):
        return Phase.PARTIALLY_SUCCEEDED, Reason.PARTIALLY_SUCCEEDED, join(summary, describe_problems(pods), crash)
    if len(pods) < plan.expected_pods:
        missing = about_runs.PODS_MISSING(found=len(pods), expected=plan.expected_pods)
        return Phase.PARTIALLY_SUCCEEDED, Reason.PARTIALLY_SUCCEEDED, join(summary, missing, crash)
    return Phase.SUCCEEDED, Reason.SUCCEEDED, join(summary, crash)
