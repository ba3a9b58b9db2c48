"""The rules, one in each file. A rule's `find` reads the evidence, claims from the ledger, and yields statements."""

from collections.abc import Callable, Iterable

from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import StepLedger
from rankscope.diagnosis.rules import (
    communication_bound,
    coverage,
    device_marks,
    hang,
    host_bound,
    idle_gpu,
    imbalance,
    inefficiency,
    input_bound,
    launch_bound,
    probe_steps,
    regression,
    role_bound,
    sampled_hang,
    samples,
    slow_device,
    slow_link,
    slow_stage,
    stalls,
    straggler,
    throttled,
)

# The rules claim from the ledger in this order: what is measured most directly comes first, and a rule that takes
# whatever is left of a part comes last. Notes and remarks keep this order too. The engine sorts the findings by cost.
RULES: list[Callable[[Evidence, StepLedger], Iterable[Statement]]] = [
    regression.find,
    coverage.find,
    probe_steps.find,
    hang.find,
    sampled_hang.find,
    role_bound.find,
    stalls.find,
    slow_link.find,
    straggler.find,
    slow_device.find,
    device_marks.find,
    samples.find,
    inefficiency.find,
    launch_bound.find,
    throttled.find,
    slow_stage.find,
    imbalance.find,
    input_bound.find,
    host_bound.find,
    communication_bound.find,
    idle_gpu.find,
]
