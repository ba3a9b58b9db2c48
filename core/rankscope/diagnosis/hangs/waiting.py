"""Who waits for whom in a job that stands still. The chain ends at the ranks that are at fault."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice

from rankscope.records.hang_state import Call, GroupState, RankState

_MAX_MEMBERS = 1 << 17  # of a group

Meeting = tuple[str, int, int | None]  # a group, a collective's number, and for a send or a receive the peer


@dataclass(frozen=True)
class Chain:
    waiting: dict[int, Call]  # each rank that waits in a recorded call
    awaited: dict[int, Call]  # each rank that waits in none while others wait for it, with the call that it keeps open
    missing: dict[int, Call]  # the same for ranks of which nothing is known
    left_behind: dict[int, Call]  # the other members have finished the call that is still open on this rank
    # Ranks that wait for one another. Each side is in the same call, and the largest comes first.
    deadlocks: list[list[list[int]]] = field(default_factory=list)


def follow(states: Mapping[int, RankState]) -> Chain:
    return _Job(states).chain()


class _Job:
    def __init__(self, states: Mapping[int, RankState]) -> None:
        self._states = states
        self._groups = {rank: {group.name: group for group in state.groups} for rank, state in states.items()}
        self._members: dict[str, list[int]] = {}
        self._users = defaultdict[str, list[int]](list)  # of each group
        for rank, groups in self._groups.items():
            for name in groups:
                self._users[name].append(rank)

    def members(self, name: str) -> list[int]:
        """gloo's dumps list none. Then they are those that have used the group; of the default one, all."""
        if name not in self._members:
            seen = {rank: self._groups[rank][name] for rank in self._users[name]}
            spans = next((group.members for group in seen.values() if group.members), [])
            listed = list(islice(chain.from_iterable(range(*span) for span in spans), _MAX_MEMBERS))
            self._members[name] = listed or self._unlisted_members(seen)
        return self._members[name]

    def _unlisted_members(self, seen: Mapping[int, GroupState]) -> list[int]:
        is_default = any(group.description == "default_pg" for group in seen.values())
        if not is_default and len(seen) != 1:
            return sorted(seen)
        everyone = range(min(max(self._states) + 1, _MAX_MEMBERS))
        # One rank does not wait for itself. Its peers are among those with no dump, or have not used the group yet.
        unseen = [] if is_default else [peer for peer in everyone if peer not in self._states]
        return sorted({*seen, *unseen} if unseen else everyone)

    def _meeting(self, call: Call) -> Meeting:
        if call.peer is None or call.peer >= len(members := self.members(call.group)):
            return call.group, call.number, None
        return call.group, call.number, members[call.peer]

    def _entered(self, member: int, asker: int, call: Call) -> int:
        """A counter stands in for records that were left out, if the asker's shows that no send has raised it."""
        group, own = self._groups[member].get(call.group), self._groups[asker].get(call.group, GroupState(""))
        if group and group.entered is None and own.counter == own.entered:
            return group.counter or 0
        return (group.entered or 0) if group else 0

    @cached_property
    def _waiting(self) -> dict[int, Call]:
        """A call that is closed though a member never made it, or made another in its place, has timed out."""
        timed_out: dict[tuple[str, int], bool] = {}

        def waits(rank: int, call: Call) -> bool:
            if not call.is_open and (key := (call.group, call.number)) not in timed_out:
                known = [peer for peer in self.members(call.group) if peer in self._states]
                others = (self._states[peer].call for peer in known if self._states[peer].has_recorder)
                timed_out[key] = any(self._lacks(peer, rank, call) for peer in known) or any(
                    other and (other.group, other.number) == key and _signature(other) != _signature(call)
                    for other in others
                )
            return call.is_open or (not call.is_direct and timed_out[call.group, call.number])

        return {rank: state.call for rank, state in self._states.items() if state.call and waits(rank, state.call)}

    def _lacks(self, member: int, asker: int, call: Call) -> bool:
        """Only as far as its records show."""
        group = self._groups[member].get(call.group)
        return group is not None and group.entered is not None and self._entered(member, asker, call) < call.number

    def _absent(self, meeting: Meeting, present: list[int]) -> tuple[list[int], bool]:
        """The ranks that it waits for, and whether a member has finished it."""
        call, here = self._waiting[present[0]], set(present)
        if call.is_direct:
            return [] if meeting[2] is None else [meeting[2]], False
        absent, is_finished = [], False
        for member in (peer for peer in self.members(call.group) if peer not in here):
            group = self._groups.get(member, {}).get(call.group)
            is_queued = group is not None and group.first_open is not None and group.first_open <= call.number
            if group is None or is_queued or self._entered(member, present[0], call) < call.number:
                absent.append(member)
            else:
                is_finished = True
        return absent, is_finished

    def chain(self) -> Chain:
        waiting, meetings = self._waiting, defaultdict[Meeting, list[int]](list)
        for rank, call in waiting.items():
            meetings[self._meeting(call)].append(rank)
        found = Chain(waiting, {}, {}, {})
        needs: dict[Meeting, set[Meeting]] = {}  # of those that have not come to the end of the chain
        held_up: set[int] = set()  # ranks of which nothing is known, but which have a reason to wait too
        for meeting, present in meetings.items():
            call, (absent, is_finished) = waiting[present[0]], self._absent(meeting, present)
            known, unknown = (
                [peer for peer in absent if (peer in self._states) == is_known] for is_known in (True, False)
            )
            if idle := [peer for peer in known if peer not in waiting]:
                found.awaited.update({peer: call for peer in idle if peer not in found.awaited or not call.is_direct})
            elif known and len(self._sides(present)) == 1:
                needs[meeting] = {self._meeting(waiting[peer]) for peer in known}
            elif is_finished and not absent:
                found.left_behind.update(dict.fromkeys(present, call))
            elif len(sides := self._sides(present)) > 1 or not unknown:
                found.deadlocks.append(sides)
            else:
                found.missing.update(
                    {peer: call for peer in unknown if peer not in found.missing or not call.is_direct}
                )
            held_up.update(unknown if known else ())
        if circle := _circle(needs):
            found.deadlocks.append(self._sides(rank for meeting in circle for rank in meetings[meeting]))
        if found.awaited or found.left_behind or found.deadlocks or found.missing.keys() - held_up:
            for rank in held_up:
                found.missing.pop(rank, None)
        return found

    def _sides(self, ranks: Iterable[int]) -> list[list[int]]:
        sides = defaultdict(list)
        for rank in sorted(ranks):
            sides[_signature(self._waiting[rank])].append(rank)
        return sorted(sides.values(), key=lambda side: (-len(side), not self._waiting[side[0]].is_usual))


def _signature(call: Call) -> tuple[object, ...]:
    return (call.group,) if call.is_direct else (call.group, call.number, call.kind, call.sizes)


def _circle(needs: Mapping[Meeting, set[Meeting]]) -> set[Meeting]:
    """The calls that wait for one another: what is left without those that lead out, and those that only lead in."""
    needed_by = defaultdict[Meeting, set[Meeting]](set)
    for meeting, others in needs.items():
        for other in others:
            needed_by[other].add(meeting)
    left, ends = set(needs), [meeting for meeting in needed_by if meeting not in needs]
    while ends:
        reaching = needed_by[ends.pop()] & left
        left -= reaching
        ends += reaching
    starts = [meeting for meeting in left if not needed_by[meeting] & left]
    while starts:
        left.discard(start := starts.pop())
        starts += (other for other in needs[start] & left if not needed_by[other] & left)
    return left
