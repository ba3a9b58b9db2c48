"""A job's life over time: bounded, true to its ledger, and whole after a failover."""

import json
import random
from collections import Counter
from contextlib import closing
from itertools import pairwise

import msgspec
import pytest

from rankscope.api.watch import MAX_JOBS, WholeWatch
from rankscope.records.job_history import HISTORY, JobHistory, StepSpan
from rankscope.watch import job_files
from rankscope.watch.ledger import BEGAN, JobEvent, JobLedger, account
from rankscope.watch.placement import MAX_GROUPS
from rankscope.watch.thinning import MAX_SPANS, thinned
from tests.fakes.crowd import Crowd, Job

START = 1.8e9


def stored(crowd, name=HISTORY):
    [body] = [body for key, body in crowd.bucket.items() if key.endswith(f"/{name}")]
    return msgspec.json.decode(body, type=JobHistory) if name == HISTORY else json.loads(body)


def by_part(stretches):
    return dict(sum((Counter(stretch.parts) for stretch in stretches), Counter()))


def test_a_month_of_steps_keeps_its_sums_its_latest_hour_and_the_edge_of_a_slowdown():
    spans, slow_from = [], 500 * 3600
    for at in range(0, 720 * 3600, 300):
        spans = thinned([*spans, StepSpan(at, at + 300, 300, 150 if at >= slow_from else 300, 2)])
    assert len(spans) <= MAX_SPANS and sum(span.seconds for span in spans) == 720 * 3600
    assert {span.mean for span in spans} == {1, 2} and any(span.start == slow_from for span in spans)
    assert spans[-1].end - spans[-4].start <= 3600


@pytest.mark.parametrize("seed", range(5))
def test_the_phases_cover_the_life_and_add_up_to_the_ledger(seed):
    chance, ledger, now = random.Random(seed), JobLedger(START), START
    for _ in range(600):
        start, now = now, now + chance.uniform(1, 60)
        events = [JobEvent(chance.choice(["Training", "Training", "Evaluating", "Starting"]), start, now - 0.5)]
        events += [JobEvent(mark, now, now) for mark in ("Saved", "Failed", BEGAN, "Stepped") if chance.random() < 0.2]
        ledger = account(ledger, events, now)
    assert "Redone" in ledger.seconds and by_part(ledger.stretches) == pytest.approx(ledger.seconds, abs=0.01)
    assert all(first.end == pytest.approx(second.start, abs=0.01) for first, second in pairwise(ledger.stretches))
    assert len(ledger.stretches) <= MAX_SPANS + 2


def test_the_steps_that_a_crash_threw_away_are_redone_where_they_stood():
    events = [JobEvent("Training", 0, 100), JobEvent("Saved", 60, 60), JobEvent("Failed", 100, 100)]
    events += [JobEvent(BEGAN, 105, 105), JobEvent("Starting", 105, 120), JobEvent("Stepped", 120, 120)]
    phases = [(one.start, one.end, *one.parts) for one in account(JobLedger(0), events, 120).stretches]
    assert phases == [(0, 60, "Training"), (60, 100, "Redone"), (100, 105, "Restarting"), (105, 120, "Starting")]


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_late_rank_and_a_hot_gpu_are_where_and_when_they_were(fails_over):
    job = Job("train", 2, 1.0)
    with closing(Crowd([job], START)) as crowd:
        crowd.run(200, 2)
        job.late, job.hot = {11: 0.5}, 11
        crowd.run(100, 2)
        job.late, job.hot = {}, None
        crowd.run(100, 2)
        if fails_over:
            crowd.fail_over()
        history = stored(crowd.run(200, 2))
        gpu_fault = next(one for one in stored(crowd, "job.json")["incidents"] if one["type"] == "DeviceFault")
    late = [span for span in history.lateness if span.ranks]
    assert {(one.rank, one.node) for span in late for one in span.ranks} == {(11, "gpu-1")}
    assert (late[0].start - START, late[-1].end - START) == pytest.approx((200, 300), abs=10)
    hot = [(read.start - START, read.end - START) for read in history.readings if read.celsius == 92]
    assert (hot[0][0], hot[-1][1]) == pytest.approx((200, 300), abs=10)
    assert all(second.start - first.end < 0.01 for first, second in pairwise(history.steps))
    assert history.steps[0].start == pytest.approx(START + 10) and history.steps[-1].end > START + 530
    assert sum(span.seconds for span in history.steps) == pytest.approx(history.steps[-1].end - START - 10, abs=1)
    assert [(group.node, group.ranks) for group in history.groups] == [("gpu-0", [(0, 7)]), ("gpu-1", [(8, 15)])]
    assert gpu_fault["readings"] == {
        "celsius": 92,
        "clockMhz": 540,
        "maxClockMhz": 1980,
        "watts": 310,
        "limitWatts": 700,
    }


def test_no_rank_is_said_to_be_on_time_while_none_is_compared():
    job = Job("train", 2, 1.0, late={11: 0.5})
    with closing(Crowd([job], START)) as crowd:
        history = stored(crowd.run(200, 2).pause("train", "Evaluating", 100).run(300, 2))
    assert all(span.ranks for span in history.lateness if span.start > START + 30)
    assert not any(span.start < START + 250 < span.end for span in history.lateness)


def test_a_large_job_has_few_groups_that_hold_every_rank():
    with closing(Crowd([Job("train", 100)], START)) as crowd:
        groups = stored(crowd.run(60, 10)).groups
    assert len(groups) <= MAX_GROUPS and sum(group.nodes for group in groups) == 100
    assert [rank for group in groups for first, last in group.ranks for rank in range(first, last + 1)] == [*range(800)]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b'{"steps": [[1, 2, 1, 0, 1]]}', b'{"steps": [[1, 9e9, 1, 1, 1]]}']
)
def test_a_damaged_history_is_begun_anew(body):
    assert job_files.read_history(body, START, START + 100) == JobHistory()


def test_a_watch_with_more_jobs_than_its_status_lists_stores_them_all():
    with closing(Crowd([Job(f"job-{at}", 1) for at in range(MAX_JOBS + 5)], START)) as crowd:
        status = crowd.run(60, 10).watch["status"]
        whole = WholeWatch.model_validate(stored(crowd, "watch.json"))
    assert (len(status["jobs"]), status["jobCount"], len(whole.jobs)) == (MAX_JOBS, MAX_JOBS + 5, MAX_JOBS + 5)
    assert all(job.time and job.steps for job in whole.jobs)
