"""What the traces leave out, and so the answer cannot know."""

from collections import defaultdict
from collections.abc import Iterator

from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import StepLedger
from rankscope.messages import about_diagnoses, about_kernels
from rankscope.messages.phrases import ranks_named
from rankscope.records.summary import BY_KERNELS


def _without_kernels(evidence: Evidence) -> dict[str, list[int]]:
    """The ranks whose probes know why their traces have none, by that word."""
    found = defaultdict(list)
    for rank in evidence.ranks:
        figures, digest = evidence.probes.get(rank.number), rank.digest
        word = figures.no_kernels if figures and not digest.device and not digest.damaged else None
        if word and (digest.lacks_device or about_kernels.expects_kernels(word)):
            found[word].append(rank.number)
    return found


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    explained = _without_kernels(evidence)
    for word, numbers in explained.items():
        yield Note(f"No GPU kernels were recorded on {ranks_named(sorted(numbers))}: {about_kernels.why(word)}")
    if evidence.without_device:
        yield Note(f"Left out, with none of the GPU's events: {ranks_named(sorted(evidence.without_device))}.")
    damaged = {rank.number for rank in evidence.ranks if rank.digest.damaged} - evidence.without_device
    if damaged:
        yield Note(f"Read only in part, being damaged: {ranks_named(sorted(damaged))}.")
    if timings := evidence.timings:
        several = len(timings.ranks) > 1
        without_phases = [rank for rank in timings.ranks if not rank.digest.has_phases]
        remarks = {
            "Left out, with fewer than two whole steps": [
                rank.number
                for rank in evidence.ranks
                if rank.number not in timings.means and rank.number not in evidence.without_device
            ],
            "Host operators are missing, so steps go by the kernels' beat and have no phases": [
                rank.number for rank in without_phases if rank.digest.step_mark == BY_KERNELS
            ],
            "Steps have no phases, for want of ranges with names such as data, forward, backward and optimizer": [
                rank.number
                for rank in without_phases
                if rank.digest.step_mark != BY_KERNELS and not rank.digest.is_of_ascend
            ],
            "Steps have no phases, for want of torch's operators, which trace_view.json or the database has": [
                rank.number
                for rank in without_phases
                if rank.digest.step_mark != BY_KERNELS and rank.digest.is_of_ascend
            ],
            "Not compared, as no other captured rank does the same work": timings.without_peers if several else [],
        }
        yield from (Note(f"{text}: {ranks_named(sorted(numbers))}.") for text, numbers in remarks.items() if numbers)
        if several and not any(rank.digest.collectives or rank.digest.mean.collectives for rank in timings.ranks):
            yield Note("The traces hold no collectives, so no rank can be seen to wait for another.")
        if any(rank.digest.lacks_device for rank in timings.ranks):
            yield Remark("no GPU events were recorded, so the figures are the host's alone")
        if not explained and any(rank.digest.lacks_device for rank in timings.ranks):
            yield Note(
                "The node has a GPU, and the trace holds no kernels. If the job uses the GPU, then the trace was cut "
                "short, or it was made without ProfilerActivity.CUDA, or CUPTI did not start: see the job's log."
            )
    counted = (
        [rank.digest for rank in timings.ranks] if timings else [of.breakdown for of in breakdowns.of_ranks(evidence)]
    )
    if any(figures.steps == 1 for figures in counted):
        yield Note("The figures are of a single step. If it is the job's first, it holds costs that never come again.")
    if evidence.incomplete_pods:
        yield Note(about_diagnoses.PODS_INCOMPLETE(incomplete=evidence.incomplete_pods, pods=evidence.pods))
