"""Findings claim from one ledger: their shares add up to what the job gains when it is run again with no fault."""

import random

import numpy as np
import pytest

from rankscope.diagnosis import diagnose, replay
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.records.analysis import FindingType
from tests.unit.core.diagnosis.test_diagnosis import job, on

HOST, INPUT = Owner(FindingType.HOST_BOUND), Owner(FindingType.INPUT_BOUND)


def gain(ranks, healthy):
    return 1 - healthy[0].digest.mean.total / ranks[0].digest.mean.total


def together(*faults):
    def extra(rank, step):
        added = [fault(rank, step) for fault in faults]
        return {phase: sum(one.get(phase, 0) for one in added) for one in added for phase in one}

    return extra


def shares(analysis):
    return [(finding.type, finding.rank, pytest.approx(finding.share, abs=0.01)) for finding in analysis.findings]


def test_time_that_has_an_owner_is_not_granted_again():
    ledger = StepLedger({Part.HOST: 30, Part.COMPUTE: 70})
    assert ledger.claim(HOST, {Part.HOST: 20}).share == 0.2
    assert ledger.claim(INPUT, {Part.HOST: 25}) is None
    assert ledger.claim(INPUT, {Part.HOST: 15}).share == 0.1
    assert ledger.claim(INPUT, {Part.HOST: 5}, otherwise=[Part.COMPUTE]).share == 0.05
    assert ledger.lost.share == 0.35


def test_rare_stalls_make_the_mean_step_longer_than_the_window_s():
    ledger = StepLedger({Part.STALLS: 100, Part.HOST: 50, Part.COMPUTE: 50})
    assert ledger.claim(HOST, {Part.STALLS: 100}).share == 0.5
    assert ledger.claim(HOST, {Part.HOST: 0.5 * ledger.window_step_us}).share == 0.25


def test_delays_that_run_side_by_side_add_up_to_the_longest():
    assert replay.split_evenly([10, 50, 10]) == pytest.approx([10 / 3, 40 + 10 / 3, 10 / 3])
    assert replay.split(np.array([[8.0, 0.0], [0.0, 6.0]])).tolist() == [[8, 0], [0, 6]]


def test_two_ranks_that_are_equally_late_cost_the_job_once():
    analysis = diagnose(job(8, on({1, 6}, data_loading=55), noise=0))
    assert shares(analysis) == [("Straggler", 1, 0.204), ("Straggler", 6, 0.204)]
    assert analysis.lost_share == pytest.approx(55 / 135, abs=0.002)
    assert analysis.verdict.startswith(
        "rank 1 (pod pod-0, node node-0) is one of 2 slow ranks that cost 41% of each step, in data loading; "
        "also slow: rank 6."
    )


def test_ranks_that_are_late_in_different_steps_each_keep_their_own_cost():
    analysis = diagnose(
        job(8, lambda rank, step: {"host": 60} if (rank, step % 4) in ((1, 0), (6, 2)) else {}, noise=0)
    )
    assert shares(analysis) == [("Straggler", 1, 15 / 110), ("Straggler", 6, 15 / 110)]


def test_a_slow_node_comes_before_a_loss_that_is_larger_than_each_of_its_ranks_parts():
    analysis = diagnose(job(8, together(on({2, 3}, forward=40), on(range(8), data_loading=28)), noise=0))
    assert shares(analysis) == [("Straggler", 2, 20 / 148), ("InputBound", None, 30 / 148), ("Straggler", 3, 20 / 148)]
    assert analysis.verdict.startswith("node node-1 (ranks 2, 3) costs 27% of each step")


def test_stragglers_that_are_too_many_to_list_count_in_the_job_s_loss():
    analysis = diagnose(job(256, on(set(range(0, 256, 4)), host=40), noise=0))
    assert len(analysis.findings) == 32 and analysis.lost_share == pytest.approx(40 / 120, abs=0.005)


@pytest.mark.parametrize("seed", range(25))
def test_the_shares_of_any_mix_of_faults_add_up_to_the_gain_of_fixing_them_all(seed):
    chance = random.Random(seed)
    turns = [chance.randrange(8) for _ in range(40)]
    faults = [
        on(set(chance.sample(range(8), chance.randint(1, 3))), host=chance.uniform(60, 120)),
        on({chance.randrange(8)}, data_loading=chance.uniform(60, 120)),
        on(range(8), data_loading=chance.uniform(40, 80)),
        on(range(8), host=300),
        lambda rank, step: {"forward": 25, "backward": 50} if rank == turns[step] else {},
    ]
    ranks = job(8, together(*chance.sample(faults, chance.randint(2, 4))), steps=40, noise=0.005, seed=seed)
    analysis, true_gain = diagnose(ranks), gain(ranks, job(8, steps=40, noise=0.005))
    assert sum(finding.share for finding in analysis.findings) == pytest.approx(analysis.lost_share, abs=0.005)
    # A healthy step also has 2 ms of loading and 5 of Python, which those findings count. A small fault may be missed.
    assert true_gain - 0.1 <= analysis.lost_share <= true_gain + 0.03
