"""What is said of stragglers: a finding for each, and the verdict."""

from rankscope.diagnosis.lines import Line, explained
from rankscope.diagnosis.stragglers.lateness import Straggler, growth_by_cause
from rankscope.messages.phrases import ADVICE, IN_CAUSE, as_stored, by_cause, duration, percent, ranks_named
from rankscope.messages.wording import count, some
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.stacks import frames

_AT_A_LINE = "Move that work to a thread or another process, do it less often, or share it among the ranks."


def _effect(straggler: Straggler) -> str:
    if straggler.slow_steps * straggler.rank.digest.steps < 1.5:
        return f"costs {percent(straggler.share)} of the window, in a single step"
    if straggler.slow_steps < 0.6:
        return f"costs {percent(straggler.share)} of the time, on about {percent(straggler.slow_steps)} of the steps"
    return f"costs {percent(straggler.share)} of each step"


def _advice(straggler: Straggler, line: Line | None) -> str:
    if line and line.place.activity == frames.EVALUATION:
        return "Split the evaluation among the ranks, or run it less often."
    is_python = line and line.place.may_be_python and _runs_no_operator(straggler)
    return _AT_A_LINE if line and (is_python or straggler.cause is Cause.HOST) else ADVICE[straggler.cause]


def _runs_no_operator(straggler: Straggler) -> bool:
    """For most of its excess. Inside DDP's forward, a CPU's trace counts that as computing."""
    return straggler.rank.digest.python_us - straggler.own.host >= 0.7 * (straggler.own.work - straggler.usual.work)


def finding(straggler: Straggler, on_slow_node: bool, line: Line | None = None) -> Finding:
    rank, own, usual, cause = straggler.rank, straggler.own, straggler.usual, straggler.cause
    peers = "The other rank waits" if straggler.peers == 2 else "Its healthy peers wait"
    evidence = (
        f"Over {count(rank.digest.steps, 'step')} of {duration(own.total)} it waits {duration(own.collectives)} a step "
        f"in collectives. {peers} {duration(usual.collectives)}."
    )
    if cause is not Cause.UNKNOWN:
        growth = growth_by_cause(own, usual)
        also = [other for other in growth if other is not cause and growth[other] >= growth[cause] / 2]
        spent = (
            f"{duration(by_cause(own)[each])} {IN_CAUSE[each]}, against {duration(by_cause(usual)[each])}"
            for each in (cause, *also)
        )
        evidence += f" This rank spends {', and '.join(spent)}."
    node = (
        f"Every rank of node {rank.node} is slow: check the node itself, or move the job off it. "
        if on_slow_node
        else ""
    )
    found = Finding(
        FindingType.STRAGGLER,
        f"{rank} {_effect(straggler)}",
        evidence,
        node + _advice(straggler, line),
        share=as_stored(straggler.share),
        cause=cause,
        rank=rank.number,
        pod=rank.pod,
        node=rank.node,
    )
    return explained(found, line, f", {IN_CAUSE[cause]}")


def verdict(stragglers: list[Straggler], nodes: dict[str, list[Straggler]], message: str = "") -> str:
    """`message` is that of the worst one's finding."""
    worst = stragglers[0]
    named = nodes.get(worst.rank.node or "", [worst])
    numbers = sorted(straggler.rank.number for straggler in named)
    who = f"node {worst.rank.node} (ranks {some(numbers, 8)})" if len(named) > 1 else str(worst.rank)
    others = [straggler.rank.number for straggler in stragglers if straggler.rank.number not in numbers]
    also = f"; also slow: {ranks_named(others)}" if others else ""
    message = message or finding(worst, on_slow_node=False).message
    return f"{who}{message.removeprefix(str(worst.rank))}{also}"
