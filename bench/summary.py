"""The speed of a summary beside Holistic Trace Analysis, and its time and memory on traces of up to 2 GB.

Each measurement is a process of its own, pinned to one core, and is of CPU time without the imports. HTA's part is
loading the trace, its temporal breakdown and its overlap. Both read the same gzipped file. They take turns for three
rounds, and the round with the median ratio is shown, since a shared core's speed drifts.
"""

import argparse
import gzip
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.shared import TRACES

FILES = ["a100-ddp.json.gz", "a100-nccl-nanoseconds.json.gz", "two-of-128-ranks/rank-0.json.gz"]
MIN_SECONDS = 2  # of repeats, so that both tools meet the same share of a busy machine's noise
DENSE = {"kernels": "two-of-128-ranks/rank-0.json.gz", "operators": "a100-ddp.json.gz"}


def _cpu_seconds() -> float:
    """With those of ended children, since HTA reads its files in a pool of processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(tool: str, path: str, repeats: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if tool == "hta":
        from hta.trace_analysis import TraceAnalysis

        def work() -> None:
            analysis = TraceAnalysis({0: path}, str(Path(path).parent), include_last_profiler_step=True)
            analysis.get_temporal_breakdown(visualize=False)
            analysis.get_comm_comp_overlap(visualize=False)
    else:
        from rankscope.trace.summarise import summarise

        def work() -> None:
            with open(path, "rb") as file:
                assert summarise(file).steps

    times = []
    while len(times) < repeats or (repeats > 1 and sum(times) < MIN_SECONDS):
        began = _cpu_seconds()
        work()
        times.append(_cpu_seconds() - began)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({"seconds": round(statistics.median(times), 4), "peakMiB": round(int(peak[1]) / 1024)}))


def run(tool: str, path: Path, repeats: int) -> dict[str, float]:
    code = f"from bench.summary import measure; measure({tool!r}, {str(path)!r}, {repeats})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def lengthen(source: Path, target: Path, size: float) -> None:
    """Repeat a real trace's events, each time later and with new correlations, as a longer window would."""
    text = gzip.decompress(source.read_bytes())
    first = text.index(b"[", text.index(b'"traceEvents"')) + 1
    events = text[first : text.rindex(b"}", 0, text.rindex(b"]")) + 1]
    # Raising the leading digits moves a copy by a multiple of 10 s, and its correlations by one of 10**8.
    template = re.sub(rb'("ts": ?)\d{9}', rb"\g<1>@t@", events)
    template = re.sub(rb'("correlation": ?)(\d+)', lambda found: b"%b@c@%08d" % (found[1], int(found[2])), template)
    with target.open("wb") as file:
        file.write(text[:first])
        for copy in range(1, round(size / len(events)) + 1):
            file.write(
                b"," * (copy > 1) + template.replace(b"@t@", b"%d" % (170_000_000 + copy)).replace(b"@c@", b"%d" % copy)
            )
        file.write(b"]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[0.5, 1, 2])
    parser.add_argument("--files", nargs="*", default=FILES, help="the traces to time beside HTA")
    parser.add_argument("--dense-in", nargs="*", choices=DENSE, default=list(DENSE))
    arguments = parser.parse_args()
    if not TRACES.is_dir():
        sys.exit(f"The real traces are not in {TRACES}.")
    for name in arguments.files:
        megabytes = len(gzip.decompress((TRACES / name).read_bytes())) / 1e6
        rounds = [[run(tool, TRACES / name, 2)["seconds"] for tool in ("rankscope", "hta")] for _ in range(3)]
        ours, theirs = sorted(rounds, key=lambda times: times[1] / times[0])[1]
        speeds = {"rankscopeMBps": round(megabytes / ours), "htaMBps": round(megabytes / theirs, 1)}
        print(
            json.dumps({"file": name, "MB": round(megabytes, 1), **speeds, "times": round(theirs / ours, 1)}),
            flush=True,
        )
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.dense_in:
            for gigabytes in arguments.gigabytes:
                lengthen(TRACES / DENSE[kind], long := Path(folder, "long.json"), gigabytes * 1e9)
                size = round(long.stat().st_size / 1e9, 2)
                print(json.dumps({"denseIn": kind, "GB": size, **run("rankscope", long, 1)}), flush=True)


if __name__ == "__main__":
    main()
