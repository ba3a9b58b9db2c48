"""spec.collectors.pyspy"""

from typing import Annotated

from pydantic import Field

from rankscope.api.model import Collector, ObjectName


class Pyspy(Collector):
    is_ephemeral = True

    rate: Annotated[int, Field(ge=1, le=1000)] = 50
    """Samples a second."""
    native: bool = False
    """Add C and C++ frames. This pauses the process for each sample, and for as long as py-spy itself is stalled."""
    container: ObjectName | None = None
    """The container to look into. The default is the pod's default container, or else its first."""
