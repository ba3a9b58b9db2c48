"""A step takes longer than in the baseline."""

from collections.abc import Iterator

from rankscope.diagnosis import comparison
from rankscope.diagnosis._evidence import Evidence, Note, Remark, Statement


def find(evidence: Evidence) -> Iterator[Statement]:
    if evidence.baseline_problem:
        yield Note(evidence.baseline_problem)
    if (history := evidence.history) and not evidence.baseline:
        yield comparison.since_before(history)
    if evidence.baseline and evidence.timings and evidence.comparison:
        compared = evidence.comparison, evidence.baseline[1], evidence.timings.profile
        if finding := comparison.regression(*compared):
            yield finding
        elif doubt := comparison.doubt(*compared):
            yield Remark(doubt)
