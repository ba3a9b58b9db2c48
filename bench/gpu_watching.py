"""The checks of bench/gpu.py that watch the doctor's job: planted faults, torch.compile, and the cost of watching."""

import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.local import Site, torchrun
from bench.watch.running import is_explained
from rankscope_cli.doctor.gpu import tuned
from rankscope_cli.doctor.gpu.checks import judged
from rankscope_cli.doctor.gpu.trial import CAPTURE, STEPS, Trial
from rankscope_cli.doctor.model import Check, Result
from tests.waiting import eventually

COST_JOB = Path(__file__).with_name("gpu_cost_job.py")
COST_GOAL = 0.002
STEP_SECONDS = 0.1
ROUNDS, STEPS_A_ROUND = 6, 26  # At this step time the probe times every 13th step.


class Fault(NamedTuple):
    ranks: int
    planted: str  # as the job names it
    type: str
    cause: str | None = None
    says: str = ""


FAULTS = {
    "slow loader": Fault(2, "loader", "Straggler", "DataLoading"),
    "slow host": Fault(2, "host", "Straggler", "Host", "write_metrics"),
    "slow kernels": Fault(2, "kernels", "Straggler", "Compute"),
    "stuck kernel": Fault(2, "stuck", "Hang", says="stuck kernel"),
    "stuck host": Fault(2, "waiting", "Hang", says="wait_for_a_file (job.py"),  # while its peer's stream is full
    "out of memory": Fault(1, "memory", "Crash", says="larger than the GPU"),
    "assertion": Fault(1, "assertion", "Crash", says="in a GPU kernel"),  # cuBLAS may notice it first, in its own words
}


def check_a_fault(setup, machine, name):
    fault = FAULTS[name]
    launcher = torchrun(fault.ranks) if fault.ranks > 1 else ()
    with Trial(tuned(setup, machine), fault.planted, ["--watch"], launcher, fault=fault.planted) as trial:
        file = trial.out / "watch.json"

        def incidents():
            # A GPU that is too hot is the machine's own fault, and no false alarm.
            found = json.loads(file.read_text()).get("incidents", []) if file.exists() else []
            return [incident for incident in found if incident["type"] != "DeviceFault"]

        trial.wait_for(lambda: (found := incidents()) and all(map(is_explained, found)), "an explained incident")
        first, *others = incidents()
        stored = trial.out / "incidents" / first["id"] / "incident.json"
        trial.wait_for(lambda: stored.exists() and '"findings":[{' in stored.read_text(), "its report")
        told = stored.read_text()
    is_right = (
        (first["type"], first.get("rank") or 0) == (fault.type, fault.ranks - 1)
        and fault.cause in (None, first.get("cause"))
        and fault.says in first["verdict"]
        and "Silent" not in told  # as a rank is whose GIL the probe has kept
    )
    also = "".join(f" Also a false {incident['type']}." for incident in others)
    yield judged(name, is_right and not others, f"{first['type']}: {first['verdict']}{also}")


def check_compilation(setup, machine):
    """The same job without the probe tells how many graphs and breaks are torch's own."""
    setup = tuned(setup, machine)
    with Trial(setup, "compile-alone", (), mode="compile", steps=STEPS) as alone:
        usual = alone.facts()["compiler"]
    with Trial(setup, "compile", CAPTURE, mode="compile") as trial:
        captured = trial.capture()

    def counts(compiler):
        return {
            "graphs": compiler["stats"]["unique_graphs"],
            "breaks": sum(compiler.get("graph_break", {}).values()),
            "skipped CUDA graphs": compiler.get("inductor", {}).get("cudagraph_skips", 0),
        }

    evidence, probed = captured.evidence, counts(captured.facts["compiler"])
    steps = len(evidence.steps) - 1
    is_right = probed == counts(usual) and (evidence.step_source, steps) == ("optimizer", STEPS)
    told = f"{steps} steps by the {evidence.step_source}. With the probe {probed}, and without it {counts(usual)}."
    yield judged("compile", is_right, told)
    replays = sum("GraphLaunch" in event.get("name", "") for event in captured.events)
    yield judged("compile replays", replays >= STEPS, f"reduce-overhead replayed {replays} CUDA graphs in the trace.")


def check_the_cost(setup, machine):
    """One process is watched and left alone in turns, since two processes differ by more than the goal.

    So the figure lacks what an unwatched probe costs, which bench/probe.py measures.
    """
    with Site() as site:
        job = site.start(COST_JOB, setup.job, STEP_SECONDS, **setup.variables)
        site.await_trainers()

        def cpu_seconds_a_step(is_watched):
            site.probes.send("trainer", job.process.pid, {"watch": is_watched})
            first = job.stdout.count("\n") + 5  # for the hooks to change
            eventually(lambda: job.stdout.count("\n") > first + STEPS_A_ROUND, lambda: f"steps: {job.stderr}", 20, 0.2)
            used = np.loadtxt(job.stdout.splitlines()[first : first + STEPS_A_ROUND + 1])
            return (used[-1] - used[0]) / STEPS_A_ROUND

        began = time.monotonic()
        cpu_seconds_a_step(True)  # It makes the events, and opens NVML.
        costs = np.array([-cpu_seconds_a_step(False) + cpu_seconds_a_step(True) for _ in range(ROUNDS)]) / STEP_SECONDS
        was_timed = site.probes.statuses("trainer")[job.process.pid].device_step
    (share, in_the_loop), (doubt, loop_s_doubt) = costs.mean(axis=0), 2 * costs.std(axis=0, ddof=1) / ROUNDS**0.5
    told = (
        f"Watching adds {share:.3%} ± {doubt:.3%} of a 100 ms step in CPU time, over {time.monotonic() - began:.0f} s. "
        f"Of that, {in_the_loop:.3%} ± {loop_s_doubt:.3%} is on the training thread. The goal is {COST_GOAL:.1%}."
    )
    assert was_timed, "The probe timed no step on the GPU."
    if share - doubt <= COST_GOAL < share + doubt:
        yield Check("cost", Result.WARNING, f"{told} The noise hides whether it is met.")
    else:
        yield judged("cost", share <= COST_GOAL, told)
