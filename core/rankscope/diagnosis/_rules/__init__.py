"""The rules, one in each file. A rule's `find` reads the evidence, and yields findings, remarks and notes."""

from collections.abc import Callable, Iterable

from rankscope.diagnosis._evidence import Evidence, Statement
from rankscope.diagnosis._rules import (
    communication_bound,
    coverage,
    hang,
    host_bound,
    imbalance,
    input_bound,
    launch_bound,
    probe_steps,
    regression,
    slow_stage,
    straggler,
)

# Notes and remarks keep this order. The engine puts the findings in an order of its own.
RULES: list[Callable[[Evidence], Iterable[Statement]]] = [
    regression.find,
    coverage.find,
    probe_steps.find,
    hang.find,
    straggler.find,
    slow_stage.find,
    imbalance.find,
    input_bound.find,
    host_bound.find,
    communication_bound.find,
    launch_bound.find,
]
