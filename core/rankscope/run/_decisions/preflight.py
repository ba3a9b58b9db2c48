"""What a ProfileSession with checkOnly says about its pods."""

from collections import Counter
from collections.abc import Mapping

from rankscope.api.status import Phase, PodCounts, PodResult, Reason
from rankscope.cluster.pods import Pod
from rankscope.outcomes import Outcome
from rankscope.protocol import Problem
from rankscope.run._decisions import selection, status
from rankscope.run._decisions.outcomes import holds_no_rank
from rankscope.run._decisions.readiness import Assessment, Readiness
from rankscope.wording import clip, count, redact

_UPLOADERS = 3


def is_settled(pods: list[Assessment]) -> bool:
    """Whether another look could change nothing."""
    workers = [item for item in pods if not item.candidate.pod.may_hold_no_rank]
    return all(item.readiness not in (Readiness.NOT_YET, Readiness.NEARLY) for item in workers)


def uploaders(pods: list[Assessment]) -> list[Pod]:
    """A few whose sidecars answer and have nothing to do, on different nodes."""
    free = [item.candidate for item in pods if item.readiness is not Readiness.TAKEN]
    return selection.sample([candidate.pod for candidate in free if candidate.state], _UPLOADERS)


def _result(item: Assessment, uploads: Mapping[str, Problem | None]) -> PodResult:
    pod, state = item.candidate.pod, item.candidate.state
    problem = uploads.get(pod.metadata.uid) or item.problem
    if problem and pod.may_hold_no_rank and holds_no_rank(problem.outcome, is_head=True):
        problem = Problem(Outcome.NO_RANK)
    if problem:
        message = problem.outcome.explain(clip(redact(problem.detail), 400))
    else:
        message = f"Ready, with {count(len(state.processes) if state else 0, 'polling process')}."
    return PodResult(
        pod=pod.metadata.name, node=pod.spec.node_name, outcome=problem.outcome if problem else None, message=message
    )


def conclude(
    pods: list[Assessment], uploads: Mapping[str, Problem | None]
) -> tuple[Phase, Reason, str, dict[str, object]]:
    """For a bucket that works. `uploads` has each pod that tried one, by its UID, and what went wrong."""
    results = [_result(item, uploads) for item in pods]
    problems = Counter(result.outcome for result in results if result.outcome and result.outcome.is_problem)
    ready = sum(result.outcome is None for result in results)
    tally = "".join(f", {number} {outcome}" for outcome, number in problems.most_common())
    message = f"Nothing was captured, as checkOnly asks. Of {count(len(pods), 'pod')}: {ready:,} ready{tally}."
    fields = {"pods": PodCounts(matched=len(pods), selected=len(uploads)), "results": status.listed(results)}
    return Phase.PARTIALLY_SUCCEEDED if problems else Phase.SUCCEEDED, Reason.CHECKED, message, fields
