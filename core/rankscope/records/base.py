"""The two ways in which a record is written, and the bounds on its fields."""

from typing import Annotated

from msgspec import Meta, Struct

Micros = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Label = Annotated[str, Meta(max_length=300)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]  # a mean, so not always whole


class Record(Struct, rename="camel", frozen=True, gc=False):
    """These form no cycles, and the collector would spend seconds on a large job's."""


class Row(Struct, array_like=True, frozen=True, gc=False):
    """Written as a list, since there are many."""
