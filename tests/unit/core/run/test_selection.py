from dataclasses import replace

import msgspec
import pytest

from rankscope.cluster.pods import PodStatus
from rankscope.records.protocol import Problem, Process, State
from rankscope.run.decisions import plan
from rankscope.run.decisions.selection import decide, planned_pods
from rankscope_operator.sessions.candidates import candidates_of
from tests.unit.operator.builders import pod, spec

TRAINING = State([Process("trainer", 1)], trainer_age=60)
YOUNG = State([Process("trainer", 1)], trainer_age=2)


def candidate(found, state, **fields):
    [only] = candidates_of([found], now=0)
    return replace(only, state=state, **fields)


def ready(name, **fields):
    return candidate(pod(name, **fields), TRAINING)


@pytest.mark.parametrize(
    ("target", "size", "other", "waited", "had_enough_for", "chosen"),
    [
        ({}, None, None, 0, 0, {"a"}),
        ({}, 2, None, 599, 0, None),
        ({}, 2, None, 600, 0, {"a"}),
        ({"minPods": 1}, 2, None, 0, 0, {"a"}),
        ({}, 2, ready("b"), 0, 0, {"a", "b"}),
        ({}, None, candidate(pod("b"), YOUNG), 100, 100, None),
        ({}, None, candidate(pod("b"), None), 5, 5, None),
        ({}, None, candidate(pod("b"), None), 15, 15, {"a"}),
        ({}, 2, candidate(pod("b"), State()), 100, 0, None),
        ({}, 2, candidate(pod("b", injected=False), None), 3, 0, {"a"}),
        ({}, 1, candidate(pod("head", labels={"ray.io/node-type": "head"}), State()), 0, 0, {"a"}),
        ({}, 2, ready("head", labels={"ray.io/node-type": "head"}), 10, 0, None),
        ({}, None, candidate(pod("b"), None, held_by="ProfileSession other"), 700, 700, None),
        ({}, None, candidate(pod("b"), State(running="earlier")), 20, 20, None),
    ],
)
def test_when_a_run_starts(target, size, other, waited, had_enough_for, chosen):
    selected = decide(spec(**target), size, [ready("a"), *filter(None, [other])], waited, had_enough_for)
    assert (set(selected.chosen) if selected.go else None) == chosen


def test_a_launcher_that_waits_for_its_peers_is_no_trainer():
    launching = pod("a", command=["torchrun", "--nproc_per_node=2", "train.py"])
    assert not decide(spec(), None, [candidate(launching, TRAINING)], 0, 0).go
    ranks = [Process("trainer", pid, is_child=pid > 1) for pid in (1, 2, 3)]
    assert decide(spec(), None, [candidate(launching, State(ranks, trainer_age=60))], 0, 0).chosen == {"a"}


def test_a_pod_that_crashes_is_not_told_to_import_torch():
    down = {"name": "trainer", "state": {"waiting": {}}, "lastState": {"terminated": {"exitCode": 3}}}
    status = msgspec.convert({"phase": "Running", "containerStatuses": [down]}, PodStatus)
    [item] = decide(spec(), None, [candidate(msgspec.structs.replace(pod("a"), status=status), State())], 0, 0).pods
    assert item.problem == Problem("NotRunning", "It crashes: its container trainer ended with exit code 3.")


def test_a_sample_is_spread_over_the_nodes():
    candidates = [ready(f"p{index}", node=f"node-{index // 4}") for index in range(12)]
    members = planned_pods(decide(spec(maxPods=3), 12, candidates, 0, 0), spec(maxPods=3))
    assert sorted(member.node for member in members if not member.excluded_because) == ["node-0", "node-1", "node-2"]
    assert {member.excluded_because.outcome for member in members if member.excluded_because} == {"NotSampled"}


def test_the_lead_follows_the_slowest_poll():
    quick, slow = (State([Process("trainer", 1, poll_seconds=seconds)]) for seconds in (1, 5))
    assert plan.lead(spec().window, [quick], 0.1) == pytest.approx(2 + 2.13, abs=0.01)
    assert plan.lead(spec().window, [quick, slow], 0.1) == pytest.approx(2 + 6.13, abs=0.01)
