"""A real job's pauses, from the probe to the findings."""

from pathlib import Path

import msgspec
import pytest

from bench.local import torchrun
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.probe_evidence import ProcessEvidence
from rankscope.stacks.places import figures_of


@pytest.mark.long
def test_a_checkpoint_before_the_window_and_a_collection_in_it(site):
    site.start(*torchrun(2), Path(__file__).with_name("jobs") / "pauses.py")
    site.await_trainers(2, steps=81)
    saving, collecting = map(figures_of, msgspec.convert(site.capture(steps=12).evidence, list[ProcessEvidence]))

    found = conclude(Evidence(by_probes=[saving, collecting])).findings
    [finding] = [finding for finding in found if finding.rank == 0]
    assert (finding.reason, finding.where.function) == ("Checkpoint", "save_checkpoint")
    assert "every 40 steps" in finding.message
    # Rank 1 mostly waits if the window happens to hold a checkpoint.
    others = [(other.rank, other.reason, other.where.function) for other in found if other is not finding]
    assert others in ([], [(1, "GarbageCollection", "record_metrics")])
    assert next(place.function for place in collecting.places if place.activity == "gc") == "record_metrics"
