import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
def test_the_gpu_benchmark_runs_on_cpus():
    command = [sys.executable, Path(__file__).parents[2] / "bench/gpu.py", "--device=cpu", "--seconds=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(done.stdout)
    assert results["stepMs"].keys() == {"before", "during", "after", "longest", "peakGrowthMiB"}
    assert results["daemon"]["operators"] > 100
    assert results["stepMs, CUDA graphs"].startswith("not run")
