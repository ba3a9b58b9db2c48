"""From what each agent said to what each pod did."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from rankscope.analysis.packing import compressed, without_stacks
from rankscope.records import hang_state
from rankscope.records.protocol import CollectorResult, PodReport, Problem
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.plan import RunPlan

Ending = PodReport | Problem  # an agent's report, or the reason why none will come

_PART_OF = {hang_state.KEY: "torch"}  # evidence with a name of its own, and the collector that gathers it


class _PackedReport(PodReport, frozen=True):
    digests: bytes = b""  # compressed
    stacks: dict[str, str] = {}  # that its results name


def packed(report: PodReport) -> PodReport:
    """For a run to hold."""
    if isinstance(report, _PackedReport):
        return report
    texts = {upload.name: upload.digest for upload in report.uploads if upload.digest}
    results, stacks = list(report.results), dict[str, str]()
    for at, result in enumerate(results):
        if result.collector == hang_state.KEY and result.data:
            states, own = without_stacks(result.data)
            results[at], stacks = replace(result, data=states), stacks | own
    if not (texts or stacks):
        return report
    uploads = [replace(upload, digest=None) for upload in report.uploads]
    fields: dict[str, Any] = asdict(report) | {"uploads": uploads, "results": results}
    return _PackedReport(**fields, digests=compressed(texts), stacks=stacks)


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


def digests(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, bytes]:
    """Compressed, by the pod's name."""
    return {
        pod: report.digests
        for pod, ending in _by_name(plan, endings).items()
        if isinstance(report := packed(ending), _PackedReport)
    }


def collector_data(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, dict[str, str]]:
    """By collector, and then by the pod's name. Only collectors that were asked for are heard."""
    data, asked = defaultdict[str, dict[str, str]](dict), set(plan.spec["collectors"])
    if "xla" in asked:  # where the job has no server, its probes take the profile as they do for torch
        asked.add("torch")
    for pod, report in _by_name(plan, endings).items():
        for result in report.results:
            if result.data and _PART_OF.get(result.collector, result.collector) in asked:
                data[result.collector][pod] = result.data
        if isinstance(report, _PackedReport) and report.stacks and "torch" in asked:
            data[hang_state.STACKS] |= report.stacks
    return dict(data)
