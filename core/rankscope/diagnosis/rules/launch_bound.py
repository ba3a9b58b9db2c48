"""The GPU idles because the host is too slow to launch its kernels."""

from collections.abc import Iterator
from statistics import fmean, median_low

from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.evidence import Evidence, Statement, Timings
from rankscope.messages.phrases import as_stored, duration, percent
from rankscope.records.analysis import Cause, Finding, FindingType

LAUNCH_SHARE = 0.30  # for digests that have no breakdown
_SHORT_KERNEL_US = 200


def find(evidence: Evidence) -> Iterator[Statement]:
    if by_rank := breakdowns.of_ranks(evidence):
        usual = breakdowns.typical(by_rank, lambda one: breakdowns.launch_bound_us(one.breakdown))
        if (starved := breakdowns.launch_bound_us(usual.breakdown)) and (launches := usual.rank.digest.launches):
            yield _finding(starved, usual.share(starved), launches.mean_kernel_us, usual.of_what, usual.how_often)
    elif evidence.timings:
        yield from findings(evidence.timings)


def findings(timings: Timings) -> Iterator[Finding]:
    ranks, step = timings.ranks, timings.step_us
    if fed := [rank.digest.launches for rank in ranks if rank.digest.launches and rank.digest.launches.kernels]:
        starved = median_low(launches.starved_us for launches in fed)
        kernel = fmean(launches.mean_kernel_us for launches in fed)
        if starved >= LAUNCH_SHARE * step and kernel < _SHORT_KERNEL_US:
            yield _finding(starved, starved / step, kernel, "each step", "a step")


def _finding(starved_us: float, share: float, kernel_us: float, of_what: str, how_often: str) -> Finding:
    are_short = kernel_us < _SHORT_KERNEL_US
    return Finding(
        FindingType.LAUNCH_BOUND,
        f"the GPU idles {percent(share)} of {of_what}, while the host launches its kernels",
        f"The mean kernel runs {duration(kernel_us)}, and the gaps between them add up to {duration(starved_us)} "
        f"{how_often}. The profiler itself slows launches, so the true share is somewhat lower.",
        "Launch fewer and larger kernels: torch.compile, CUDA graphs, a fused optimizer, or larger batches."
        if are_short
        else "Look among the longest operators for one that computes on the CPU, and move its tensors to the GPU.",
        as_stored(share),
        Cause.HOST,
    )
