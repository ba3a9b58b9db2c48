"""One pipeline stage works much longer than any other. Stages may differ by design, so this is no finding."""

from collections.abc import Iterator
from statistics import median

from rankscope.diagnosis._evidence import Evidence, Remark, Statement
from rankscope.diagnosis.phrases import duration, ranks_named

_UNEVEN_STAGES = 0.25


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or len(sets := timings.peer_sets) < 2:
        return
    if not any(group.point_to_point for peers in sets for group in peers[0].digest.groups):
        return
    work = [median(timings.means[rank.number].work for rank in peers) for peers in sets]
    most, next_most = sorted(work, reverse=True)[:2]
    if most - next_most >= _UNEVEN_STAGES * most:
        stage = ranks_named(sorted(rank.number for rank in sets[work.index(most)]))
        works = f"works {duration(most)} a step against {duration(next_most)}"
        yield Remark(f"the pipeline waits for the stage of {stage}, which {works}", leads=True)
