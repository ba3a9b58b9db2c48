"""A schedule's decisions, with the time passed in."""

import random
from datetime import datetime, timedelta

import celpy
import pytest
from cronsim import CronSim, CronSimError

from rankscope.api.cron import MACROS, line_rules
from rankscope.api.schedule import ScheduleConditionType as Kind
from rankscope.api.schedule import TurnResult
from rankscope.diagnosis.comparison import is_usual
from rankscope.names import USUAL_STEPS_ANNOTATION
from rankscope_operator.schedules.cron import timing
from rankscope_operator.schedules.decision import Obstacle, decide
from rankscope_operator.schedules.history import runs_of

SLOWER = {"type": "Regression", "cause": "Compute", "message": "slower", "evidence": "Figures.", "nextStep": "Look."}


def at(time):
    return datetime.fromisoformat(f"2026-{time}Z" if "T" in time else f"2026-06-01T{time}Z")


class World:
    """An hourly schedule created at 00:30, and an API server that does as it is told."""

    def __init__(self, **spec):
        template = {"spec": {"target": {"workload": {"kind": "Job", "name": "train"}}}}
        metadata = {"name": "s", "uid": "u", "generation": 1, "creationTimestamp": at("00:30").isoformat()}
        self.schedule = {"metadata": metadata, "spec": {"schedule": "@hourly", "template": template, **spec}}
        self.sessions = {}

    def tick(self, time, obstacle=None, crash=False):
        decision = decide(self.schedule, runs_of("u", list(self.sessions.values())), at(time), obstacle)
        if session := decision.create:
            name = session["metadata"]["name"]
            assert name not in self.sessions
            self.sessions[name] = session | {"metadata": session["metadata"] | {"uid": name, "generation": 1}}
        if not crash:
            self.schedule["status"] = decision.status.as_json()
            for run in decision.prune:
                del self.sessions[run.name]
        return decision

    def run(self, hour, phase="Succeeded", **status):
        name = self.tick(f"{hour:02}:00").status.active
        measured = {} if phase == "Failed" else {"stepMicros": 1000, "report": "s3://bucket/report.html"}
        self.sessions[name]["status"] = {"observedGeneration": 1, "phase": phase, **measured, **status}
        return name, self.tick(f"{hour:02}:05")

    def edit(self, **spec):
        self.schedule["spec"] |= spec
        self.schedule["metadata"]["generation"] += 1


@pytest.mark.parametrize(
    ("line", "start", "occurrences"),
    [
        ("30 2 * * *", "03-28T23:00", ["03-29T01:00"]),  # 02:30 is skipped, so it is 03:00
        ("30 2 * * *", "10-24T23:00", ["10-25T00:30"]),  # 02:30 comes twice
        ("30 * * * *", "10-24T23:00", ["10-24T23:30", "10-25T00:30", "10-25T01:30", "10-25T02:30"]),
    ],
)
def test_a_change_of_the_clocks_neither_drops_nor_repeats_a_turn(line, start, occurrences):
    awaited, last, taken = None, None, []
    for minute in range(240):
        now = timing(line, "Europe/Berlin", awaited, last, at(start) + timedelta(minutes=minute))
        assert now.missed is None
        awaited, last = now.next, now.due or last
        taken += [now.due] if now.due else []
    assert taken == [at(occurrence) for occurrence in occurrences]


def test_a_turn_runs_once_and_deciding_again_changes_nothing():
    world = World()
    assert world.tick("00:59:59.9").create is None
    started = world.tick("01:00:00.1")
    assert started.create["metadata"]["ownerReferences"][0]["uid"] == "u"
    again = world.tick("01:00:01")
    assert (again.create, again.events, again.status) == (None, [], started.status)


@pytest.mark.parametrize("back", ["01:01", "01:45"])
def test_a_restart_before_the_status_was_written_does_not_run_the_turn_twice(back):
    world = World()
    assert world.tick("01:00", crash=True).create
    decision = world.tick(back)
    assert (decision.create, decision.occurrences) == (None, [TurnResult.STARTED])


def test_a_clock_that_is_set_back_does_not_repeat_a_pruned_turn():
    world = World(failedHistoryLimit=0)
    world.run(1, "Failed")
    assert not world.sessions
    assert world.tick("00:59").create is world.tick("01:00").create is None


@pytest.mark.parametrize(("back", "occurrences"), [("09:03", ["Missed", "Started"]), ("09:30", ["Missed"])])
def test_missed_turns_are_not_made_up(back, occurrences):
    world = World()
    world.tick("00:31")
    assert world.tick(back).occurrences == occurrences
    later = world.tick("09:31")
    assert (later.occurrences, later.status.next_schedule_time, len(world.sessions)) == (
        [],
        at("10:00"),
        len(occurrences) - 1,
    )


def test_a_skipped_turn_says_why_and_is_not_tried_again():
    world = World()
    skipped = world.tick("01:00", Obstacle(TurnResult.JOB_NOT_RUNNING, "Job train has no running pod."))
    assert skipped.events == [("Normal", "JobNotRunning", "Skipped: Job train has no running pod.")]
    assert world.tick("01:01").create is None
    assert world.tick("02:00").create
    assert world.tick("03:00").occurrences == [TurnResult.LAST_RUN_NOT_ENDED]


def test_neither_resuming_nor_a_new_line_owes_a_past_turn():
    world = World(suspend=True)
    assert world.tick("01:00").occurrences == []
    world.edit(suspend=False)
    assert world.tick("01:01").occurrences == []
    world.edit(schedule="2 * * * *")
    assert world.tick("01:03").occurrences == []


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"timeZone": "Mars/Olympus"}, "UnknownTimeZone"),
        ({"timeZone": "Europe"}, "UnknownTimeZone"),
        ({"schedule": "0 0 30 2 *"}, "InvalidSchedule"),
        ({"fromTheFuture": 1}, "InvalidSpec"),
    ],
)
def test_a_stall_is_announced_once(spec, reason):
    world = World(**spec)
    decision = world.tick("01:00")
    assert decision.status.holds(Kind.STALLED) and decision.create is None
    assert [event[:2] for event in decision.events] == [("Warning", reason)]
    assert world.tick("02:00").events == []


def test_a_regression_holds_against_the_last_good_run_until_the_job_is_fast_again():
    world = World(successfulHistoryLimit=1, findingsHistoryLimit=0)
    good, _ = world.run(1)
    for hour in (2, 3):
        slow, decision = world.run(hour, findings=[SLOWER])
        assert world.sessions[slow]["spec"]["baseline"] == {"name": good}
        assert [event[:2] for event in decision.events] == [("Warning", "Regression")]
    failed, decision = world.run(4, "Failed")
    assert decision.status.condition(Kind.REGRESSION).reason == "Compute"
    assert [event[:2] for event in decision.events] == [("Warning", "Failed")]
    assert set(world.sessions) == {good, slow, failed}
    fast, decision = world.run(5)
    assert decision.status.condition(Kind.REGRESSION).status == "False"
    assert (decision.status.baseline, set(world.sessions)) == (fast, {fast, failed})


@pytest.mark.parametrize(
    ("parts", "truth"),
    [([{"code": "BaselineUnusable", "fields": {"name": "earlier"}}], "Unknown"), ([], "False")],
)
def test_a_baseline_that_could_not_be_read_is_no_all_clear(parts, truth):
    world = World()
    world.run(1)
    _, decision = world.run(2, notes=["Any words."], noteParts=[parts])
    assert decision.status.condition(Kind.REGRESSION).status == truth


def test_notes_with_no_codes_give_no_all_clear_but_keep_the_one_of_an_older_controller():
    world = World()
    good, _ = world.run(1)
    compared, _ = world.run(2)
    world.sessions[compared]["status"]["notes"] = ["The traces hold no collectives."]
    assert world.tick("02:10").status.condition(Kind.REGRESSION).status == "False"
    world.run(3, notes=[f"The baseline {good} could not be used: it had too little data."])
    assert world.tick("03:10").status.condition(Kind.REGRESSION).status == "Unknown"


def test_a_new_template_starts_the_comparison_afresh():
    world = World()
    world.run(1)
    world.run(2, findings=[SLOWER])
    world.edit(template={"spec": world.schedule["spec"]["template"]["spec"] | {"runId": "2"}})
    decision = world.tick("03:00")
    assert "baseline" not in decision.create["spec"] and not decision.status.holds(Kind.REGRESSION)


def test_a_session_of_another_owner_is_never_pruned():
    world = World(failedHistoryLimit=0)
    session = world.sessions[world.tick("01:00").status.active]
    session["status"] = {"observedGeneration": 1, "phase": "Failed"}
    session["metadata"]["ownerReferences"][0]["uid"] = "another"
    assert world.tick("01:05").prune == []


def test_the_crds_rules_admit_what_cronsim_reads():
    cel = celpy.Environment()
    programs = [cel.program(cel.compile(item["rule"])) for item in line_rules()]

    def admitted(line):
        return all(program.evaluate({"self": celpy.json_to_cel(line)}) for program in programs)

    def readable(line):
        try:
            return bool(CronSim(line, at("00:00")))
        except CronSimError:
            return False

    terms = "0 07 8 12 13 23 24 31 32 59 60 */5 */0 1,2 1, 1-5/2 5-1 9-10 10-9 12-11 21-19 5-5 dec Mon-FRI sat-sun x"
    lines = [" ".join(["*"] * place + [term] + ["*"] * (4 - place)) for place in range(5) for term in terms.split()]
    assert [line for line in [*lines, "", "* * * *"] if admitted(line) != readable(line)] == []
    assert all(admitted(macro) and readable(line) for macro, line in MACROS.items())


def test_a_run_with_findings_outlasts_the_quiet_ones():
    world = World(successfulHistoryLimit=1, findingsHistoryLimit=1)
    found = [world.run(hour, findings=[SLOWER | {"type": "Straggler"}])[0] for hour in (1, 2)]
    quiet = [world.run(hour)[0] for hour in (3, 4, 5)]
    assert sorted(world.sessions) == [found[1], quiet[2]]


def test_each_run_is_told_the_steps_of_the_good_runs_before_it():
    world = World(successfulHistoryLimit=1)
    for hour, step in enumerate((1000, 1080, 950), 1):
        world.run(hour, stepMicros=step)
    world.run(4, stepMicros=2000, findings=[SLOWER])
    assert world.tick("05:00").create["metadata"]["annotations"][USUAL_STEPS_ANNOTATION] == "950,1080,1000"


def test_a_regression_has_to_stand_out_from_the_earlier_runs():
    dice = random.Random(1)
    runs = [[dice.gauss(1000, 50) for _ in range(6)] for _ in range(200)]
    false = sum(not is_usual(one[turn], one[:turn]) for one in runs for turn in range(1, 6))
    assert false <= 30 and sum(is_usual(1500, one) for one in runs) == 0
    assert not is_usual(1070, [1000, 1002, 998, 1001, 999])
