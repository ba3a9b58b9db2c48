"""Hangs by role, a wait for another role, and uneven work."""

import dataclasses

import pytest
from msgspec.structs import replace

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence, OtherRole
from rankscope.diagnosis.hangs import by_role
from rankscope.diagnosis.hangs.findings import numbered
from rankscope.records.frame import Frame, Place
from rankscope.records.hang_state import RankState
from rankscope.records.probe_evidence import StepFigures
from rankscope.records.roles import Exchange, Role
from tests.unit.core.diagnosis.test_diagnosis import job, on

TRAINER, ROLLOUT = Role("trainer", "trainer"), Role("rollout", "rollout")
GATHER = Frame("all_gather", "/site-packages/torch/distributed/distributed_c10d.py", 1)


def state(rank, size, role, function, still=30, **facts):
    frame = Frame(function, "/app/train.py", 7)
    stack = [frame, GATHER] if facts.get("is_waiting") else [frame]
    more = {"place": frame.as_place("other"), "is_on_cpus": True, "step_seconds": 0.1 if role.trains else None}
    return RankState(rank, size, stack=stack, role=role, still_seconds=still, **more, **facts)


@pytest.fixture(params=[(4, 2), (2, 0)], ids=["one world", "two worlds"])
def blamed(request):
    size, first = request.param

    def explain(trainers, rollouts):
        states = [state(rank, size, TRAINER, name, **facts) for rank, (name, facts) in enumerate(trainers)]
        states += [state(first + at, size, ROLLOUT, name, **facts) for at, (name, facts) in enumerate(rollouts)]
        found = by_role.explain(numbered([("pod", None, states)]))
        return [(each.role, each.rank - first * (each.role == "rollout"), each.where.function) for each in found]

    return explain


AWAITS = "gather", {"is_waiting": True, "awaits_input": True}
GENERATES = "answer", {"still": 0, "is_in_its_work": True}


@pytest.mark.parametrize("rollout", [GENERATES, ("poll", {})])
def test_a_stuck_trainer_is_named_and_no_worker(blamed, rollout):
    assert blamed([("learn", {"is_waiting": True}), ("push", {})], [rollout] * 2) == [("trainer", 1, "push")]


@pytest.mark.parametrize("trainer", [AWAITS, ("ask", {"awaits_input": True})])
def test_a_stuck_worker_is_named_and_no_trainer(blamed, trainer):
    stuck = "call_a_tool", {"is_in_its_work": True}
    assert blamed([trainer] * 2, [GENERATES, stuck]) == [("rollout", 1, "call_a_tool")]


def test_a_wait_for_busy_workers_is_no_hang(blamed):
    assert blamed([AWAITS] * 2, [GENERATES] * 2) == []


def figures(rank, **facts):
    return StepFigures(rank, 20, 1e5, 0, 0, **facts)


@pytest.mark.parametrize(("busy_share", "types"), [(0.7, ["RoleBound"]), (0.1, ["CommunicationBound"])])
def test_trainers_wait_for_a_role_only_if_it_works(busy_share, types):
    ranks = job(network=300)
    share = ranks[0].digest.mean.collectives / ranks[0].digest.mean.total
    waits = [figures(rank, wait=Place("main", "train.py", 3, "collective", share)) for rank in range(4)]
    other = OtherRole(ROLLOUT, [figures(4, task=Place("answer", "train.py", 9, "other", 0.6), busy_share=busy_share)])
    found = conclude(Evidence(ranks, by_probes=waits, other_roles=[other])).findings
    assert [finding.type for finding in found] == types and found[0].rank is None
    assert ("waiting for answer()" in found[0].message) == (types == ["RoleBound"])


def of_experts(received, forward=120):
    """Each rank sends 400, and gets its own back."""
    ranks = [replace(rank, node="n") for rank in job(extra=on([2], forward=forward))]
    exchanges = [[Exchange("all_to_all_single", 1, 400, n), Exchange("all_to_all_single", 1, n, 400)] for n in received]
    return Evidence(ranks, by_probes=[figures(rank, exchanges=own) for rank, own in enumerate(exchanges)])


def test_a_hot_expert_is_no_slow_device():
    [hot], [slow] = (conclude(of_experts(received)).findings for received in ([160, 160, 1120, 160], [400] * 4))
    assert "receives 2.8 times its share in all_to_all_single" in hot.message and "router" in hot.next_step
    assert (hot.rank, hot.reason, hot.node) == (2, "UnevenWork", None) and (slow.reason, slow.node) == (None, "n")
    assert hot.share == pytest.approx(0.75 * slow.share, abs=0.01)


def test_ranks_with_an_even_share_are_no_stragglers_beside_a_starved_one():
    received = [400, 400, 80, 720]
    ranks = job(extra=lambda rank, step: {"forward": received[rank]})
    probes = [figures(rank, exchanges=[Exchange("all_to_all_single", 1, 400, n)]) for rank, n in enumerate(received)]
    [hot] = conclude(Evidence(ranks, by_probes=probes)).findings
    assert (hot.rank, hot.reason) == (3, "UnevenWork") and "1.8 times" in hot.message
    assert hot.share == pytest.approx(320e3 / ranks[3].digest.mean.total, abs=0.03)


@pytest.mark.parametrize("received", [[1120, 160, 160, 160], [360, 360, 520, 360]])
def test_a_slow_device_stays_one_beside_a_hot_expert(received):
    assert conclude(of_experts(received, forward=600)).findings[0].reason is None


def test_a_larger_batch_is_no_fault_of_the_router():
    evidence = of_experts([160, 160, 1120, 160])
    mirrored = [replace(own, exchanges=own.exchanges[::-1]) for own in evidence.by_probes]
    [found] = conclude(dataclasses.replace(evidence, by_probes=mirrored)).findings
    assert "sends 2.8 times" in found.message and "router" not in found.next_step
