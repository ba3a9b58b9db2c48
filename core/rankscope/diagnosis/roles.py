"""One analysis for a job with several roles, each of which was diagnosed among its own ranks."""

from collections.abc import Mapping

from msgspec.structs import replace

from rankscope.messages.wording import clip
from rankscope.records.analysis import MAX_VERDICT_CHARACTERS, Analysis, FindingType


def joined(by_role: Mapping[str, Analysis]) -> Analysis:
    """The job's step and its loss are those of the first role. Each finding's share is of its own role's step."""

    def gravity(role: str) -> tuple[bool, float]:
        analysis = by_role[role]
        stops_the_job = any(finding.type in (FindingType.HANG, FindingType.CRASH) for finding in analysis.findings)
        return stops_the_job, analysis.lost_share or 0

    gravest_first = [(role or "trainers", by_role[role]) for role in sorted(by_role, key=gravity, reverse=True)]
    room = MAX_VERDICT_CHARACTERS // len(by_role) - 2
    return replace(
        next(iter(by_role.values())),
        verdict="; ".join(clip(f"{role}: {analysis.verdict}", max(room, 20)) for role, analysis in gravest_first),
        findings=[
            replace(finding, message=f"{role}: {finding.message}")
            for role, analysis in gravest_first
            for finding in analysis.findings
        ],
        notes=list(dict.fromkeys(note for _, analysis in gravest_first for note in analysis.notes)),
    )
