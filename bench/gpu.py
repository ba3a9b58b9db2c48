"""Whether the probe does on a GPU what it does on CPUs, and what a capture costs there: python bench/gpu.py

It also plants each reason of an Inefficiency but Throttled, and checks that it is named. It needs one GPU, torch, and
the extra `run`, but no cluster. It prints JSON, and exits with 1 if a check fails. With --device cpu, the checks that
only a GPU can answer are reported as not run.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.cgroup import status_bytes
from bench.local import PYTHON, Site, torchrun
from rankscope.diagnosis import diagnose
from rankscope.records.analysis import Rank
from rankscope.trace.digest import digest

JOB = Path(__file__).with_name("gpu_job.py")
FAULTY_JOB = Path(__file__).with_name("gpu_faults.py")
REASONS = [
    "Synchronization", "PageableCopy", "AllocatorChurn", "UnfusedOptimizer", "UnfusedAttention", "NoTensorCores",
    "SmallMessages",
]  # fmt: skip
METHODS = {"daemon": {}, "torch.profiler": {"method": "profiler"}}
NOT_RUN = "not run: it needs a GPU"


def tell(site, statements):
    (draft := site.root / "draft").write_text(statements)
    draft.rename(site.root / "orders")


def start(site, device, *launcher, ranks=1, **variables):
    job = site.start(*launcher, JOB, site.root / "orders", DEVICE=device, **variables)
    site.await_trainers(ranks, steps=30)
    return job


def events_of(trace, category):
    return [event["name"] for event in trace["traceEvents"] if event.get("cat") == category]


def check_a_method(site, device, method):
    """A late start records the work, and a fork and an exit inside a window are harmless."""
    job = start(site, device)
    captured = site.capture(METHODS[method], steps=5)
    assert (captured.told, captured.methods) == ("", {method}), (captured.told, captured.methods)
    [trace], [summary] = captured.traces, captured.summaries
    work = events_of(trace, "kernel" if device == "cuda" else "cpu_op")
    assert work and len(summary.steps) == 5, f"{len(work)} events in {len(summary.steps)} steps"

    site.await_recording(site.begin(METHODS[method], duration="20s"))
    tell(site, "fork()")
    job.await_text("child")
    tell(site, "sys.exit(7)")
    assert (job.wait(30), "child 3" in job.stdout) == (7, True), job.stderr[-500:]
    return {"kernels" if device == "cuda" else "operators": len(work), "stderr": job.stderr[-300:]}


def check_visible_devices(site, device):
    """The early start is tried too, to show what the late one prevents."""
    if device != "cuda":
        return NOT_RUN
    code = "import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''; print(torch._C._cuda_getDeviceCount())"
    jobs = {"late": site.start("-c", code), "early": site.start("-c", code, early=True)}
    seen = {name: job.stdout.strip() for name, job in jobs.items() if job.wait() == 0}
    assert seen.get("late") == "0", seen
    return {"gpusSeen": seen}


def step_times(site, device, seconds, **variables):
    """The median step in ms before a capture, inside its window and after it; the longest; and the memory taken."""
    if device != "cuda" and variables:
        return NOT_RUN
    job = start(site, device, **variables)
    time.sleep(seconds)
    asked, usual_bytes = time.time(), status_bytes(job.process.pid, "VmHWM")
    captured = site.capture(duration=f"{seconds}s")
    assert not captured.outcomes and (device != "cuda" or events_of(captured.traces[0], "kernel")), captured.told
    [evidence], ended = captured.evidence, time.time()
    time.sleep(seconds)
    assert job.process.poll() is None, job.stderr[-500:]
    ends = [float(line.split()[1]) for line in job.stdout.splitlines()[:-1] if line.startswith("step ")]
    spans = {
        "before": (asked - seconds, asked),
        "during": (evidence["opened"], evidence["closed"]),
        "after": (ended, ended + seconds),
    }
    times = {
        name: [b - a for a, b in pairwise(ends) if start <= a and b <= end] for name, (start, end) in spans.items()
    }
    grown = status_bytes(job.process.pid, "VmHWM") - usual_bytes
    longest = max(b - a for a, b in pairwise(ends) if b > asked)
    again = site.capture(steps=3)  # CUPTI has to come back after a teardown
    assert not again.outcomes and (device != "cuda" or events_of(again.traces[0], "kernel")), again.told
    medians = {name: round(1000 * statistics.median(found), 3) for name, found in times.items()}
    return medians | {"longest": round(1000 * longest), "peakGrowthMiB": grown >> 20}


def check_two_ranks(site, device):
    start(site, device, *torchrun(2), ranks=2)
    captured = site.capture(steps=5)
    assert captured.told == "", captured.told
    first, second = ([number for number, _ in one["steps"]] for one in captured.evidence)
    category, mark = ("kernel", "nccl") if device == "cuda" else ("user_annotation", "gloo")
    collectives = [sum(mark in name for name in events_of(trace, category)) for trace in captured.traces]
    assert first == second and len(first) == 6 and all(collectives), (first, second, collectives)
    return {"collectives": collectives}


def check_a_reason(site, device, reason):
    """With no reason the job is healthy, and its step shows what fixing each of the others gains."""
    if device != "cuda":
        return NOT_RUN
    ranks = 2 if reason == "SmallMessages" else 1
    site.start(*(torchrun(ranks) if ranks > 1 else ()), FAULTY_JOB, DEVICE=device, FAULT=reason)
    site.await_trainers(ranks, steps=10)
    summaries = site.capture(steps=8).summaries
    analysis = diagnose([Rank(number, digest(summary)) for number, summary in enumerate(summaries)])
    named = {str(finding.reason): finding.share for finding in analysis.findings if finding.type == "Inefficiency"}
    assert analysis.profile and (reason in named if reason else not named), analysis.verdict
    return {"stepMs": round(analysis.profile.phases.total / 1000, 2), "shares": named}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=2, help="for each of the three step times")
    device, seconds = vars(parser.parse_args()).values()
    describe = (
        "import torch; print(torch.__version__, torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU')"
    )
    machine = subprocess.run([PYTHON, "-c", describe], capture_output=True, text=True, check=True).stdout.strip()
    if device == "cuda" and machine.endswith("CPU"):
        sys.exit("This torch finds no GPU. Add --device cpu to run what can be run without one.")

    checks = {
        **{method: lambda site, method=method: check_a_method(site, device, method) for method in METHODS},
        "CUDA_VISIBLE_DEVICES": lambda site: check_visible_devices(site, device),
        "stepMs": lambda site: step_times(site, device, seconds),
        "stepMs, no teardown": lambda site: step_times(site, device, seconds, TEARDOWN_CUPTI="0"),
        "stepMs, CUDA graphs": lambda site: step_times(site, device, seconds, GRAPHS="1"),
        "stepMs, both": lambda site: step_times(site, device, seconds, GRAPHS="1", TEARDOWN_CUPTI="0"),
        "twoRanks": lambda site: check_two_ranks(site, device),
        **{one or "healthy": lambda site, one=one: check_a_reason(site, device, one) for one in ("", *REASONS)},
    }
    began, results, failed = time.monotonic(), {}, []
    for name, check in checks.items():
        try:
            with Site() as site:
                results[name] = check(site)
        except Exception as error:
            results[name] = f"failed: {error!r}"
            failed.append(name)
    print(
        json.dumps(
            {"machine": machine, **results, "failed": failed, "seconds": round(time.monotonic() - began)}, indent=1
        )
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
