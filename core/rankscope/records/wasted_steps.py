"""A run of steps that teach nothing. It is part of the protocol, so fields are only ever added."""

from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Count, Row

WASTED_STEPS = "wastedSteps"  # a gauge
# What a sample of it is of: losses that are not finite, and updates or backward passes that are skipped.
KINDS = LOSSES, UPDATES, PASSES = "losses", "updates", "passes"

_Age = Annotated[float, Meta(ge=0, le=1e10)]


class BadRun(Row, frozen=True):
    """Of one rank. Steps are numbered from 0, and a quick job's are not all looked at."""

    rank: Annotated[int, Meta(ge=0, le=2**24)] | None
    first_step: Count
    last_step: Count
    good_step: Annotated[int, Meta(ge=-1, le=2**53)]  # the latest before it that was seen to be good, or -1
    looks: Count
    began_ago: _Age  # seconds before the pulse
    ended_ago: _Age | None = None
    has_left: bool = False  # its process, which is then not among the ranks that look
