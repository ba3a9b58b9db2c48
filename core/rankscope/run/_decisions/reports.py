"""From what each agent said to what each pod did."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rankscope import _standstill
from rankscope.protocol import CollectorResult, PodReport, Problem
from rankscope.run._decisions.ids import AgentId
from rankscope.run._decisions.plan import RunPlan
from rankscope.storage.location import artifact_path

Ending = PodReport | Problem  # an agent's report, or the reason why none will come

_PART_OF = {_standstill.KEY: "torch"}  # evidence with a name of its own, and the collector that gathers it


def by_pod(
    plan: RunPlan, endings: Mapping[AgentId, Ending], more: Sequence[Mapping[str, Problem]]
) -> dict[str, Ending]:
    """One ending for each pod that has any, by its UID. `more` has problems that no agent reported, by pod name."""
    of_agents = defaultdict(list)
    for agent in sorted(endings):
        of_agents[agent.pod_uid].append(endings[agent])
    merged: dict[str, Ending] = {}
    for pod in plan.chosen:
        if not (found := of_agents.get(pod.uid)):
            continue
        reports = [ending for ending in found if isinstance(ending, PodReport)]
        problems = [ending for ending in found if isinstance(ending, Problem)]
        problems += filter(None, (pod.partial_problem, *(source.get(pod.name) for source in more)))
        if not reports or (len(reports) == 1 and not problems):
            merged[pod.uid] = found[0]
            continue
        merged[pod.uid] = replace(
            reports[0],
            results=[*(result for report in reports for result in report.results), CollectorResult("", problems)],
            uploads=[upload for report in reports for upload in report.uploads],
        )
    return merged


def _by_name(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, PodReport]:
    return {pod.name: report for pod in plan.chosen if isinstance(report := endings.get(pod.uid), PodReport)}


def digests(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, str]:
    """By the path of each trace in the run."""
    return {
        artifact_path(pod, plan.run, upload.name): upload.digest
        for pod, report in _by_name(plan, endings).items()
        for upload in report.uploads
        if upload.digest
    }


def collector_data(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, dict[str, str]]:
    """By collector, and then by the pod's name. Only collectors that were asked for are heard."""
    data = defaultdict[str, dict[str, str]](dict)
    for pod, report in _by_name(plan, endings).items():
        for result in report.results:
            if result.data and _PART_OF.get(result.collector, result.collector) in plan.spec["collectors"]:
                data[result.collector][pod] = result.data
    return dict(data)
