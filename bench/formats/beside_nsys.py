"""Each kernel's count and total, or on a CPU each NVTX range's, against `nsys stats` on the same export.

Its time is the CPU time of the reports that hold what a summary does: kernels, copies, calls of CUDA, and ranges.
"""

import csv
import resource
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.formats.timing import ours, worst_difference
from tests import nsight
from tests.fakes import nsys_export
from tests.fakes.lockstep import timeline

MOST_DIFFERENCE = 0.0001
_REPORTS = ("cuda_gpu_kern_sum", "cuda_gpu_mem_time_sum", "cuda_api_sum", "nvtx_sum")
_JOB = """
import ctypes, sys
nvtx = ctypes.PyDLL(sys.argv[1])
for step in range(300):
    nvtx.push(b"step")
    for operator in range(1000):
        nvtx.push(b"aten::op%d, op_id = %d" % (operator % 50, step))
        nvtx.pop()
    nvtx.pop()
"""


def own_files(folder: Path) -> Iterator[Path]:
    profile = [nsight.alone(folder), "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite"]
    job = [sys.executable, "-c", _JOB, nsight.build_ranges(folder)]
    subprocess.run([*profile, f"--output={folder}/nvtx-on-cpus", *job], check=True, capture_output=True)
    yield folder / "nvtx-on-cpus.sqlite"
    yield nsys_export.write(folder / "built-gpu.sqlite", timeline(4, steps=100), size=300)


def _cpu_seconds_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(path: Path, folder: Path) -> dict[str, object]:
    summaries, own_seconds = ours(path)
    copy, nsys, began = shutil.copy(path, folder / "copy.sqlite"), nsight.alone(folder), _cpu_seconds_of_children()
    stats = [nsys, "stats", "--quiet", "--format=csv", f"--report={','.join(_REPORTS)}", "--force-overwrite=true"]
    subprocess.run([*stats, f"--output={folder}/stats", copy], check=True, capture_output=True)
    seconds = _cpu_seconds_of_children() - began
    has_kernels = any(summary.kernels for summary in summaries)
    own, theirs = Counter(), Counter()
    for tally in (tally for summary in summaries for tally in (summary.kernels if has_kernels else summary.operators)):
        own.update({f"{tally.name} us": tally.us, f"{tally.name} count": tally.count})
    with (folder / f"stats_{_REPORTS[0 if has_kernels else -1]}.csv").open() as table:
        for row in csv.DictReader(table):
            name = row["Name"][:300] if has_kernels else row["Range"].removeprefix(":").partition(", op_id")[0]
            if has_kernels or "::" in name:
                theirs.update(
                    {f"{name} us": int(row["Total Time (ns)"]) / 1000, f"{name} count": int(row["Instances"])}
                )
    worst = worst_difference({name: (own[name], theirs[name]) for name in own | theirs})
    times = {"seconds": round(own_seconds, 3), "nsysSeconds": round(seconds, 3)}
    return {"figures": len(theirs), "worst": round(worst, 6), **times, "isRight": worst <= MOST_DIFFERENCE}
