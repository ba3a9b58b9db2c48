"""What is said of stragglers: a finding for each."""

from rankscope import thresholds
from rankscope.diagnosis.ledger import Claim
from rankscope.diagnosis.lines import Line, explained
from rankscope.diagnosis.stragglers.lateness import Straggler, growth_by_cause
from rankscope.messages.phrases import ADVICE, IN_CAUSE, by_cause, duration, percent
from rankscope.messages.wording import count
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.stacks import frames

_AT_A_LINE = "Move that work to a thread or another process, do it less often, or share it among the ranks."
_LOADS_FOR_ITS_PEERS = (
    "Speed up its loader, and if it loads the batch for other ranks too, let each load its own part.",
    "In Accelerate, that is dispatch_batches=False. Otherwise check its path to storage, and its workers' CPUs.",
)
_SLOW_HOST = "Check its CPU, not its {}: a CPU limit, busy neighbours, or an operator that computes on the CPU."


def effect(straggler: Straggler, cost: Claim) -> str:
    if straggler.slow_steps * straggler.rank.digest.steps < 1.5:
        return f"{cost} of the window, in a single step"
    if straggler.slow_steps < thresholds.INTERMITTENT:
        return f"{cost} of the time, on about {percent(straggler.slow_steps)} of the steps"
    return f"{cost} of each step"


def _advice(straggler: Straggler, line: Line | None) -> tuple[str, str]:
    if line and line.place.activity == frames.EVALUATION:
        return "Split the evaluation among the ranks, or run it less often.", ""
    if straggler.may_load_for_its_peers:
        return _LOADS_FOR_ITS_PEERS
    if straggler.has_a_slow_host:
        return _SLOW_HOST.format(straggler.rank.digest.device_word), ""
    is_python = line and line.place.may_be_python and _runs_no_operator(straggler)
    return (_AT_A_LINE, "") if line and (is_python or straggler.cause is Cause.HOST) else ADVICE[straggler.cause]


def _pass_of(straggler: Straggler) -> str | None:
    """On a mesh, where each pass has collectives of its own."""
    forward, backward = (
        straggler.own.forward - straggler.usual.forward,
        straggler.own.backward - straggler.usual.backward,
    )
    if straggler.cause is not Cause.COMPUTE or not straggler.rank.mesh or not straggler.rank.digest.has_phases:
        return None
    is_in_one = min(forward, backward) < thresholds.EACH_PASS_GROWS * (forward + backward) / 2
    return f"in the {'forward' if forward > backward else 'backward'} pass" if is_in_one else None


def _runs_no_operator(straggler: Straggler) -> bool:
    """For most of its excess. Inside DDP's forward, a CPU's trace counts that as computing."""
    return straggler.rank.digest.python_us - straggler.own.host >= thresholds.PYTHON_EXPLAINS * (
        straggler.own.work - straggler.usual.work
    )


def finding(straggler: Straggler, opening: str, cost: Claim, on_slow_node: bool, line: Line | None) -> Finding:
    """`opening` is the message up to its phase and line."""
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
    phase = f", {_pass_of(straggler) or IN_CAUSE[cause]}"
    if straggler.has_a_slow_host:
        idles = f"its {rank.digest.device_word} idles {duration(straggler.starved_us)} a step longer than theirs"
        evidence += f" Between launches, {idles}."
        phase += f", where its {rank.digest.device_word} waits for the host"
    if (platform := rank.digest.platform) and platform.ahead * own.work >= (own.work - usual.work) / 2:
        phase += f", on {platform.busiest}"
    advice = [*_advice(straggler, line)]
    if on_slow_node:
        advice.insert(0, f"Every rank of node {rank.node} is slow: check the node itself, or move the job off it.")
    found = Finding(
        FindingType.STRAGGLER,
        opening,
        evidence,
        advice[0],
        further=" ".join(advice[1:]),
        share=cost.share,
        cause=cause,
        rank=rank.number,
        pod=rank.pod,
        node=rank.node,
    )
    return explained(found, line, phase)
