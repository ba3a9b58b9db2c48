"""The wrapper, on real processes, and the collector that talks to it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from rankscope.payloads import NSYS_WRAPPER
from tests.fakes import nsys_export
from tests.fakes.lockstep import timeline
from tests.unit.sidecar.collecting import Collecting
from tests.waiting import eventually

FAKE = Path(__file__).parents[2] / "fakes/nsys.py"
TRAINER = """
import os, signal, sys, time
for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: sys.exit(number + 40))
try:
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        print(line, end="", flush=True)
except KeyboardInterrupt:
    sys.exit(42)
sys.exit(7)
"""


@pytest.fixture
def wrap(tmp_path, folder, monkeypatch):
    (tmp_path / "nsys.sh").write_text(NSYS_WRAPPER)
    (tmp_path / "nsys").write_text(f'#!/bin/sh\nexec {sys.executable} -S {FAKE} "$@"\n')
    (tmp_path / "nsys").chmod(0o755)
    monkeypatch.setenv("RANKSCOPE_NSYS_FOLDERS", f"trainer={folder}")
    started, export = [], nsys_export.write(tmp_path / "one.sqlite", timeline(1))

    def start(*command, trace="cuda,nvtx", place=folder, **env):
        process = subprocess.Popen(
            [
                "/bin/sh",
                tmp_path / "nsys.sh",
                "wrap",
                place,
                trace,
                "false",
                *(command or [sys.executable, "-Sc", TRAINER]),
            ],
            env={"PATH": f"{tmp_path}:/usr/bin:/bin", "FAKE_NSYS_EXPORT": export} | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        process.first_line = process.stdout.readline()
        return process

    yield start
    for process in started:
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.stdout.close()


def await_state(folder, state):
    launch = Path(folder, "launch")
    eventually(lambda: launch.exists() and launch.read_text().startswith(state), f"the state {state}")


def assert_trains_to_its_end(process):
    process.stdin.write("step\n")
    process.stdin.close()
    assert process.stdout.readline() == "step\n"
    assert process.wait(60) == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_and_the_exit_code_are_passed_on(wrap, number):
    process = wrap()
    process.send_signal(number)
    assert process.wait(60) == number + 40


def test_a_trainer_that_is_killed_gives_the_usual_code(wrap):
    process = wrap()
    os.kill(int(process.first_line), signal.SIGKILL)
    assert process.wait(60) == 137


def test_arguments_arrive_as_they_are_and_a_restart_forgets_the_last_code(wrap):
    words = ["a b", "", "*", "$HOME", "--trace=x"]
    for code in (3, 0):
        process = wrap(sys.executable, "-Sc", f"import sys; print(sys.argv[1:]); sys.exit({code})", *words)
        assert (process.first_line, process.wait(60)) == (f"{words}\n", code)


@pytest.mark.parametrize(
    ("setup", "outcome", "cause"),
    [({"PATH": "/usr/bin:/bin"}, "NotPrepared", "PATH"), ({"trace": "cudaa"}, "ProfilerFailed", "nsys-trace")],
)
def test_without_a_working_nsys_the_command_runs_unwrapped(wrap, setup, outcome, cause):
    process = wrap(**setup)
    assert int(process.first_line) == process.pid
    run = Collecting("nsys").run()
    assert run.outcomes == [outcome] and cause in run.told
    assert_trains_to_its_end(process)


def test_a_folder_that_cannot_be_written_to_costs_only_nsys(wrap):
    assert_trains_to_its_end(wrap(place="/dev/null/c0"))


def test_the_trainer_outlives_nsys(wrap, folder):
    process = wrap()
    [session] = Path(folder, "wrapper/tmp").iterdir()
    os.kill(json.loads(session.read_text())["pid"], signal.SIGKILL)
    await_state(folder, "died")
    assert Collecting("nsys").run().outcomes == ["ProfilerFailed"]
    assert_trains_to_its_end(process)


@pytest.mark.parametrize(
    ("mode", "leads", "metrics"),
    [
        ("", True, {"gpu-metrics-devices": "all", "nic-metrics": "lf"}),
        ("old", True, {"gpu-metrics-device": "all", "nic-metrics": "true"}),
        ("", False, {}),
        ("unprivileged", True, {}),
    ],
)
def test_metrics_come_from_the_node_s_leader_and_never_cost_the_report(wrap, mode, leads, metrics):
    process = wrap(FAKE_NSYS=mode)
    run = Collecting("nsys", {"gpuMetrics": True, "nicMetrics": True}, leads_node=leads).run()
    start = json.loads(run.stored["pod-0.nsys-rep"])["start"]
    assert {key: value for key, value in start.items() if "metrics" in key} == metrics
    assert ("ERR_NVGPUCTRPERM" in run.told) == (mode == "unprivileged")
    assert_trains_to_its_end(process)


@pytest.mark.parametrize(
    ("variables", "discards"),
    [
        ({"HF_TOKEN": "x"}, "true"),
        ({"HF_TOKEN": "x", "FAKE_NSYS": "old", "RANKSCOPE_NSYS_KEEP_ENVIRONMENT": "1"}, None),
        ({"TOKENIZERS_PARALLELISM": "false", "TOKEN_FILE": "t", "GPG_KEY": "A0", "FAKE_NSYS": "old"}, None),
    ],
)
def test_the_environment_is_discarded_where_nsys_can(wrap, variables, discards):
    wrap(**variables)
    report = json.loads(Collecting("nsys").run().stored["pod-0.nsys-rep"])
    assert report["start"].get("discard-environment") == discards


def test_an_nsys_that_would_store_secrets_is_not_started(wrap):
    process = wrap(FAKE_NSYS="old", HF_TOKEN="hunter2", DB="pg://me:hunter2@db")
    run = Collecting("nsys").run()
    assert (run.outcomes, run.stored) == (["NotPrepared"], {})
    assert "HF_TOKEN" in run.told and "DB" in run.told and "hunter2" not in run.told
    assert_trains_to_its_end(process)


@pytest.mark.parametrize(("variables", "traced"), [({}, None), ({"RANKSCOPE_NSYS_TRACE_FORKS": "1"}, "true")])
def test_forked_children_are_traced_only_on_request(wrap, variables, traced):
    wrap(**variables)
    report = json.loads(Collecting("nsys").run().stored["pod-0.nsys-rep"])
    assert report["launch"].get("trace-fork-before-exec") == traced


@pytest.mark.parametrize("own", [{}, {"TMPDIR": "/a b"}])
def test_the_command_keeps_its_own_temporary_folder(wrap, own):
    process = wrap(sys.executable, "-Sc", "import os; print(os.environ.get('TMPDIR'))", **own)
    assert process.first_line == f"{own.get('TMPDIR')}\n"


def test_a_report_has_a_rank_unless_a_launcher_is_wrapped(wrap):
    wrap(RANK="3", WORLD_SIZE="4")
    alone = Collecting("nsys", {"trace": ["nvtx", "cuda"], "cudaMemoryUsage": False}).run()
    assert (next(iter(alone.stored)), alone.told) == ("pod-0-rank3.nsys-rep", "")
    assert alone.capture.uploads[0].pid == alone.result.trainers[0].pid
    assert [(trainer.rank, trainer.world_size) for trainer in alone.result.trainers] == [(3, 4)]

    many = Collecting("nsys", {"trace": ["osrt"], "cudaMemoryUsage": True}, run="run-2", launcher_levels=1).run()
    assert (next(iter(many.stored)), [trainer.rank for trainer in many.result.trainers]) == ("pod-0.nsys-rep", [None])
    assert "traced cuda,nvtx, not osrt" in many.told and "nsys-cuda-memory-usage: enabled" in many.told


@pytest.mark.parametrize("mode", ["", "old"])
def test_each_process_of_the_report_gets_a_digest(wrap, folder, tmp_path, mode):
    export = nsys_export.write(tmp_path / "two.sqlite", timeline(2), launched_with=["--node-rank=1"])
    wrap(FAKE_NSYS=mode, FAKE_NSYS_EXPORT=export)
    run = Collecting("nsys", launcher_levels=1).run()
    assert [(trainer.pid, trainer.rank) for trainer in run.result.trainers] == [(200, 2), (199, 3)]
    assert [upload.pid for upload in run.capture.uploads if upload.digest] == [200, 199]
    assert any(place.name.endswith(".sqlite") for place in run.capture.spent) and run.told == ""


def test_an_export_that_needs_more_than_the_cap_costs_only_the_verdict(wrap, folder, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_MEMORY_LIMIT", str(512 << 20))
    process = wrap(FAKE_NSYS="hungry")
    run = Collecting("nsys").run()
    assert (run.outcomes, list(run.stored)) == ([], ["pod-0.nsys-rep"])
    assert "could not export it within 384 MiB" in run.told and "MemoryError" in run.told
    assert_trains_to_its_end(process)


def test_no_export_begins_where_the_trainer_has_no_memory_to_spare(wrap, monkeypatch):
    monkeypatch.setattr("rankscope_sidecar.collectors.nsys.memory_cap", lambda: 1 << 50)
    wrap()
    assert "to spare in the trainer's container" in Collecting("nsys").run().told


def test_an_agent_that_dies_in_the_window_and_a_trainer_that_ends_in_it(wrap, folder):
    process = wrap()
    first = Collecting("nsys", seconds=60)

    async def die_in_the_window():
        task = asyncio.create_task(first.collect())
        await asyncio.to_thread(eventually, Path(folder, "rankscope-run-1.started").exists)
        task.cancel()

    asyncio.run(die_in_the_window())
    assert_trains_to_its_end(process)
    resumed = Collecting("nsys", seconds=60, notes=first.capture.notes)
    resumed.capture.terminating.set()
    assert "pod-0.nsys-rep" in resumed.run().stored
    assert "ended in the window" in resumed.told
