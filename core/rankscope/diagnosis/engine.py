"""Run the rules over the evidence, and put what they find in order."""

from msgspec import UNSET
from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis import gpu_blame, rivals, roles, verdict
from rankscope.diagnosis.evidence import Evidence, Note
from rankscope.diagnosis.ledger import StepLedger
from rankscope.diagnosis.rules import RULES, role_bound
from rankscope.diagnosis.step_parts import ledger_of
from rankscope.messages.text import join
from rankscope.records.analysis import Analysis, Finding, FindingType, History

_SIDE_BY_SIDE = (FindingType.STRAGGLER, FindingType.SLOW_LINK)


def conclude(evidence: Evidence) -> Analysis:
    if evidence.by_role:
        return roles.joined({role: roles.of_its_own(own, conclude(own)) for role, own in evidence.by_role.items()})
    evidence = role_bound.without_the_wait_s_line(evidence) if evidence.other_roles else evidence
    ledger = ledger_of(evidence)
    statements = [statement for rule in RULES for statement in rule(evidence, ledger)]
    statements = rivals.with_their_rivals(statements, evidence)
    statements = gpu_blame.with_their_gpus(statements, evidence)
    added = [item for item in evidence.added if isinstance(item, Finding)]
    found = [item for item in statements if isinstance(item, Finding)]
    # These are the verdict by themselves: nothing else matters in a job that is stuck.
    decisive = [finding for finding in found if finding.type is FindingType.HANG] + added
    decisive.sort(key=lambda finding: finding.type is not FindingType.CRASH)  # its peers may hang because of it
    others = _in_order([finding for finding in found if finding.type is not FindingType.HANG], ledger)
    if evidence.history:
        others = with_the_change_first(others, evidence.history)
    statements += evidence.added
    notes = [join(item.text) for item in statements if isinstance(item, Note)]
    return Analysis(
        verdict=verdict.write(evidence, decisive, others, statements),
        findings=list(map(_with_all_its_advice, decisive + others)),
        profile=evidence.timings.profile if evidence.timings else None,
        comparison=evidence.comparison,
        sampled_profile=evidence.sampled_profile or UNSET,
        lost_share=ledger.lost.share if ledger.lost.us or evidence.timings or evidence.sampled_profile else UNSET,
        notes=list(map(str, notes)),
        note_parts=[note.messages for note in notes],
    )


def _with_all_its_advice(finding: Finding) -> Finding:
    return replace(finding, next_step=f"{finding.next_step} {finding.further}".strip(), further="")


def with_the_change_first(findings: list[Finding], history: History) -> list[Finding]:
    """A slowdown asks what is new. A cost that all ranks share, and that fits in the earlier step, may be old."""
    stragglers = [finding for finding in findings if finding.type is FindingType.STRAGGLER]
    earlier_share = history.before_us / history.since_us
    needed = thresholds.STRAGGLER_EXPLAINS_A_SLOWDOWN * (1 - earlier_share)
    if not stragglers or (stragglers[0].share or 0) < needed:
        return findings
    first = findings.index(stragglers[0])
    if any(finding.rank is not None or (finding.share or 0) > earlier_share for finding in findings[:first]):
        return findings
    return [findings[first], *findings[:first], *findings[first + 1 :]]


def _in_order(findings: list[Finding], ledger: StepLedger) -> list[Finding]:
    """By cost. A regression comes first unless there is a straggler to explain it."""
    has_stragglers = any(finding.type is FindingType.STRAGGLER for finding in findings)
    regressions = [finding for finding in findings if finding.type is FindingType.REGRESSION]
    rest = [finding for finding in findings if finding.type is not FindingType.REGRESSION]
    rest.sort(key=lambda finding: -(finding.share or 0))
    # Eight ranks of a slow node have an eighth each. The first of them stands for the whole.
    firsts = {finding.type: finding for finding in reversed(rest) if finding.type in _SIDE_BY_SIDE}
    rest.sort(
        key=lambda finding: (
            -(ledger.owned_by(finding.type).share if firsts.get(finding.type) is finding else finding.share or 0)
        )
    )
    return rest + regressions if has_stragglers else regressions + rest
