"""One pipeline stage works much longer than any other."""

from collections.abc import Iterator
from statistics import fmean, median

from rankscope.diagnosis._evidence import Evidence, Statement
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent, ranks_named

_UNEVEN_STAGES = 0.25


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or len(sets := timings.peer_sets) < 2:
        return
    if not any(group.point_to_point for peers in sets for group in peers[0].digest.groups):
        return
    work = [median(timings.means[rank.number].work for rank in peers) for peers in sets]
    most, next_most = sorted(work, reverse=True)[:2]
    if most - next_most >= _UNEVEN_STAGES * most:
        slowest = sets[work.index(most)]
        stage = ranks_named(sorted(rank.number for rank in slowest))
        works = f"works {duration(most)} a step against {duration(next_most)}"
        share = min(1.0, (most - fmean(work)) / timings.step_us)
        yield Finding(
            FindingType.STAGE_IMBALANCE,
            f"the pipeline waits for the stage of {stage}, which {works}",
            f"With equal stages each would work {duration(fmean(work))}, and a step would be {percent(share)} shorter.",
            "Move layers from that stage to the others. The last stage also has the output layer and the loss.",
            round(share, 3),
            Cause.COMPUTE,
            rank=slowest[0].number if len(slowest) == 1 else None,
        )
