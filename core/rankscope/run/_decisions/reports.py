"""From what each agent said to what each pod did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from isal import isal_zlib
from msgspec.structs import asdict, replace

from rankscope import _standstill
from rankscope.protocol import CollectorResult, PodReport, Problem
from rankscope.run._decisions.ids import AgentId
from rankscope.run._decisions.plan import RunPlan
from rankscope.storage.location import artifact_path

Ending = PodReport | Problem  # an agent's report, or the reason why none will come

_PART_OF = {_standstill.KEY: "torch"}  # evidence with a name of its own, and the collector that gathers it


class _PackedReport(PodReport, frozen=True):
    digests: bytes = b""  # by the upload's name, as compressed JSON


def packed(report: PodReport) -> PodReport:
    """For a run to hold. A pod's digests are most of its report, and much like one another."""
    if not (found := {upload.name: upload.digest for upload in report.uploads if upload.digest}):
        return report
    fields: dict[str, Any] = asdict(report) | {"uploads": [replace(upload, digest=None) for upload in report.uploads]}
    return _PackedReport(**fields, digests=isal_zlib.compress(msgspec.json.encode(found), 1))


class Digests(Mapping[str, str]):
    """By the path of each trace in the run. It unpacks one pod's at a time, so read them in order."""

    def __init__(self, plan: RunPlan, endings: Mapping[str, Ending]) -> None:
        self._places = {
            artifact_path(pod, plan.run, upload.name): (report.digests, upload.name)
            for pod, ending in _by_name(plan, endings).items()
            if isinstance(report := packed(ending), _PackedReport)
            for upload in report.uploads
        }
        self._unpack = lru_cache(1)(lambda body: msgspec.json.decode(isal_zlib.decompress(body)))

    def __getitem__(self, path: str) -> str:
        body, name = self._places[path]
        return str(self._unpack(body)[name])

    def __iter__(self) -> Iterator[str]:
        return (path for path, (body, name) in self._places.items() if name in self._unpack(body))

    def __len__(self) -> int:
        return sum(1 for _ in self)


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


def collector_data(plan: RunPlan, endings: Mapping[str, Ending]) -> dict[str, dict[str, str]]:
    """By collector, and then by the pod's name. Only collectors that were asked for are heard."""
    data = defaultdict[str, dict[str, str]](dict)
    for pod, report in _by_name(plan, endings).items():
        for result in report.results:
            if result.data and _PART_OF.get(result.collector, result.collector) in plan.spec["collectors"]:
                data[result.collector][pod] = result.data
    return dict(data)
