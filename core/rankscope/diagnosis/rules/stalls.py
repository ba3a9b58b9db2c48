"""A stall that comes every so many steps, such as a checkpoint."""

from collections.abc import Iterator

from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.diagnosis.stalls import Recurring
from rankscope.messages.phrases import duration, ranks_named, whereabouts
from rankscope.messages.wording import count
from rankscope.records.analysis import Cause, Finding, FindingType

_ALWAYS_SEEN_US = 1.5e6
_ADVICE = {
    Cause.DATA_LOADING: "If an epoch begins there, set persistent_workers. Otherwise fetch further ahead.",
    Cause.OPTIMIZER: "Do that work less often, or spread it over the steps.",
    Cause.HOST: "Move that Python work to a thread or another process, or do it less often.",
}


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    yield from filter(None, (_finding(recurring, evidence, ledger) for recurring in evidence.stalls))


def _finding(recurring: Recurring, evidence: Evidence, ledger: StepLedger) -> Finding | None:
    stalls, number, line = recurring.stalls, recurring.ranks[0], lines.Line(recurring.stalls.place)
    cause = recurring.cause
    rank = next((rank for rank in evidence.ranks if rank.number == number), None)
    is_shared = recurring.is_shared
    shared_kind = FindingType.INPUT_BOUND if cause is Cause.DATA_LOADING else FindingType.HOST_BOUND
    kind, blamed = (shared_kind, None) if is_shared else (FindingType.STRAGGLER, number)
    owner = Owner(kind, cause, blamed, line, is_a_stall=True)
    if not (cost := ledger.claim(owner, {Part.STALLS: recurring.steps_lost * ledger.usual_step_us})):
        return None
    effect = f"{cost} of the time"
    beat = f"{duration(stalls.mean_us)} every {count(stalls.every, 'step')}"
    seen = f"The probe saw {count(stalls.times, 'such stall')}, in the window or before it"
    seen += ", so they may come less often than this says." if stalls.times == 1 else "."
    if stalls.times > 1 and stalls.mean_us < _ALWAYS_SEEN_US:
        seen += " It can miss one so short, so they may come more often."
    share, advice = cost.share, _ADVICE[cause]
    if is_shared:
        finding = Finding(kind, f"the job loses {effect}, in a stall of {beat}", seen, advice, share, cause)
    else:
        if others := sorted(other for other in recurring.ranks[1:] if other is not None):
            seen += f" The same happens on {ranks_named(others)}."
        pod, node = (rank.pod, rank.node) if rank else evidence.homes.get(number or 0, (None, None))
        message = f"{rank or whereabouts(number, pod, node)} costs {effect}, in a stall of {beat}"
        finding = Finding(kind, message, seen, advice, share, cause, number, pod, node)
    return lines.explained(finding, line)
