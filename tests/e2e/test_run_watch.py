"""`rankscope run --watch`."""

from pathlib import Path

from bench.watch.running import plant, watched


def test_a_signal_is_told_before_the_command_s_own_exit_code_is_passed_on(tmp_path):
    with watched(tmp_path, 2) as run:
        run.await_state("Starting", "Healthy")
        plant(run.control, "read_address_zero", 1)
        assert run.process.wait(90) == 1
        [crash] = [one for one in run.incidents if one["type"] == "Crash"]
    assert (crash["rank"], crash["reason"]) == (1, "Signal") and "SIGSEGV" in crash["verdict"]
    assert crash["verdict"] in run.stderr and Path(crash["url"], "report.html").is_file()


def test_an_exception_is_told_though_another_thread_holds_up_the_exit(tmp_path):
    with watched(tmp_path, 2) as run:
        run.await_state("Starting", "Healthy")
        plant(run.control, "raise_beside_a_thread", 0)
        crash, _ = run.await_incident(lambda one: one["type"] == "Crash")
    assert (crash["rank"], crash["where"]["function"]) == (0, "raise_beside_a_thread")


def test_a_job_that_is_stopped_has_not_crashed(tmp_path):
    with watched(tmp_path, 2) as run:
        run.await_state("Starting", "Healthy")
        run.process.terminate()
        run.process.wait(90)
        assert [one for one in run.incidents if one["type"] == "Crash"] == [] and run.status["jobs"]
