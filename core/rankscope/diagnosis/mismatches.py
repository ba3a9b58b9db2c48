"""The odd rank, where ranks have disagreed on a collective and the library has raised or aborted."""

import re
import signal
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankscope.diagnosis.deaths import where_of
from rankscope.messages.phrases import ranks_named
from rankscope.records.pulses import Ending
from rankscope.stacks import frames

# In each, a rank compares itself with all ranks in their order, and names the first that differs.
_COMPARISONS = (
    re.compile(r"[Rr]ank (\d{1,6}) has (?:inconsistent )?(\d+ params)"),
    re.compile(r"Rank (\d{1,6}) is running collective: CollectiveFingerPrint\(([^()]*?)(?:, TensorDeviceTypes|\))"),
)
_UNLIKE_RANK_0 = re.compile(r"(params\[\d+\]) in this process with (.*?) appears not to match")
_OF_GLOO = re.compile(r"op\.preamble\.length <= op\.nbytes|Received data size doesn't match")
_COLLECTIVES = re.compile(r"(^|/)torch/distributed/distributed_c10d\.py")
_WITH_A_ROOT = re.compile(r"(broadcast|reduce|gather|scatter|recv)(_object|_object_list)?\b")  # some ranks leave early


class Mismatch(NamedTuple):
    rank: int | None  # None if the endings cannot tell
    what: str  # whose subject is that rank, or else the rank that failed first


def find(first: Ending, endings: Sequence[Ending]) -> Mismatch | None:
    """`first` is the first that failed by itself."""
    if comparison := next((words for words in _COMPARISONS if len(words.findall(first.message)) > 1), None):
        return _of_comparisons(comparison, endings)
    if _UNLIKE_RANK_0.search(first.message):
        return _of_parameters(first, endings)
    # gloo checks a size on its own thread. NCCL's watchdog aborts in the same way for other causes.
    is_aborted = first.exit_code == -signal.SIGABRT and first.is_in_a_native_thread and not first.gpu
    if _OF_GLOO.search(f"{first.message} {first.output}") or (is_aborted and frames.waits_for_peers(first.stack)):
        return _of_calls(first, endings)
    return None


def _odd_one(values: Mapping[int, str]) -> tuple[int, list[int]]:
    """With the ranks of the majority. In a tie, the lowest rank's value counts as the right one."""
    usual = Counter(values[rank] for rank in sorted(values)).most_common(1)[0][0]
    odd = min(rank for rank, value in values.items() if value != usual)
    return odd, sorted(rank for rank, value in values.items() if value == usual)


def _of_comparisons(comparison: re.Pattern[str], endings: Sequence[Ending]) -> Mismatch | None:
    values: dict[int, str] = {}
    for ending in endings:
        found = [(int(rank), value) for rank, value in comparison.findall(ending.message)]
        if len(found) > 1 and found[0][0] == ending.rank:  # a smaller group numbers its ranks otherwise
            (own, value), other = found[:2]
            values = dict.fromkeys(range(other[0]), value) | values | dict([(own, value), other])
    if len(set(values.values())) < 2:
        return None
    odd, usual = _odd_one(values)
    return Mismatch(
        odd, f"differs from its peers: it has {values[odd]}, against {values[usual[0]]} on {ranks_named(usual)}"
    )


def _of_parameters(first: Ending, endings: Sequence[Ending]) -> Mismatch | None:
    """DDP raises this on each rank whose model differs from that of rank 0."""
    said = {ending.rank: found for ending in endings if (found := _UNLIKE_RANK_0.search(ending.message))}
    name, value = said[first.rank].groups()
    others = {ending.rank for ending in endings} - {0}
    if len(said) > 1 and said.keys() == others and len({found[0] for found in said.values()}) == 1:
        return Mismatch(0, f"has another model than its peers, whose {name} has {value}")
    return Mismatch(first.rank, f"has another model than rank 0: its {name} has {value}")


def _of_calls(first: Ending, endings: Sequence[Ending]) -> Mismatch:
    """The rank that aborts has been sent more than it expected. Its peers raise, or are stopped, where they wait."""
    latest, size = max(ending.collectives or 0 for ending in endings), first.world_size or len(endings)
    arrived = (ending for ending in endings if ending.collectives in (None, latest))
    waiting = {
        ending.rank: ending for ending in arrived if ending.rank is not None and frames.waits_for_peers(ending.stack)
    }
    calls = {rank: _call(ending) for rank, ending in waiting.items()}
    if len(set(calls.values())) > 1:
        odd, usual = _odd_one(calls)
        may_have_gone_on = odd != first.rank and _WITH_A_ROOT.match(_call(first))
        may_all_be_behind = odd == first.rank and len(calls) < size and all(waiting[rank].was_killed for rank in usual)
        if len(usual) == len(calls) - 1 > 1 and not (may_have_gone_on or may_all_be_behind):
            return Mismatch(odd, f"called {calls[odd]}, against {calls[usual[0]]} on {ranks_named(usual)}")
    peers = {rank: ending for rank, ending in waiting.items() if ending is not first and calls[rank] == _call(first)}
    sent = {rank: ending.sent for rank, ending in peers.items() if ending.sent}
    sizes = Counter(count for _, count in sent.values())
    if len(sizes) == 2 and min(sizes.values()) == 1:
        odd = min(sent, key=lambda rank: (sizes[sent[rank][1]], -sent[rank][1]))
        usual = sorted(sent.keys() - {odd})
        return Mismatch(
            odd, f"gave {sent[odd][0]} to {calls[odd]}, against {sent[usual[0]][0]} on {ranks_named(usual)}"
        )
    # A peer that has not told its size may be the one that sent too much.
    if len(sizes) == 1 and 1 < len(sent) == size - 1:
        shape = next(iter(sent.values()))[0]
        return Mismatch(
            first.rank, f"gave another size to {_call(first)} than the {shape} of {ranks_named(sorted(sent))}"
        )
    unlike = next((f"; rank {rank} was in {call}" for rank, call in calls.items() if call != _call(first)), "")
    return Mismatch(
        None, f"was aborted in {_call(first)}, as when ranks disagree on a collective's size or order{unlike}"
    )


def _call(ending: Ending) -> str:
    name = next((frame.function for frame in ending.stack if _COLLECTIVES.search(frame.file)), "a collective")
    return f"{name} in {where}" if (where := where_of(ending.stack)) else name
