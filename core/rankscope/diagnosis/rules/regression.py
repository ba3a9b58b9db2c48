"""A step takes longer than in the baseline."""

from collections.abc import Iterator

from rankscope.diagnosis import comparison, throughput
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import StepLedger


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if evidence.baseline_problem:
        yield Note(evidence.baseline_problem)
    if (history := evidence.history) and not evidence.baseline:
        yield comparison.since_before(history)
    if evidence.baseline and evidence.timings and evidence.comparison:
        compared = evidence.comparison, evidence.baseline[1], evidence.timings.profile
        finding = comparison.regression(*compared)
        usual_steps_us = () if throughput.with_another_batch(*compared[1:]) else evidence.usual_steps_us
        if finding and comparison.is_usual(compared[2].phases.total, usual_steps_us):
            yield Remark(f"{comparison.slower(*compared)}, but runs of a healthy job can differ by as much")
        elif finding:
            yield finding
        elif doubt := comparison.doubt(*compared):
            yield Remark(doubt)
        elif news := comparison.without_regression(*compared):
            yield Remark(news)
