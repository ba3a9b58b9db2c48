"""The checks of bench/gpu.py that capture a job again and again. Each returns its figures, or fails an assertion."""

import statistics
import time
from itertools import pairwise
from pathlib import Path

from bench.cgroup import status_bytes
from bench.local import torchrun
from rankscope.diagnosis import diagnose
from rankscope.records.analysis import Rank
from rankscope.trace.digest import digest

JOB = Path(__file__).with_name("gpu_job.py")
JAX_JOB = Path(__file__).with_name("gpu_jax_job.py")
FAULTY_JOB = Path(__file__).with_name("gpu_faults.py")
REASONS = [
    "Synchronization", "PageableCopy", "AllocatorChurn", "UnfusedOptimizer", "UnfusedAttention", "NoTensorCores",
    "SmallMessages",
]  # fmt: skip
METHODS = {"daemon": {}, "torch.profiler": {"method": "profiler"}}
SLOWER_AFTERWARDS = 1.1  # of the fastest tenth of the steps, since a shared host moves their median by more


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
    code = "import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''; print(torch._C._cuda_getDeviceCount())"
    jobs = {"late": site.start("-c", code), "early": site.start("-c", code, early=True)}
    seen = {name: job.stdout.strip() for name, job in jobs.items() if job.wait() == 0}
    assert seen.get("late") == "0", seen
    return {"gpusSeen": seen}


def step_times(site, device, seconds, **variables):
    """The median step in ms before a capture, inside its window and after it; the longest; and the memory taken."""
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
    before, after = (statistics.quantiles(times[name], n=10)[0] for name in ("before", "after"))
    found = medians | {"fastestTenth": round(after / before, 3), "leftCupti": evidence["leftCupti"]}
    assert device != "cuda" or evidence["leftCupti"] or after <= SLOWER_AFTERWARDS * before, found
    return found | {"longest": round(1000 * longest), "peakGrowthMiB": grown >> 20}


def check_jax(site, device):
    """XLA's profiler stops while the host is far ahead, and the job goes on. A watch leaves it alone on a GPU."""
    job, steps = site.start(JAX_JOB, JAX_PLATFORMS=device), []
    site.await_trainers(steps=80)
    for _ in range(3):
        captured = site.capture(steps=5)
        job.await_text("loss", job.stdout.count("loss") + 2)
        [summary] = captured.summaries
        assert len(summary.steps) >= 4 and (device != "cuda" or summary.kernels), (captured.told, summary.steps)
        steps.append(len(summary.steps))
    assert site.begin(automatic=True, duration="1s").wait().methods == (set() if device == "cuda" else {"jax.profiler"})
    return {"steps": steps, "verdict": diagnose([Rank(0, digest(summary))]).verdict}


def check_no_context(site, device):
    """A job that leaves its GPU alone gets no context from being watched or captured."""
    job = start(site, "cpu")
    site.probes.send("trainer", job.process.pid, {"watch": True})
    assert site.capture(steps=5).traces
    tell(site, "print('contexts', sum(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count()))))")
    job.await_text("contexts")
    assert "contexts 0" in job.stdout, "The job has a context."
    return {"contexts": 0}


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
    ranks = 2 if reason == "SmallMessages" else 1
    site.start(*(torchrun(ranks) if ranks > 1 else ()), FAULTY_JOB, DEVICE=device, FAULT=reason)
    site.await_trainers(ranks, steps=10)
    summaries = site.capture(steps=8).summaries
    analysis = diagnose([Rank(number, digest(summary)) for number, summary in enumerate(summaries)])
    named = {str(finding.reason): finding.share for finding in analysis.findings if finding.type == "Inefficiency"}
    assert analysis.profile and (reason in named if reason else not named), analysis.verdict
    return {"stepMs": round(analysis.profile.phases.total / 1000, 2), "shares": named}
