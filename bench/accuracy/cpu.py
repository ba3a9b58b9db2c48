"""Run the CPU workloads with the probe and the sidecar's own code, and store a capture of each case."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench.accuracy import cases
from bench.accuracy.cores import taking_turns
from bench.accuracy.plan import Planned, Suite, Workload, cases_of
from bench.accuracy.running import OFFLINE, RunningJob
from bench.local import Captured, Site
from tests.ports import free_port

WINDOW = "3s"
_OVERLAP_SECONDS = 2


def collect(suite: Suite, root: Path, seed: int, window: str, only: str = "") -> Iterator[str]:
    """Yields a line on its progress after each start of a job and each case. Stored cases are not run again."""
    for workload, planned in cases_of(suite, seed).items():
        if missing := [case for case in planned if only in case.name and not cases.is_stored(root / case.name)]:
            yield from _collect_from(suite, workload, missing, root, window)


def start(site: Site, suite: Suite, workload: Workload, kind: type[RunningJob] = RunningJob, **more: str) -> RunningJob:
    ranks = []

    def errors() -> str:
        return "".join(f"{rank.stderr[-3000:]}\n" for rank in ranks if rank.process.poll() is not None)

    job = kind(site.root, suite, workload, errors)
    variables = OFFLINE | more | {"ACCURACY_FOLDER": str(site.root), "MASTER_PORT": str(free_port())}
    variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(workload.ranks))
    for rank in map(str, range(workload.ranks)):
        ranks.append(site.start("-m", f"{suite.package}.{workload.name}", RANK=rank, LOCAL_RANK=rank, **variables))
    job.warm_up()
    site.await_trainers(workload.ranks)
    return job


def store(folder: Path, truth: cases.Truth, captured: Captured) -> None:
    if captured.outcomes:
        raise RuntimeError(f"The capture of {folder.name} failed: {captured.told} Collect again to go on.")
    cases.store(folder, truth, captured.raw_traces(), {"probe.json": captured.stored["probe.json"]})


def _measure(
    site: Site, job: RunningJob, case: Planned, window: str, is_first: bool
) -> tuple[Captured, tuple[float, float]]:
    """Returns the capture, and the mean step with the fault and without it. No timed step is inside the window."""
    if case.fault and case.fault.site == "worker":
        return site.capture(duration=window), job.times_in_a_row()
    timed = job.alternate()
    # The timing goes on while the capture waits for its start. The first capture starts Kineto, which stalls a step.
    job.await_nearly(timed, 0 if is_first else _OVERLAP_SECONDS, case.size)
    captured = site.begin(duration=window)
    seconds = job.times(timed)
    if time.time() < captured.plan.start:
        return captured.wait(), seconds
    captured.wait()
    seconds = job.times(job.alternate())
    return site.capture(duration=window), seconds


def _collect_from(suite: Suite, workload: Workload, planned: list[Planned], root: Path, window: str) -> Iterator[str]:
    with Site() as site, taking_turns((job := start(site, suite, workload)).pids):
        yield f"{workload.name} has started"
        for at, case in enumerate(planned):
            job.plant(case)
            captured, seconds = _measure(site, job, case, window, is_first=at == 0)
            fault = case.fault.name if case.fault else "healthy"
            truth = cases.Truth(workload.name, fault, case.size, case.answer, *seconds)
            store(root / case.name, truth, captured)
            yield f"{case.name}: a step of {truth.seconds_without * 1000:.0f} ms, and a gain of {truth.gain:.1%}"
