"""What a ProfileSession with checkOnly says about its pods."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from rankscope import __version__
from rankscope.api.collectors import MODELS, Collectors
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, PodCounts, PodResult
from rankscope.messages import about_pods, about_runs
from rankscope.messages.problems import explained, problem_of
from rankscope.messages.text import Text, join
from rankscope.messages.wording import count
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.run.decisions import selection, status
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.outcomes import holds_no_rank
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Assessment, Readiness
from rankscope.run.decisions.status import StatusFields
from rankscope.storage.manifest import Manifest

FOLDER = "_check"  # no ProfileSession can have this name; each check writes over the last
LONGEST_WAIT_SECONDS = 30.0
UPLOAD_TIMEOUT_SECONDS = 2.0  # how long a sidecar tries its upload
REPORT_TIMEOUT_SECONDS = 15.0
NO_UPLOAD = problem_of(Outcome.UPLOAD_FAILED, about_pods.TRIAL_UPLOAD_LOST())
_UPLOADERS = 3


def harmless(spec: Spec) -> Spec:
    """Without the collectors of an ephemeral agent, whose container could never be removed again."""
    kept = {name: options for name, options in spec.collectors.chosen().items() if not MODELS[name].is_ephemeral}
    return spec.model_copy(update={"collectors": Collectors.model_validate(kept)})


def manifest(namespace: str, run: str) -> Manifest:
    """Of a run with no files. Users try their own keys on it."""
    return Manifest(
        namespace=namespace,
        name=FOLDER,
        run=run,
        phase=Phase.SUCCEEDED,
        message="A check of the bucket.",
        spec={},
        window={},
        versions={"operator": __version__},
        pods=[],
        artifacts=[],
    )


def is_settled(pods: list[Assessment]) -> bool:
    """Whether waiting longer could change nothing."""
    workers = [item for item in pods if not item.pod.may_hold_no_rank]
    return all(item.readiness not in (Readiness.NOT_YET, Readiness.NEARLY) for item in workers)


def uploaders(pods: list[Assessment]) -> list[PlannedPod]:
    """A few whose sidecars answer and have nothing to do, on different nodes."""
    free = [item.pod for item in pods if item.readiness is not Readiness.TAKEN and item.candidate.state]
    return [replace(pod, agent_ids=(str(AgentId(pod.uid)),)) for pod in selection.sample(free, _UPLOADERS)]


def _result(item: Assessment, uploads: Mapping[str, Problem | None]) -> PodResult:
    pod, state = item.pod, item.candidate.state
    problem = uploads.get(pod.uid) or item.problem
    if problem and pod.may_hold_no_rank and holds_no_rank(problem.outcome, is_head=True):
        problem = Problem(Outcome.NO_RANK)
    if problem:
        return status.pod_result(pod.name, pod.node, explained(problem), problem.outcome)
    polling = count(len(state.processes) if state else 0, "polling process")
    return status.pod_result(pod.name, pod.node, join(f"Ready, with {polling}."))


def fields(pods: list[Assessment], uploads: Mapping[str, Problem | None]) -> StatusFields:
    """`uploads` has each pod that tried one, by its UID, and what went wrong."""
    results = [_result(item, uploads) for item in pods]
    return {"pods": PodCounts(matched=len(pods), selected=len(uploads)), "results": status.listed(results)}


def conclude(pods: list[Assessment], uploads: Mapping[str, Problem | None]) -> tuple[Phase, Text]:
    """For a bucket that works."""
    outcomes = [_result(item, uploads).outcome for item in pods]
    problems = Counter(outcome for outcome in outcomes if outcome and outcome.is_problem)
    tally = "".join(f", {number} {outcome}" for outcome, number in problems.most_common())
    ready = f"{outcomes.count(None):,} ready{tally}"
    message = about_runs.CHECKED(pods=len(pods), tally=ready)
    return Phase.PARTIALLY_SUCCEEDED if problems else Phase.SUCCEEDED, message
