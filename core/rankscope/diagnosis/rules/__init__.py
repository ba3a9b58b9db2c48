"""The rules, one in each file. A rule's `find` reads the evidence, and yields findings, remarks and notes."""

from collections.abc import Callable, Iterable

from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.rules import (
    communication_bound,
    coverage,
    hang,
    host_bound,
    idle_gpu,
    imbalance,
    inefficiency,
    input_bound,
    launch_bound,
    probe_steps,
    regression,
    sampled_hang,
    samples,
    slow_link,
    slow_stage,
    stalls,
    straggler,
    throttled,
)

# Notes and remarks keep this order. Of two findings about one function, the earlier stands. The engine
# then puts the findings in an order of its own.
RULES: list[Callable[[Evidence], Iterable[Statement]]] = [
    regression.find,
    coverage.find,
    probe_steps.find,
    hang.find,
    sampled_hang.find,
    stalls.find,
    straggler.find,
    samples.find,
    slow_link.find,
    slow_stage.find,
    imbalance.find,
    input_bound.find,
    host_bound.find,
    communication_bound.find,
    launch_bound.find,
    inefficiency.find,
    throttled.find,
    idle_gpu.find,
]
