"""The verdict: the largest losses, and the first thing to do. No other place writes a run's verdict."""

from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.evidence import Evidence, Headline, Remark, Statement
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import breakdown, percent, ranks_named
from rankscope.messages.wording import clip, count, some
from rankscope.records.analysis import MAX_VERDICT_CHARACTERS, Finding, FindingType

_HEALTHY = "no loss worth a finding"
_MAX_LOSSES = 3
_WAITS = 0.15  # of a step


def write(evidence: Evidence, decisive: list[Finding], findings: list[Finding], statements: list[Statement]) -> str:
    """`decisive` findings are the verdict by themselves. The others are in order, mostly that of their cost."""
    caveat = ["not compared with the baseline"] if evidence.baseline_problem else []
    if decisive:
        others = [
            finding.rank for finding in decisive[1:] if finding.type is FindingType.HANG and finding.rank is not None
        ]
        also = [f"also at fault: {ranks_named(others)}"] if others else []
        return clip("; ".join([decisive[0].message, *also, *caveat]), MAX_VERDICT_CHARACTERS)
    first = next((finding for finding in findings if finding.type is not FindingType.REGRESSION), None)
    fix = f". {first.next_step}" if first else ""
    for most in range(_MAX_LOSSES, 0, -1):
        verdict = "; ".join([*_clauses(evidence, findings, statements, most), *caveat]) + fix
        if len(verdict) <= MAX_VERDICT_CHARACTERS:
            break
    return clip(verdict, MAX_VERDICT_CHARACTERS)


def _clauses(evidence: Evidence, findings: list[Finding], statements: list[Statement], most: int) -> list[str]:
    remarks = [item for item in statements if isinstance(item, Remark)]
    headlines = [item for item in statements if isinstance(item, Headline)]
    first = [remark.text for remark in remarks if remark.leads]
    last = [remark.text for remark in remarks if not remark.leads]
    regression = [finding.message for finding in findings if finding.type is FindingType.REGRESSION]
    timings = evidence.timings
    losses = _losses([finding for finding in findings if finding.type is not FindingType.REGRESSION], headlines, most)
    if not evidence.has_traces:
        return [*first, *losses, *last] or [f"{count(evidence.files, 'file')} delivered; the report lists them"]
    if evidence.rests_on_probes:
        return [*regression, *losses, *first, *last]
    if timings is None:
        none = _HEALTHY if breakdowns.of_ranks(evidence) else _why_no_timings(evidence)
        return [*regression, *first, *(losses or [none]), *last]
    if any(finding.type is FindingType.STRAGGLER for finding in findings):
        return [*losses, *regression, *last]
    if losses:
        return [*regression, *first, *losses, *_no_straggler(timings), *last]
    healthy = ", and ".join([*_no_straggler(timings), *([] if regression or remarks else [_HEALTHY])])
    return [
        *regression,
        *first,
        *([healthy] if healthy else []),
        *last,
        breakdown(timings.profile.phases, timings.profile.has_phases),
    ]


def _losses(findings: list[Finding], headlines: list[Headline], most: int) -> list[str]:
    """A headline is never left out, and takes the place of the first of its findings."""
    headline_of = {id(finding): headline for headline in headlines for finding in headline.findings}
    items = {id(item := headline_of.get(id(finding), finding)): item for finding in findings}.values()
    shown = [item for at, item in enumerate(items) if at < most or isinstance(item, Headline)]
    clauses = [item.text if isinstance(item, Headline) else item.message for item in shown]
    return [*clauses, *_in_all(findings)] if len(clauses) > 1 else clauses


def _in_all(findings: list[Finding]) -> list[str]:
    """A line that is slow on every rank, and slower still on one, has two findings."""
    there = [finding for finding in findings if finding.where and finding.where == findings[0].where]
    if len({finding.type for finding in there}) < 2:
        return []
    return [f"{there[0].where} costs {percent(sum(finding.share or 0 for finding in there))} in all"]


def _no_straggler(timings: Timings) -> list[str]:
    if not (compared := len(timings.ranks) - len(timings.without_peers)):
        is_alone = len(timings.ranks) == 1 and timings.job_size > 1
        if (
            len(timings.ranks) == 1
            and not is_alone
            and timings.ranks[0].digest.mean.collectives > _WAITS * timings.step_us
        ):
            return ["only one rank was captured, and it may be waiting for another"]
        return [f"only 1 of {count(timings.job_size, 'rank')} was captured"] if is_alone else []
    part = f"{compared:,} of " if compared < timings.job_size else ""
    return [f"no straggler among {part}{count(timings.job_size, 'rank')}"]


def _why_no_timings(evidence: Evidence) -> str:
    if evidence.contested:
        return f"no answer: several traces claim {ranks_named(sorted(evidence.contested))}; profile one job at a time"
    if evidence.is_of_several_jobs:
        return f"no answer: the traces are of jobs with {some(evidence.world_sizes)} ranks; profile one job at a time"
    if not evidence.ranks:
        return "too little data: no trace could be summarised"
    advice = "capture again if the job had only just started, or else use a longer window"
    if not evidence.pods:  # the user made these traces
        advice = "record at least three steps"
    if any(rank.digest.steps for rank in evidence.ranks):
        return f"too little data: no rank has two whole steps; {advice}"
    if evidence.ranks[0].digest.platform:
        return f"too little data: no trace holds a whole step; {advice}"
    return (
        f"too little data: no trace holds a whole step; {advice}, and check that the job steps a torch.optim optimizer"
    )
