"""Rank 1 saves for 300 ms in every fourth step of 80 ms."""

import pytest
from msgspec.structs import replace

from rankscope.diagnosis import diagnose
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import Stalls
from tests.unit.core.diagnosis.test_diagnosis import job
from tests.unit.core.diagnosis.test_samples import rank

GAIN = 75 / 155


def saving(at, steps):
    return job(2, lambda rank, step: {"host": 300} if rank == 1 and step in at else {}, steps=steps, noise=0)


@pytest.mark.parametrize("steps", [13, 15, 16, 18])
@pytest.mark.parametrize("first", [0, 3])
def test_its_cost_is_the_same_wherever_the_window_s_ends_fall(first, steps):
    [finding] = diagnose(saving(range(first, steps, 4), steps)).findings
    assert finding.share == pytest.approx(GAIN, abs=0.005)


@pytest.mark.parametrize("at", [(0, 4, 8), (1, 6, 14)])
def test_saves_that_stop_or_have_no_beat_cost_what_the_window_holds(at):
    [finding] = diagnose(saving(at, 18)).findings
    assert finding.share == pytest.approx(50 / 130, abs=0.005)


def test_the_one_save_that_the_probe_remembers_does_not_make_them_rare():
    remembered = Stalls(Place("save", "train.py", 7, "checkpoint", 0.11), 1, 600_000, 59)
    probes = [rank(0, train=1.0), replace(rank(1, train=1 - GAIN, save=GAIN), stalls=[remembered])]
    probes = [replace(figures, step_us=155_000) for figures in probes]
    [finding] = conclude(Evidence(saving(range(0, 20, 4), 20), by_probes=probes)).findings
    assert (finding.reason, finding.share) == ("Checkpoint", pytest.approx(GAIN, abs=0.005))
