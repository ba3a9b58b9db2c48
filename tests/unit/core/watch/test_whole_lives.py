"""A job's ledger, its losses and its advice, from its probe's samples to the bucket."""

import json

import pytest

from rankscope.api.watch import JobName
from rankscope.records.frame import Frame
from rankscope.records.gpu import GpuId
from rankscope.storage.store import ReadDenied
from rankscope.watch.advice import losses_of
from rankscope.watch.ledger import JobEvent, JobLedger, StepLoss, account
from rankscope_sidecar.probes.status import Goodbye
from tests.unit.core.watch.lives import (
    COMPILES,
    FORWARD,
    JOB,
    KEEPS,
    LOOKS,
    MODULE,
    SETS_UP,
    START,
    Life,
    of_the_loop,
)

RAISES = Goodbye(exception="RuntimeError", exit_code=1)
ASKS = of_the_loop(5, "fetch")
TOKENISES = of_the_loop(6, "tokenise")


@pytest.fixture
def life(request):
    made = Life(getattr(request, "param", 0))
    yield made
    made.close()


def starts(life, compiling=0):
    return life.does("Starting", 20, SETS_UP).does("Compiling", compiling, COMPILES)


def is_true(report, life, seconds=2.5):
    assert sum(report["time"].values()) == pytest.approx(sum(life.truth.values()), abs=1)
    for part in report["time"].keys() | life.truth.keys():
        assert report["time"].get(part, 0) == pytest.approx(life.truth[part], abs=seconds), (part, report["time"])
    return True


def with_a_crash(life, then=lambda: None):
    starts(life.does("Queued", 15).runs(), 10).trains(200).does("Evaluating", 5, LOOKS, no_grad=True)
    life.trains(200).does("Checkpointing", 8, KEEPS, idle=True).saves(0.01).trains(300)
    then()
    life.ends(RAISES).does("Restarting", 4).starts_a_rank()
    return starts(life, 10).trains(400).saves(8).trains(100).finishes()


@pytest.mark.parametrize("life", range(3), indirect=True)
def test_each_second_has_its_owner_and_each_phase_its_line(life):
    report = with_a_crash(life)
    assert is_true(report, life) and report["time"]["Redone"] == pytest.approx(75, abs=1)
    assert report["goodput"] == pytest.approx(life.truth["Training"] / sum(life.truth.values()), abs=0.01)
    functions = {part: line["function"] for part, line in report["lines"].items()}
    assert functions == {"Starting": "read_index", "Compiling": "main", "Evaluating": "look", "Checkpointing": "keep"}


def test_a_crash_has_its_cost_and_the_losses_are_ranked_in_gpu_hours_and_money(life):
    report = with_a_crash(life)
    [restart], [crash] = report["restarts"], report["incidents"]
    assert restart["incident"] == crash["id"] and restart["seconds"] == pytest.approx(4 + 20 + 10 + 75, abs=2)
    assert restart["gpuHours"] == pytest.approx(restart["seconds"] * 8 / 3600, abs=1e-3)
    parts = [loss["part"] for loss in report["losses"]]
    assert parts[:4] == ["Redone", "Starting", "Compiling", "Checkpointing"] and parts[-1] == "Queued"
    assert report["losses"][0]["money"] == pytest.approx(2 * 8 * 75 / 3600, abs=0.01)
    saving = report["checkpoints"]
    assert (saving["count"], saving["saveSeconds"]) == (2, pytest.approx(8, abs=0.3))
    assert saving["bestIntervalSeconds"] == pytest.approx((2 * 8 * 300) ** 0.5, rel=0.03)


@pytest.mark.parametrize(("save_seconds", "gains"), [(8, "Checkpointing"), (0.01, "Redone")])
def test_the_advised_interval_goes_with_the_loss_that_it_makes_smaller(life, save_seconds, gains):
    starts(life.runs()).trains(100).saves(save_seconds).trains(100).saves(save_seconds).trains(90).ends(RAISES)
    report = starts(life.does("Restarting", 4).starts_a_rank()).trains(100).saves(save_seconds).trains(20).finishes()
    advice = {loss["part"]: loss["advice"] for loss in report["losses"]}
    assert [part for part, text in advice.items() if report["checkpoints"]["advice"] in text] == [gains]
    assert not advice["Redone"].startswith("Save checkpoints more often")
    assert ("saves of under 0.1 s" in advice[gains]) == (save_seconds < 0.1)


@pytest.mark.parametrize("away", [0, 100])
def test_a_failover_loses_no_second_and_no_checkpoint(life, away):
    def fails_over():
        assert life.listed.time
        life.is_controlled = False
        life.trains(4 * away).does("Evaluating", 6, LOOKS, no_grad=True).trains(8).fail_over().trains(100)

    report = with_a_crash(life, fails_over)
    assert is_true(report, life) and report["checkpoints"]["count"] == 2


def test_what_the_bucket_has_is_never_written_over_unread(life):
    def fails_over():
        assert life.listed.time
        life.bucket.is_away = True
        life.fail_over().trains(300).bucket.is_away = False
        life.trains(100)

    assert is_true(with_a_crash(life, fails_over), life)


@pytest.mark.parametrize("down", [30, 5000])
def test_the_ledger_goes_on_with_new_pods_of_another_size(life, down):
    starts(life.runs(gpus=8)).trains(400).saves(2).trains(200).ends().exits(137).does("Restarting", 10)
    life.gets_a_new_pod()._set_member(type(life.member)(life.member.uid, JOB))
    life.does("Restarting", down).gets_a_new_pod().runs(gpus=4)
    report = starts(life).trains(400).finishes()
    assert is_true(report, life) and report["restartCount"] == 1
    assert report["gpuHours"]["Training"] == pytest.approx((100 * 8 + 100 * 4) / 3600, rel=0.02)


def test_a_workload_that_is_made_again_under_its_name_is_another_job(life):
    first = starts(life.runs()).trains(200).finishes()
    life.truth.clear()
    life.bucket.created_at = life.now
    second = starts(life.gets_a_new_pod().does("Queued", 10).runs()).trains(100).finishes()
    assert life.reports == [first, second] and is_true(second, life)


def test_a_held_job_that_is_seen_within_its_first_second_begins_at_its_creation(life):
    life._set_member(type(life.member)("none", JOB))
    life.watcher.without_pods = {JobName(kind="Job", name="train"): "Kueue holds it."}
    life.watcher.look(START + 0.97)
    assert life.does("Queued", 20).listed.time_since.timestamp() == START


def test_a_job_that_a_queue_holds_has_its_time_before_it_has_pods(life):
    life._set_member(type(life.member)("none", JOB))
    life.watcher.without_pods = {JobName(kind="Job", name="train"): "Kueue holds it."}
    life.bucket.created_at, life.truth["Queued"] = START - 500, 500  # before the watch
    assert (life.does("Queued", 2000).listed.state, life.listed.time) == (
        "Queued",
        {"Queued": pytest.approx(2500, abs=2)},
    )
    assert life.reports[-1]["state"] == "Queued"
    life.watcher.without_pods = {}
    assert is_true(starts(life.gets_a_new_pod().does("Queued", 10).runs()).trains(100).finishes(), life)


@pytest.mark.parametrize(
    "dies",
    [
        lambda life: life.saves(3, is_whole=False).ends(),
        lambda life: life.saves(3, is_whole=False).ends(Goodbye(exception="OSError", stack=list(KEEPS))),
        lambda life: life.saves(3).ends(Goodbye(is_on_a_signal=True)),
    ],
    ids=["killed while it saves", "fails to save", "saves on SIGTERM"],
)
def test_only_a_whole_checkpoint_keeps_its_steps(life, dies):
    dies(starts(life.runs()).trains(100).saves(1).trains(200)).does("Restarting", 5).starts_a_rank()
    assert is_true(starts(life).trains(100).finishes(), life)


def test_a_program_that_finishes_keeps_its_steps_and_so_does_a_job_that_is_not_resumed(life):
    starts(life.runs()).trains(100).ends(Goodbye()).does("Other", 5).starts_a_rank()
    starts(life).trains(100).ends(RAISES, is_resumed=False).exits(1).does("after", 20).truth.pop("after")
    assert is_true(life.reports[-1], life) and life.reports[-1]["restartCount"] == 0


def test_a_crash_loop_is_charged_attempt_by_attempt(life):
    life.runs()
    for _ in range(50):
        life.does("Starting", 12, SETS_UP).ends(RAISES).does("Restarting", 6).starts_a_rank()
    report = starts(life).trains(100).finishes()
    assert is_true(report, life) and report["restartCount"] == len(report["restarts"]) == 50


@pytest.mark.parametrize("ago", [0, 0.004, 1.5])
def test_a_rank_that_is_replaced_before_its_end_is_seen_has_still_been_restarted(life, ago):
    life.runs()
    for _ in range(2):
        starts(life).trains(100).ends().starts_a_rank(ago)
    report = starts(life).trains(100).finishes()
    assert is_true(report, life) and report["restartCount"] == 2


def is_killed_and_resumed(life):
    life.trains(100).ends().does("Restarting", 5).starts_a_rank()
    return starts(life).trains(100).finishes()


def averages(life, steps):
    for _ in range(steps):
        life.trains(1).takes_its_state(of_the_loop(12, "average"))
    return life


@pytest.mark.parametrize("no_grad", [False, True])
@pytest.mark.parametrize("seconds", [0.05, 6])
def test_a_state_that_is_taken_and_written_is_a_checkpoint_with_no_word_from_torch(life, seconds, no_grad):
    averages(starts(life.runs()), 200).takes_its_state(KEEPS, is_no_grad=no_grad)
    life.does("Checkpointing", seconds, KEEPS, no_grad, writes=10e6)._unsaved = 0
    report = is_killed_and_resumed(life)
    assert is_true(report, life) and report["checkpoints"]["count"] == 1


@pytest.mark.parametrize(
    "writes",
    [
        lambda life: life.does("Other", 6, KEEPS, writes=10e6),
        lambda life: life.does("Other", 6, KEEPS, no_grad=True, idle=True, writes=10e6),
        lambda life: life.does("Other", 6, of_the_loop(30, "keep", "torch/serialization.py:save"), writes=10e6),
        lambda life: averages(life, 40).does("Other", 6, KEEPS, writes=10e6),
        lambda life: life.takes_its_state(LOOKS).trains(20).does("Other", 6, KEEPS, writes=10e6),
        lambda life: (
            life.takes_its_state(LOOKS)
            .does("Evaluating", 4, of_the_loop(20, "look", MODULE), no_grad=True)
            .does("Evaluating", 4, LOOKS, no_grad=True, writes=10e6)
        ),
    ],
    ids=["a log", "with autograd off", "cached tensors", "beside an average", "after a copy", "predictions"],
)
def test_any_other_large_write_keeps_no_step(life, writes):
    report = is_killed_and_resumed(writes(starts(life.runs()).trains(200)))
    assert is_true(report, life) and not report.get("checkpoints", {}).get("count")


@pytest.mark.parametrize("evaluates", [0, 10])
@pytest.mark.parametrize("waits_first", [False, True])
def test_a_checkpoint_that_waits_with_autograd_off_is_no_evaluation(life, waits_first, evaluates):
    waits = of_the_loop(30, "keep", "store", "upload")
    starts(life.runs()).trains(200)
    for stack in of_the_loop(30, "keep", "look", MODULE), of_the_loop(30, "keep", "look", "score"):
        life.does("Evaluating", evaluates / 2, stack, no_grad=True)
    life.does("Checkpointing", 8 * waits_first, waits, no_grad=True, idle=True)
    life.begins(of_the_loop(30, "keep", "store", "torch/serialization.py:save"), is_save=True, is_no_grad=True)
    life.does("Checkpointing", 8 * (not waits_first), waits, no_grad=True, idle=True)
    assert is_true(life.trains(100).finishes(), life)


@pytest.mark.parametrize("seconds", [0.3, 0.7, 3])
def test_evaluations_that_are_shorter_than_the_time_between_samples(life, seconds):
    starts(life.runs())
    for _ in range(60):
        life.trains(20).does("Evaluating", seconds, LOOKS, no_grad=True)
    assert is_true(life.trains(20).finishes(), life, seconds=0.01 * life.now - 0.01 * START)


def test_an_evaluation_that_is_shorter_than_a_step(life):
    starts(life.runs()).trains(6, seconds=15)
    for _ in range(5):
        life.does("Evaluating", 6, (*LOOKS, *FORWARD[2:]), no_grad=True).trains(4, seconds=15)
    report = life.finishes()
    assert report["time"]["Evaluating"] == pytest.approx(30, abs=3)


def test_a_model_that_runs_with_autograd_off_in_each_step_is_no_evaluation(life):
    starts(life.runs())
    for step in range(300):
        life.does("Training", 0.9 if step % 10 == 9 else 0.3, of_the_loop(8, MODULE, "teacher"), no_grad=True).trains(1)
    assert life.finishes()["time"].get("Evaluating", 0) <= 2


def test_a_pause_that_shows_nothing_is_other_and_has_its_line(life):
    report = (
        starts(life.runs()).trains(100).does("Other", 15, of_the_loop(40, "upload"), idle=True).trains(100).finishes()
    )
    assert is_true(report, life) and report["lines"]["Other"]["function"] == "upload"


def test_a_wait_for_rollouts_is_no_hang_and_a_wait_elsewhere_is_one(life):
    life.runs().does("Starting", 14, ASKS, idle=True).trains(16)
    for seconds in (45, 12, 100, 15):
        life.does("Waiting", seconds, ASKS, idle=True).trains(16)
    assert life.incidents == {} and life.listed.time["Waiting"] == pytest.approx(172, abs=2)
    life.does("Hung", 30, of_the_loop(40, "push"), idle=True)
    assert [incident.type for incident in life.incidents.values()] == ["Hang"]


def test_a_server_that_never_answers_is_a_hang_in_the_end(life):
    life.runs().does("Starting", 14, ASKS, idle=True).trains(16).does("Waiting", 14, ASKS, idle=True).trains(16)
    assert life.does("Hung", 130, ASKS, idle=True).listed.state == "Hung"


def test_a_job_that_waits_for_a_server_in_every_step(life):
    asks = (*ASKS, Frame("getresponse", "/usr/lib/python3.11/http/client.py", 1))
    life.runs().does("Starting", 6, asks, idle=True).trains(1, seconds=2)
    for _ in range(40):
        life.does("Waiting", 6, asks, idle=True).trains(1, seconds=2)
    assert is_true(life.finishes(), life, seconds=10)


@pytest.mark.parametrize("life", range(3), indirect=True)
def test_a_line_that_is_slow_from_the_first_step_is_told_within_two_minutes_and_after_the_end(life):
    loss = starts(life.runs()).trains(450, 0.05, also=(TOKENISES, 0.15)).listed.loss
    assert (loss.basis, loss.where.function, loss.share) == ("Samples", "tokenise", pytest.approx(0.75, abs=0.12))
    assert "(loses " in life.status.summary
    report = life.finishes()
    assert report["loss"]["where"] == report["losses"][0]["where"] and report["losses"][0]["part"] == "Training"
    assert report["losses"][0]["seconds"] == pytest.approx(450 * 0.15, rel=0.15)


@pytest.mark.parametrize(("has_work", "is_a_loss"), [(True, False), (None, False), (False, True)])
def test_a_line_costs_nothing_while_the_device_has_work(life, has_work, is_a_loss):
    life.gpu = GpuId(0)
    assert bool(starts(life.runs()).trains(450, 0.05, also=(TOKENISES, 0.15, has_work)).listed.loss) == is_a_loss


def test_a_slowdown_has_its_line_with_no_capture(life):
    starts(life.runs()).trains(600, 0.1, also=(TOKENISES, 0.1)).trains(200, 0.1, also=(of_the_loop(7, "augment"), 0.4))
    [slowdown] = life.incidents.values()
    assert (slowdown.type, slowdown.where.function) == ("Slowdown", "augment") and "against none" in slowdown.verdict
    assert life.listed.loss.where.function == "augment"


def test_the_weeks_add_up_to_the_whole():
    life = Life(every=600)
    report = life.runs().trains(6 * 24 * 4, seconds=600).finishes()
    life.close()
    assert list(report["weeks"]) == ["2027-W02", "2027-W03"]
    assert sum(report["weeks"]["2027-W02"]["time"].values()) == pytest.approx((2 * 24 + 16) * 3600)
    assert sum(sum(week["time"].values()) for week in report["weeks"].values()) == pytest.approx(
        life.now - START, abs=30
    )


def test_a_restart_in_an_old_container_with_long_steps(life):
    starts(life.runs()).trains(80, seconds=30).ends(RAISES).does("Restarting", 180).starts_a_rank()
    assert is_true(starts(life).trains(5, seconds=30).finishes(), life)


def test_a_bucket_that_is_away_for_hours_costs_the_ledger_nothing():
    life = Life(every=10)
    life.bucket.is_away, life.bucket.created_at, life.truth["Queued"] = True, START - 30, 30
    starts(life.runs()).trains(720, seconds=10).bucket.is_away = False
    assert is_true(life.trains(40, seconds=10).finishes(), life, seconds=10)
    life.close()


def test_a_watch_that_is_made_again_goes_on_from_the_bucket_and_does_not_guess_at_the_gap():
    life = Life(every=10)
    starts(life.runs()).trains(500, seconds=10).is_controlled = False
    life.trains(500, seconds=10).forgets_steps_before(life.now - 900)
    life.bucket.is_away = True
    life.fail_over().trains(20, seconds=10).bucket.is_away = False
    time = life.trains(20, seconds=10).finishes()["time"]
    life.close()
    assert time == pytest.approx({"Starting": 20, "Training": 6100, "Other": 4300}, abs=250)


@pytest.mark.parametrize("steps_before", [0, 5])
def test_a_failover_during_a_restart_loses_nothing(life, steps_before):
    starts(life.runs()).trains(150, 2).saves(5).trains(100, 2).ends(RAISES).exits(1)
    life.gets_a_new_pod().does("Restarting", 30)
    if steps_before:
        starts(life.runs()).trains(steps_before, 2)
    assert life.listed.time
    life.fail_over()
    if not steps_before:
        starts(life.does("Restarting", 30).runs())
    report = life.trains(50, 2).finishes()
    assert is_true(report, life, seconds=4) and len(report["restarts"]) == 1


def test_a_ledger_that_may_not_be_read_is_not_written_over(life):
    async def denied(*_):
        raise ReadDenied("no")

    life.bucket.read_job = denied
    assert starts(life.runs()).trains(200).listed.url
    stored = dict(life.bucket.files)
    assert life.fail_over().trains(200).bucket.files == stored


@pytest.mark.parametrize(
    "damage", [{"until": 1e12}, {"since": 0}, {"weeks": {"": {"Training": [1e9, 0]}}}, {"saves": "x"}]
)
def test_a_damaged_ledger_in_the_bucket_gives_way_to_the_status(life, damage):
    assert starts(life.runs()).trains(200).listed.time
    [key] = [key for key in life.bucket.files if key[1] == "job.json"]
    [stored] = life.reports
    life.bucket.files[key] = json.dumps(stored | {"ledger": stored["ledger"] | damage}).encode()
    assert is_true(life.fail_over().trains(200).finishes(), life)


def test_the_files_of_one_checkpoint_count_once_and_a_stop_that_loses_nothing_gets_no_advice(life):
    starts(life.runs())
    for _ in range(3):
        life.trains(100).saves(1).trains(2).saves(1)
    life.ends(Goodbye(is_on_a_signal=True)).does("Restarting", 5).starts_a_rank()
    report = starts(life).trains(40).finishes()
    assert (report["restartCount"], report["checkpoints"]["count"]) == (1, 3) and "advice" not in report["checkpoints"]


@pytest.mark.parametrize("after", [0, 400])
def test_a_slowdown_is_one_loss_that_costs_only_the_steps_that_it_slowed(life, after):
    starts(life.runs()).trains(2000).trains(200, also=(TOKENISES, 0.5)).trains(after)
    [loss] = [loss for loss in life.finishes()["losses"] if loss["part"] == "Training"]
    assert (loss["seconds"], loss["where"]["function"]) == (pytest.approx(100, rel=0.1), "tokenise")


@pytest.mark.parametrize("runner", ["asyncio/base_events.py:run_until_complete", "grpc/_server.py:_call_behavior"])
def test_what_runs_the_job_s_loop_is_nothing_that_it_waits_for(life, runner):
    prepares = (*of_the_loop(1, runner), *TOKENISES[1:])
    life.runs().trains(20, 0.5, also=(prepares, 2.5))
    assert "Waiting" not in life.finishes()["time"]


def test_a_hang_that_the_job_comes_back_from_was_still_one(life):
    starts(life.runs()).trains(200).does("Hung", 100, of_the_loop(40, "push"), idle=True)
    report = life.trains(100).finishes()
    assert is_true(report, life) and report["incidents"][0]["resolution"] == "Withdrawn"


def test_a_checkpoint_that_a_capture_finds_in_the_step_is_listed_once():
    saves, logs = Frame("save", "/app/train.py", 23), Frame("log", "/app/train.py", 17)
    events = [JobEvent("Checkpointing", 50, 53, saves), JobEvent("Other", 60, 62, logs), JobEvent("Training", 0, 100)]
    found = [
        StepLoss(line.function, line, 0, share, 0, finding=line.function)
        for line, share in ((saves, 0.03), (logs, 0.2))
    ]
    losses = losses_of(account(JobLedger(0), events, 100, losses={0: found}), None, None)
    assert [(loss.part, loss.where.line) for loss in losses] == [("Training", 17), ("Checkpointing", 23), ("Other", 17)]


def test_to_import_the_compiler_is_not_to_compile(life):
    imports = of_the_loop(1, "torch/_dynamo/__init__.py:<module>", "torch/_dynamo/convert_frame.py:Tracker")
    assert is_true(life.runs().does("Starting", 20, imports).trains(100).finishes(), life)


def test_the_model_s_own_work_in_a_pause_is_no_wait(life):
    life.runs().does("Starting", 4, ASKS, idle=True).trains(8)
    for _ in range(100):
        life.does("Training", 0.4, of_the_loop(50, MODULE)).does("Waiting", 2, ASKS, idle=True).trains(4, 0.1)
    assert is_true(life.finishes(), life, seconds=10)
