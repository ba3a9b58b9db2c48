"""Where a job's ranks are, by role and by node, in a bounded number of groups. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from rankscope.records.job_history import RankGroup
from rankscope.watch.job import WatchedJob

MAX_GROUPS = 32  # of one role


def groups_of(job: WatchedJob) -> list[RankGroup]:
    """The trainers first."""
    by_role = defaultdict[str, defaultdict[str, list[int]]](lambda: defaultdict(list))
    troupes = job.roles.last_known
    for troupe in troupes:
        for pod, part in troupe.parts:
            name = troupe.role.name if len(troupes) > 1 else ""
            by_role[name][pod.member.node or ""] += (member.rank for member in part.members)
    for pod in () if troupes else job.pods.values():
        by_role[""][pod.member.node or ""] += pod.rank_numbers
    return [
        group
        for place, (role, by_node) in enumerate(by_role.items())
        for group in _groups(role, by_node, is_compared=place == 0)
    ]


def _groups(role: str, by_node: dict[str, list[int]], is_compared: bool) -> Iterator[RankGroup]:
    nodes = sorted((node for node in by_node if by_node[node]), key=lambda node: min(by_node[node]))
    size = -(-len(nodes) // MAX_GROUPS) or 1
    for at in range(0, len(nodes), size):
        some = nodes[at : at + size]
        yield RankGroup(role, some[0], len(some), _spans(rank for node in some for rank in by_node[node]), is_compared)


def _spans(ranks: Iterable[int]) -> list[tuple[int, int]]:
    in_a_row = groupby(enumerate(sorted(set(ranks))), key=lambda pair: pair[1] - pair[0])
    return [(own[0][1], own[-1][1]) for _, pairs in in_a_row for own in [list(pairs)]]
