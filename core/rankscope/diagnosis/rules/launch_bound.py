"""The GPU idles because the host is too slow to launch its kernels."""

from collections.abc import Iterator
from statistics import fmean, median_low

from rankscope import thresholds
from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import WORK, Claim, Owner, Part, StepLedger
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import duration
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.summary import Digest

_OWNER = Owner(FindingType.LAUNCH_BOUND, Cause.HOST)


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if by_rank := breakdowns.of_ranks(evidence):
        usual, step = breakdowns.typical(by_rank, breakdowns.starved_us), ledger.window_step_us
        between = usual.share(usual.breakdown.idle.between_operators) * step
        wanted = {Part.LAUNCH_GAPS: ledger.free_us(Part.LAUNCH_GAPS), Part.HOST: between}
        is_worth_it = sum(wanted.values()) >= breakdowns.min_idle_share(usual.breakdown) * step
        if is_worth_it and (launches := usual.rank.digest.launches) and (cost := ledger.claim(_OWNER, wanted, WORK)):
            yield _finding(cost, usual.rank.digest, launches.mean_kernel_us, usual.of_what, usual.how_often)
    elif evidence.timings:
        yield from _without_a_breakdown(evidence.timings, ledger)


def _without_a_breakdown(timings: Timings, ledger: StepLedger) -> Iterator[Finding]:
    ranks, step = timings.ranks, timings.step_us
    if fed := [rank.digest.launches for rank in ranks if rank.digest.launches and rank.digest.launches.kernels]:
        starved = median_low(launches.starved_us for launches in fed)
        kernel = fmean(launches.mean_kernel_us for launches in fed)
        is_worth_it = starved >= thresholds.LAUNCH_WITHOUT_BREAKDOWN * step and kernel < thresholds.SHORT_KERNEL_US
        if is_worth_it and (cost := ledger.claim(_OWNER, {Part.COMPUTE: starved}, [Part.OPTIMIZER])):
            yield _finding(cost, timings.pacer.digest, kernel, "each step", "a step")


def _advice(digest: Digest, kernel_us: float) -> str:
    if digest.is_of_xla:
        return "Put the whole step into one compiled program, and read none of its results before the next is launched."
    if kernel_us >= thresholds.SHORT_KERNEL_US:
        return (
            "Look among the longest operators for one that computes on the CPU, and move its tensors to the "
            f"{digest.device_word}."
        )
    graphs = "CUDA graphs, " if digest.device_word == "GPU" else ""
    return f"Launch fewer and larger kernels: torch.compile, {graphs}a fused optimizer, or larger batches."


def _finding(cost: Claim, digest: Digest, kernel_us: float, of_what: str, how_often: str) -> Finding:
    return Finding(
        FindingType.LAUNCH_BOUND,
        f"the {digest.device_word} idles {cost} of {of_what}, while the host launches its kernels",
        f"The mean kernel runs {duration(kernel_us)}, and the gaps between them add up to {duration(cost.us)} "
        f"{how_often}. The profiler itself slows launches, so the true share is somewhat lower.",
        _advice(digest, kernel_us),
        cost.share,
        Cause.HOST,
    )
