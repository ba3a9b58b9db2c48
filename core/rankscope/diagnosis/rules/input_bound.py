"""Most ranks wait for their batches."""

from collections.abc import Iterator

from rankscope.diagnosis import input_wait, lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.messages.phrases import PREFETCH_IN_JAX, duration
from rankscope.records.analysis import Cause, Finding, FindingType

_MORE_WORKERS = (
    "Raise the DataLoader's num_workers and prefetch_factor, preprocess ahead of time, or move the data closer."
)


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings):
        return
    lost, step = input_wait.lost_us(timings, ledger.taken_us(Part.DATA_LOADING)), timings.step_us
    line = lines.of_all(timings.samples_of(timings.ranks), Cause.DATA_LOADING, lost / step) if lost else None
    owner = Owner(FindingType.INPUT_BOUND, Cause.DATA_LOADING, line=line)
    if cost := ledger.claim(owner, {Part.DATA_LOADING: lost}, [Part.UNEVEN]):
        finding = Finding(
            owner.type,
            f"the job waits for its input {cost} of each step",
            f"With every batch ready in time, a step of {duration(step)} would take {duration(step - cost.us)}.",
            PREFETCH_IN_JAX if timings.pacer.digest.is_of_xla else _MORE_WORKERS,
            cost.share,
            owner.cause,
        )
        yield lines.explained(finding, line)
