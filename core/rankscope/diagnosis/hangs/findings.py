"""What is said of a job that stands still: a finding for each rank at fault."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

from msgspec.structs import replace

from rankscope.diagnosis.hangs import devices, resting
from rankscope.diagnosis.hangs.waiting import Chain, follow
from rankscope.messages import about_diagnoses
from rankscope.messages.phrases import ranks_named, whereabouts
from rankscope.messages.wording import some
from rankscope.records.analysis import Cause, Fault, Finding, FindingType
from rankscope.records.analysis import FindingReason as Reason
from rankscope.records.frame import Where
from rankscope.records.hang_state import Call, RankState, hang_timeout_seconds
from rankscope.stacks import frames

_MAX_FINDINGS = 64
_BACKWARD = re.compile(r"backward$")
_POINT_TO_POINT = ("send", "recv", "isend", "irecv", "batch_isend_irecv", "send_object_list", "recv_object_list")
_CALL_THE_SAME = "Have every member call the same collectives in the same order, with the same sizes."
_SENDS = ("send", "send_object_list")
_CHECK_THE_RENDEZVOUS = (
    "Give all ranks the same MASTER_ADDR, MASTER_PORT and WORLD_SIZE, and check that each can reach that address."
)
_FIND_THE_KERNEL = (
    "Look for an Xid on its node, and drain the node if there is one. Otherwise a kernel never ends: "
    "CUDA_LAUNCH_BLOCKING=1 stops the host at its line."
)


@dataclass(frozen=True)
class StillRank:
    number: int
    state: RankState
    pod: str | None = None
    node: str | None = None
    pid: int | None = None  # only of a process whose rank is unknown. Its number then means nothing.
    role: str = ""  # where the job has several

    def __str__(self) -> str:
        if self.pid is not None:
            return f"process {self.pid} of {self.pod or self.node}"
        return whereabouts(self.number, self.pod, self.node, self.role)

    @property
    def waits_for_its_loader(self) -> bool:
        return resting.waits_for_its_loader(self.state)

    @property
    def may_wait_in_silence(self) -> bool:
        """An extension keeps the GIL by default, also while it waits for room in the device's queue."""
        return self.state.is_silent and self.state.gpu is not None

    @property
    def where(self) -> Where | None:
        """A dump has only the stacks of its calls."""
        state = self.state
        place = (self.waits_for_its_loader and state.worker_place) or state.place
        return place.where if place else None


def numbered(pods: Iterable[tuple[str | None, str | None, Sequence[RankState]]]) -> list[StillRank]:
    """From each pod's name, node and processes. One that lives takes the place of an ended one with its rank."""
    claims = [(pod, node, state) for pod, node, states in pods for state in states]
    taken = {state.rank for _, _, state in claims}
    free = (number for number in count() if number not in taken)
    ranks = [
        StillRank(next(free) if state.rank is None else state.rank, state, pod, node) for pod, node, state in claims
    ]
    names = {role.name for rank in ranks if (role := rank.state.role)}
    has_roles = len(names) > 1 and any(rank.state.role and rank.state.role.trains for rank in ranks)
    alive = {rank.number for rank in ranks if not rank.state.ended and not rank.state.role}
    by_number = {
        (peer.number, peer.state.role.name if has_roles and peer.state.role and peer.number not in alive else ""): peer
        for peer in sorted(ranks, key=lambda rank: not rank.state.ended)
    }
    return [
        StillRank(number, peer.state, peer.pod, peer.node, role=role)
        for (number, role), peer in sorted(by_number.items(), key=lambda item: item[0])
    ]


def stands_still(ranks: Sequence[StillRank]) -> bool:
    """Whether, by the probes, no rank has made progress for longer than the job's steps explain."""
    alive = [rank.state for rank in ranks if not rank.state.ended]
    pause = min((state.longest_pause for state in alive), default=0)
    return bool(alive) and all(
        state.still_seconds >= hang_timeout_seconds(state.step_seconds, pause) for state in alive if not state.is_silent
    )


def explain(ranks: Sequence[StillRank], opening: str = "the job is stuck") -> list[Finding]:
    """Empty for dumps in which no rank waits."""
    found = _Hang(ranks).findings()[:_MAX_FINDINGS] if ranks else []
    return [
        replace(finding, message=f"{opening}: {finding.message}", fault=finding.fault or _fault_by_reason(finding))
        for finding in found
    ]


def _first(*sources: Iterable[Finding]) -> list[Finding]:
    """Each finding goes through all ranks, and a whole hall of them may be at fault."""
    return [finding for source in sources for finding in islice(source, _MAX_FINDINGS)]


def _fault_by_reason(finding: Finding) -> Fault:
    is_of_the_code = finding.reason in (Reason.MISMATCHED_COLLECTIVE, Reason.NEVER_ARRIVES)
    return Fault.CODE if is_of_the_code else Fault.UNKNOWN


def _named(ranks: Sequence[StillRank]) -> str:
    if all(rank.pid is None for rank in ranks):
        return ranks_named(sorted(rank.number for rank in ranks))
    return some(ranks)


def _is_in(rank: StillRank, calls: Sequence[str]) -> bool:
    return any(frame.function in calls and frame.file.endswith("distributed_c10d.py") for frame in rank.state.stack)


class _Hang:
    def __init__(self, ranks: Sequence[StillRank]) -> None:
        self._ranks = {rank.number: rank for rank in ranks}
        self._states = {rank.number: rank.state for rank in ranks}
        self._chain: Chain = follow(self._states)
        self._descriptions = {group.name: group.description for rank in ranks for group in rank.state.groups}
        self._is_live = any(rank.state.stack or rank.state.is_silent or rank.state.is_exiting for rank in ranks)
        self._waiting = [rank for rank in ranks if rank.number in self._chain.waiting or self._waits_unrecorded(rank)]

    @staticmethod
    def _waits_unrecorded(rank: StillRank) -> bool:
        """gloo records no send or receive. Whatever a backward pass waits for is recorded."""
        state = rank.state
        is_in_backward = state.has_recorder and state.stack and _BACKWARD.search(state.stack[-1].function)
        return devices.has_work(state) or (state.is_waiting and not is_in_backward)

    def findings(self) -> list[Finding]:
        states = [rank.state for rank in self._ranks.values()]
        is_held_up = self._waiting or any(state.is_silent or state.is_exiting for state in states)
        if any(state.ended for state in states) and not is_held_up:
            return []  # the job is ending, and a rank still saves or uploads
        if not self._waiting and (exiting := [rank for rank in self._ranks.values() if rank.state.is_exiting]):
            return [self._at_rest(exiting)]
        found = _first(self._left_behind(), self._mismatched())
        found = found or _first(self._stopped_devices(devices.behind_their_peers(self._states, self._chain)))
        found += _first(self._not_waiting())
        found = found or _first(self._stopped_devices(devices.holding_up_their_hosts(self._states, self._chain)))
        found = sorted(found or self._silent(), key=lambda finding: finding.rank or 0)
        found += _first(self._missing(bool(found)))
        return found or _first(self._waiting_elsewhere(), self._in_another_call()) or list(self._nobody_at_fault())

    def _told(self, call: Call) -> str:
        description = self._descriptions.get(call.group, "")
        group = f"group {call.group}" + (f" ({description})" if description not in ("", "undefined") else "")
        group = "the default group" if description == "default_pg" else group
        return f"a {call.kind} in {group}" if call.is_direct else f"{call.kind} #{call.number} of {group}"

    @cached_property
    def _since(self) -> str:
        still = min((rank.state.still_seconds for rank in self._ranks.values() if not rank.state.ended), default=0)
        return f"No rank has made progress for {still:.0f} s. " if self._is_live else ""

    @cached_property
    def _silent_on_gpus(self) -> list[StillRank]:
        return [rank for rank in self._ranks.values() if rank.may_wait_in_silence]

    def _victims(self, culprit: int | None = None) -> str:
        left_behind, since = self._chain.left_behind, self._since
        others = [rank for rank in self._waiting if rank.number != culprit and rank.number not in left_behind]
        if silent := [rank for rank in self._silent_on_gpus if rank.number != culprit]:
            since += f"Silent, perhaps waiting for the GPU with the GIL held: {_named(silent)}. "
        if not others:
            return f"{since}No other rank is seen to wait."
        where = next((rank.where for rank in others if rank.where), None)
        return f"{since}Waiting: {_named(others)}{f', as in {where}' if where else ''}."

    def _finding(self, rank: StillRank, what: str, reason: Reason, advice: str, where: Where | None) -> Finding:
        return Finding(
            FindingType.HANG,
            f"{rank} {what}",
            self._victims(rank.number),
            advice,
            cause=Cause.DATA_LOADING if rank.waits_for_its_loader and rank.state.stack else None,
            rank=rank.number if rank.pid is None else None,
            pod=rank.pod,
            node=rank.node,
            reason=reason,
            where=where,
            gpu=rank.state.gpu if reason is Reason.DEVICE_STOPPED else None,
        )

    def _suspects(self) -> list[StillRank]:
        waiting = {rank.number for rank in self._waiting}
        free = [rank for rank in self._ranks.values() if rank.number not in waiting]
        if not self._is_live:
            return [rank for rank in free if rank.number in self._chain.awaited]
        if gone := [rank for rank in free if rank.state.is_silent or rank.state.ended]:
            # A rank that is known to wait for nobody holds the others up, whatever the silent ones do.
            known = [rank for rank in free if rank.state.has_recorder or rank.state.device]
            return free if self._chain.waiting or (any(rank.may_wait_in_silence for rank in gone) and known) else gone
        if waiting and all(rank.state.has_recorder or rank.state.is_on_cpus for rank in free):
            return free
        # With no record of collectives, ranks on GPUs block wherever they first need a result. The odd ones count.
        by_place = defaultdict(list)
        for peer in free:
            by_place[peer.where and peer.where.function].append(peer)
        *odd, usual = sorted(by_place.values(), key=len) or [[]]
        if len(waiting) >= len(usual) or len(self._ranks) == 1 or (usual[0].waits_for_its_loader and waiting):
            return free
        return [rank for group in odd if len(group) < len(usual) for rank in group]

    def _not_waiting(self) -> Iterator[Finding]:
        for rank in (rank for rank in self._suspects() if not rank.may_wait_in_silence):
            state, call = rank.state, self._chain.awaited.get(rank.number)
            misses = f", and never reaches {self._told(call)}" if call else ""
            if state.ended:
                advice = "See its log for why it left. Every rank has to make the same number of steps."
                finding = self._finding(rank, f"{state.ended}{misses}", Reason.VANISHED, advice, rank.where)
                yield replace(finding, fault=Fault.CODE if state.has_left_by_itself else None)
            elif state.is_silent:
                yield self._does_not_answer(rank)
            elif state.stack or state.is_exiting:
                rest = resting.of(state)
                others = "" if rest.reason is Reason.STUCK_WORKER else self._while_the_others_wait()
                finding = self._finding(rank, rest.what + (misses or others), rest.reason, rest.advice, rest.where)
                yield replace(finding, fault=rest.fault)
            elif call:
                last = f"; its last collective was in {rank.where}" if rank.where else ""
                advice = "Its host is held up or has taken another path. See its log, or take its stack with py-spy."
                yield self._finding(rank, f"never reaches {self._told(call)}{last}", Reason.NEVER_ARRIVES, advice, None)

    def _at_rest(self, alike: Sequence[StillRank]) -> Finding:
        """For ranks that no other waits for. It names a rank only if that is the only one."""
        rest, first = resting.of(alike[0].state), alike[0]
        finding = replace(self._finding(first, rest.what, rest.reason, rest.advice, rest.where), fault=rest.fault)
        if len(alike) == 1 < len(self._ranks):
            return finding
        who = "every rank" if len(alike) == len(self._ranks) else f"each of {_named(alike)}"
        reason = None if rest.reason is Reason.NEVER_ARRIVES else rest.reason
        return replace(finding, message=f"{who} {rest.what}", rank=None, pod=None, node=None, reason=reason)

    def _does_not_answer(self, rank: StillRank) -> Finding:
        misses = f", and never reaches {self._told(call)}" if (call := self._chain.awaited.get(rank.number)) else ""
        what = f"does not answer, as when a thread holds the GIL or the process is stopped{misses}"
        return self._finding(rank, what, Reason.SILENT, str(about_diagnoses.TAKE_STACKS()), None)

    def _silent(self) -> Iterator[Finding]:
        """On GPUs, if nothing else explains the hang. Of several, all but one may only be waiting."""
        if len(silent := self._silent_on_gpus) == 1:
            yield self._does_not_answer(silent[0])
        elif silent:
            homes = {(rank.pod, rank.node) for rank in silent}
            pod, node = homes.pop() if len(homes) == 1 and len(silent) < len(self._ranks) else (None, None)
            message = f"{_named(silent)} do not answer, and any of them may only wait for its GPU with the GIL held"
            advice = str(about_diagnoses.TAKE_STACKS())
            yield Finding(FindingType.HANG, message, self._victims(), advice, pod=pod, node=node, reason=Reason.SILENT)

    def _stopped_devices(self, numbers: Sequence[int]) -> Iterator[Finding]:
        """Its host's line only waits for it."""
        for rank in map(self._ranks.__getitem__, numbers):
            mark = rank.state.device.next if rank.state.device else None
            within = f" in step {mark[1]:,}" if mark else ""
            what = f"has a stuck kernel on {rank.state.gpu or 'its GPU'}{within}"
            if call := self._chain.waiting.get(rank.number):
                what += f": its host has queued {self._told(call)}, and its GPU never began it"
            elif call := self._chain.awaited.get(rank.number):
                what += f": its host waits for the GPU, and has yet to queue {self._told(call)}"
            yield self._finding(rank, what, Reason.DEVICE_STOPPED, _FIND_THE_KERNEL, None)

    def _while_the_others_wait(self) -> str:
        stack = next((rank.state.stack for rank in self._waiting if rank.state.stack), None)
        return f", while the others wait in {frames.inside_its_package(stack[-1])}" if stack else ""

    def _left_behind(self) -> Iterator[Finding]:
        for number, call in self._chain.left_behind.items():
            rank, what = self._ranks[number], f"has not finished {self._told(call)}, which other members have"
            advice = (
                "Its GPU, or torch's watchdog, has stopped. Look for a CUDA error in its log and an Xid on its node."
            )
            yield self._finding(rank, what, Reason.DEVICE_STOPPED, advice, rank.where)

    def _doing(self, side: list[int], with_sizes: bool) -> str:
        call, where = self._chain.waiting[side[0]], self._ranks[side[0]].where
        return self._told(call) + (f" with {call.sizes}" if with_sizes else "") + (f" in {where}" if where else "")

    def _mismatched(self) -> Iterator[Finding]:
        """The side with most ranks is right. Of two equal ones, it is that whose call is the job's usual one."""
        advice = _CALL_THE_SAME
        for first, *others in (sides for sides in self._chain.deadlocks if len(sides) > 1):
            usual, second = (self._chain.waiting[side[0]] for side in (first, others[0]))
            with_sizes = (usual.group, usual.kind) == (second.group, second.kind)
            right = f"{ranks_named(first)} call{'s' if len(first) == 1 else ''} {self._doing(first, with_sizes)}"
            if len(first) == len(others[0]) and usual.is_usual == second.is_usual:
                message = f"{right}, and {ranks_named(others[0])} {self._doing(others[0], with_sizes)}"
                reason = Reason.MISMATCHED_COLLECTIVE
                yield Finding(FindingType.HANG, message, self._victims(), advice, reason=reason)
                continue
            for rank in (self._ranks[number] for side in others for number in side):
                what = f"calls {self._doing([rank.number], with_sizes)}, where {right}"
                yield self._finding(rank, what, Reason.MISMATCHED_COLLECTIVE, advice, rank.where)

    def _missing(self, are_others_named: bool) -> Iterator[Finding]:
        """A rank of which nothing is known may itself be waiting, so it is named only if it is one of few."""
        missing = {
            number: call for number, call in self._chain.missing.items() if not (are_others_named and call.is_direct)
        }
        size = max((rank.state.world_size or 0 for rank in self._ranks.values()), default=0)
        if not self._chain.waiting and len(self._waiting) == len(self._ranks) and not are_others_named:
            unseen = [number for number in range(size) if number not in self._ranks]
        else:
            unseen = sorted(missing)
        lacks = "did not report" if self._is_live else "left no readable dump"
        advice = "See whether its process, its pod and its node still live. If it was only left out, include it."
        if len(unseen) <= max(1, len(self._ranks) // 4):
            for number in unseen:
                what = f"{lacks}, and " + (
                    f"the others wait in {self._told(missing[number])}" if missing else "all others wait"
                )
                yield self._finding(StillRank(number, RankState()), what, Reason.VANISHED, advice, None)
        elif not are_others_named:
            message = f"the others wait for {ranks_named(unseen)}, which {lacks}"
            yield Finding(FindingType.HANG, message, self._victims(), advice, reason=Reason.VANISHED)

    def _waiting_elsewhere(self) -> Iterator[Finding]:
        """Every rank waits, and the recorded calls wait for those that are in a send or a receive."""
        advice = "Have each send meet a receive, before the next collective."
        for number, call in sorted(self._chain.awaited.items()):
            if (rank := self._ranks[number]).where:
                what = f"waits for another rank in {rank.where}, and never reaches {self._told(call)}"
                yield self._finding(rank, what, Reason.MISMATCHED_COLLECTIVE, advice, rank.where)

    def _in_another_call(self) -> Iterator[Finding]:
        """Every rank waits, and no collective is recorded. Then the fewest that are in the same call are at fault."""
        ranks = list(self._ranks.values())
        if len(self._waiting) < len(ranks) or any(rank.state.has_recorder or not rank.state.stack for rank in ranks):
            return
        by_call = defaultdict(list)
        for rank in ranks:
            by_call[rank.state.stack[-1].function].append(rank)
        fewest, most = min(by_call.values(), key=len), max(by_call.values(), key=len)
        # A pipeline's stages wait in different calls by design.
        if len(fewest) < len(most) and by_call.keys().isdisjoint(_POINT_TO_POINT):
            for rank in fewest:
                own, usual = (frames.inside_its_package(peer.state.stack[-1]) for peer in (rank, most[0]))
                what = f"waits in {own}, while the others wait in {usual}"
                yield self._finding(rank, what, Reason.MISMATCHED_COLLECTIVE, _CALL_THE_SAME, rank.where)

    def _nobody_at_fault(self) -> Iterator[Finding]:
        if self._chain.deadlocks:
            side = max((sides[0] for sides in self._chain.deadlocks), key=len)
            message = f"{ranks_named(side)} are all in {self._doing(side, False)}, which does not end"
            advice = "No rank is missing from it, so check the network between them and their GPUs (NCCL_DEBUG=INFO)."
            if not (is_known := all(devices.shows_its_place(self._states[number]) for number in side)):
                message += ", for the network or for a stuck kernel"
                advice += " A stuck kernel on one GPU would look the same, so also look for an Xid on each node."
            cause, fault = (Cause.COMMUNICATION, Fault.CLUSTER) if is_known else (None, Fault.UNKNOWN)
            yield Finding(FindingType.HANG, message, self._victims(), advice, cause=cause, fault=fault)
        elif self._is_live:
            ranks = list(self._ranks.values())
            places = list(dict.fromkeys(rank.where for rank in ranks if rank.where))
            where = places[0] if len(places) == 1 else None
            if len(self._waiting) == len(ranks) > 1:
                message = f"every captured rank waits for its peers, in {some(places, 3) or 'code that is not its own'}"
                advice = "Look for a rank that has died or was not captured, and then at the network."
                if all(_is_in(rank, ("init_process_group",)) for rank in ranks):
                    message = (
                        f"every captured rank waits in the rendezvous, in {some(places, 3) or 'init_process_group'}"
                    )
                    advice = _CHECK_THE_RENDEZVOUS
                elif all(_is_in(rank, _SENDS) for rank in ranks):
                    message = f"every captured rank sends, and none receives, in {some(places, 3) or 'torch'}"
                    advice = "Have one side of each pair receive first, or use batch_isend_irecv."
                yield Finding(FindingType.HANG, message, self._victims(), advice, where=where)
                return
            rests = [resting.of(rank.state) for rank in ranks]
            if all(rest.is_told_in_full and rest.where == rests[0].where for rest in rests):
                yield self._at_rest(ranks)
                return
            message = f"every rank sits in {some(places, 3) or 'code that is not its own'}"
            cause = Cause.DATA_LOADING if all(rank.waits_for_its_loader for rank in ranks) else None
            advice = "See what that line waits for, such as storage or a service that all ranks use."
            yield Finding(
                FindingType.HANG,
                message,
                self._victims(),
                advice,
                cause=cause,
                where=where,
                fault=Fault.DATA if cause else None,
            )
