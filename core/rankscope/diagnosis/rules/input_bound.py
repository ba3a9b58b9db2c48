"""Most ranks wait for their batches."""

from collections.abc import Iterator

from rankscope.diagnosis import breakdowns, input_wait, lines
from rankscope.diagnosis.evidence import Evidence, Statement, Timings
from rankscope.messages.phrases import as_stored, duration, percent
from rankscope.records.analysis import Cause, Finding, FindingType


def find(evidence: Evidence) -> Iterator[Statement]:
    if timings := evidence.timings:
        for finding in findings(timings):
            line = lines.of_all(timings.samples_of(timings.ranks), Cause.DATA_LOADING, finding.share or 0)
            yield lines.explained(finding, line)


def findings(timings: Timings) -> Iterator[Finding]:
    if lost := input_wait.lost_us(timings, breakdowns.claimed_us(timings.ranks[0].digest).data_loading):
        step = timings.step_us
        yield Finding(
            FindingType.INPUT_BOUND,
            f"the job waits for its input {percent(lost / step)} of each step",
            f"With every batch ready in time, a step of {duration(step)} would take {duration(step - lost)}.",
            "Raise the DataLoader's num_workers and prefetch_factor, preprocess ahead of time, or move the "
            "data closer.",
            as_stored(lost / step),
            Cause.DATA_LOADING,
        )
