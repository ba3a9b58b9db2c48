"""A real job's pauses, from the probe to the findings."""

from pathlib import Path

import msgspec
import pytest

from bench.local import torchrun
from rankscope._places import figures_of
from rankscope._probe_evidence import ProcessEvidence
from rankscope.diagnosis._engine import conclude
from rankscope.diagnosis._evidence import Evidence


@pytest.mark.long
def test_a_checkpoint_before_the_window_and_a_collection_in_it(site):
    site.start(*torchrun(2), Path(__file__).with_name("jobs") / "pauses.py")
    site.await_trainers(2, steps=81)
    saving, collecting = map(figures_of, msgspec.convert(site.capture(steps=12).evidence, list[ProcessEvidence]))

    [finding] = conclude(Evidence(by_probes=[saving, collecting])).findings
    assert (finding.rank, finding.reason, finding.where.function) == (0, "Checkpoint", "save_checkpoint")
    assert "every 40 steps" in finding.message
    assert next(place.function for place in collecting.places if place.activity == "gc") == "record_metrics"
