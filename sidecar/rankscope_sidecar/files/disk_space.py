"""Whether a capture fits on the disk. The kubelet evicts a pod that fills the node or passes its own limit."""

from rankscope.wording import size

_KUBELET_KEEPS_FREE = 0.10
_MARGIN = 32 << 20


def shortage(needed: float, free: int, total: int, used_by_us: int, pod_limit: int | None) -> str | None:
    """The cause, if it does not fit."""
    need = f"The traces may need {size(needed)}"
    if needed + _MARGIN > free:
        return f"{need}, and the disk has {size(free)} free."
    # A node that is already below the usual threshold, and still runs this pod, has a lower one.
    if free - needed < total * _KUBELET_KEEPS_FREE <= free:
        return f"{need}, which would leave the node's disk under 10% free, where the kubelet evicts pods."
    # What the pod's own containers use of their limit cannot be seen from here, so half of it is left to them.
    if pod_limit is not None and needed + used_by_us > pod_limit / 2:
        return f"{need}, more than half of the pod's ephemeral-storage limit of {size(pod_limit)}."
    return None
