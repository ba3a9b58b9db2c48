"""Jobs whose ranks have different roles, or different amounts of work."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from bench.watch.running import Watched, is_explained
from tests.e2e.launcher import torchrun
from tests.e2e.test_launchers import RAY_VARIABLES, on_loopback_only
from tests.waiting import eventually

JOBS = Path(__file__).with_name("rl")


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(command, *flags, **variables):
        runs.append(Watched(tmp_path, "job", command, flags, "out", **variables))
        return runs[-1]

    yield start
    for run in runs:
        run.kill()


def ranks(count, job):
    return [*torchrun(count)[:-1], JOBS / "ranks.py", job]


def verdict_of(run):
    return eventually(lambda: re.search(r"Verdict: (.*)", run.stderr), lambda: run.stderr, seconds=120)[1]


def explained(run, seconds):
    found = eventually(
        lambda: list(filter(is_explained, run.incidents)), lambda: f"{run.status}\n{run.stderr}", seconds
    )
    return found[0]


def test_trainers_that_wait_for_rollouts_are_told_so(start):
    verdict = verdict_of(start(ranks(2, "turns"), "--duration=5s"))
    share = re.search(r"the trainers idle for (\d+)% of their time, waiting for answer\(\)", verdict)
    assert share and 50 <= int(share[1]) <= 85, verdict


@pytest.mark.parametrize(
    "job", ["experts", "experts_functional", pytest.param("experts_compiled", marks=pytest.mark.long)]
)
def test_a_hot_expert_is_told_from_a_slow_device(start, job):
    verdict = verdict_of(start(ranks(2, job), "--steps=8"))
    assert re.match(
        r"rank 1 costs \d+% of each step, because it receives 1.8 times its share in all_to_all_single", verdict
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("job", "blamed"), [("trainer", (1, "trainer", "hand_over")), ("worker", (2, "rollout", "ask_a_tool"))]
)
def test_a_stuck_rank_is_named_with_its_role(start, job, blamed):
    hang = explained(start(ranks(3, f"stuck_{job}"), "--watch"), 150)
    assert (hang["type"], (hang["rank"], hang["role"], hang["where"]["function"])) == ("Hang", blamed)


@pytest.mark.long
def test_a_slow_trainer_that_is_fed_by_recv_is_a_straggler(start):
    straggler = explained(start(ranks(3, "fed_slow"), "--watch"), 150)
    assert (straggler["type"], straggler["rank"], straggler["role"]) == ("Straggler", 1, "trainer")


@pytest.mark.long
def test_a_trainer_that_only_gets_its_input_later_is_no_straggler(start):
    run = start(ranks(3, "fed_late"), "--watch")

    def has_trained_long_enough():
        return any(sum(job.get("time", {}).values()) > 60 for job in (run.status or {}).get("jobs", ()))

    eventually(has_trained_long_enough, lambda: run.stderr, 150)
    assert "Straggler" not in [incident["type"] for incident in run.incidents]


@pytest.mark.long
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_actors_behind_a_queue_are_a_role_and_a_stuck_one_is_named(start, method):
    launcher = torchrun(1)[:-1] if method == "fork" else [sys.executable]  # whose children inherit its RANK
    run = start([*launcher, JOBS / "queued.py", method], "--watch")
    hang = explained(run, 180)
    [job] = run.status["jobs"]
    assert [(role["name"], role["ranks"]) for role in job["roles"]] == [("trainer", 1), ("rollout", 2)]
    assert job["iteration"]["generation"] == pytest.approx(0.75, abs=0.15)
    assert (hang["type"], hang["role"], hang["where"]["function"]) == ("Hang", "rollout", "await_a_tool")


@pytest.mark.long
@on_loopback_only
def test_ray_actors_are_roles_and_a_stuck_one_is_named(start, tmp_path):
    pytest.importorskip("ray")
    # With a file that names the provider, Ray asks no cloud's metadata address for it.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    run = start([sys.executable, JOBS / "actors.py", "45"], "--watch", HOME=str(tmp_path), **RAY_VARIABLES)
    hang = explained(run, 240)
    assert (hang["type"], hang["role"], hang["where"]["function"]) == ("Hang", "Sampler", "await_a_tool")
    [job] = run.status["jobs"]
    assert [(role["name"], role["kind"], role["ranks"]) for role in job["roles"]] == [
        ("Learner", "trainer", 1),
        ("Sampler", "rollout", 2),
    ]
    assert job["iteration"]["generation"] == pytest.approx(0.7, abs=0.15) and "Evaluating" not in job["time"]


@pytest.mark.long
@pytest.mark.skipif("TRL_PYTHONPATH" not in os.environ, reason="TRL_PYTHONPATH names no folder with trl and datasets.")
def test_trl_s_generation_is_part_of_its_training(start):
    variables = {"PYTHONPATH": os.environ["TRL_PYTHONPATH"], "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    run = start([sys.executable, JOBS / "grpo.py", "75"], "--watch", **variables)
    assert run.process.wait(300) == 0, run.stderr
    job, timed = json.loads((run.out / "job.json").read_text()), re.search(r"generation share: (\S+)", run.stdout)
    assert run.incidents == [] and "Evaluating" not in job["time"]
    assert job["iteration"]["generation"] == pytest.approx(float(timed[1]), abs=0.15)
