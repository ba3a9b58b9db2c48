"""Whether a capture fits on the disk. The kubelet evicts a pod that fills the node or passes its own limit."""

import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from rankscope.messages.wording import size
from rankscope_sidecar.files import cleanup, untrusted

_KUBELET_KEEPS_FREE = 0.10
_MARGIN = 32 << 20


class Disk(NamedTuple):
    free: int
    total: int
    used_by_us: int
    pod_limit: int | None

    @classmethod
    def under(cls, folders: Sequence[str], pod_limit: int | None) -> Self:
        usage = min(map(shutil.disk_usage, folders), key=lambda usage: usage.free)
        kept = sum(sum(untrusted.regular_files(place, cleanup.PREFIX).values()) for place in folders)
        return cls(usage.free, usage.total, kept, pod_limit)

    @property
    def room(self) -> int:
        """For the traces of one run."""
        return max(0, int(min(room for room, _ in self._rooms())))

    def shortage(self, needed: float) -> str | None:
        """The cause, if it does not fit."""
        return next(
            (f"The traces may need {size(needed)}, {why}." for room, why in self._rooms() if needed > room), None
        )

    def _rooms(self) -> Iterator[tuple[float, str]]:
        yield self.free - _MARGIN, f"and the disk has {size(self.free)} free"
        # A node that is already below the usual threshold, and still runs this pod, has a lower one.
        if (above := self.free - self.total * _KUBELET_KEEPS_FREE) >= 0:
            yield above, "which would leave the node's disk under 10% free, where the kubelet evicts pods"
        # What the pod's own containers use of their limit cannot be seen from here, so half of it is left to them.
        if self.pod_limit is not None:
            why = f"more than half of the pod's ephemeral-storage limit of {size(self.pod_limit)}"
            yield self.pod_limit / 2 - self.used_by_us, why
