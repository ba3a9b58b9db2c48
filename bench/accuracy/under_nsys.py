"""Run a workload under the real nsys, and store the part of its export that each case took."""

import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from bench.accuracy import cases
from bench.accuracy.plan import Suite, Workload, cases_of
from bench.accuracy.running import OFFLINE, RunningJob
from bench.local import QUIET
from tests import nsight

STEPS = 30  # of a case


def collect(suite: Suite, root: Path, seed: int, only: str = "") -> Iterator[str]:
    for workload, planned in cases_of(suite, seed).items():
        windows = {}
        with TemporaryDirectory() as name:
            folder = Path(name)
            nsight.build_ranges(folder)
            job = RunningJob(folder, suite, workload, lambda: "" if process.poll() is None else "nsys has ended.")
            with subprocess.Popen(_command(folder, suite, workload), stdout=subprocess.DEVNULL) as process:
                try:
                    job.warm_up()
                    for case in (case for case in planned if only in case.name):
                        job.plant(case)
                        seconds, began = job.times(job.alternate()), time.time_ns()
                        job.await_step(job.step + STEPS)
                        answer = case.answer and _without_stacks(case.answer)
                        truth = cases.Truth(
                            workload.name, case.fault.name if case.fault else "healthy", case.size, answer, *seconds
                        )
                        windows[case.name] = truth, began, time.time_ns()
                        yield f"{case.name}: a gain of {truth.gain:.1%}"
                finally:
                    (folder / "stop").touch()
            subprocess.run(
                [folder / "nsys", "export", "-q", "true", "--type=sqlite", "all.nsys-rep"], cwd=folder, check=True
            )
            for name, (truth, *window) in windows.items():
                cases.store(root / name, truth, [], {cases.NSYS_EXPORT: _cut(folder, *window)})


def _without_stacks(answer: cases.Answer) -> cases.Answer:
    """A report has none, so it shows no function, and no reason that only a function tells."""
    return replace(answer, reason=answer.reason if answer.type == "Imbalance" else None, function=None)


def _command(folder: Path, suite: Suite, workload: Workload) -> list[object]:
    variables = OFFLINE | QUIET | {"ACCURACY_FOLDER": folder, "WORLD_SIZE": workload.ranks, "PYTHONPATH": Path.cwd()}
    script = f"""for rank in $(seq 0 {workload.ranks - 1}); do
        RANK=$rank LOCAL_RANK=$rank "$0" -m {suite.package}.{workload.name} & ranks="$ranks $!"
    done
    until [ -e "$ACCURACY_FOLDER/stop" ]; do sleep 0.2; done
    kill $ranks; wait"""
    profile = [
        nsight.alone(folder),
        "profile",
        "--trace=nvtx",
        "--sample=none",
        "--cpuctxsw=none",
        f"--output={folder}/all",
    ]
    return [
        *profile,
        "env",
        *(f"{name}={value}" for name, value in variables.items()),
        "sh",
        "-c",
        script,
        sys.executable,
    ]


def _cut(folder: Path, began_ns: int, ended_ns: int) -> bytes:
    with closing(sqlite3.connect(part := shutil.copy(folder / "all.sqlite", folder / "part.sqlite"))) as export:
        [(origin,)] = export.execute("SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME")
        with export:
            export.execute(
                "DELETE FROM NVTX_EVENTS WHERE start < ? OR coalesce(end > ?, 1)",
                (began_ns - origin, ended_ns - origin),
            )
        export.execute("VACUUM")
    return Path(part).read_bytes()
