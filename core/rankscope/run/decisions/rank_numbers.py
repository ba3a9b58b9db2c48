"""Give each trainer its rank: the one it reported, or else one inferred from its pod's place and its PID."""

import itertools
from collections import Counter

from rankscope.records.protocol import Trainer
from rankscope.run.decisions.plan import PlannedPod
from rankscope.storage.manifest import RankSource

Numbering = dict[tuple[str, str, int], tuple[int, RankSource]]  # by the pod's UID, container and PID


def without_doubtful(trainers: dict[str, list[Trainer]]) -> dict[str, list[Trainer]]:
    """Kubeflow gives RANK and WORLD_SIZE to a pod, and the ranks that it spawns inherit them. Those say nothing."""
    cleaned = {}
    for uid, found in trainers.items():
        claims = [
            (trainer.role, trainer.rank)
            for trainer in found
            if trainer.rank_source == RankSource.ENVIRONMENT and not trainer.idle
        ]
        inherited = len(set(claims)) < len(claims)
        cleaned[uid] = [Trainer(item.container, item.pid, item.idle) for item in found] if inherited else found
    return cleaned


def _in_order(member: PlannedPod, trainers: list[Trainer]) -> list[Trainer]:
    """Idle processes take a number only if the launcher is known to have started that many."""
    working = [trainer for trainer in trainers if not trainer.idle]
    counted = trainers if len(working) < len(trainers) <= (member.launched_ranks or 0) else working
    return sorted(counted, key=lambda trainer: (trainer.container, trainer.pid))


def number(members: list[PlannedPod], trainers: dict[str, list[Trainer]]) -> Numbering:
    ordered = {member.uid: _in_order(member, trainers.get(member.uid, [])) for member in members}
    sizes = Counter(len(found) for found in ordered.values() if found)
    usual = max(sizes, key=lambda size: (sizes[size], size), default=1)

    numbering: Numbering = {}
    first = next_place = 0
    for member in members:
        found = ordered[member.uid]
        if member.place is not None:
            first += (member.place - next_place) * (member.launched_ranks or usual)  # for pods that are missing
            next_place = member.place + 1
        free = itertools.filterfalse({trainer.rank for trainer in found}.__contains__, itertools.count(first))
        for trainer in found:
            if trainer.rank is None:
                rank = next(free), RankSource.INFERRED
            else:
                exact = (
                    source for source in (RankSource.TRACE, RankSource.PROCESS_GROUP) if source == trainer.rank_source
                )
                rank = trainer.rank, next(exact, RankSource.ENVIRONMENT)
            numbering[member.uid, trainer.container, trainer.pid] = rank
        first += max(len(found), member.launched_ranks or 0) or (0 if member.place is None else usual)
    return numbering
