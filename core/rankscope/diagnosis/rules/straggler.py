"""A rank works longer than its peers, and they wait for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence, Headline, Note, Statement
from rankscope.diagnosis.ledger import Claim, Owner, Part, StepLedger
from rankscope.diagnosis.lines import Line, also_explained
from rankscope.diagnosis.stragglers import blame, uneven_work
from rankscope.diagnosis.stragglers.lateness import Straggler
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import ranks_named
from rankscope.messages.wording import count, some
from rankscope.records.analysis import Cause, Finding, FindingReason, FindingType
from rankscope.records.gpu_health import named
from rankscope.stacks import frames

MAX_STRAGGLERS = 32  # that get a finding each


@dataclass(frozen=True)
class _Granted:
    straggler: Straggler
    cost: Claim
    line: Line | None
    surplus: uneven_work.Surplus | None


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not (slow := list(_claims(evidence, timings, ledger))):
        return
    total = ledger.total([granted.cost for granted in slow])
    openings = [_opening(granted, len(slow), total, ledger) for granted in slow[:MAX_STRAGGLERS]]
    findings = [_finding(*pair, evidence, timings) for pair in zip(slow, openings, strict=False)]
    yield from findings
    yield Headline(_headline(slow, findings[0], evidence, timings, ledger), findings)
    if len(slow) > 1:
        yield Note(
            f"The {len(slow):,} stragglers cost {total} together. Time in which several are late is split evenly "
            "among them, and is gained only when all of them are fixed."
        )
    if len(slow) > MAX_STRAGGLERS:
        yield Note(f"Only the worst {MAX_STRAGGLERS} of {len(slow):,} stragglers are listed.")
    worst = slow[0].straggler
    if worst.share_alone < thresholds.SURE_IN_FEW_STEPS and (steps := worst.rank.digest.steps) < thresholds.FEW_STEPS:
        yield Note(
            f"This rests on {steps} steps, and a busy moment looks the same. Capture again before you act on it."
        )


def _claims(evidence: Evidence, timings: Timings, ledger: StepLedger) -> Iterator[_Granted]:
    """A slow link or a rare stall may have taken a part of the waiting. The stragglers share the rest in proportion."""
    found = []
    for at, straggler in enumerate(timings.stragglers):
        line = timings.line_of(straggler) if at < MAX_STRAGGLERS else None
        if line and line.place.activity == frames.INPUT and straggler.cause is Cause.HOST:
            straggler = straggler.as_one_that_loads()  # a loader of the job's own leaves no mark in a trace
        if not ledger.has_claimed(owner := Owner(FindingType.STRAGGLER, straggler.cause, straggler.rank.number, line)):
            found.append((straggler, owner))
    if found and uneven_work.surplus_of(found[0][0], evidence):
        found = [pair for pair in found if not uneven_work.has_only_its_share(pair[0], evidence)]
    us_per_share = ledger.free_us(Part.STRAGGLERS) / (sum(straggler.share for straggler, _ in found) or 1)
    for straggler, owner in found:
        surplus = uneven_work.surplus_of(straggler, evidence)
        gained = straggler.share * (surplus.gained if surplus else 1)
        if cost := ledger.claim(owner, {Part.STRAGGLERS: gained * us_per_share}):
            yield _Granted(straggler, cost, owner.line, surplus)


def _opening(granted: _Granted, stragglers: int, total: Claim, ledger: StepLedger) -> str:
    """A rank's own part says little where others are about as late."""
    straggler = granted.straggler
    alone_us = straggler.share_alone * ledger.window_step_us
    if (
        stragglers > 1
        and straggler.share < thresholds.MOSTLY_ITS_OWN * straggler.share_alone
        and alone_us > total.us / 2
    ):
        return f"{straggler.rank} is one of {stragglers:,} slow ranks that cost {blame.effect(straggler, total)}"
    rank = replace(straggler.rank, node=None) if granted.surplus else straggler.rank
    return f"{rank} costs {blame.effect(straggler, granted.cost)}"


def _finding(granted: _Granted, opening: str, evidence: Evidence, timings: Timings) -> Finding:
    straggler = granted.straggler
    finding = blame.finding(straggler, opening, granted.cost, straggler.rank.node in timings.slow_nodes, granted.line)
    if granted.line and (second := timings.second_line_of(straggler, granted.line)):
        finding = also_explained(finding, second)
    finding = replace(finding, evidence=finding.evidence + _chain(straggler, timings) + _hidden(straggler))
    if granted.surplus:
        return uneven_work.explained(finding, opening, granted.surplus)
    is_computing = straggler.cause is Cause.COMPUTE and not straggler.has_a_slow_host
    figures = evidence.probes.get(straggler.rank.number)
    if is_computing and not granted.line and figures and (gpu := named(figures.gpu, figures.health)):
        finding = replace(finding, message=f"{finding.message}, on {gpu}", gpu=gpu)
    if straggler.rank.pod in evidence.throttled and is_computing and not finding.reason:
        finding = replace(finding, reason=FindingReason.THROTTLED)
    if more := evidence.about_pods.get(straggler.rank.pod or ""):
        message = f"{finding.message}; {more[0].rstrip('.')}"
        finding = replace(finding, message=message, evidence=" ".join([*more, finding.evidence]))
    return finding


def _headline(slow: list[_Granted], first: Finding, evidence: Evidence, timings: Timings, ledger: StepLedger) -> str:
    """The worst straggler, or its node if all of that node's ranks are slow."""
    worst, told, text = slow[0].straggler, slow[:1], first.message
    neighbours = [granted for granted in slow if granted.straggler.rank.node == worst.rank.node]
    if worst.rank.node in timings.slow_nodes and len(neighbours) > 1 and not slow[0].surplus:
        told, cost = neighbours, ledger.total([granted.cost for granted in neighbours])
        who = f"node {worst.rank.node} (ranks {some(sorted(granted.straggler.rank.number for granted in told), 8)})"
        text = _finding(slow[0], f"{who} costs {blame.effect(worst, cost)}", evidence, timings).message
    numbers = {granted.straggler.rank.number for granted in told}
    others = [number for granted in slow if (number := granted.straggler.rank.number) not in numbers]
    return f"{text}; also slow: {ranks_named(others)}" if others else text


def _chain(straggler: Straggler, timings: Timings) -> str:
    """Those that wait for it come late to their other groups, and so hand the wait on."""
    excess = straggler.own.work - straggler.usual.work
    waits = [
        (sorted(link.spent_us)[len(link.members) // 2] - link.spent_us[at], link)
        for link in timings.links_by_rank.get(straggler.rank.number, ())
        for at in [next(at for at, rank in enumerate(link.members) if rank is straggler.rank)]
    ]
    direct = [link for wait, link in waits if wait >= excess / 2]
    members = {rank.number for link in direct for rank in link.members}
    if not direct or not (rest := len(timings.ranks) - len(members)):
        return ""
    return (
        f" The chain of waiting ends at it: it comes last in {some(direct)}, and {count(rest, 'other rank')} can only "
        "wait for their members."
    )


def _hidden(straggler: Straggler) -> str:
    is_hidden = straggler.share_alone * straggler.own.total < (straggler.own.work - straggler.usual.work) / 2
    return " Other ranks are often as late, so fixing this one alone gains less than that." if is_hidden else ""
