"""One analysis for a job with several roles, each of which was diagnosed among its own ranks."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence
from rankscope.messages.phrases import duration
from rankscope.messages.wording import clip, count
from rankscope.records.analysis import MAX_VERDICT_CHARACTERS, Analysis, Cause, Finding, FindingType, Rank
from rankscope.trace.kinds import operation

_SHORT_CHARACTERS = 60


def of_its_own(evidence: Evidence, analysis: Analysis) -> Analysis:
    """A role that does not train has no steps to judge, and waits by design. Only a slow device is a fault there."""
    if evidence.role is None or evidence.role.trains:
        return analysis
    found = list(_slow_devices(evidence.ranks))
    healthy = f"no slow device among {count(len(evidence.ranks), 'rank')}" if len(evidence.ranks) > 1 else ""
    return Analysis(found[0].message if found else healthy, found)


def _slow_devices(ranks: Sequence[Rank]) -> Iterator[Finding]:
    """The time of one call of each rank's longest operator does not depend on how long its answers were."""
    calls = [
        {
            tally.name: tally.us / tally.count
            for tally in rank.digest.kernels
            if tally.count >= thresholds.OPERATOR_CALLS
        }
        for rank in ranks
    ]
    usual = {name: sorted(own[name] for own in calls if name in own) for name in set().union(*calls)}
    for rank, own in zip(ranks, calls, strict=True):
        name = next((name for name in own if operation(name) == "other" and "c10d" not in name), None)
        if name is None or len(usual[name]) < 2 or not (peers := median(usual[name][:-1])):
            continue
        least = thresholds.SLOW_OPERATORS * (1 if rank.digest.device else thresholds.SLOW_OPERATORS)
        if own[name] >= least * peers and own[name] - peers >= thresholds.SLOW_OPERATOR_US * (not rank.digest.device):
            yield Finding(
                FindingType.STRAGGLER,
                f"{rank} takes {own[name] / peers:.1f} times as long as its peers for each {name}",
                f"A call takes {duration(own[name])}, against {duration(peers)}.",
                "Compare its batch size with the others'. If they match, check its device for throttling or errors.",
                cause=Cause.COMPUTE,
                rank=rank.number,
                pod=rank.pod,
                node=rank.node,
            )


def _of_a_role(role: str, text: str, findings: Sequence[Finding]) -> str:
    names_its_roles = any(finding.type is FindingType.ROLE_BOUND for finding in findings)
    return text if names_its_roles else f"{role}: {text}"


def _in_sentences(verdicts: Sequence[str]) -> str:
    """One that ends with advice has a full stop."""
    return "".join(text + (" " if text.endswith(".") else "; ") for text in verdicts[:-1]) + "".join(verdicts[-1:])


def joined(by_role: Mapping[str, Analysis]) -> Analysis:
    """The job's step and its loss are those of the first role. Each finding's share is of its own role's step."""

    def gravity(role: str) -> tuple[bool, float]:
        analysis = by_role[role]
        stops_the_job = any(finding.type in (FindingType.HANG, FindingType.CRASH) for finding in analysis.findings)
        return stops_the_job, analysis.lost_share or bool(analysis.findings)

    gravest_first = [(role or "trainers", by_role[role]) for role in sorted(by_role, key=gravity, reverse=True)]
    told = [
        _of_a_role(role, analysis.verdict, analysis.findings[:1])
        for role, analysis in gravest_first
        if analysis.verdict
    ]
    short = [len(text) + 2 for text in told if len(text) < _SHORT_CHARACTERS]
    room = (MAX_VERDICT_CHARACTERS - sum(short)) // max(1, len(told) - len(short)) - 2
    return replace(
        next(iter(by_role.values())),
        verdict=clip(
            _in_sentences([clip(text, max(room, _SHORT_CHARACTERS)) for text in told]), MAX_VERDICT_CHARACTERS
        ),
        findings=[
            replace(finding, message=_of_a_role(role, finding.message, [finding]), role=finding.role or role)
            for role, analysis in gravest_first
            for finding in analysis.findings
        ],
        notes=list(dict.fromkeys(note for _, analysis in gravest_first for note in analysis.notes)),
    )
