"""A rank works longer than its peers, and they wait for it."""

from collections.abc import Iterator

from msgspec.structs import replace

from rankscope.diagnosis import _lines, blame, stragglers
from rankscope.diagnosis._evidence import Evidence, Note, Statement

MOST_STRAGGLERS = 32  # that get a finding each
_SMALL_SHARE = 0.25


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not (slow := timings.stragglers):
        return
    for straggler in slow[:MOST_STRAGGLERS]:
        finding = blame.finding(straggler, straggler.rank.node in timings.slow_nodes)
        finding = _lines.explained(finding, evidence.line_of(straggler))
        if more := evidence.about_pods.get(straggler.rank.pod or ""):
            message = f"{finding.message}; {more[0].rstrip('.')}"
            finding = replace(finding, message=message, evidence=" ".join([*more, finding.evidence]))
        yield finding
    if len(slow) > MOST_STRAGGLERS:
        yield Note(f"Only the worst {MOST_STRAGGLERS} of {len(slow):,} stragglers are listed.")
    if slow[0].share < _SMALL_SHARE and (steps := slow[0].rank.digest.steps) < stragglers.FEW_STEPS:
        yield Note(
            f"This rests on {steps} steps, and a busy moment looks the same. Capture again before you act on it."
        )
