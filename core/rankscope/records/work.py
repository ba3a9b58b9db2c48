"""What a step trains on. It is stored, and part of the protocol, so fields are only ever added."""

from collections.abc import Sequence
from statistics import fmean

from rankscope.records.base import Amount, Count, Row

THROUGHPUT = "throughput"  # a gauge. Its samples are of these: a rank's mean a second, and how many ranks have them.
SAMPLES, TOKENS, READERS, REPLICAS = "samples", "tokens", "readers", "replicas"


class Work(Row, frozen=True):
    """Of one rank, in each of some steps."""

    steps: Count
    samples: Amount
    tokens: Amount = 0  # 0 if its batches hold none
    replicas: Count = 0  # among how many ranks its sampler shares the data; 0 if it does not say

    @property
    def amount(self) -> float:
        return self.tokens or self.samples


def shares(readers: float, replicas: float) -> float:
    """How many different batches the ranks read. Those of one tensor-parallel group read the same."""
    return min(readers, replicas) if replicas else readers


def of_the_job(ranks: Sequence[Work | None], job_size: int) -> tuple[float, float]:
    """The samples and the tokens in a step of the whole job, from those of its ranks that were captured."""
    if not (known := [work for work in ranks if work and work.samples]):
        return 0, 0
    times = shares(max(job_size, len(ranks)) * len(known) / len(ranks), max(work.replicas for work in known))
    return (
        round(times * fmean(work.samples for work in known), 2),
        round(times * fmean(work.tokens for work in known), 2),
    )
