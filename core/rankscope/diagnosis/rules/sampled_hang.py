"""The ranks stand still, by py-spy's samples. If they do not, the samples say where their time goes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.hangs.findings import explain
from rankscope.diagnosis.hangs.sampled import still_ranks
from rankscope.diagnosis.ledger import StepLedger
from rankscope.diagnosis.lines import Sampled
from rankscope.messages.phrases import percent
from rankscope.messages.wording import count
from rankscope.stacks import frames
from rankscope.stacks.processes import Process

_MAY_WAIT = (frames.MODEL, frames.COLLECTIVE)
_TOO_EARLY = "too early to tell of a hang, since a step of this job may outlast the window"
_CAVEAT = "If a step or a checkpoint can take that long, capture a longer window to be sure."


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not evidence.stack_groups:
        return
    if evidence.hangs:  # py-spy adds only the place of a rank that could not answer for itself
        silent = {rank.number for rank in evidence.still_ranks if rank.state.is_silent}
        stuck = (process for process in evidence.stacks if process.rank in silent and process.dominant.stack)
        yield from (Note(f"By py-spy, {process} sits in {process.place}.") for process in stuck)
    elif (ranks := still_ranks(evidence.stacks)) and evidence.is_in_a_long_step:
        yield from (Remark(finding.message) for finding in explain(ranks, _TOO_EARLY)[:1])
    elif ranks:
        yield from (replace(finding, further=_CAVEAT) for finding in explain(ranks))
    elif not evidence.has_traces:
        where = _odd_one_out(evidence.stacks) or _busiest(evidence.stacks)
        yield Remark(f"no hang among {count(len(evidence.stacks), 'process')}; {where}")


def _odd_one_out(processes: Sequence[Process]) -> str | None:
    """The process that spends most in a function which its peers never run. Peers run code of the same file."""
    files = [{place.file for place in process.dominant.places} for process in processes]
    found = []
    for process, own in zip(processes, files, strict=True):
        others = (other for other, its in zip(processes, files, strict=True) if other is not process and its & own)
        if peers := [Sampled(other.dominant.places) for other in islice(others, lines.MAX_PEERS)]:
            alone = (line for line, usual in lines.only_here(Sampled(process.dominant.places), peers) if not usual)
            found += [(line.place, process) for line in alone if line.place.activity not in _MAY_WAIT]
    if not found:
        return None
    place, process = max(found, key=lambda pair: pair[0].share)
    if place.share < thresholds.SAMPLED:
        return None
    return f"{process} spends {percent(place.share)} of its time in {place.where}, and its peers do not"


def _busiest(processes: Sequence[Process]) -> str:
    """A sidecar that sends no places tells only each process's commonest line, which may be a library's."""
    samples = Counter[str]()
    for dominant in (process.dominant for process in processes):
        places = [(str(place.where), place.share) for place in dominant.places]
        for place, share in places or [(frame, dominant.share) for frame in dominant.stack[-1:]]:
            samples[place] += round(share * dominant.samples)
    [(place, there)] = samples.most_common(1)
    share = there / max(1, sum(process.dominant.samples for process in processes))
    return f"the commonest place is {place}, with {percent(share)} of the samples"
