"""The scale benchmarks, at sizes that show only that they work."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shared import needs_traces


@needs_traces
@pytest.mark.long
def test_a_simulated_job_is_captured_and_its_sidecars_come_back_after_a_restart():
    script = Path(__file__).parents[2] / "bench/scale.py"
    command = [sys.executable, script, "--pods=16", "--json", "--also", "parts", "restart", "gcs"]
    result = json.loads(subprocess.check_output(command, timeout=400))
    assert [result[key] for key in ("pods", "captured", "injected", "stragglerFound")] == [16, 16, 16, True]
    assert result["reconnectTokenReviews"] >= 16
    assert (result["partsCaptured"], result["partsMultipartUploads"]) == (16, 16) and "gcsArmSeconds" in result


@needs_traces
@pytest.mark.long
def test_a_fleet_too_large_to_list_is_watched_through_a_failover_and_a_crash():
    command = [sys.executable, "-m", "bench.fleet", "--pods=520", "--jobs=130", "failover", "crash"]
    ended = subprocess.run(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2], timeout=600, check=False)
    parts = list(map(json.loads, ended.stdout.splitlines()))
    assert [(part["part"], part["isRight"]) for part in parts] == [("failover", True), ("crash", True)]
