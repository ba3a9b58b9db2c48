"""The job makes no step, by its probes, or the user brings the flight recorder's dumps of one that made none."""

from collections.abc import Iterator

from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import StepLedger
from rankscope.messages import about_diagnoses
from rankscope.messages.wording import count


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (ranks := evidence.still_ranks):
        return
    yield from evidence.hangs
    if evidence.from_dumps and not evidence.hangs:
        yield Remark(f"no hang in the dumps of {count(len(ranks), 'rank')}: none waits in a collective", leads=True)
    elif not evidence.hangs:
        yield Remark("the job made no step in the window, but is busy or has only just paused", leads=True)
    if evidence.hangs and not evidence.from_dumps and not any(rank.state.step for rank in ranks):
        yield Note(about_diagnoses.BEFORE_THE_FIRST_STEP())
    if len(ranks) > 1 and not any(rank.state.has_recorder for rank in ranks):
        yield Note(
            "The flight recorder holds no collectives, so only stacks show who waits. Before torch 2.11 it is off "
            "unless TORCH_NCCL_TRACE_BUFFER_SIZE is set, to 2000 for example."
        )
