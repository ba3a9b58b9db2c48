"""Whether a run can start, and with which pods."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, zip_longest

from msgspec.structs import replace

from rankscope import durations
from rankscope.api.spec import Spec
from rankscope.api.status import Reason
from rankscope.api.target import Target
from rankscope.cluster.workloads import size_includes_the_launcher
from rankscope.messages import about_runs
from rankscope.messages.text import Text, join
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem, Trainer
from rankscope.run.decisions.ids import AgentId, kind_for
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Assessment, Candidate, Readiness, assess
from rankscope.storage.manifest import RankSource

# Once enough pods are ready, the others get this long: they may be a moment behind, or dialling again.
LATECOMER_SECONDS = 15.0
# Pods that can never be ready end the wait, but not before those of a job that is being replaced have had time to go.
HOPELESS_SECONDS = 3.0
_LONGEST_QUEUE_SECONDS = 3600.0  # behind another run


@dataclass(frozen=True)
class Selection:
    """`go` with an empty `chosen` means that the run has failed."""

    go: bool
    reason: Reason
    message: Text
    pods: list[Assessment]
    chosen: frozenset[str] = frozenset()  # UIDs
    enough: bool = False  # True if only latecomers are waited for
    expected_pods: int = 0  # minPods, or the workload's size


def sample(pods: list[PlannedPod], size: int | None) -> list[PlannedPod]:
    """One pod from each node in turn, so that a slow node is not missed. Heads and launchers come last."""
    by_node = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.name):
        by_node[pod.node].append(pod)
    spread = [pod for pod in chain.from_iterable(zip_longest(*by_node.values())) if pod]
    return sorted(spread, key=lambda pod: pod.may_hold_no_rank)[:size]


def longest_wait(spec: Spec, reason: Reason) -> float:
    return durations.seconds(spec.target.timeout) + (_LONGEST_QUEUE_SECONDS if reason is Reason.WAITING_FOR_TURN else 0)


def _counted(target: Target, size: int | None, pods: list[Assessment]) -> list[Assessment]:
    workers = [item for item in pods if not item.pod.may_hold_no_rank]
    return pods if size_includes_the_launcher(target, size, len(workers)) else workers


def _has_placed_its_ranks(pods: list[Assessment]) -> bool:
    """A head or a launcher may leave workers without a rank. Once the job makes steps, those will not get one."""
    has_a_head = any(item.pod.may_hold_no_rank for item in pods)
    ready = (item for item in pods if item.readiness is Readiness.READY)
    return has_a_head and any(process.step for item in ready for process in item.processes)


def decide(
    spec: Spec, size: int | None, candidates: list[Candidate], waited: float, had_enough_for: float
) -> Selection:
    target, timeout = spec.target, durations.seconds(spec.target.timeout)
    collectors, delay = spec.collectors.chosen(), durations.seconds(spec.window.delay)
    pods = [assess(candidate, collectors, delay, waited) for candidate in candidates]
    ready = [item.pod for item in pods if item.readiness is Readiness.READY]
    workers = [item.readiness for item in _counted(target, size, pods)]
    # A head counts when it has a trainer, except towards a workload's size, which leaves heads out.
    have = workers.count(Readiness.READY) if size and not target.min_pods else len(ready)
    expected = target.min_pods or min(size or 0, target.max_pods or size or 0)
    wanted = expected or 1
    enough = have + workers.count(Readiness.NEVER) >= wanted or (not target.min_pods and _has_placed_its_ranks(pods))
    is_nearly_ready = Readiness.NEARLY in (*workers, *(item.readiness for item in pods if item.processes))

    if any(item.readiness is Readiness.TAKEN for item in pods) and waited < longest_wait(spec, Reason.WAITING_FOR_TURN):
        holder = next((candidate.held_by for candidate in candidates if candidate.held_by), "an earlier run")
        return Selection(False, Reason.WAITING_FOR_TURN, about_runs.WAITING_FOR_TURN(holder=holder), pods)
    settled = (
        enough
        and not is_nearly_ready
        and (Readiness.NOT_YET not in workers or (bool(ready) and had_enough_for >= LATECOMER_SECONDS))
        and (have >= wanted or waited >= HOPELESS_SECONDS)
    )
    if not settled and waited < timeout:
        message = about_runs.WAITING_FOR_PODS(target=str(target), found=len(pods), ready=len(ready), wanted=wanted)
        if not pods and size is None and target.workload:
            message = join(message, about_runs.NO_SUCH_WORKLOAD(kind=str(target.workload.kind)))
        if delay >= timeout and is_nearly_ready:
            message = join(message, about_runs.DELAY_OVER_TIMEOUT())
        return Selection(False, Reason.WAITING_FOR_PODS, message, pods, enough=enough and bool(ready))
    if not pods:
        message = about_runs.NO_PODS(target=str(target), timeout=target.timeout)
        return Selection(True, Reason.NO_PODS, message, pods)
    ready = [item.pod for item in pods if item.agents]  # now also those that only some collectors reach
    if not ready:
        return Selection(
            True, Reason.NO_POD_READY, about_runs.NO_POD_READY(target=str(target)), pods, expected_pods=expected
        )
    chosen = frozenset(pod.uid for pod in sample(ready, target.max_pods))
    return Selection(
        True, Reason.CAPTURING, about_runs.CAPTURING(pods=len(chosen)), pods, chosen, expected_pods=expected
    )


def _lacks_probe(item: Assessment) -> bool:
    return not all(process.has_probe for process in item.processes)


def _known_ranks(item: Assessment) -> tuple[Trainer, ...]:
    return tuple(
        Trainer(process.container, process.pid, False, found[0], RankSource.PROCESS_GROUP, found[1])
        for process in item.processes
        if (found := process.group_rank)
    )


def planned_pods(selection: Selection, spec: Spec) -> list[PlannedPod]:
    """Every pod of the target, with the agents that are asked or the reason why none is."""
    chosen = [item for item in selection.pods if item.pod.uid in selection.chosen]
    leaders = {
        item.pod.node: item.pod.uid for item in chosen if AgentId(item.pod.uid) in item.agents and item.holds_a_rank
    }
    sample_is_full = len(chosen) == spec.target.max_pods
    wanted = set(map(kind_for, spec.collectors.chosen()))

    def planned(item: Assessment) -> PlannedPod:
        if item.pod.uid not in selection.chosen:
            return replace(item.pod, excluded_because=Problem(Outcome.NOT_SAMPLED) if sample_is_full else item.problem)
        return replace(
            item.pod,
            agent_ids=tuple(map(str, item.agents)),
            # An agent that is asked tells its own problems.
            partial_problem=item.problem if wanted - {agent.kind for agent in item.agents} else None,
            leads_node=leaders.get(item.pod.node) == item.pod.uid,
            lacks_probe=spec.collectors.torch is not None and _lacks_probe(item),
            known_ranks=_known_ranks(item) if spec.collectors.pyspy else (),
        )

    return list(map(planned, selection.pods))
