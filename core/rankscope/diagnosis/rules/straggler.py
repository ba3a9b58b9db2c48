"""A rank works longer than its peers, and they wait for it."""

from collections.abc import Iterator

from msgspec.structs import replace

from rankscope.diagnosis.evidence import Evidence, Note, Statement, Timings
from rankscope.diagnosis.stragglers import blame, lateness
from rankscope.diagnosis.stragglers.lateness import Straggler
from rankscope.messages.wording import count, some
from rankscope.records.analysis import Cause, FindingReason

MAX_STRAGGLERS = 32  # that get a finding each
_SMALL_SHARE = 0.25


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not (slow := timings.stragglers):
        return
    for straggler in slow[:MAX_STRAGGLERS]:
        finding = blame.finding(straggler, straggler.rank.node in timings.slow_nodes, timings.line_of(straggler))
        finding = replace(finding, evidence=finding.evidence + _chain(straggler, timings) + _hidden(straggler))
        if straggler.rank.pod in evidence.throttled and straggler.cause is Cause.COMPUTE and not finding.reason:
            finding = replace(finding, reason=FindingReason.THROTTLED)
        if more := evidence.about_pods.get(straggler.rank.pod or ""):
            message = f"{finding.message}; {more[0].rstrip('.')}"
            finding = replace(finding, message=message, evidence=" ".join([*more, finding.evidence]))
        yield finding
    if len(slow) > 1:
        yield Note(
            "Each straggler's cost assumes that no other rank is slow. The slowest that is left still sets the pace."
        )
    if len(slow) > MAX_STRAGGLERS:
        yield Note(f"Only the worst {MAX_STRAGGLERS} of {len(slow):,} stragglers are listed.")
    if slow[0].share < _SMALL_SHARE and (steps := slow[0].rank.digest.steps) < lateness.FEW_STEPS:
        yield Note(
            f"This rests on {steps} steps, and a busy moment looks the same. Capture again before you act on it."
        )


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
    is_hidden = straggler.share * straggler.own.total < (straggler.own.work - straggler.usual.work) / 2
    return " Other ranks are often as late, so fixing this one alone gains less than that." if is_hidden else ""
