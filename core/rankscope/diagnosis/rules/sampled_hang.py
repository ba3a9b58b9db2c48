"""The ranks stand still, by py-spy's samples. If they do not, the samples say where their time goes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import StepLedger
from rankscope.messages.phrases import percent
from rankscope.messages.wording import count
from rankscope.stacks.hang import Process, find_hangs


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (groups := evidence.stack_groups):
        return
    findings = find_hangs(groups)
    if evidence.hangs:  # py-spy adds only the place of a rank that could not answer for itself
        silent = {one.number for one in evidence.still_ranks if one.state.is_silent}
        stuck = (one for one in evidence.stacks if one.rank in silent and one.dominant.stack)
        yield from (Note(f"By py-spy, {one} sits in {one.place}.") for one in stuck)
    elif findings and evidence.is_in_a_long_step:
        where = findings[0].message.removeprefix("the job is stuck: ")
        yield Remark(f"too early to tell of a hang, since a step of this job may outlast the window: {where}")
    elif findings:
        yield from findings
    elif not evidence.has_traces:
        yield Remark(f"no hang among {count(len(evidence.stacks), 'process')}; {_busiest(evidence.stacks)}")


def _busiest(processes: Sequence[Process]) -> str:
    """An earlier release's sidecar tells only each process's commonest line, which may be a library's."""
    samples = Counter[str]()
    for dominant in (process.dominant for process in processes):
        places = [(str(place.where), place.share) for place in dominant.places]
        for place, share in places or [(frame, dominant.share) for frame in dominant.stack[-1:]]:
            samples[place] += round(share * dominant.samples)
    [(place, there)] = samples.most_common(1)
    share = there / max(1, sum(process.dominant.samples for process in processes))
    return f"the commonest place is {place}, with {percent(share)} of the samples"
