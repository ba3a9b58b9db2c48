"""Run the rules over the evidence, and write the verdict. No other place writes a run's verdict."""

from rankscope.diagnosis import blame
from rankscope.diagnosis._evidence import Evidence, Note, Remark, Timings
from rankscope.diagnosis._rules import RULES
from rankscope.diagnosis.model import Analysis, Finding, FindingType
from rankscope.diagnosis.phrases import duration, ranks_named
from rankscope.wording import count


def conclude(evidence: Evidence) -> Analysis:
    statements = [statement for rule in RULES for statement in rule(evidence)]
    added = [item for item in evidence.added if isinstance(item, Finding)]
    found = [item for item in statements if isinstance(item, Finding)]
    # These are the verdict by themselves: nothing else matters in a job that is stuck.
    decisive = [finding for finding in found if finding.type is FindingType.HANG] + added
    others = _in_order([finding for finding in found if finding.type is not FindingType.HANG])
    statements += evidence.added
    remarks = [item for item in statements if isinstance(item, Remark)]

    clauses = [decisive[0].message] if decisive else _clauses(evidence, others, remarks)
    if evidence.baseline_problem:
        clauses.append("not compared with the baseline")
    return Analysis(
        verdict="; ".join(clauses),
        findings=decisive + others,
        profile=evidence.timings.profile if evidence.timings else None,
        comparison=evidence.comparison,
        notes=[item.text for item in statements if isinstance(item, Note)],
    )


def _in_order(findings: list[Finding]) -> list[Finding]:
    """By cost. A regression comes first unless there is a straggler to explain it."""
    has_stragglers = any(finding.type is FindingType.STRAGGLER for finding in findings)
    regressions = [finding for finding in findings if finding.type is FindingType.REGRESSION]
    rest = [finding for finding in findings if finding.type is not FindingType.REGRESSION]
    rest.sort(key=lambda finding: -(finding.share or 0))
    return rest + regressions if has_stragglers else regressions + rest


def _clauses(evidence: Evidence, findings: list[Finding], remarks: list[Remark]) -> list[str]:
    first = [remark.text for remark in remarks if remark.leads]
    last = [remark.text for remark in remarks if not remark.leads]
    regression = [finding.message for finding in findings if finding.type is FindingType.REGRESSION]
    costliest = [finding.message for finding in findings if finding.type is not FindingType.REGRESSION][:1]
    timings = evidence.timings
    if not evidence.has_traces:
        return [*first, *costliest, *last] or [f"{count(evidence.files, 'file')} delivered; the report lists them"]
    if evidence.rests_on_probes:
        return [*first, *costliest, *last]
    if timings is None:
        return [*first, *costliest, _why_no_timings(evidence), *last]
    if timings.stragglers:
        line = evidence.line_of(timings.stragglers[0])
        slow = blame.verdict(timings.stragglers, timings.slow_nodes, line.clause if line else "")
        return [*([] if findings[0].type is FindingType.STRAGGLER else costliest), slow, *regression, *last]
    if any(finding.type is FindingType.STAGE_IMBALANCE for finding in findings) and timings.without_peers:
        return [*regression, *first, *costliest, *last]
    step = [] if costliest else [f"a step takes {duration(timings.step_us)}"]
    return [*regression, *first, *costliest, _no_straggler(timings), *step, *last]


def _no_straggler(timings: Timings) -> str:
    compared = len(timings.ranks) - len(timings.without_peers)
    if not compared:
        return "too little data to compare ranks: capture two or more that do the same work"
    part = f"{compared:,} of " if compared < timings.job_size else ""
    return f"no straggler among {part}{count(timings.job_size, 'rank')}"


def _why_no_timings(evidence: Evidence) -> str:
    if evidence.contested:
        return f"no answer: several traces claim {ranks_named(sorted(evidence.contested))}; profile one job at a time"
    if not evidence.ranks:
        return "too little data: no trace could be summarised"
    advice = "capture again if the job had only just started, or else lengthen spec.window"
    if any(rank.digest.steps for rank in evidence.ranks):
        return f"too little data: no rank has two whole steps; {advice}"
    return (
        f"too little data: no trace holds a whole step; {advice}, and check that the job steps a torch.optim optimizer"
    )
