from tests.e2e import faults
from tests.e2e.exits import GUARDED, SECONDS, exit_codes
from tests.e2e.tenant import condition, outcomes, trainer_container
from tests.waiting import eventually

SIGSEGV = 139


def test_without_the_guard_torch_crashes(tenant):
    """If this fails, torch has fixed the crash, and docs/safety.md should say from which version."""
    codes, _ = exit_codes(tenant, "bare", "time", [1], {})
    assert codes == [SIGSEGV]


def test_by_time_an_early_exit_cancels_the_capture_and_a_late_one_waits_for_its_trace(tenant):
    codes, status = exit_codes(tenant, "time", "time", [0, 1, SECONDS - 2, SECONDS - 0.1], GUARDED)
    assert codes == [0] * 4
    assert outcomes(status) == {"time-0": "PodGone", "time-1": "PodGone", "time-2": "Captured", "time-3": "Captured"}
    assert "ended inside the window" in condition(status, "Complete")["message"]


def test_by_steps_the_steps_so_far_are_delivered(tenant):
    codes, status = exit_codes(tenant, "steps", "steps", [1, 2], GUARDED)
    assert codes == [0, 0]
    assert (status["phase"], status["ranks"]) == ("Succeeded", 2)


def test_it_guards_torchrun_too_and_records_exact_ranks(tenant):
    tenant.pod("job", trainer_container(ranks=2, env={"PYTHONPATH": "/app"}))  # no annotation: it is on by default here
    eventually(lambda: len(list(tenant.control("job").glob("step-*"))) == 2)
    status = tenant.succeed("ranks")
    traces = [item for item in tenant.manifest(status)["artifacts"] if item["path"].endswith("trace.json.gz")]
    assert [(item["rank"], item["rankSource"]) for item in traces] == [(0, "environment"), (1, "environment")]

    tenant.session("end", window={"duration": "20s", "warmup": "0s", "delay": "1s"})
    faults.await_window(tenant, "end")
    (tenant.control("job") / "stop").touch()
    assert faults.ending(tenant, "job", "trainer") == 0


def test_with_no_guard_a_spawned_loader_worker_whose_epoch_ends_in_the_window_is_spared(tenant):
    tenant.pod("job", trainer_container(ranks=1, env={"SPAWNED_WORKERS": "1"}))
    tenant.await_training("job")
    tenant.session("epoch", window={"duration": "4s", "warmup": "0s", "delay": "1s"})
    faults.await_window(tenant, "epoch")
    collecting = list(tenant.sandbox.volume(tenant.name, "job", "rankscope-c0").glob("*.tmp"))
    assert len(collecting) == 2  # torchrun and its rank
    (tenant.control("job") / "next-epoch").touch()

    assert tenant.await_end("epoch")["phase"] == "Succeeded"
    assert not (tenant.control("job") / "next-epoch").exists()
    tenant.assert_unharmed("job")
