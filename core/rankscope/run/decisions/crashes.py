"""Whether a trainer crashed during a run."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rankscope.cluster.fates import Fate, with_its_exit
from rankscope.diagnosis.crashes import EndedRank, explain
from rankscope.records.analysis import Finding
from rankscope.records.protocol import PodReport
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.reports import Ending


def has_a_trainer_ended(endings: Mapping[str, Ending]) -> bool:
    return any(isinstance(report, PodReport) and report.ended for report in endings.values())


def find(plan: RunPlan, endings: Mapping[str, Ending], fates: Mapping[str, Fate], in_pods: bool) -> Finding | None:
    """`endings` and `fates` are by the pod's UID. A pod with no fate has been removed."""
    ended = list(_ended_ranks(plan, endings, fates, in_pods))
    first = min((rank for rank in ended if rank.is_untidy), key=lambda rank: rank.ending.at, default=None)
    return explain(ended, lost=[], is_job_deleted=first is None or first.is_deleted)


def _ended_ranks(
    plan: RunPlan, endings: Mapping[str, Ending], fates: Mapping[str, Fate], in_pods: bool
) -> Iterator[EndedRank]:
    for pod in plan.chosen:
        if isinstance(report := endings.get(pod.uid), PodReport):
            fate, in_container = fates.get(pod.uid, Fate(0)), Counter(ending.container for ending in report.ended)
            for ending in report.ended:
                ending = with_its_exit(ending, fate.exits.get(ending.container), in_container[ending.container] == 1)
                is_deleted = fate.deleted_at is not None and fate.deleted_at <= ending.at
                if not ending.may_be_a_helper:
                    yield EndedRank(ending, pod.name if in_pods else None, pod.node, is_deleted)
