"""The synthetic GPU set: faults planted in simulated jobs, whose true gain is known."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.accuracy import cases, kineto_trace
from bench.accuracy.cases import Answer, Truth
from bench.accuracy.simulation import RANKS_PER_NODE, STEPS, WORLD, Layout, Simulation, Slowdown, mean_step
from tests.shared import TRACES

SOURCES = {
    Layout(1, 1, 32): "a100-nccl-nanoseconds.json.gz",
    Layout(8, 1, 4): "h100-gpu-behind-host.json.gz",
    Layout(4, 2, 4): "two-of-128-ranks/rank-0.json.gz",
    Layout(2, 4, 4): "a100-ddp.json.gz",
}
SIZES = (0.05, 0.1, 0.2, 0.5, 1.0)
HEALTHY = 25  # jobs of each layout
_PASSES = ("forward", "backward")
_STRAGGLERS = {
    "loader": ("DataLoading", ("loading",)),
    "compute": ("Compute", _PASSES),
    "optimizer": ("Optimizer", ("optimizer",)),
    "host": ("Host", ("host",)),
}


@dataclass(frozen=True)
class Planted:
    name: str
    slowdown: Slowdown  # before it is scaled to a size
    answer: Answer


def _in_steps(parts: tuple[str, ...], ranks_by_step: list) -> Slowdown:
    growth = np.zeros((STEPS, WORLD))
    for step, ranks in enumerate(ranks_by_step):
        growth[step, ranks] = 1
    return Slowdown(dict.fromkeys(parts, growth))


def _faults(layout: Layout, chance: random.Random) -> Iterator[Planted]:
    def any_group(kind: str) -> list[int]:
        return chance.choice(layout.groups(kind).tolist())

    for name, (cause, parts) in _STRAGGLERS.items():
        rank = chance.randrange(WORLD)
        answer = Answer("Straggler", rank, (cause,), guilty=(rank,))
        yield Planted(f"straggler-{name}", _in_steps(parts, [rank] * STEPS), answer)
    longer = _in_steps(_PASSES, [any_group("replica") for _ in range(STEPS)])
    yield Planted("imbalance-length", longer, Answer("Imbalance", None, ("Compute",), "SequenceLength"))
    pauses = _in_steps(("host",), [chance.randrange(WORLD) for _ in range(STEPS)])
    yield Planted("imbalance-host", pauses, Answer("Imbalance", None, ("Host",)))
    if layout.pipeline > 1:
        stage = any_group("stage")
        answer = Answer("StageImbalance", None, (None, "Compute"), guilty=tuple(stage))
        yield Planted("stage-imbalance", _in_steps(_PASSES, [stage] * STEPS), answer)
    if layout.tensor > 1:  # Otherwise there is one group, and no other to compare it with.
        kind, causes = chance.choice(("tensor", "data")), (None, "Communication")
        yield Planted(
            "slow-link-group", _in_steps((kind,), [any_group(kind)] * STEPS), Answer("SlowLink", None, causes)
        )
        node = chance.randrange(WORLD // RANKS_PER_NODE)
        on_node = _in_steps(("tensor", "data"), [range(node * RANKS_PER_NODE, (node + 1) * RANKS_PER_NODE)] * STEPS)
        yield Planted("slow-link-node", on_node, Answer("SlowLink", None, causes, node=cases.node_name(node)))


def _scaled(layout: Layout, slowdown: Slowdown, size: float) -> Slowdown:
    """So that, with no noise, it makes the step longer by `size`."""

    def step_with(amount: float) -> float:
        return mean_step(Simulation(layout, slowdown.times(amount), None).steps())

    healthy, amounts = step_with(0), [1000.0, 500.0]
    wanted, steps = healthy * (1 + size), list(map(step_with, amounts))
    while (
        abs(steps[-1] - wanted) > 0.002 * healthy
    ):  # The step is convex in the amount, so secants converge from above.
        amounts.append(amounts[-1] - (steps[-1] - wanted) * (amounts[-1] - amounts[-2]) / (steps[-1] - steps[-2]))
        steps.append(step_with(amounts[-1]))
    return slowdown.times(amounts[-1])


def _plan(layout: Layout, chance: random.Random) -> Iterator[tuple[str, Planted | None, float]]:
    for at in range(HEALTHY):
        yield f"{layout}-healthy-{at}", None, 0
    for size in SIZES:
        for planted in _faults(layout, chance):
            yield f"{layout}-{planted.name}-{size * 100:03.0f}", planted, size


def collect(root: Path, seed: int) -> Iterator[str]:
    """Yields the name of each case that it has stored."""
    chance = random.Random(seed)
    for layout, source in SOURCES.items():
        kernels, control = kineto_trace.kernels_of(TRACES / source), f"{layout}-control"
        quiet = Simulation(layout, Slowdown(), None).steps()
        cases.store_traces(root / control, kineto_trace.traces_of(quiet, layout, kernels))
        for name, planted, size in _plan(layout, chance):
            noise = chance.getrandbits(32)
            if cases.is_stored(root / name):
                continue
            steps = without = Simulation(layout, Slowdown(), noise).steps()
            truth = {"ranks_per_node": RANKS_PER_NODE, "control": control}
            if planted:
                steps = Simulation(layout, _scaled(layout, planted.slowdown, size), noise).steps()
                truth |= {"fault": planted.name, "size": size, "answer": planted.answer}
                truth |= {"seconds_with": mean_step(steps) / 1e6, "seconds_without": mean_step(without) / 1e6}
            cases.store(root / name, Truth(str(layout), **truth), kineto_trace.traces_of(steps, layout, kernels), {})
            yield name
