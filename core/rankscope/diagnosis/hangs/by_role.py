"""Which ranks a hang is about, in a job whose other roles may go on working."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis.hangs import findings
from rankscope.diagnosis.hangs.findings import StillRank
from rankscope.diagnosis.hangs.waiting import follow
from rankscope.diagnosis.role_names import main_name
from rankscope.records.analysis import Finding
from rankscope.records.hang_state import RankState


def explain(ranks: Sequence[StillRank]) -> list[Finding]:
    """Empty unless the job stands still."""
    by_role = defaultdict[str, list[StillRank]](list)
    main = main_name(role.name for rank in ranks if (role := rank.state.role) and role.trains)
    for rank in ranks:
        by_role[rank.state.role.name if rank.state.role and main else main].append(rank)
    if len(by_role) < 2:
        return findings.explain(ranks) if findings.stands_still(ranks) else []
    trainers = by_role.pop(main)
    others = [rank for own in by_role.values() for rank in own]
    if not findings.stands_still(trainers):
        return []
    awaits = any(rank.state.awaits_input for rank in trainers) and all(map(_waits, trainers))
    stuck = [rank for rank in others if rank.state.is_in_its_work and _is_still(rank.state)]
    has_waited_too_long = min(rank.state.still_seconds for rank in trainers) > thresholds.HANG_MAX_FOR_A_WAIT_SECONDS
    if awaits and not stuck and not has_waited_too_long and not all(_is_still(rank.state) for rank in others):
        return []
    is_one_world = (
        len({rank.number for rank in ranks}) == len(ranks) and len({rank.state.world_size for rank in ranks}) == 1
    )
    if is_one_world and trainers[0].state.world_size:
        return _of_one_world(trainers, others, stuck if awaits else [], main)
    suspects = stuck or [rank for rank in others if rank.state.is_in_its_work or rank.state.is_silent]
    found = [finding for rank in suspects if awaits for finding in _of_another_world(rank, by_role, trainers)]
    unique = {(finding.role, finding.rank, finding.message): finding for finding in found}
    return list(unique.values()) or _with_roles(findings.explain(trainers), trainers, main)


def _waits(rank: StillRank) -> bool:
    return rank.state.awaits_input or rank.state.is_waiting or bool(rank.state.ended)


def _is_still(state: RankState) -> bool:
    return bool(state.ended) or state.is_silent or state.still_seconds >= thresholds.HANG_MIN_SECONDS


def _of_one_world(
    trainers: list[StillRank], others: list[StillRank], stuck: list[StillRank], main: str
) -> list[Finding]:
    """A rank of another role is at fault only if the trainers wait for it. It may poll for them, or have finished."""
    everyone = sorted([*trainers, *others], key=lambda rank: rank.number)
    chain = follow({rank.number: rank.state for rank in everyone})
    has_a_culprit = any(rank.number in chain.awaited or not _waits(rank) for rank in trainers) and not stuck

    def is_involved(rank: StillRank) -> bool:
        if rank.number in chain.waiting or rank in stuck:
            return True
        return not has_a_culprit and not stuck and (rank.number in chain.awaited or _is_still(rank.state))

    involved = [*(_as_waiting(rank) if stuck else rank for rank in trainers), *filter(is_involved, others)]
    left_out = {rank.number for rank in others} - {rank.number for rank in involved}
    found = findings.explain(sorted(involved, key=lambda rank: rank.number))
    found = [finding for finding in found if finding.rank not in left_out] or found
    return _with_roles(found, everyone, main)


def _as_waiting(rank: StillRank) -> StillRank:
    return StillRank(rank.number, replace(rank.state, is_waiting=True), rank.pod, rank.node, role=rank.role)


def _of_another_world(
    suspect: StillRank, by_role: dict[str, list[StillRank]], trainers: list[StillRank]
) -> list[Finding]:
    name, peers = next((name, own) for name, own in by_role.items() if suspect in own)
    involved = [rank for rank in peers if rank is suspect or (rank.state.is_waiting and _is_still(rank.state))]
    where = next((rank.where for rank in trainers if rank.where and rank.state.awaits_input), None)
    waiting = f"The trainers wait for it{f' in {where}' if where else ''}."
    return [replace(finding, evidence=waiting) for finding in _with_roles(findings.explain(involved), peers, name)]


def _with_roles(found: list[Finding], ranks: Sequence[StillRank], otherwise: str) -> list[Finding]:
    roles = {rank.number: rank.state.role.name for rank in ranks if rank.state.role}

    def with_its_role(finding: Finding) -> Finding:
        if finding.rank is None:
            return finding
        return replace(finding, role=roles.get(finding.rank, otherwise))

    return list(map(with_its_role, found))
