"""What a pod's network carried during a window. The sidecar writes it, and the controller reads it."""

from typing import Annotated

from msgspec import Meta

from rankscope.records.protocol import Count, Value

MAX_LINKS = 32  # of each kind


class Link(Value, frozen=True):
    kind: Annotated[str, Meta(max_length=40)]  # "network" or "infiniband"
    name: Annotated[str, Meta(max_length=80)]
    # How much each counter grew. One that was missing or was reset is left out.
    counters: Annotated[dict[Annotated[str, Meta(max_length=40)], Count], Meta(max_length=16)]


class Traffic(Value, frozen=True):
    seconds: Annotated[float, Meta(ge=0.001, le=1e6)]
    links: Annotated[list[Link], Meta(max_length=2 * MAX_LINKS)]
