"""Does a capture fit the job? `python -m bench.fit` gives a dense trainer little, some and much memory to spare.

It fails if a trainer passes its limit, or if an automatic capture holds a step up by more than a second.

A step has 45,000 to 100,000 tiny operators or Python calls. The cgroup is a set of files that follow the processes'
resident memory, so the cached trace file does not count, and nothing is really killed. The allocator is glibc's.
"""

import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from bench.cgroup import LOOK_THERE, MIB, Cgroup
from bench.local import Site, torchrun

JOB = Path(__file__).with_name("dense_job.py")
HEADROOMS_MIB = (50, 200, 2000)
OWN_PROFILER = "\nwith torch.profiler.profile(): torch.ones(4)"
EVERYTHING = dict.fromkeys(("stacks", "shapes", "memory", "flops"), True)
# Each with its job, and the keywords of its capture.
CAPTURES = {
    "automatic": ({"kind": "operators"}, {"automatic": True}),
    "automatic, 30 s": ({"kind": "layers"}, {"automatic": True, "duration": "30s"}),
    "automatic, torch.profiler": ({"kind": "operators", "prologue": OWN_PROFILER}, {"automatic": True}),
    "automatic, no idle time": ({"kind": "operators", "STEP_SECONDS": "0"}, {"automatic": True}),
    "automatic, own peaks": ({"kind": "rollouts", "STEP_SECONDS": "1"}, {"automatic": True}),
    "automatic, own peaks, torch.profiler": (
        {"kind": "rollouts", "STEP_SECONDS": "1", "prologue": OWN_PROFILER},
        {"automatic": True},
    ),
    "default window": ({"kind": "layers"}, {}),
    "10 s, no idle time": ({"kind": "layers", "STEP_SECONDS": "0"}, {"duration": "10s"}),
    "40 steps, two ranks": ({"kind": "operators", "ranks": 2}, {"steps": 40}),
    "20 steps, on a thread": ({"kind": "operators", "ON_A_THREAD": "1"}, {"steps": 20}),
    "20 steps, Python stacks": ({"kind": "calls"}, {"steps": 20, "options": {"stacks": True}}),
    "20 steps, every option": ({"kind": "layers"}, {"steps": 20, "options": EVERYTHING}),
}


@contextmanager
def limited_job(site, headroom_mib, kind, ranks=1, prologue="", version=2, **variables):
    folder = site.root / "cgroup"
    launcher, prologue = torchrun(ranks) if ranks > 1 else [], LOOK_THERE.format(str(folder)) + prologue
    job = site.start(*launcher, JOB, kind, site.root, PROLOGUE=prologue, **variables)
    site.await_trainers(ranks)
    stepping = [process for process in site.state.processes if process.step]
    with Cgroup(folder, [one.pid for one in stepping], headroom_mib, version, 2 * stepping[0].step_seconds) as cgroup:
        yield job, cgroup


def measure(headroom_mib, job_keywords, capture_keywords):
    with Site() as site, limited_job(site, headroom_mib, **job_keywords) as (job, cgroup):
        before = job.stdout.split()
        captured = site.capture(**capture_keywords)
        time.sleep(3)  # for the probe to give the memory back
        return {
            "peak": (cgroup.peak - cgroup.usual) / MIB,
            "after": max(0, cgroup.resident - cgroup.usual) / MIB,
            "usual": statistics.median(map(float, before)),
            "longest": max(map(float, job.stdout.split()[len(before) :])),
            "steps": min((len(summary.steps) for summary in captured.summaries), default=None),
            "problems": captured.outcomes,
        }


def main():
    print("| Capture | Headroom, MiB | Peak growth | Growth after | Usual step, s | Longest step | Traced steps |")
    print("|---|---|---|---|---|---|---|")
    misses = 0
    for name, (job_keywords, capture_keywords) in CAPTURES.items():
        for headroom in HEADROOMS_MIB:
            seen = measure(headroom, job_keywords, capture_keywords)
            is_held_up = capture_keywords.get("automatic") and seen["longest"] > seen["usual"] + max(1, seen["usual"])
            misses += (is_missed := seen["peak"] >= headroom or is_held_up or bool(seen["problems"]))
            traced = "samples only" if seen["steps"] is None else seen["steps"]
            cells = f"{seen['peak']:.0f} | {seen['after']:.0f} | {seen['usual']:.2f} | {seen['longest']:.2f} | {traced}"
            print(f"| {name} | {headroom} | {cells} |{' MISSED' * is_missed}", *seen["problems"], flush=True)
    return misses


if __name__ == "__main__":
    sys.exit(main())
