"""Real runs on CPUs, captured by the probe and the sidecar's own code. Each step also sleeps for 8 ms a rank."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from bench.accuracy.cases import Case
from bench.local import Site
from rankscope.diagnosis import Rank
from rankscope.trace.digest import digest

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


def set_fault(folder: Path, ranks: list[int], cause: str = "", seconds: float = 0, every: int = 1) -> None:
    (folder / "next").write_text(json.dumps({"ranks": ranks, "cause": cause, "seconds": seconds, "every": every}))
    (folder / "next").replace(folder / "fault")


def capture(site: Site) -> list[Rank]:
    captured = site.capture()
    assert not captured.outcomes, captured.told
    return [Rank(number, digest(summary)) for number, summary in enumerate(captured.summaries)]


def runs_of(model: str, style: str, world: int, chance: random.Random) -> Iterator[Case]:
    with Site() as site:
        set_fault(folder := site.root, [])
        variables = {"WORLD_SIZE": str(world), "REST_SECONDS": str(0.008 * world)}
        for rank in range(world):
            site.start(Path(__file__).with_name("job.py"), model, style, folder, RANK=str(rank), **variables)
        site.await_trainers(world, steps=20)
        name = f"{model} {style} x{world}"
        yield Case(f"{name} healthy", healthy := capture(site), {})
        step = healthy[0].digest.mean.total / 1e6
        # Each cause once, and then one that comes and goes, or is on two ranks.
        faults = [(cause, size, 1, 1) for cause, size in zip(CAUSES, chance.sample(SIZES, 4), strict=True)]
        faults.append((chance.choice(CAUSES), 2.0, 4, 1))
        if world > 3:
            faults.append((chance.choice(CAUSES), 1.0, 1, 2))
        for cause, size, every, slow in faults:
            ranks = chance.sample(range(world), slow)
            set_fault(folder, ranks, cause, size * step, every)
            yield Case(f"{name} +{size:.0%} every {every}", capture(site), dict.fromkeys(ranks, cause))
        set_fault(folder, [])
        yield Case(f"{name} healthy again", capture(site), {})


def cases(seed: int) -> Iterator[Case]:
    chance = random.Random(seed)
    for job in JOBS:
        yield from runs_of(*job, chance)
