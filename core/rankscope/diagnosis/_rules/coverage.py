"""What the traces leave out, and so the answer cannot know."""

from collections.abc import Iterator

from rankscope.diagnosis._evidence import Evidence, Note, Statement
from rankscope.diagnosis.phrases import ranks_named
from rankscope.summary import BY_KERNELS


def find(evidence: Evidence) -> Iterator[Statement]:
    if timings := evidence.timings:
        several = len(timings.ranks) > 1
        remarks = {
            "Left out, with fewer than two whole steps": [
                rank.number for rank in evidence.ranks if rank.number not in timings.means
            ],
            "Read only in part, being damaged": [rank.number for rank in evidence.ranks if rank.digest.damaged],
            "Host operators are missing, so steps go by the kernels' beat and have no phases": [
                rank.number for rank in timings.ranks if rank.digest.step_mark == BY_KERNELS
            ],
            "Not compared, as no other captured rank does the same work": timings.without_peers if several else [],
        }
        yield from (Note(f"{text}: {ranks_named(sorted(numbers))}.") for text, numbers in remarks.items() if numbers)
        if several and not any(rank.digest.collectives for rank in timings.ranks):
            yield Note("The traces hold no collectives, so no rank can be seen to wait for another.")
    if evidence.incomplete_pods:
        pods = f"{evidence.incomplete_pods} of {evidence.pods} pods"
        yield Note(f"{pods} did not deliver everything, and the slow rank may be there.")
