"""A GPU runs below its clock."""

from collections.abc import Iterator

from rankscope.diagnosis._budget import LEAST_SHARE
from rankscope.diagnosis._evidence import Evidence, Statement
from rankscope.diagnosis.model import Cause, Finding, FindingReason, FindingType, Rank
from rankscope.diagnosis.phrases import as_stored, percent
from rankscope.wording import count


def find(evidence: Evidence) -> Iterator[Statement]:
    if not evidence.throttled or evidence.is_of_several_jobs:
        return
    # A straggler's finding has the measured price of its pod's throttling, and tells of it.
    slow = {straggler.rank.pod for straggler in evidence.timings.stragglers} if evidence.timings else set()
    only = next(iter(evidence.throttled)) if evidence.pods <= 1 else ""  # outside a cluster, ranks have no pod
    priced = [
        (lost * _computing(rank), lost, rank.pod or only, rank)
        for rank in evidence.ranks
        if rank.pod not in slow and (lost := evidence.throttled.get(rank.pod or only))
    ]
    if not (priced := [one for one in priced if one[0] >= LEAST_SHARE]):
        return
    # The ranks wait for one another, so the slowest sets the price.
    share, lost, pod, rank = max(priced, key=lambda one: one[0])
    others = len({one[2] for one in priced}) - 1
    yield Finding(
        FindingType.INEFFICIENCY,
        f"a throttled GPU{f' in pod {pod}' if rank.pod else ''} costs {percent(share)} of each step"
        + (f", and {count(others, 'more pod')} lost clock speed too" if others else ""),
        " ".join(
            [
                f"It lost {percent(lost)} of its clock, and kernels take {percent(_computing(rank))} of the time. The "
                "price assumes that their speed follows the clock.",
                *evidence.about_pods.get(pod, ()),
            ]
        ),
        "Check the node's cooling and power limit with nvidia-smi -q -d PERFORMANCE, or move the job off it.",
        as_stored(share),
        Cause.COMPUTE,
        pod=rank.pod,
        node=rank.node,
        reason=FindingReason.THROTTLED,
    )


def _computing(rank: Rank) -> float:
    if (budget := rank.digest.budget) and budget.step_us:
        return budget.kernels_us / budget.step_us
    device = rank.digest.device
    return min(1.0, device.compute_us / device.span_us) if device and device.span_us else 0
