"""The diagnosis of ranks for which there is no other evidence."""

from rankscope.diagnosis._engine import conclude
from rankscope.diagnosis._evidence import LEAST_STEPS, Evidence
from rankscope.diagnosis._rules.straggler import MOST_STRAGGLERS
from rankscope.diagnosis.model import Analysis, Profile, Rank

__all__ = ["LEAST_STEPS", "MOST_STRAGGLERS", "analyse"]


def analyse(everyone: list[Rank], baseline: tuple[str, Profile] | None, job_size: int) -> Analysis:
    return conclude(Evidence(everyone, job_size, baseline))
