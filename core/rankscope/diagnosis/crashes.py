"""Which rank failed first, apart from those that died of it."""

import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from rankscope import thresholds
from rankscope.diagnosis import deaths, disruptions, faults, gpu_crashes, gpu_errors, mismatches
from rankscope.diagnosis.deaths import error_of, signal_name
from rankscope.diagnosis.disruptions import LostPod
from rankscope.diagnosis.gpu_crashes import Account
from rankscope.messages.phrases import ranks_named, whereabouts
from rankscope.messages.wording import some
from rankscope.records.analysis import Fault, Finding, FindingReason, FindingType
from rankscope.records.frame import Where
from rankscope.records.pulses import Ending
from rankscope.stacks import frames

# What gloo, NCCL and the store raise when another rank has gone, or never comes.
_OF_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|remote process exited|ncclRemoteError|was aborted"
    r"|Timed out waiting|collective operation timeout|failed to pass monitoredBarrier|wait timeout|Socket Timeout"
    r"|Failed to recv, got 0 bytes|Connection was likely closed|Application timeout caused pair closure",
    re.IGNORECASE,
)
_OF_TORCH = re.compile(r"gloo|nccl|c10d|TCPStore|monitoredBarrier", re.IGNORECASE)
_LAUNCHER_SECONDS = 0.2  # more than a peer's error can overtake the news of the death that caused it
_MANY_RANKS = 16
_GRACE_SECONDS = 2.0  # a launcher's SIGKILL follows a signal that the rank has not heeded
_PASSED_ON = ("WorkerGroupError", "TrainingFailedError", "ActorDiedError", "RayActorError")  # by a driver of Ray
_STOPS = ("KeyboardInterrupt", "SignalException")
_ASKED_TO_STOP = [code for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) for code in (-number, 128 + number)]


@dataclass(frozen=True)
class EndedRank:
    ending: Ending
    pod: str | None = None
    node: str | None = None
    is_deleted: bool = False  # somebody had asked for the end of its pod before it ended
    more: int = 0  # how many others ended in the same way, and were only counted

    def __str__(self) -> str:
        if self.is_a_container:
            who = f"the container {self.ending.container} of pod {self.pod}" if self.pod else "the command"
            return f"{who} (node {self.node})" if self.node else who
        return whereabouts(self.ending.rank, self.pod, self.node)

    @property
    def is_a_container(self) -> bool:
        """Only its container's exit is known, and no process."""
        return self.ending.pid == 0

    @property
    def died_of_a_peer(self) -> bool:
        ending = self.ending
        is_of_torch = ending.exception.startswith("Dist") or _OF_TORCH.search(ending.message)
        is_of_a_peer = (is_of_torch and _OF_A_PEER.search(ending.message)) or gpu_errors.is_of_a_peer_s_memory(ending)
        return bool(is_of_a_peer) and not gpu_errors.fault_of_the_device(ending)

    @property
    def was_interrupted(self) -> bool:
        """By Ctrl-C, or by a signal to it or its launcher that did not come from the deletion of its pod."""
        return not self.is_deleted and (self.ending.was_stopped or self.ending.exception in _STOPS)

    @property
    def is_untidy(self) -> bool:
        return bool(self.ending.exception or self.ending.exit_code or self.ending.was_killed)

    @property
    def has_failed_itself(self) -> bool:
        """Whatever goes wrong after a rank was told to stop is a part of that stop."""
        ending = self.ending
        if self.is_deleted or self.was_interrupted:
            return False
        if ending.exception:
            return not self.died_of_a_peer
        is_asked = ending.is_on_a_signal or ending.exit_code in _ASKED_TO_STOP
        return deaths.is_out_of_memory(ending) or (bool(ending.exit_code) and not is_asked)

    @property
    def where(self) -> Where | None:
        return deaths.where_of(self.ending.stack)

    @property
    def how(self) -> str:
        ending = self.ending
        otherwise = "killed" if ending.was_killed else "exited"
        return ending.exception or (otherwise if ending.exit_code is None else f"exit code {ending.exit_code}")

    @property
    def with_what_it_caught(self) -> "EndedRank":
        """As if it had not caught the exception that it handled last."""
        if (caught := self.ending.caught) is None:
            return self
        error = {"exception": caught.exception, "message": caught.message, "stack": caught.stack}
        return replace(self, ending=structs.replace(self.ending, **error, caught=None))


def _uncovered(rank: EndedRank) -> EndedRank:
    """Hydra, and many a `main`, print an exception and exit. With code 0, only a peer's error shows a failure."""
    ending, raised = rank.ending, rank.with_what_it_caught
    has_failed = (ending.exit_code or 0) > 0 or raised.died_of_a_peer
    return raised if has_failed and not (ending.exception or ending.is_on_a_signal) else rank


def explain(
    ended: Sequence[EndedRank], lost: Sequence[LostPod], is_job_deleted: bool, had_hung: bool = False
) -> Finding | None:
    """None if the ranks have finished, or were told to stop. `is_job_deleted` is for any stop before they ended."""
    ended = sorted(map(_uncovered, ended), key=lambda rank: rank.ending.at)
    of_ranks = [rank for rank in ended if rank.ending.rank is not None or rank.ending.exception not in _PASSED_ON]
    if any(rank.died_of_a_peer or rank.has_failed_itself for rank in of_ranks):
        ended = of_ranks
    victims = [rank for rank in ended if rank.died_of_a_peer]
    first_untidy = next((rank for rank in ended if rank.is_untidy and not rank.died_of_a_peer), None)
    is_stopped = is_job_deleted or (first_untidy is not None and first_untidy.was_interrupted)
    failed = [rank for rank in ended if rank.has_failed_itself and not (is_stopped and _may_follow_a_peer(rank))]
    if failed := [rank for rank in failed if not (victims and _is_stopped_later(rank, victims[0]))]:
        first = _first_to_fail(failed, ended)
        if had_hung and _is_aborted(first) and not gpu_errors.fault_of_the_device(first.ending):
            message = f"the hang ended in SIGABRT for {named(failed)}, as when a collective's timeout runs out"
            advice = "See the hang for the rank at fault."
            return Finding(FindingType.CRASH, message, _others(None, ended), advice, fault=Fault.UNKNOWN)
        return _of_a_mismatch(first, ended) or _of_a_rank(first, ended)
    if is_stopped:
        return None
    others = [rank for rank in ended if not rank.died_of_a_peer and not rank.was_interrupted]
    if victims and (broken := _with_a_broken_gpu(ended)):
        return _of_a_rank(broken, ended)
    has_lost_a_peer = lost or any(rank.is_deleted for rank in ended)
    if victims and not has_lost_a_peer and gpu_errors.is_of_a_peer_s_memory(ended[0].ending):
        return _of_a_rank(victims[0], ended)
    # A collective in a `finally` hides the exception that led there.
    hidden = (rank.with_what_it_caught for rank in victims)
    if not has_lost_a_peer and all(_is_stopped_later(rank, ended[0]) for rank in others):
        if raised := next((rank for rank in hidden if rank.has_failed_itself), None):
            return _of_a_rank(raised, ended)
        if victims and len(others) == 1:
            what = f"was stopped by its launcher after {named(victims)} gave up waiting for it"
            advice = "Look for a hang before it. If this rank has long work of its own, raise the group's timeout."
            return _of_a_rank(others[0], ended, Account(what, FindingReason.NEVER_ARRIVES, advice))
        others = [] if victims else others
    if victims and others and not (lost and others[0].ending.at > victims[0].ending.at):
        return _of_a_rank(others[0], ended)
    if not victims:
        stopped = [rank for rank in others if rank.ending.exit_code and not rank.is_deleted]
        return _of_a_rank(stopped[0], ended) if stopped and stopped[0] is ended[0] and _is_alone(ended) else None
    if lost:
        return disruptions.of_lost_pods(lost, those_that_ended(ended))
    error = error_of(victims[0].ending)
    message = f"{named(victims)} gave up waiting for a peer, and no rank is seen to have failed: {error}"
    advice = "Look for a hang before it, or for a fault of the network."
    fault = Fault.CLUSTER if faults.of_an_exception(victims[0].ending).fault is Fault.CLUSTER else Fault.UNKNOWN
    return Finding(FindingType.CRASH, message, _others(None, ended), advice, where=victims[0].where, fault=fault)


def of_a_container(container: EndedRank) -> Finding:
    """For one that has failed with no word from a probe, as with a wrong command or a failed import."""
    ending, code = container.ending, container.ending.exit_code or 0
    what, reason = f"exited with code {code}", FindingReason.EXIT_CODE
    if ending.is_out_of_memory:
        what, reason = "ran out of memory", FindingReason.OUT_OF_MEMORY
    elif code < 0:
        what, reason = f"was killed by {signal_name(code)}", FindingReason.SIGNAL
    return Finding(
        FindingType.CRASH,
        f"{container} {what}",
        "No rank is seen to have failed, so this may have been before the job imported torch.",
        f"See the end of its log. {_log_of(container)}".strip(),
        pod=container.pod,
        node=container.node,
        reason=reason,
        fault=Fault.LIMIT if ending.is_out_of_memory else Fault.UNKNOWN,
    )


def those_that_ended(ended: Sequence[EndedRank]) -> str:
    return _others(None, ended)


def _first_to_fail(failed: Sequence[EndedRank], ended: Sequence[EndedRank]) -> EndedRank:
    """NCCL's watchdog aborts a rank for its own CUDA error, and also the ranks that wait for a failed one."""
    first = failed[0]
    if _is_aborted(first) and frames.waits_for_peers(first.ending.stack) and _left_early(ended[0]):
        return ended[0]
    if not (_is_aborted(first) or gpu_errors.may_be_an_echo(first.ending)):
        return first
    raised = (rank for rank in failed if rank.ending.exception and not gpu_errors.may_be_an_echo(rank.ending))
    return _with_a_broken_gpu(ended) or (next(raised, first) if _is_aborted(first) else first)


def _left_early(rank: EndedRank) -> bool:
    return not (rank.is_untidy or rank.is_deleted)


def _is_stopped_later(rank: EndedRank, first: EndedRank) -> bool:
    """As a launcher does to the other ranks, once the first has ended."""
    ending = rank.ending
    if ending.exit_code == -signal.SIGKILL and not deaths.is_out_of_memory(ending):
        return ending.at - first.ending.at > _GRACE_SECONDS
    is_stopped = ending.is_on_a_signal or (ending.was_killed and ending.exit_code in (None, -signal.SIGTERM))
    return is_stopped and not deaths.is_out_of_memory(ending) and ending.at - first.ending.at > _LAUNCHER_SECONDS


def _with_a_broken_gpu(ended: Sequence[EndedRank]) -> EndedRank | None:
    return next((rank for rank in ended if not rank.is_deleted and gpu_errors.fault_of_the_device(rank.ending)), None)


def _may_follow_a_peer(rank: EndedRank) -> bool:
    """A rank whose peer has left may be aborted, or catch the error and exit with a code."""
    return _is_aborted(rank) or (not rank.ending.exception and (rank.ending.exit_code or 0) > 0)


def _is_aborted(rank: EndedRank) -> bool:
    return rank.ending.exit_code == -signal.SIGABRT and not rank.ending.exception


def _is_alone(ended: Sequence[EndedRank]) -> bool:
    """A signal that reaches all ranks at once is meant for the job. A launcher's comes a moment after a failure."""
    return len(ended) > 1 and ended[1].ending.at - ended[0].ending.at > thresholds.SIGNALLED_AT_ONCE_SECONDS


def named(ranks: Sequence[EndedRank]) -> str:
    numbers = sorted({rank.ending.rank for rank in ranks if rank.ending.rank is not None})
    return ranks_named(numbers, sum(rank.more for rank in ranks)) if numbers else "a trainer"


def with_equal_stacks(ended: Sequence[EndedRank]) -> list[list[EndedRank]]:
    """Those that ended in the same way and at the same place. The smallest group comes first."""
    groups = defaultdict[object, list[EndedRank]](list)
    for rank in ended:
        groups[rank.how, *rank.ending.stack].append(rank)
    return sorted(groups.values(), key=_size)


def _size(group: Sequence[EndedRank]) -> int:
    return sum(1 + rank.more for rank in group)


def _the_few_that_differ(ended: Sequence[EndedRank]) -> str:
    """A sentence, where there are too many ranks to look at each."""
    *others, usual = with_equal_stacks(ended) or [[]]
    if _size(usual) < _MANY_RANKS or not usual[0].ending.stack:
        return ""

    def told(group: list[EndedRank]) -> str:
        return group[0].how + (f" in {where}" if (where := group[0].where) else "")

    few = [f"{named(group)} ({told(group)})" for group in others if _size(group) * _MANY_RANKS <= _size(usual)]
    differ = f" Those that differ: {some(few, 3)}." if few else ""
    return f"{_size(usual):,} ranks have the same stack ({told(usual)}).{differ}"


def _key(rank: EndedRank) -> tuple[object, ...]:
    return rank.pod, rank.ending.container, rank.ending.pid, rank.ending.rank, rank.ending.at


def _others(first: EndedRank | None, ended: Sequence[EndedRank]) -> str:
    others = [rank for rank in ended if first is None or _key(rank) != _key(first)]
    error = (first.ending.exception, first.where) if first and first.ending.exception else None
    alike = [rank for rank in others if (rank.ending.exception, rank.where) == error]
    unlike = [rank for rank in others if (rank.ending.exception, rank.where) != error]
    failed = [rank for rank in unlike if rank.ending.exception and rank.has_failed_itself]
    rest = [rank for rank in unlike if not (rank.ending.exception and rank.has_failed_itself)]
    sentences = [
        f"It had made {first.ending.step:,} steps." if first and first.ending.step else "",
        f"The same error then came on {named(alike)}." if alike else "",
        f"Another came on {named(failed)}: {error_of(failed[0].ending)}." if failed else "",
        f"Ended with it: {named(rest)}." if rest else "",
        _the_few_that_differ(rest),
    ]
    return " ".join(filter(None, sentences)) or "No other rank has ended."


def _account(first: EndedRank, ended: Sequence[EndedRank]) -> Account:
    if first.is_deleted:
        advice = "See the pod's Events for who deleted or evicted it."
        return Account("ended first, as its pod was deleted", FindingReason.VANISHED, advice, fault=Fault.CLUSTER)
    if account := gpu_crashes.account(first.ending, first.where, error_of(first.ending)):
        return account
    is_by_the_watchdog = _is_aborted(first) and (first.ending.is_in_a_native_thread or not first.ending.stack)
    if is_by_the_watchdog and first.ending.gpu and sum(map(_is_aborted, ended)) < len(ended):
        advice = "See the end of its log for that error, or for a timeout. For ECC or NVLink, drain the node."
        what = "ended first, by SIGABRT, as when NCCL's watchdog finds a CUDA error"
        return Account(what, FindingReason.SIGNAL, f"{advice} {gpu_errors.FIND_THE_KERNEL}")
    return deaths.account(first.ending)


def _of_a_mismatch(first: EndedRank, ended: Sequence[EndedRank]) -> Finding | None:
    if (found := mismatches.find(first.ending, [rank.ending for rank in ended])) is None:
        return None
    advice = "Have every rank build the same model, and make the same collectives with the same shapes."
    odd = first if found.rank is None else next((rank for rank in ended if rank.ending.rank == found.rank), None)
    account = Account(found.what, FindingReason.MISMATCHED_COLLECTIVE, advice, fault=Fault.CODE)
    if odd is None:  # it has not ended yet
        message = f"rank {found.rank} {found.what}"
        about = {"rank": found.rank, "reason": account.reason, "where": first.where, "fault": account.fault}
        return Finding(FindingType.CRASH, message, _others(None, ended), advice, **about)  # type: ignore[arg-type]
    if found.rank is None:
        account = account._replace(advice=f"{advice} TORCH_DISTRIBUTED_DEBUG=DETAIL shows which rank differs.")
    finding = _of_a_rank(odd, ended, account._replace(where=odd.where or first.where))
    return structs.replace(finding, rank=found.rank)


def _log_of(rank: EndedRank) -> str:
    if not rank.pod:
        return ""
    return f"Its log: kubectl logs {rank.pod} -c {rank.ending.container}, with --previous after one restart."


def _of_a_rank(first: EndedRank, ended: Sequence[EndedRank], account: Account | None = None) -> Finding:
    first = first if first.ending.exception or first.ending.is_on_a_signal else first.with_what_it_caught
    what, reason, advice, where, gpu, evidence, fault = account or _account(first, ended)
    return Finding(
        FindingType.CRASH,
        f"{first} {what}",
        " ".join(filter(None, (evidence, _others(first, ended), _log_of(first)))),
        advice,
        rank=first.ending.rank,
        pod=first.pod,
        node=first.node,
        reason=reason,
        where=where,
        gpu=gpu,
        fault=fault,
    )
