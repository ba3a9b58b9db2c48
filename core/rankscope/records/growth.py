"""What a rank holds more and more of. It is part of the protocol, so fields are only ever added."""

from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Amount, Count, Label, Record
from rankscope.records.open_enum import OpenEnum

MEMORY = "memory"  # a gauge. Each sample is of a Resource, and has a Growth or Peers.
# The spans over which growth is looked for: from 20 s to five weeks.
WINDOW_SECONDS = tuple(20 * 1.5**power for power in range(30))


class Resource(OpenEnum):
    HOST = "HostMemory"
    DEVICE = "DeviceMemory"
    SHARED = "SharedMemory"
    FILES = "OpenFiles"


class Growth(Record, frozen=True, omit_defaults=True):
    """Amounts are bytes, or files."""

    grown: Amount
    seconds: Annotated[float, Meta(gt=0, le=1e10)]  # in which it has
    per_second: Annotated[float, Meta(gt=0, le=1e30)]
    window: Count  # the place in WINDOW_SECONDS of the span that shows it
    rank: Annotated[int, Meta(ge=0, le=2**24)] | None = None  # None for a /dev/shm that no one rank fills
    is_in_workers: bool = False
    room: Amount | None = None  # until the limit
    seconds_left: Amount | None = None  # with all that grow towards the same limit
    limit: Label = ""  # Container or Machine, if that memory runs out first
    age: Annotated[float, Meta(ge=0, le=1e10)] = 0  # seconds since the last reading
    has_ended: bool = False  # its process


CONTAINER, MACHINE = "Container", "Machine"


class Peers(Record, frozen=True, omit_defaults=True):
    """The pod's ranks that show no steady growth. The sample's value is their number."""

    fastest: Annotated[list[Amount], Meta(max_length=64)] = []  # a second, in each window that they have run for
    most: Amount = 0  # that any rank of the pod holds; of the host's memory, with its workers
