import random
from collections import Counter

import pytest

from rankscope.api.spec import Spec
from rankscope.api.status import ConditionType, Phase, PodResult, Reason
from rankscope.records.protocol import BeginParts, Sign
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.states import actions, events, machine
from rankscope.run.states.events import Failed, Retry
from rankscope.run.states.model import Capturing, Ended, Planning, Resuming, Waiting
from tests.unit.core.run.world import World

SEEDS = 600
LONGEST_RUN_SECONDS = 2 * 3600  # a pod that an earlier run holds is waited for, for an hour
SPECS = {
    "by time": {},
    "by steps": {"window": {"steps": 3}, "baseline": {"name": "old"}},
    "two agents": {"collectors": {"torch": {}, "pyspy": {}}},
    "check only": {"checkOnly": True},
}


def spec_of(**fields):
    return Spec.model_validate({"target": {"workload": {"kind": "Job", "name": "job"}, "timeout": "2m"}, **fields})


@pytest.mark.parametrize("kind", SPECS)
def test_in_any_order_and_with_restarts_a_run_ends_asks_once_and_says_only_what_arrived(kind):
    """The world checks each status against what arrived, at the moment when it is set."""
    phases, visited = Counter(), set()
    for seed in range(SEEDS):
        chance = random.Random(seed)
        world = World(spec_of(**SPECS[kind]), chance.randint(1, 3), chance)
        try:
            for _ in range(chance.randrange(120)):
                world.anything()
            world.settle(LONGEST_RUN_SECONDS)
            assert world.said.has_ended
            assert max(len(agent.asked) for agent in world.agents.values()) <= (0 if kind == "check only" else 1)
        except AssertionError as error:
            error.add_note(f"The seed is {seed}.")
            raise
        phases[world.said.phase] += 1
        visited |= world.visited

    assert min(phases[phase] for phase in Phase if phase.is_final) >= 10, phases
    only_in_a_run = {"Resuming", "Uploading"} if kind != "check only" else set()
    assert visited == {"Waiting", "Planning", "Capturing", "Finalizing", "Ended"} | only_in_a_run


class Fair(random.Random):
    def random(self):
        return 0.5


def calm(until, **fields):
    """A world with no faults, run until the state or the pending call is of this type."""
    world = World(spec_of(**fields), 2, Fair())
    while not isinstance(world.state, until) and not isinstance(world.state.pending, until):
        world.finish_call(0)
    return world


def reason(world):
    return world.said.condition(ConditionType.READY).reason


def test_a_restart_at_each_point_of_a_calm_run_still_captures_every_pod_once():
    for calls in range(30):
        world = World(spec_of(), 2, Fair())
        for _ in range(calls):
            if world.calls:
                world.finish_call(0)
                for agent in world.agents.values():
                    world.work(agent)
        world.restart()
        world.settle(60)
        assert (calls, world.said.phase) == (calls, Phase.SUCCEEDED)
        assert [len(agent.asked) for agent in world.agents.values()] == [1, 1]


def test_a_run_that_only_waits_gives_way_and_one_that_has_begun_does_not():
    for until, ends in (Waiting, True), (Planning, False), (Capturing, False):
        world = calm(until)
        world.tell(events.Withdrawn())
        assert isinstance(world.state, Ended) == ends and not world.said.has_ended


def test_no_agent_hears_of_a_run_whose_session_was_deleted_while_it_was_planned():
    world = calm(actions.FlushStatus)
    world.tell(events.StatusFlushed(is_stored=False))
    assert isinstance(world.state, Ended) and not any(agent.plan for agent in world.agents.values())


def test_a_plan_that_is_stored_too_late_gets_a_later_start():
    world = calm(actions.FlushStatus)
    first = world.said.window.start
    world.now += 4
    world.settle(60)
    assert world.said.phase is Phase.SUCCEEDED and (world.said.window.start - first).total_seconds() > 4


def test_the_pods_are_let_go_while_the_bucket_is_away_and_it_is_given_a_minute():
    world = calm(actions.StoreFiles)
    world.bucket_failure, began = Retry.UNTIL_TIMEOUT, world.now
    world.finish_call(0)
    assert isinstance(world.state, Waiting) and not world.held
    world.settle(90)
    assert reason(world) == Reason.STORAGE_FAILED and world.now - began > 60
    assert {result.outcome for result in world.said.results} == {"NotStarted"}
    assert (
        "Once the bucket is available" in world.said.conditions[1].message
        and "keys" not in world.said.conditions[1].message
    )


def test_a_pod_that_became_ready_is_not_blamed_while_the_bucket_is_away():
    world = calm(actions.StoreFiles)
    world.said = world.said.model_copy(update={"results": [PodResult(pod="p0", outcome="Unreachable")]})
    world.bucket_failure = Retry.UNTIL_TIMEOUT
    while not world.said.conditions or reason(world) != Reason.WAITING_FOR_STORAGE:
        world.finish_call(0)
    assert {(result.outcome, result.message) for result in world.said.results} == {(None, "Ready.")}


def test_a_long_outage_of_the_api_server_does_not_use_up_the_bucket_s_minute():
    world = calm(actions.FindPods)
    world.calls.clear()
    world.tell(Failed(Reason.INVALID_SPEC, "No answer.", Retry.ALWAYS))
    world.now += 90
    world.finish_call(0)
    world.bucket_failure = Retry.UNTIL_TIMEOUT
    for _ in range(6):
        world.finish_call(0)
    world.bucket_failure = None
    world.settle(60)
    assert world.said.phase is Phase.SUCCEEDED


def test_what_an_agent_may_ask_for():
    world = calm(Capturing, collectors={"torch": {}, "pyspy": {}})
    run, sidecar, ephemeral = world.said.run.id, AgentId("p0"), AgentId("p0", AgentKind.EPHEMERAL)
    asked = [
        (sidecar, BeginParts(1, run, "trace")),
        (ephemeral, Sign(1, run, "pyspy/stacks.txt")),
        (ephemeral, Sign(1, run, "trace")),
        (ephemeral, Sign(1, run, "pyspy/stacks.txt", also=["trace"])),
        (sidecar, Sign(1, "another run", "trace")),
        (AgentId("stranger"), Sign(1, run, "trace")),
    ]
    assert [bool(machine.refusal(world.state, *one)) for one in asked] == [False, False, True, True, True, True]

    world.restart()
    assert isinstance(world.state, Resuming) and not machine.refusal(world.state, *asked[0]).final


def test_uploads_that_hang_are_explained_though_no_agent_says_why():
    world = calm(Capturing)
    world.bucket_failure = Retry.UNTIL_TIMEOUT
    end = world.said.window.end.timestamp()
    while reason(world) != Reason.WAITING_FOR_STORAGE:
        world.finish_call(min(range(len(world.calls)), key=lambda at: world.calls[at][0]))
        assert world.now < end + 5
    assert "are failing. The bucket is away." in world.said.conditions[1].message

    world.bucket_failure = None
    world.settle(60)
    assert world.said.phase is Phase.SUCCEEDED
