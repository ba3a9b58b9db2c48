"""Most ranks wait for their batches."""

from collections.abc import Iterator
from statistics import median_low

from rankscope.diagnosis import _lines
from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent

INPUT_SHARE = 0.25


def find(evidence: Evidence) -> Iterator[Statement]:
    if evidence.timings:
        for finding in findings(evidence.timings):
            line = _lines.of_all(evidence.probes_of(evidence.timings.ranks), Cause.DATA_LOADING, finding.share or 0)
            yield _lines.explained(finding, line)


def findings(timings: Timings) -> Iterator[Finding]:
    means, step = timings.means, timings.step_us
    # In a pipeline only the first stage loads data, so each stage is looked at alone. Most of its ranks must wait.
    loading = max(median_low(means[rank.number].data_loading for rank in peers) for peers in timings.peer_sets)
    for turns in timings.turns:
        if 2 * turns.late_ranks >= len(turns.peers) and turns.usual.data_loading >= INPUT_SHARE * step:
            loading = max(loading, turns.usual.data_loading)  # equal loaders run dry unevenly
    if loading >= INPUT_SHARE * step:
        yield Finding(
            FindingType.INPUT_BOUND,
            f"the job waits for its input {percent(loading / step)} of each step",
            f"A typical rank spends {duration(loading)} of a {duration(step)} step in data loading.",
            "Raise the DataLoader's num_workers and prefetch_factor, preprocess ahead of time, or move the "
            "data closer.",
            round(loading / step, 3),
            Cause.DATA_LOADING,
        )
