"""The GPU idles because the host is too slow to launch its kernels."""

from collections.abc import Iterator
from statistics import fmean, median_low

from rankscope.diagnosis import _budget
from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import as_stored, duration, percent

LAUNCH_SHARE = 0.30  # for digests that have no budget
_SHORT_KERNEL_US = 200


def find(evidence: Evidence) -> Iterator[Statement]:
    if budgets := _budget.budgets(evidence):
        usual = _budget.typical(budgets, lambda one: _budget.launch_bound_us(one.budget))
        if (starved := _budget.launch_bound_us(usual.budget)) and (launches := usual.rank.digest.launches):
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
