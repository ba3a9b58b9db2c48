"""The probe in a real PyTorch/XLA job, on CPUs."""

import os
from pathlib import Path

import msgspec
import pytest

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Rank
from rankscope.records.probe_evidence import ProcessEvidence
from rankscope.stacks.places import figures_of
from rankscope.trace.digest import digest

PYTHON = os.environ.get("TORCH_XLA_PYTHON", "")
pytestmark = pytest.mark.skipif(not PYTHON, reason="PyTorch/XLA needs a torch of its own: set TORCH_XLA_PYTHON.")


def test_a_capture_takes_xla_s_profile_and_makes_way_for_the_job_s_own(site):
    variables = {"PJRT_DEVICE": "CPU", "LD_LIBRARY_PATH": str(Path(PYTHON).parents[1] / "lib")}
    job = site.start(Path(__file__).parent / "jobs/torch_xla_loop.py", site.root / "now", python=PYTHON, **variables)
    site.await_trainers(steps=10)
    assert site.capture(automatic=True, steps=5).summaries == []

    captured = site.capture(steps=30)
    figures = list(map(figures_of, msgspec.convert(captured.evidence, list[ProcessEvidence])))
    [summary] = captured.summaries
    finding = conclude(Evidence([Rank(0, digest(summary))], by_probes=figures)).findings[0]
    assert 25 <= len(summary.steps) <= 31 and (finding.type, finding.where.function) == ("InputBound", "get_batch")

    site.await_recording(site.begin(duration="30s"))
    (site.root / "now").touch()
    assert (job.wait(), job.stdout) == (0, "further compiles: 0\n"), job.stderr
    assert list(site.root.glob("now-own/plugins/profile/*/*.xplane.pb"))
