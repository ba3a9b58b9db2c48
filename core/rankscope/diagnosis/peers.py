"""Which ranks do the same work, and so can be compared. Pipeline stages do not."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from rankscope import thresholds
from rankscope.records.analysis import Rank
from rankscope.records.summary import Group

# How Megatron and DeviceMesh name the groups that run across stages.
_ACROSS_STAGES = re.compile(r"pipe|(^|[^a-z])pp($|[^a-z])|embedding|^model_parallel", re.IGNORECASE)


def sample_across_nodes(ranks: Sequence[Rank], about: int) -> Sequence[Rank]:
    """The stride is odd, so that it meets every position in a node."""
    return ranks[:: len(ranks) // about | 1]


def peer_sets(ranks: list[Rank]) -> list[list[Rank]]:
    groups = [group for rank in ranks for group in rank.digest.groups]
    pipelined = any(group.point_to_point or _ACROSS_STAGES.search(group.name) for group in groups)
    if any(group.key for group in groups):
        links = _links(ranks, pipelined)
    else:
        links = {rank.number: {rank.digest.shape if pipelined else ""} for rank in ranks}
    sets = defaultdict(list)
    for rank, root in zip(ranks, _roots([links[rank.number] for rank in ranks]), strict=True):
        sets[root, rank.digest.device is None].append(rank)
    return list(sets.values())


def _links(ranks: list[Rank], pipelined: bool) -> dict[int, set[str]]:
    """For each rank, the groups that tie it to others of its stage."""
    members, pipelines = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for rank in ranks:
        for group in rank.digest.groups:
            (pipelines if group.point_to_point else members)[group.key].add(rank.number)
    # Sends over the group of all ranks do not say who is in which pipeline.
    pipeline_of = {number: key for key, found in pipelines.items() if len(found) < len(ranks) for number in found}

    def spans_stages(key: str) -> bool:
        met = [pipeline_of[number] for number in members[key] if number in pipeline_of]
        return len(set(met)) < len(met) or (len(members[key]) == len(ranks) and bool(pipelines))

    across = {key for key in members if pipelined and spans_stages(key)}

    def ties(group: Group, total: int) -> bool:
        if group.point_to_point or group.key in across or _ACROSS_STAGES.search(group.name):
            return False
        return not 0 < group.bytes < thresholds.BOOKKEEPING_BYTES * total

    return {
        rank.number: {group.key for group in rank.digest.groups if ties(group, total)}
        for rank in ranks
        for total in [sum(group.bytes for group in rank.digest.groups)]
    }


def _roots(links: list[set[str]]) -> list[Hashable]:
    """One value for each set of ranks that shared groups connect."""
    parent: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while (above := parent.setdefault(node, node)) != node:
            parent[node] = node = parent[above]
        return node

    for index, keys in enumerate(links):
        for key in keys:
            parent[root(index)] = root(key)
    return [root(index) for index in range(len(links))]
