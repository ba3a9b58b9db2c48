"""Real runs on CPUs, captured on demand by the sidecar's own Kineto code."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.accuracy.cases import Case
from rankscope.diagnosis import Rank
from rankscope.protocol import Plan
from rankscope.trace.digest import digest
from rankscope.trace.summarise import summarise
from rankscope_sidecar.collectors.torch.request import ProfileRequest
from rankscope_sidecar.collectors.torch.request_state import RequestResult
from rankscope_sidecar.kineto.daemon import KinetoDaemon
from tests.waiting import eventually

JOBS = [
    ("mlp", "ddp", 2),
    ("cnn", "ddp", 4),
    ("transformer", "fsdp", 2),
    ("lstm", "accumulation", 3),
    ("transformer", "ddp", 6),
    ("mlp", "fsdp", 4),
]
CAUSES = ["DataLoading", "Compute", "Optimizer", "Host"]
SIZES = [0.25, 0.5, 1.0, 2.0]  # of the healthy step
WINDOW_SECONDS = 5  # the default of a ProfileSession


def set_fault(folder: Path, ranks: list[int], cause: str = "", seconds: float = 0, every: int = 1) -> None:
    (folder / "next").write_text(json.dumps({"ranks": ranks, "cause": cause, "seconds": seconds, "every": every}))
    (folder / "next").replace(folder / "fault")


def capture(daemon: KinetoDaemon, pids: list[int]) -> list[Rank]:
    while True:
        start = time.time() + 2.4
        plan = Plan(f"{start:.0f}", start, WINDOW_SECONDS, 0, {})
        with ProfileRequest(daemon.endpoints, plan, {}, start, []) as request:
            eventually(lambda: request.look(time.time()) is None or request.is_settled(time.time()), every=0.2)
        processes = [request.processes["job", pid] for pid in pids]
        if all(process.result is RequestResult.WHOLE for process in processes):
            break
    ranks = []
    for number, process in enumerate(processes):
        with Path(*request.file_of(process, whole=True)).open("rb") as file:
            ranks.append(Rank(number, digest(summarise(file))))
    return ranks


def runs_of(model: str, style: str, world: int, folder: Path, chance: random.Random) -> Iterator[Case]:
    (folder / "kineto.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    set_fault(folder, [])
    daemon = KinetoDaemon({"job": str(folder)})
    daemon.start()
    env = os.environ | {
        "KINETO_USE_DAEMON": "1",
        "KINETO_CONFIG": f"{folder}/kineto.conf",
        "KINETO_IPC_SOCKET_DIR": str(folder),
        "KINETO_ONDEMAND_TRACE_DIR": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": str(world),
        "REST_SECONDS": str(0.008 * world),
    }
    command = [sys.executable, Path(__file__).with_name("job.py"), model, style, folder]
    with (folder / "log").open("w") as log:
        job = [subprocess.Popen(command, env=env | {"RANK": str(rank)}, stderr=log) for rank in range(world)]
    try:
        eventually(lambda: len(list(folder.glob("training-*"))) == world, (folder / "log").read_text, seconds=180)
        name, pids = f"{model} {style} x{world}", [process.pid for process in job]
        yield Case(f"{name} healthy", healthy := capture(daemon, pids), {})
        step = healthy[0].digest.mean.total / 1e6
        # Each cause once, and then one that comes and goes, or is on two ranks.
        faults = [(cause, size, 1, 1) for cause, size in zip(CAUSES, chance.sample(SIZES, 4), strict=True)]
        faults.append((chance.choice(CAUSES), 2.0, 4, 1))
        if world > 3:
            faults.append((chance.choice(CAUSES), 1.0, 1, 2))
        for cause, size, every, slow in faults:
            ranks = chance.sample(range(world), slow)
            set_fault(folder, ranks, cause, size * step, every)
            yield Case(f"{name} +{size:.0%} every {every}", capture(daemon, pids), dict.fromkeys(ranks, cause))
        set_fault(folder, [])
        yield Case(f"{name} healthy again", capture(daemon, pids), {})
    finally:
        for process in job:
            process.kill()
            process.wait()
        daemon.stop()


def cases(seed: int) -> Iterator[Case]:
    chance = random.Random(seed)
    for job in JOBS:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield from runs_of(*job, Path(folder), chance)
