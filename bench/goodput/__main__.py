"""tests/loopback.sh python -m bench.goodput [JOB ...] [--google PYTHON]

Runs jobs that start, evaluate, save, crash and resume under `rankscope run --watch`, and compares each part of their
ledgers with their own clocks. It exits with 1 if a part is off by more than the goal.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from bench.goodput.truth import parts_of
from bench.watch.running import moment
from rankscope.records.phases import PARTS
from tests.e2e.launcher import Launcher, torchrun

GOAL_POINTS = 2
HERE = Path(__file__).parent
JOBS = ("plain", "with_lightning", "with_transformers")


def in_points(seconds: dict[str, float]) -> dict[str, float]:
    return {part: 100 * spent / sum(seconds.values()) for part, spent in seconds.items()}


def measure(name: str, folder: Path, google: str | None) -> bool:
    folder.mkdir(parents=True)
    command = [*torchrun(2, "--max-restarts=1")[:-1], HERE / "jobs" / f"{name}.py"]
    variables = {"HF_HUB_OFFLINE": "1", "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    job = Launcher(folder, "job", command, ("--watch",), "out", **variables)
    try:
        assert job.process.wait(900) == 0, job.stderr[-3000:]
    finally:
        job.kill()
    report = json.loads((job.out / "job.json").read_text())
    marks = list(map(json.loads, (folder / "clock.jsonl").read_text().splitlines()))
    life = moment(report["timeSince"]), moment(report["timeUntil"])
    rows = {"its own clock": in_points(parts_of(marks, *life)), "Rankscope": in_points(report["time"])}
    if google:
        told = subprocess.check_output([google, HERE / "by_google.py"], input=json.dumps([marks, *life]), text=True)
        rows["ml-goodput-measurement"] = json.loads(told)
    parts = [part for part in PARTS if any(row.get(part) for row in rows.values())]
    errors = {
        source: max(abs(row.get(part, 0) - rows["its own clock"].get(part, 0)) for part in parts)
        for source, row in rows.items()
    }
    print(f"\n{f'{name}, {life[1] - life[0]:.0f} s':26}", *(f"{part:>13}" for part in (*parts, "worst error")))
    for source, row in rows.items():
        print(f"{source:26}", *(f"{row.get(part, 0):13.1f}" for part in parts), f"{errors[source]:13.1f}", flush=True)
    return errors["Rankscope"] <= GOAL_POINTS


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("jobs", nargs="*", default=JOBS)
parser.add_argument("--google", help="a Python that has ml-goodput-measurement")
parser.add_argument("--keep", help="a folder for the jobs' output")
arguments = parser.parse_args()
with nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as root:
    results = [measure(name, Path(root, name), arguments.google) for name in arguments.jobs]
sys.exit(not all(results))
