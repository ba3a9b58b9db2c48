"""The ranks stand still, by py-spy's samples."""

from collections.abc import Iterator

from rankscope.diagnosis._evidence import Evidence, Remark, Statement
from rankscope.stacks.hang import find_hangs
from rankscope.wording import count


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (groups := evidence.stack_groups):
        return
    if findings := find_hangs(groups):
        yield from findings
    elif not evidence.has_traces:
        processes = count(len(evidence.stacks), "process")
        yield Remark(f"no hang among {processes}; the commonest place is {groups[0][0].place}")
