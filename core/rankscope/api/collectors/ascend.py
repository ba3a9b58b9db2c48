"""spec.collectors.ascend"""

from typing import Annotated, Literal

from pydantic import Field

from rankscope.api.model import Collector, duration_within


class Ascend(Collector):
    has_every_rank = True

    level: Literal["Level0", "Level1", "Level2"] = "Level1"
    """How much CANN records. Communication, which msprof-analyze compares across ranks, needs Level1."""
    aic_metrics: Literal[
        "AiCoreNone",
        "PipeUtilization",
        "ArithmeticUtilization",
        "Memory",
        "MemoryL0",
        "MemoryUB",
        "ResourceConflictRatio",
        "L2Cache",
    ] = "AiCoreNone"
    """The group of AI Core counters to record for each kernel."""
    start_step: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """The optimizer step to start at, counted in each process. Without it, the next; torch_npu 2.5.1 needs it."""
    shapes: bool = False
    """Record the shapes of each operator's inputs."""
    stacks: bool = False
    """Record Python call stacks."""
    memory: bool = False
    """Record allocations of tensor memory."""
    flops: bool = False
    """Record estimates of floating-point operations."""
    modules: bool = False
    """Record the module hierarchy."""
    parse: bool = True
    """Have torch_npu parse the data in the trainer's container, beside training. The viewers need parsed data."""
    parse_timeout: Annotated[str, duration_within("1s", "30m")] = "10m"
    """How long to wait for parsing. After that, the folders are delivered unparsed."""
    export_type: Literal["text", "db"] = "text"
    """What parsing writes: JSON and CSV files, or SQLite databases."""
