"""A model of when each kernel runs in a job with tensor, pipeline and data-parallel groups. Times are microseconds.

A collective begins on a rank when that rank is ready, and ends for all members one transfer after the last is ready.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

WORLD, RANKS_PER_NODE, STEPS = 32, 8, 8
# A healthy step's parts, before any waiting. The passes and the tensor groups' transfers are of all microbatches.
_LOADING, _FORWARD, _BACKWARD, _OPTIMIZER, _HOST = 3_000, 100_000, 200_000, 12_000, 2_000
_TRANSFERS = {"tensor": 24_000, "data": 20_000, "pipeline": 300, "world": 40}


@dataclass(frozen=True)
class Layout:
    tensor: int
    pipeline: int
    data: int

    def __str__(self) -> str:
        return f"tp{self.tensor}-pp{self.pipeline}-dp{self.data}"

    @property
    def microbatches(self) -> int:
        return 2 * self.pipeline

    def groups(self, kind: str) -> np.ndarray:
        """A row of ranks for each group. A `stage` and a `replica` are no process groups."""
        mesh = np.arange(WORLD).reshape(self.pipeline, self.data, self.tensor)
        return {
            "tensor": mesh.reshape(-1, self.tensor),
            "data": mesh.swapaxes(1, 2).reshape(-1, self.data),
            "pipeline": mesh.reshape(self.pipeline, -1).T,
            "world": mesh.reshape(1, -1),
            "stage": mesh.reshape(self.pipeline, -1),
            "replica": mesh.swapaxes(0, 1).reshape(self.data, -1),
        }[kind]


@dataclass(frozen=True)
class Slowdown:
    """For each part of a step, by how many times its healthy length it grows, in an array of steps by ranks."""

    parts: dict[str, np.ndarray] = field(default_factory=dict)

    def times(self, amount: float) -> "Slowdown":
        return Slowdown({part: amount * growth for part, growth in self.parts.items()})

    def factor(self, part: str, step: int) -> np.ndarray:
        return 1 + self.parts[part][step] if part in self.parts else np.ones(WORLD)


@dataclass(frozen=True)
class Span:
    """One thing that these ranks do, each at its own time."""

    what: str  # a part of the step, the kind of group of a collective, or send or recv
    phase: str  # in which the host launches it
    ranks: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


class Simulation:
    """The same seed gives the same noise, whatever the slowdown. With no seed there is no noise."""

    def __init__(self, layout: Layout, slowdown: Slowdown, seed: int | None) -> None:
        self._layout, self._slowdown, self._noise = layout, slowdown, float(seed is not None)
        self._chance = chance = np.random.default_rng(seed or 0)
        self._groups = {kind: layout.groups(kind) for kind in ("tensor", "data", "world", "stage")}
        # GPUs differ steadily, with heavy tails. So do stages and links, with light ones.
        of_stages = np.repeat(chance.normal(0, 0.01, layout.pipeline), WORLD // layout.pipeline)
        self._slowness = 1 + self._noise * (0.007 * chance.standard_t(5, WORLD) + of_stages)
        self._links = {kind: self._jitter(0.03, len(groups)) for kind, groups in self._groups.items()}
        self._now = np.zeros(WORLD)

    def _jitter(self, spread: float, count: int) -> np.ndarray:
        return np.exp(self._noise * spread * self._chance.standard_t(4, count))

    def _advance(self, what: str, phase: str, ranks: np.ndarray, ends: np.ndarray) -> Span:
        span = Span(what, phase, ranks, self._now[ranks], ends)
        self._now[ranks] = ends
        return span

    def _on_device(self, part: str, ranks: np.ndarray, usual: float, step: int) -> Span:
        lengths = usual * (self._slowness * self._slowdown.factor(part, step))[ranks] * self._jitter(0.015, len(ranks))
        return self._advance(part, part, ranks, self._now[ranks] + lengths)

    def _on_host(self, part: str, usual: float, step: int) -> Span:
        """One time in a hundred the host stalls, for a time with a Pareto tail."""
        stalls = self._noise * (self._chance.random(WORLD) < 0.01) * 3_000 * (1 + self._chance.pareto(2, WORLD))
        lengths = usual * (self._slowdown.factor(part, step) - 1 + self._jitter(0.15, WORLD)) + stalls
        return self._advance(part, part, np.arange(WORLD), self._now + lengths)

    def _collective(self, kind: str, phase: str, ranks: np.ndarray, usual: float, step: int) -> Iterator[Span]:
        chosen = (self._groups[kind][:, :1] == ranks).any(1)
        groups = self._groups[kind][chosen]
        if groups.shape[1] > 1:
            slowness = self._slowdown.factor(kind, step)[groups].max(1) * self._links[kind][chosen]
            ends = self._now[groups].max(1) + usual * slowness * self._jitter(0.04, len(groups))
            yield self._advance(kind, phase, groups.ravel(), np.repeat(ends, groups.shape[1]))

    def _pass(self, part: str, usual: float, stages: np.ndarray, step: int) -> Iterator[Span]:
        """All microbatches through all stages, as GPipe does it. A send does not hold up its rank."""
        count = self._layout.microbatches
        for _ in range(count):
            arrival = None
            for at, ranks in enumerate(stages):
                if arrival is not None:
                    yield self._advance("recv", part, ranks, np.maximum(self._now[ranks], arrival) + 10)
                yield self._on_device(part, ranks, usual / count, step)
                yield from self._collective("tensor", part, ranks, _TRANSFERS["tensor"] / count / 2, step)
                if at < len(stages) - 1:
                    arrival = self._now[ranks] + _TRANSFERS["pipeline"]
                    yield Span("send", part, ranks, self._now[ranks], arrival)

    def _step(self, step: int) -> Iterator[Span]:
        everyone, stages = np.arange(WORLD), self._groups["stage"]
        yield self._on_host("loading", _LOADING, step)
        yield from self._pass("forward", _FORWARD, stages, step)
        yield from self._pass("backward", _BACKWARD, stages[::-1], step)
        yield from self._collective("data", "backward", everyone, _TRANSFERS["data"], step)
        yield from self._collective("world", "optimizer", everyone, _TRANSFERS["world"], step)  # the gradients' norm
        yield self._on_device("optimizer", everyone, _OPTIMIZER, step)
        yield self._on_host("host", _HOST, step)

    def steps(self, count: int = STEPS) -> list[list[Span]]:
        """A first step, which is left out, brings the ranks to the pace that they then keep."""
        return [list(self._step(step)) for step in range(-1, count)][1:]


def mean_step(steps: list[list[Span]]) -> float:
    return float(steps[-1][-1].ends.max() - steps[0][0].starts.max()) / len(steps)
