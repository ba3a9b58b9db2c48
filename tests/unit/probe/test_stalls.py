"""Stalls that a window would miss: from the probe's samples to a finding."""

import pytest

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.frame import Frame
from rankscope.records.probe_evidence import Load, ProcessEvidence, Stall, StepEnd
from rankscope.stacks.places import figures_of
from rankscope_probe.stalls import StallLog
from rankscope_probe.steps import Source
from tests.unit.core.diagnosis.test_diagnosis import job, on
from tests.unit.core.diagnosis.test_lines import LOADING, MAIN, TORCH, TRAINING, evidence

SAVING = [MAIN, Frame("save_checkpoint", "/app/train.py", 30)]
UPLOADING = [MAIN, Frame("upload", "/app/train.py", 40)]


@pytest.mark.parametrize("seconds", [0.004, 0.1, 2])
def test_a_look_each_second_finds_the_stalls_and_takes_no_stack_otherwise(seconds):
    log, source, now, looked, samples = StallLog(), Source("optimizer", 0, 0), 0, 0, []
    every = round(20 / seconds)
    for step in range(1, 3 * every + every // 2):
        is_stalled = step > 1 and step % every == 1
        now += seconds + 6 * is_stalled
        while looked + 1 < now:
            looked += 1
            log.look(source, looked, lambda at=is_stalled: samples.append(at) or (("save", "train.py", 1),))
        source.calls += 1
        source.times.append(now)
    stalls = log.stalls(looked)
    assert all(samples) and [stall.seconds for stall in stalls] == pytest.approx([6] * 3, abs=0.01)
    assert [stall.step for stall in stalls] == [every, 2 * every, 3 * every]


@pytest.mark.parametrize("factor", [4, 10, 300])
def test_steps_that_have_all_become_long_are_no_stalls(factor):
    log, source, now, looked = StallLog(), Source("optimizer", 0, 0), 0, 0
    for step in range(104):
        now += 0.2 * (factor if step >= 100 else 1)
        while looked + 1 < now:
            looked += 1
            log.look(source, looked, lambda: (("__getitem__", "train.py", 1),))
        source.calls += 1
        source.times.append(now)
    log.look(source, now, tuple)
    assert (log.stalls(now), log.steady_seconds) == ([], pytest.approx(0.2 * factor))


def test_a_process_that_was_frozen_has_not_stalled():
    log, source = StallLog(), Source("optimizer", 0, 0)
    for now in *range(1, 9), 60, 61:
        log.look(source, now - 0.01, lambda: (("anywhere", "train.py", 1),))
        source.calls += 1
        source.times.append(now)
    assert log.stalls(61) == []


def rank(number, stack, steps, last_step=160, window=40):
    ends = [StepEnd(at, 100 + at / 10) for at in range(window)]
    stalls = [Stall(step, 3, 0) for step in steps]
    known = {"frames": stack, "stacks": [list(range(len(stack)))], "last_step": last_step, "usual_seconds": 0.1}
    return figures_of(ProcessEvidence(rank=number, steps=ends, stalls=stalls, **known))


def findings(*probes, ranks=None):
    return conclude(
        Evidence(job(len(probes)) if ranks is None else ranks, by_probes=list(filter(None, probes)))
    ).findings


@pytest.mark.parametrize("waiting", [TRAINING, UPLOADING])
@pytest.mark.parametrize("steps", [(50, 100, 150), (50,)])
def test_a_checkpoint_outside_the_window_has_a_cost_and_those_who_wait_are_not_named(waiting, steps):
    last = steps[-1] + 10
    [finding] = findings(rank(0, waiting, steps, last), rank(1, SAVING, steps, last))
    assert (finding.type, finding.rank, finding.reason, finding.share) == ("Straggler", 1, "Checkpoint", 0.375)
    assert "3.00 s every 50 steps: saving a checkpoint, from save_checkpoint (train.py:30)" in finding.message


@pytest.mark.parametrize(("stack", "kind"), [(SAVING, "HostBound"), (LOADING, "InputBound")])
def test_a_stall_of_all_ranks(stack, kind):
    [finding] = findings(*(rank(number, stack, (50, 100, 150)) for number in range(3)))
    assert (finding.type, finding.rank) == (kind, None)


@pytest.mark.parametrize("steps", [20, 70])
@pytest.mark.parametrize("savers", [{0, 1, 2}, {2}])
@pytest.mark.parametrize("stalled_step", [None, 7])
def test_the_costs_are_the_same_whether_or_not_the_window_holds_a_stall(steps, savers, stalled_step):
    def extra(rank, step):
        late = {"data_loading": 55} if rank == 1 else {}
        return late | ({"host": 3000} if rank in savers and step == stalled_step else {})

    ranks = job(3, extra, steps, noise=0)
    usual_ms = job(3, on({1}, data_loading=55), noise=0)[0].digest.mean.total / 1000
    probes = []
    for number in range(3):
        saves = [*SAVING, Frame("save", f"{TORCH}/serialization.py", 1)]
        parts = [(TRAINING, 50), (saves, 50 * (number in savers and bool(stalled_step))), (LOADING, 30 * (number == 1))]
        sampled = evidence(*parts, rank=number, last_step=310, usual_seconds=usual_ms / 1000)
        sampled.stalls.extend(Stall(step, 3, 1) for step in (100, 200, 300) if number in savers)
        probes.append(figures_of(sampled))
    analysis, mean_ms = conclude(Evidence(ranks, by_probes=probes)), usual_ms + 3000 / 100
    shares = {finding.cause: finding.share for finding in analysis.findings}
    assert shares == pytest.approx({"DataLoading": 55 / mean_ms, "Host": 30 / mean_ms}, abs=0.02)
    assert analysis.lost_share == pytest.approx(85 / mean_ms, abs=0.02)


def test_samples_alone_count_a_stall_in_their_window_once():
    ends = [StepEnd(at, 100 + at / 10 + 3 * (at > 5)) for at in range(21)]
    known = {"frames": SAVING, "stacks": [[0, 1]], "last_step": 160, "usual_seconds": 0.1}
    loads = [Load(end.at - 0.04, end.at) for end in ends[1:]]
    stalls = [Stall(step, 3, 0) for step in (50, 100, 150)]
    probe = figures_of(ProcessEvidence(rank=0, steps=ends, stalls=stalls, loads=loads, **known))
    shares = {finding.type: finding.share for finding in findings(probe, ranks=[])}
    assert shares == pytest.approx({"HostBound": 60 / 160, "InputBound": 40 / 160}, abs=0.01)


def test_a_window_that_falls_into_the_checkpoint_still_names_it():
    assert [one.reason for one in findings(rank(0, SAVING, (100, 150), window=0), ranks=[])] == ["Checkpoint"]


def test_one_hiccup_an_evaluation_and_stalls_that_have_stopped_are_no_finding():
    for stack, steps in (UPLOADING, (150,)), (TRAINING, (50, 100, 150)), (SAVING, (20, 40, 60)):
        assert findings(rank(0, stack, steps), rank(1, TRAINING, ())) == []
