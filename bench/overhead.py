"""What Rankscope costs a CPU-bound training step: while it is idle, and during a capture with each torch option.

Idle: an injected pod, a plain one and a second plain one (the control) take turns of 0.1 s on one core. Outside its
turn a pod is stopped, sidecar and all, so that nobody else pays for its polls. Its timers run on, so a step bears three
times its share of polls, and the figure errs against Rankscope. Two processes differ in speed for as long as they live,
so each batch has new pods, and the 95% interval is over the batches.

Accounted: the same cost added up from its parts, which a noisy machine disturbs far less. They are the CPU time of the
trainer's other threads and of the sidecar, as if all were taken from the training thread. bench.probe times the hooks.

Capture: the mean step inside the window, against the mean step just before the request. The profiler costs by the
operator and by the call, so a step of larger operators than these is slowed less.
"""

import argparse
import array
import itertools
import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import psutil

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.tenant import INJECT, Tenant, trainer_container
from tests.waiting import eventually

TRAINER = """
import os, signal, struct, time, torch
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
inputs = torch.randn(4, 64, 128)
with open(os.environ["CONTROL"] + "/ends", "wb", buffering=0) as ends:
    while True:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        ends.write(struct.pack("d", time.time()))
"""
SIDES = {"plain": {}, "control": {}, "injected": INJECT}
OPTIONS = ("shapes", "stacks", "memory", "flops", "modules")
SETTINGS = {"none": (), **{option: (option,) for option in OPTIONS}, "all": OPTIONS}
TURN_SECONDS = 0.1
WINDOW_SECONDS = 2
# Student's t at 97.5%, for 2, 3, ... samples. The last serves for more, and widens the interval a little.
STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14)


class Trainer:
    def __init__(self, tenant: Tenant, name: str, labels: dict[str, str]) -> None:
        self.name, self._tenant = name, tenant
        pod = tenant.pod(name, trainer_container(command=["python", "-c", TRAINER]), labels=labels)
        self._containers = [each["name"] for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])]
        assert ("rankscope" in self._containers) == (labels == INJECT)

    def step_ends(self) -> array.array:
        path = self._tenant.control(self.name) / "ends"
        return array.array("d", path.read_bytes() if path.exists() else b"")

    def await_training(self) -> None:
        eventually(lambda: len(self.step_ends()) > 20, f"{self.name} to train")

    def processes(self) -> list[psutil.Process]:
        pids = (self._tenant.sandbox.container_pid(self._tenant.name, self.name, name) for name in self._containers)
        return [each for first in map(psutil.Process, pids) for each in (first, *first.children(recursive=True))]

    def mean_step(self, start: float, end: float) -> float:
        ends = [each for each in self.step_ends() if start <= each <= end]
        return (ends[-1] - ends[0]) / (len(ends) - 1)


@contextmanager
def training(tenant: Tenant, pods: dict[str, dict[str, str]]) -> Iterator[list[Trainer]]:
    trainers = [Trainer(tenant, name, labels) for name, labels in pods.items()]
    for trainer in trainers:
        trainer.await_training()
    yield trainers
    everything = [process for trainer in trainers for process in trainer.processes()]
    tenant.core.delete_collection_namespaced_pod(tenant.name, grace_period_seconds=0)
    eventually(lambda: not any(process.is_running() for process in everything), "the pods to end")


def take_turns(trainers: list[Trainer], rounds: int) -> list[float]:
    """Each trainer's mean step, in seconds."""
    processes = {trainer: trainer.processes() for trainer in trainers}
    core = max(os.sched_getaffinity(0))
    spent = dict.fromkeys(trainers, 0.0)
    try:
        for process in itertools.chain(*processes.values()):
            process.suspend()
            for thread in process.threads():
                os.sched_setaffinity(thread.id, {core})
        before = {trainer: len(trainer.step_ends()) for trainer in trainers}
        for order in itertools.islice(itertools.cycle(itertools.permutations(trainers)), rounds):
            for trainer in order:
                began = time.perf_counter()
                for process in processes[trainer]:
                    process.resume()
                time.sleep(TURN_SECONDS)
                for process in processes[trainer]:
                    process.suspend()
                spent[trainer] += time.perf_counter() - began
        return [spent[trainer] / (len(trainer.step_ends()) - before[trainer]) for trainer in trainers]
    finally:
        for process in itertools.chain(*processes.values()):
            process.resume()


def slowdown(ratios: list[float]) -> dict[str, float]:
    margin = STUDENT[min(len(ratios) - 2, len(STUDENT) - 1)] * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return {"percent": round(100 * (statistics.mean(ratios) - 1), 2), "plusMinus": round(100 * margin, 2)}


def while_idle(tenant: Tenant, batches: int, rounds: int) -> dict[str, object]:
    steps = []
    for batch in range(batches):
        with training(tenant, {f"{side}-{batch}": labels for side, labels in SIDES.items()}) as trainers:
            steps.append(take_turns(trainers, rounds))
    return {
        "batches": batches,
        "roundsPerBatch": rounds,
        "plainStepMs": round(1000 * statistics.mean(plain for plain, _, _ in steps), 2),
        "injectedAgainstPlain": slowdown([injected / plain for plain, _, injected in steps]),
        "plainAgainstPlain": slowdown([control / plain for plain, control, _ in steps]),
    }


def accounted(tenant: Tenant, seconds: float) -> dict[str, float]:
    with training(tenant, {"accounted": INJECT}) as [trainer]:
        processes = trainer.processes()
        tasks = [task for process in processes for task in Path(f"/proc/{process.pid}/task").iterdir()]
        others = [task for task in tasks if int(task.name) != processes[0].pid]

        def used() -> float:
            return sum(int((task / "schedstat").read_text().split()[0]) for task in others) / 1e9

        began, before = time.time(), used()
        time.sleep(seconds)
        beside, step = (used() - before) / (time.time() - began), trainer.mean_step(began, time.time())
    return {
        "stepMs": round(step * 1000, 2),
        "otherThreadsAndSidecarPercent": round(100 * beside, 3),
    }


def capture(tenant: Tenant, trainer: Trainer, name: str, options: tuple[str, ...]) -> tuple[float, float, float]:
    """The mean step before the request, the mean step in the window, and the longest step up to the run's end."""
    began = time.time()
    time.sleep(WINDOW_SECONDS)
    asked = time.time()
    window = {"duration": f"{WINDOW_SECONDS}s", "warmup": "0s", "delay": "0s"}
    target = {"workload": {"kind": "Pod", "name": trainer.name}}
    tenant.session(name, target, window, collectors={"torch": dict.fromkeys(options, True)})
    start = datetime.fromisoformat(tenant.await_phase(name, "Capturing")["window"]["start"]).timestamp()
    time.sleep(max(0, start + WINDOW_SECONDS - time.time()))  # polling the status would take from the trainer's CPU
    assert tenant.await_end(name)["phase"] == "Succeeded"
    longest = max(late - early for early, late in itertools.pairwise(trainer.step_ends()) if early > asked)
    return trainer.mean_step(began, asked), trainer.mean_step(start + 0.1, start + WINDOW_SECONDS - 0.1), longest


def while_capturing(tenant: Tenant, repeats: int) -> dict[str, object]:
    runs = {setting: [] for setting in SETTINGS}
    with training(tenant, {"captured": INJECT}) as [trainer]:
        for repeat, (setting, options) in itertools.product(range(repeats), SETTINGS.items()):
            runs[setting].append(capture(tenant, trainer, f"{setting}-{repeat}", options))
    return {
        setting: {
            "stepMsBefore": round(1000 * statistics.mean(before for before, _, _ in each), 2),
            "percentSlower": round(100 * (statistics.median(during / before for before, during, _ in each) - 1), 1),
            "percentSlowerByRun": [round(100 * (during / before - 1), 1) for before, during, _ in each],
            "longestStepMs": round(1000 * max(longest for _, _, longest in each)),
        }
        for setting, each in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=6, help="sets of new pods for the idle figure; 0 leaves it out")
    parser.add_argument("--rounds", type=int, default=36, help="turns for each pod of a batch")
    parser.add_argument("--repeats", type=int, default=5, help="captures with each setting; 0 leaves them out")
    arguments = parser.parse_args()
    if arguments.batches == 1 or arguments.rounds < 1:
        parser.error("an interval needs at least 2 batches, of at least 1 round")
    result = {}
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        tenant = Tenant(sandbox)
        if arguments.batches > 0:
            result["idle"] = while_idle(tenant, arguments.batches, arguments.rounds)
        result["accounted"] = accounted(tenant, 20)
        if arguments.repeats > 0:
            result["capture"] = while_capturing(tenant, arguments.repeats)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
