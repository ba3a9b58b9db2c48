"""A window by steps holds the job's own iterations, and the same ones on every rank."""

from pathlib import Path

import pytest

from bench.local import torchrun
from tests.ports import free_port
from tests.probe.steering import METHODS

LOOPS = Path(__file__).with_name("jobs") / "loops.py"


def iterations(trace):
    names = [event["name"] for event in trace["traceEvents"] if event.get("name", "").startswith("iteration ")]
    return sorted(int(name.split()[1]) for name in names)


@pytest.mark.parametrize(
    ("shape", "ranks", "source"),
    [
        ("two_optimizers", 2, "optimizer"),
        ("accumulation", 2, "optimizer"),
        pytest.param("in_backward", 2, "optimizer", marks=pytest.mark.long),
        pytest.param("lightning", 2, "optimizer", marks=pytest.mark.long),
        pytest.param("subclass", 1, "optimizer", marks=pytest.mark.long),
        pytest.param("replaced", 1, "optimizer", marks=pytest.mark.long),
        pytest.param("compiled", 1, "optimizer", marks=pytest.mark.long),
        ("only_a_loader", 1, "loader"),
        ("only_collectives", 2, "collectives"),
    ],
)
def test_six_steps_are_the_same_six_iterations_on_every_rank(site, shape, ranks, source):
    launcher = torchrun(ranks) if ranks > 1 and shape != "lightning" else []
    job = site.start(*launcher, LOOPS, shape, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    site.await_trainers(ranks, steps=40)
    for method, options in METHODS.items():
        said = job.stderr
        captured = site.capture(options, steps=6)
        assert (captured.told, captured.methods) == ("", {method})
        assert [(len(one.steps), one.step_mark) for one in captured.summaries] == [(6, "Rankscope.step")] * ranks
        assert [one["stepSource"] for one in captured.evidence] == [source] * ranks
        # The daemon stops on a thread of its own, and may still see the next iteration begin.
        first, *others = (iterations(trace)[:6] for trace in captured.traces)
        assert first == list(range(first[0], first[0] + 6)) and all(other == first for other in others)
        assert job.stderr == said


def test_a_job_with_no_steps_is_captured_by_time(site):
    site.start(LOOPS, "no_steps")
    site.await_trainers(steps=0)
    for method, options in METHODS.items():
        captured = site.capture(options, duration="1s")
        assert (captured.outcomes, captured.methods) == ([], {method})
        assert len(iterations(captured.traces[0])) > 3


def test_a_plan_that_comes_late_blames_the_node_and_not_the_job(site, monkeypatch):
    site.start(LOOPS, "no_steps")
    site.await_trainers(steps=0)
    monkeypatch.setattr("rankscope.run.decisions.plan.lead", lambda *_: -1)
    assert site.capture(duration="5s").outcomes == ["MissedWindow"]


def test_the_default_window_lasts_until_two_whole_steps_fit(site):
    site.start(LOOPS, "accumulation", STEP_SECONDS="4")
    site.await_trainers(steps=1)
    captured = site.capture()
    [evidence], [summary] = captured.evidence, captured.summaries
    assert (captured.told, len(summary.steps)) == ("", 2)
    assert evidence["closed"] - evidence["opened"] >= 8


def test_the_ranks_of_torchrun_run_path_are_no_launchers(site):
    site.start(*torchrun(1), "--run-path", LOOPS, "accumulation")
    site.await_trainers()
    assert len(site.capture(steps=2).summaries[0].steps) == 2
