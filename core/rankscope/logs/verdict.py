"""The first failure in a job's logs, and its victims."""

import re
import signal
from collections.abc import Sequence

from msgspec.structs import replace

from rankscope.diagnosis import crashes
from rankscope.logs.endings import Log, Logged, endings_in
from rankscope.messages.phrases import ranks_named
from rankscope.messages.wording import clip
from rankscope.records.analysis import Fault, Finding, FindingReason, FindingType

_TIMED_OUT = re.compile(r"Timed out|timeout|monitoredBarrier", re.IGNORECASE)
_AGAIN = "Submit it again, from its last checkpoint."
_CANCELLED_FOR = {
    "TIME LIMIT": (
        "Slurm ended the job at its time limit",
        Fault.LIMIT,
        "Raise --time, or save and requeue before it.",
    ),
    "PREEMPTION": ("Slurm preempted the job", Fault.CLUSTER, _AGAIN),
    "NODE FAILURE": ("Slurm ended the job, since one of its nodes failed", Fault.CLUSTER, _AGAIN),
    "JOB REQUEUE": ("Slurm ended the job to queue it again", Fault.CLUSTER, "See sacct --duplicates for why."),
}


def explain(logs: Sequence[Log]) -> Finding | None:
    """None if they show no failure."""
    logged = endings_in(logs)
    ranks = [each for each in logged if not each.is_of_a_launcher]
    killed = [each for each in ranks if each.rank.ending.exit_code == -signal.SIGKILL and not each.rank.died_of_a_peer]
    has_raised = any(each.rank.ending.exception and each.rank.has_failed_itself for each in ranks)
    if not has_raised and (finding := _out_of_memory(logs, killed, ranks) or _cancelled(logs, ranks)):
        return finding
    if any(each.rank.has_failed_itself for each in ranks):
        return _first_failure(ranks)
    if victims := [each for each in ranks if each.rank.died_of_a_peer]:
        return _without_a_culprit(victims, ranks, max(log.words.world_size for log in logs))
    return _first_failure([each for each in logged if each.is_of_a_launcher])


def _first_failure(logged: Sequence[Logged]) -> Finding | None:
    if (finding := crashes.explain([each.rank for each in logged], [], is_job_deleted=False)) is None:
        return None
    failed = (each for each in logged if each.rank.has_failed_itself and each.rank.ending.rank == finding.rank)
    return _with_its_place(finding, next(failed, logged[0]))


def _with_its_place(finding: Finding, logged: Logged) -> Finding:
    return replace(finding, evidence=f"{finding.evidence} See line {logged.line:,} of {logged.log}.")


def _out_of_memory(logs: Sequence[Log], killed: Sequence[Logged], ranks: Sequence[Logged]) -> Finding | None:
    if not any(log.words.is_out_of_memory for log in logs):
        return None
    first = killed[0].rank if killed else None
    finding = Finding(
        FindingType.CRASH,
        f"{first} failed first: it was killed at the job's memory limit" if first else "the job ran out of memory",
        f"Slurm counted a kill for memory. {crashes.those_that_ended([e.rank for e in ranks if e.rank is not first])}",
        "Raise --mem, or use fewer loader workers.",
        rank=first.ending.rank if first else None,
        node=first.node if first else None,
        reason=FindingReason.OUT_OF_MEMORY,
        fault=Fault.LIMIT,
    )
    return _with_its_place(finding, killed[0]) if killed else finding


def _cancelled(logs: Sequence[Log], ranks: Sequence[Logged]) -> Finding | None:
    reasons = (log.words.cancelled[1].upper() for log in logs if log.words.cancelled)
    known = (account for reason in reasons for words, account in _CANCELLED_FOR.items() if reason.startswith(words))
    if (account := next(known, None)) is None:
        return None
    message, fault, advice = account
    evidence = crashes.those_that_ended([each.rank for each in ranks]) if ranks else "No rank had failed before that."
    return Finding(FindingType.CRASH, message, evidence, advice, reason=FindingReason.VANISHED, fault=fault)


def _without_a_culprit(victims: Sequence[Logged], ranks: Sequence[Logged], world_size: int) -> Finding:
    """A rank that is stuck, or whose node has gone, writes nothing. So it is the one that does not complain."""
    timed_out = [each for each in victims if _TIMED_OUT.search(each.rank.ending.message)]
    first = (timed_out or victims)[0]
    complained = {number for each in victims if (number := each.rank.ending.rank) is not None}
    size = max(world_size, *((each.rank.ending.rank or 0) + 1 for each in ranks))
    quiet = sorted(set(range(size)) - complained) if complained else []
    is_telling = 0 < len(quiet) <= len(complained)  # a launcher stops many ranks before they can complain
    who = ranks_named(sorted(complained)) if complained else "a trainer"
    at = f" in {first.rank.where}" if first.rank.where else ""
    what = f"{who} {'timed out' if timed_out else 'lost a peer'}{at}"
    if timed_out:
        kind, reason, suspect = FindingType.HANG, FindingReason.NEVER_ARRIVES, "did not time out, and may be stuck"
        advice = "A log cannot show where a rank is stuck. Run the job under a watch, or dump torch's flight recorder."
    else:
        kind, reason, suspect = FindingType.CRASH, FindingReason.VANISHED, "left no error, and may have gone first"
        advice = "Add any log that is missing. Otherwise a rank ran out of data and exited, or its node failed."
    message = f"{ranks_named(quiet)} {suspect}: {what}" if is_telling else f"{what}, and no log shows which rank failed"
    rank = quiet[0] if len(quiet) == 1 else None
    node = next((each.rank.node for each in ranks if each.rank.ending.rank == rank), None) if rank is not None else None
    error = f"The error: {clip(' '.join(first.rank.ending.message.split()), 220).rstrip('.')}."
    return _with_its_place(Finding(kind, message, error, advice, rank=rank, node=node, reason=reason), first)
