"""The GPU idles while the host launches short kernels."""

from collections.abc import Iterator
from statistics import fmean, median_low

from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent

LAUNCH_SHARE = 0.30
_SHORT_KERNEL_US = 200


def find(evidence: Evidence) -> Iterator[Statement]:
    if evidence.timings:
        yield from findings(evidence.timings)


def findings(timings: Timings) -> Iterator[Finding]:
    ranks, step = timings.ranks, timings.step_us
    if fed := [rank.digest.launches for rank in ranks if rank.digest.launches and rank.digest.launches.kernels]:
        starved = median_low(launches.starved_us for launches in fed)
        kernel = fmean(launches.mean_kernel_us for launches in fed)
        if starved >= LAUNCH_SHARE * step and kernel < _SHORT_KERNEL_US:
            yield Finding(
                FindingType.LAUNCH_BOUND,
                f"the GPU idles {percent(starved / step)} of each step, while the host launches its kernels",
                f"The mean kernel runs {duration(kernel)}, and the gaps between them add up to "
                f"{duration(starved)} a step. "
                "The profiler itself slows launches, so the true share is somewhat lower.",
                "Launch fewer and larger kernels: torch.compile, CUDA graphs, a fused optimizer, or larger batches.",
                round(starved / step, 3),
                Cause.HOST,
            )
