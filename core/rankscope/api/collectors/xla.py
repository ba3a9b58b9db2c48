"""spec.collectors.xla"""

from typing import Annotated

from pydantic import Field

from rankscope.api.model import Collector


class Xla(Collector):
    port: Annotated[int, Field(ge=1, le=65535)] = 9012
    """The port that the trainer gave to start_server."""
    processes: Annotated[int, Field(ge=1, le=16)] = 1
    """How many processes of each pod run a server. They listen on consecutive ports, from port up."""
    host_tracer_level: Annotated[int, Field(ge=0, le=3)] = 2
    """Detail on the host: 0 is none, 1 the user's own annotations, 2 adds XLA's costly operations, 3 the cheap ones."""
    device_tracer_level: Annotated[int, Field(ge=0, le=1)] = 1
    """1 traces the TPUs or GPUs, and 0 does not."""
    python_tracer_level: Annotated[int, Field(ge=0, le=1)] = 0
    """1 records every Python call, which slows the trainer and makes the profile much larger."""
    hlo: bool = True
    """Include the compiled programs, which xprof's graph and memory viewers need."""
