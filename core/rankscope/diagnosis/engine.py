"""Run the rules over the evidence, and put what they find in order."""

from msgspec import UNSET

from rankscope.diagnosis import verdict
from rankscope.diagnosis.evidence import Evidence, Note, Remark
from rankscope.diagnosis.rules import RULES
from rankscope.records.analysis import Analysis, Finding, FindingType


def conclude(evidence: Evidence) -> Analysis:
    statements = [statement for rule in RULES for statement in rule(evidence)]
    added = [item for item in evidence.added if isinstance(item, Finding)]
    found = [item for item in statements if isinstance(item, Finding)]
    # These are the verdict by themselves: nothing else matters in a job that is stuck.
    decisive = [finding for finding in found if finding.type is FindingType.HANG] + added
    decisive.sort(key=lambda finding: finding.type is not FindingType.CRASH)  # its peers may hang because of it
    others = _in_order(_once([finding for finding in found if finding.type is not FindingType.HANG]))
    statements += evidence.added
    remarks = [item for item in statements if isinstance(item, Remark)]
    return Analysis(
        verdict=verdict.write(evidence, decisive, others, remarks),
        findings=decisive + others,
        profile=evidence.timings.profile if evidence.timings else None,
        comparison=evidence.comparison,
        sampled_profile=evidence.sampled_profile or UNSET,
        notes=[item.text for item in statements if isinstance(item, Note)],
    )


def _once(findings: list[Finding]) -> list[Finding]:
    """A window that holds one of a job's rare stalls finds it again, and takes it for more frequent than it is."""
    kept: list[Finding] = []
    for finding in findings:
        if not any(_is_the_same_loss(finding, earlier) for earlier in kept):
            kept.append(finding)
    return kept


def _is_the_same_loss(one: Finding, other: Finding) -> bool:
    if not one.where or not other.where or FindingType.INEFFICIENCY in (one.type, other.type):
        return False
    is_there = (one.where.function, one.where.file) == (other.where.function, other.where.file)
    return is_there and (one.rank, one.cause) == (other.rank, other.cause)


def _in_order(findings: list[Finding]) -> list[Finding]:
    """By cost. A regression comes first unless there is a straggler to explain it."""
    has_stragglers = any(finding.type is FindingType.STRAGGLER for finding in findings)
    regressions = [finding for finding in findings if finding.type is FindingType.REGRESSION]
    rest = [finding for finding in findings if finding.type is not FindingType.REGRESSION]
    rest.sort(key=lambda finding: -(finding.share or 0))
    return rest + regressions if has_stragglers else regressions + rest
