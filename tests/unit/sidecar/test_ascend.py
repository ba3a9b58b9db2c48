import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes import ascend_profile
from tests.fakes.lockstep import timeline
from tests.unit.sidecar.collecting import Collecting
from tests.waiting import eventually

FAKE = Path(__file__).parents[2] / "fakes/torch_npu.py"


@pytest.fixture
def train(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKSCOPE_ASCEND_FOLDERS", f"trainer={folder}")
    monkeypatch.setattr("rankscope_sidecar.collectors.ascend._QUIET_SECONDS", 1.0)
    started = []

    def start(mode=""):
        env = {"PROF_CONFIG_PATH": folder, "FAKE_NPU": mode, "FAKE_NPU_OUTPUT": tmp_path / "parsed"}
        started.append(subprocess.Popen([sys.executable, "-S", FAKE, "4", "5"], env=env, start_new_session=True))
        eventually(Path(folder, "profiler_config.json").exists)

    yield start
    for process in started:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_each_rank_s_folder_is_delivered_whole_and_cleared(train, folder, tmp_path):
    (tmp_path / "parsed").mkdir()
    four, five = (rank / ascend_profile.OUTPUT for rank in ascend_profile.write(tmp_path, timeline(2, steps=3)))
    four.rename(tmp_path / "parsed/4")
    (tmp_path / "parsed/5").mkdir()
    for name in "trace_view.json", "communication.json":  # a trainer's links lead to what only the sidecar may read
        (tmp_path / "parsed/5" / name).symlink_to(five / name)
    train()
    run = Collecting("ascend", {"shapes": True}, steps=3, seconds=60, warmup=2).run()
    assert (run.told, sorted(trainer.rank for trainer in run.result.trainers)) == ("", [4, 5])
    assert sum(name.endswith("_ascend_pt/ASCEND_PROFILER_OUTPUT/analyse.done") for name in run.stored) == 2
    [config] = [json.loads(data)["config"] for name, data in run.stored.items() if name.endswith("info_4.json")]
    assert (config["active"], config["warmup"], config["record_shapes"]) == (3, 1, True)
    made = {
        found["rank"]: found
        for name, data in run.stored.items()
        if name.endswith(".summary.json")
        for found in [json.loads(data)]
    }
    read = {
        rank: (len(found["steps"]), bool(found.get("kernels")), bool(found.get("transports")))
        for rank, found in made.items()
    }
    assert read == {4: (3, True, True), 5: (3, False, False)}
    assert sorted(os.listdir(folder)) == ["log", "profiler_config.json"]


def test_a_timeline_that_cannot_be_read_gives_way_to_the_steps_totals(train, tmp_path):
    (tmp_path / "parsed/4").mkdir(parents=True)
    (tmp_path / "parsed/4/trace_view.json").write_text("")
    train()
    run = Collecting("ascend", steps=2, seconds=60).run()
    assert "poorer file of rank 4. trace_view.json: it is empty" in run.told
    assert sum(name.endswith(".summary.json") for name in run.stored) == 2


def test_a_rank_that_never_finishes_and_data_that_is_never_parsed(train):
    train("stuck-5 never-parses")
    run = Collecting("ascend", {"parseTimeout": "1s"}, steps=1, seconds=6).run()
    assert (run.outcomes, [trainer.rank for trainer in run.result.trainers]) == (["TimedOut"], [4])
    assert "rank 4 is not parsed" in run.told
    assert not any("info_5" in name for name in run.stored)


def test_a_request_that_no_rank_takes_is_withdrawn(train, folder):
    train("old")
    run = Collecting("ascend", steps=1, seconds=2).run()
    assert run.outcomes == ["Empty"] and "startStep" in run.told
    assert json.loads(Path(folder, "profiler_config.json").read_text()) == {"start_step": 0}


def test_a_job_without_torch_npu(train):
    run = Collecting("ascend", steps=1).run()
    assert run.outcomes == ["Empty"] and "imported torch_npu" in run.told


@pytest.mark.parametrize("collector", ["ascend", "nsys"])
def test_a_pod_that_was_not_prepared_is_told_the_annotation(collector):
    run = Collecting(collector, steps=1).run()
    assert run.outcomes == ["NotPrepared"] and f"rankscope.dev/{collector}: enabled" in run.told
