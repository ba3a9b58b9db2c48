"""What holds back the whole job."""

from collections.abc import Iterator
from statistics import fmean, median, median_low

from rankscope.diagnosis.model import Cause, Finding, FindingType, Rank
from rankscope.diagnosis.phrases import duration, percent
from rankscope.summary import Phases
from rankscope.wording import size

INPUT_SHARE = 0.25
COMMUNICATION_SHARE_ON_GPUS = 0.30
COMMUNICATION_SHARE_ON_CPUS = 0.50  # there, waiting for a core looks like waiting for the network
LAUNCH_SHARE = 0.30
_SHORT_KERNEL_US = 200


def find(
    ranks: list[Rank], means: dict[int, Phases], peer_sets: list[list[Rank]], some_unseen: bool
) -> Iterator[Finding]:
    step = median(phases.total for phases in means.values())
    # In a pipeline only the first stage loads data, so each stage is looked at alone. Most of its ranks must wait.
    loading = max(median_low(means[rank.number].data_loading for rank in peers) for peers in peer_sets)
    if loading >= INPUT_SHARE * step:
        yield Finding(
            FindingType.INPUT_BOUND,
            f"the job waits for its input {percent(loading / step)} of each step",
            f"A typical rank spends {duration(loading)} of a {duration(step)} step in data loading.",
            "Raise the DataLoader's num_workers and prefetch_factor, preprocess ahead of time, or move the "
            "data closer.",
            round(loading / step, 3),
            Cause.DATA_LOADING,
        )

    # Any other rank's time in collectives includes waiting for this one.
    pacer = min(ranks, key=lambda rank: means[rank.number].collectives)
    exposed, on_gpus = means[pacer.number].collectives, pacer.digest.device is not None
    if exposed >= (COMMUNICATION_SHARE_ON_GPUS if on_gpus else COMMUNICATION_SHARE_ON_CPUS) * step:
        evidence = (
            f"Even rank {pacer.number}, which waits least, spends {duration(exposed)} of a {duration(step)} step "
            "in them."
        )
        if top := next(iter(pacer.digest.collectives), None):
            evidence += f" The longest is {top.kind}" + (f" of {size(top.bytes)}." if top.bytes else ".")
        pipelined = any(group.point_to_point for group in pacer.digest.groups)
        yield Finding(
            FindingType.COMMUNICATION_BOUND,
            f"collectives that computation does not hide take {percent(exposed / step)} of each step"
            + ", unless that is waiting for a rank that was not captured" * some_unseen,
            evidence,
            "Capture the whole job first. " * some_unseen
            + ("Use more micro-batches, to shrink the pipeline's bubble. " if pipelined else "")
            + "Check that the fast network is used (NCCL_DEBUG=INFO), and do more work between collectives: larger "
            "batches, or gradient accumulation under no_sync.",
            round(exposed / step, 3),
            Cause.COMMUNICATION,
        )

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
