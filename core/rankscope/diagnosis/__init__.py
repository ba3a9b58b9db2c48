"""Which rank is slow, and why: a pure function of the ranks' digests."""

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Analysis, Profile, Rank


def diagnose(ranks: list[Rank], baseline: tuple[str, Profile] | None = None, job_size: int = 0) -> Analysis:
    """`baseline` is an earlier run's name and profile. `job_size` counts ranks, for traces that do not tell it."""
    return conclude(Evidence(ranks, job_size, baseline))
