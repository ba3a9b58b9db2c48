"""What a watched job loses, by what it rests on."""

import pytest

from rankscope.api.status import Status
from rankscope.run.decisions.status import moment
from rankscope.watch.advice import losses_of
from rankscope.watch.loss import reading_of
from tests.unit.core.watch.test_watcher import SIZE, World


def captured(world, share, step=0.5, name="mine", pods=SIZE, job="train", **fields):
    """Somebody's ProfileSession has just ended."""
    finding = {
        "type": "InputBound",
        "share": share,
        "message": "all ranks wait for data",
        "evidence": "",
        "nextStep": "",
    }
    status = {
        "phase": "Succeeded",
        "stepMicros": round(step * 1.2e6),
        "window": {"start": moment(world.now)},
        "pods": {"matched": pods},
        "results": [{"pod": f"{job}-0", "outcome": "Captured"}],
        "findings": [finding, finding | {"type": "Regression"}] if share else [],
    }
    world.watcher.readings = {f"{job}-0": reading_of(name, Status.model_validate(status | fields))}
    return world


def loss(world):
    found = world.status.jobs[0].loss
    return found and (found.basis, pytest.approx(found.share, abs=0.03))


def test_a_healthy_job_has_no_loss_and_a_series_of_its_steps():
    job = World().run(100).run(100, step=0.51).status.jobs[0]
    times, steps = zip(*job.steps.points, strict=True)
    assert job.loss is None and times[-1] - times[0] > 160
    assert all(step == pytest.approx(505_000, rel=0.04) for step in steps[1:-1])


def test_steps_that_are_longer_than_an_interval_leave_no_gap_and_a_hang_does():
    world = World().run(120, step=5)
    assert all(step == pytest.approx(5e6, rel=0.05) for _, step in world.status.jobs[0].steps.points[1:-1])
    assert world.run(300, step=None).status.jobs[0].steps.points[-1][1] is None
    assert loss(world) == ("Steps", 1)


def test_a_slowdown_counts_while_it_lasts_and_also_once_it_is_the_normal():
    world = World(capturesPerDay=0).run(60).run(60, step=1)
    assert loss(world) == ("Steps", 0.5)
    assert loss(world.run(2000, step=1)) == ("Steps", 0.5) and world.seen == [("Slowdown", "BecameNormal")]
    assert loss(world.run(60)) is None


def test_a_rank_that_is_late_from_the_start_counts_with_no_capture():
    assert loss(World(capturesPerDay=0).run(60, late=2)) == ("Arrivals", 0.2)


@pytest.mark.parametrize(("loading", "expected"), [(0.22, ("Arrivals", 0.2)), (0.6, ("Loader", 0.6))])
def test_the_loader_s_waits_hide_a_late_rank_only_if_they_cost_more(loading, expected):
    assert loss(World(capturesPerDay=0).run(60, late=2, pulse=lambda member: {"loading": loading})) == expected


def test_a_capture_overrules_the_loader_s_waits_until_the_job_changes():
    def waiting(member):
        return {"loading": 0.6}

    world = World().run(60, pulse=waiting)
    assert loss(world) == ("Loader", 0.6)
    assert loss(captured(world, 0.4).run(10, pulse=waiting)) == ("Capture", 0.4)
    world.restart()  # and the ProfileSession has been deleted
    assert loss(world.run(60, pulse=waiting)) == ("Capture", 0.4)
    assert loss(world.run(60, step=0.3)) is None


def test_the_job_s_loss_is_the_capture_s_own_figure_and_no_sum_of_its_findings():
    late = {"type": "Straggler", "share": 0.41, "message": "late", "evidence": "", "nextStep": ""}
    assert loss(captured(World().run(60), 0.2, lostShare=0.6).run(10)) == ("Capture", 0.6)
    # An earlier controller stored no such figure, and shares that overlap.
    assert loss(captured(World().run(60), 0.41, findings=[late, late]).run(10)) == ("Capture", 0.41)


def test_a_capture_of_one_pod_says_nothing_of_the_job():
    assert loss(captured(World().run(60), 0.4, pods=1).run(60)) is None


def test_a_clean_capture_does_not_hide_a_later_slowdown():
    world = captured(World(capturesPerDay=0).run(60), 0).run(10)
    assert loss(world) == ("Capture", 0)
    assert loss(world.run(60, step=1)) == ("Steps", 0.5)


def test_the_capture_of_a_slowdown_ends_with_it():
    world = World().run(60).run(30, step=1)
    assert loss(captured(world, 0.45, step=1).answer().run(10, step=1)) == ("Capture", 0.45)
    assert loss(world.run(90)) is None


def test_a_survey_takes_each_job_once_and_one_at_a_time():
    assert (world := World(("a", "b")).run(60)).watcher.take_survey(world.now) is None
    world, taken = World(("a", "b"), survey=True), []
    for second in range(200):
        taken += [(second, one[1].name) for one in [world.run(1).watcher.take_survey(world.now)] if one]
        if second == 120:
            world.restart()
    assert [name for _, name in taken] == ["a", "b"] and taken[1][0] - taken[0][0] >= 20


def test_a_capture_s_message_has_the_whole_loss_where_its_first_finding_is_only_a_part():
    late = {"type": "Straggler", "share": 0.4, "message": "rank 1 costs 40%", "evidence": "", "nextStep": ""}
    found = captured(World().run(60), 0.4, findings=[late, late | {"share": 0.2}], lostShare=0.6).run(10)
    assert found.status.jobs[0].loss.message == "rank 1 costs 40%; with the other findings, 60% is lost"


@pytest.mark.parametrize("fails_over", [False, True])
def test_each_finding_of_a_capture_is_a_loss_of_its_own_in_the_ledger(fails_over):
    late = {"type": "Straggler", "share": 0.3, "rank": 1, "message": "late", "evidence": "", "nextStep": ""}
    line = {"function": "log", "file": "train.py", "line": 7}
    others = [{"type": "GarbageCollection", "share": 0.2}, {"type": "Synchronization", "share": 0.1, "where": line}]
    findings = [late, *(late | {"rank": None, "message": other["type"]} | other for other in others)]
    world = captured(World().run(60), 0.3, findings=findings, lostShare=0.65).run(10)
    if fails_over:
        readings = world.watcher.readings
        world.restart()
        world.watcher.readings = readings
    [job] = world.run(300).watcher.jobs.values()
    losses = job.books.ledger.step_losses
    seconds = sum(one.seconds for one in losses) / 0.65
    shares = {(one.message, one.rank): round(one.seconds / seconds, 2) for one in losses}
    assert seconds > 250
    assert shares == {
        ("late", 1): 0.3,
        ("GarbageCollection", None): 0.2,
        ("Synchronization", None): 0.1,
        ("a capture's smaller losses", None): 0.05,
    }


def finding(kind, share, **fields):
    return {"type": kind, "share": share, "message": kind, "evidence": "", "nextStep": ""} | fields


def booked(world):
    [job] = world.watcher.jobs.values()
    return {(one.message, one.rank): one.seconds for one in job.books.ledger.step_losses}


def test_a_finding_keeps_its_seconds_whatever_the_next_capture_finds():
    first = [finding("InputBound", 0.3), finding("GarbageCollection", 0.2)]
    world = captured(World().run(60), 0.3, findings=first, lostShare=0.5).run(300)
    before = booked(world)
    after = booked(captured(world, 0.2, name="next", findings=first[1:], lostShare=0.2).run(300))
    assert after["InputBound", None] == before["InputBound", None] > 80 and len(after) == 2
    assert after["GarbageCollection", None] == pytest.approx(before["GarbageCollection", None] + 60, abs=8)


def test_a_capture_s_findings_keep_the_last_steps_of_a_slowdown():
    findings = [finding("Straggler", 0.3, rank=1), finding("HostBound", 0.2)]
    world = captured(World().run(60).run(30, step=1), 0.5, step=1, findings=findings, lostShare=0.5).answer()
    found = booked(world.run(170, step=1).run(200))
    assert found == {("Straggler", 1): pytest.approx(60, abs=2), ("HostBound", None): pytest.approx(40, abs=2)}


def test_a_finding_s_loss_has_its_own_next_step():
    world = captured(World().run(60), 0.3, findings=[finding("InputBound", 0.3, nextStep="Add workers.")]).run(200)
    [job] = world.watcher.jobs.values()
    assert losses_of(job.books.ledger, None, None)[0].advice == "Add workers."


def test_two_ranks_that_are_slow_at_one_line_are_two_losses():
    line = {"function": "load", "file": "train.py", "line": 7}
    findings = [finding("Straggler", share, rank=rank, where=line) for rank, share in ((1, 0.3), (2, 0.05))]
    found = booked(captured(World().run(60), 0.3, findings=findings, lostShare=0.35).run(300))
    assert found["Straggler", 1] == pytest.approx(6 * found["Straggler", 2])


def test_a_capture_of_which_only_the_sum_is_left_is_charged_to_no_rank():
    findings = [finding("Straggler", 0.3, rank=1), finding("InputBound", 0.2)]
    world = captured(World().run(60), 0.3, findings=findings, lostShare=0.5).run(10)
    world.restart()
    [(message, rank)] = booked(world.run(300))
    assert rank is None and message == "all that a capture found: Straggler; with the other findings, 50% is lost"


def test_findings_that_overlap_never_add_up_to_more_than_the_capture_s_loss():
    late = {"type": "Straggler", "share": 0.4, "message": "late", "evidence": "", "nextStep": ""}
    world = captured(World().run(60), 0.4, findings=[late | {"rank": rank} for rank in range(3)], lostShare=0.5)
    [reading] = world.watcher.readings.values()
    assert [(part.rank, round(part.share, 2)) for part in reading.parts] == [(0, 0.4), (1, 0.1)]
