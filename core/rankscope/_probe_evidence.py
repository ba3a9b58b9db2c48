"""What the probe saw in a window. A pod's probe.json holds it whole, and a few figures go to the controller.

Both are stored, so fields are only ever added, with defaults. Times are Unix seconds, by the node's clock.
"""

from typing import Annotated

from msgspec import Meta

from rankscope.summary import Count, Label, Micros, Record, Row

FORMAT_VERSION = 1

Moment = Annotated[float, Meta(ge=0, le=1e10)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Frame(Row, frozen=True):
    function: Label
    file: Label
    line: int


class StepEnd(Row, frozen=True):
    number: Count  # since the process began
    at: Moment


class Load(Row, frozen=True):
    """From asking a DataLoader for a batch to having it."""

    start: Moment
    end: Moment


class Collection(Row, frozen=True):
    """Of garbage. Only those of half a millisecond or more are listed."""

    start: Moment
    end: Moment
    generation: int
    stack: Count | None


class Sample(Row, frozen=True):
    at: Moment
    stack: Count | None  # its place in `stacks`; None once a process has shown thousands of different ones


class ProcessEvidence(Record, frozen=True):
    """Of a trainer, or of one of its loader's workers."""

    pid: Count = 0
    container: str = ""
    rank: int | None = None
    world_size: int | None = None
    opened: Moment | None = None
    closed: Moment | None = None
    method: Label | None = None  # of the trace: daemon or torch.profiler
    because: Label | None = None  # why it was not the daemon, though that was wanted
    cut: Label | None = None  # why the trace is missing, or ends before the window does
    step_source: Label | None = None  # optimizer, loader or collectives
    steps: list[StepEnd] = []
    loads: list[Load] = []
    collections: list[Collection] = []
    collection_seconds: Moment = 0  # of all, the short ones too
    frames: list[Frame] = []
    stacks: list[list[Count]] = []  # places in `frames`, the outermost first
    samples: list[Sample] = []  # of the training thread
    workers: list["ProcessEvidence"] = []


class PodEvidence(Record, frozen=True):
    processes: list[ProcessEvidence]
    format_version: int = FORMAT_VERSION


class Place(Row, frozen=True):
    """The innermost frame of the user's own code, and the share of the time that was spent there."""

    function: Label
    file: Label
    line: int
    activity: Label  # one of the words in _places.py
    share: Share


class StepFigures(Record, frozen=True):
    """Over the whole steps of one trainer."""

    rank: Count | None
    steps: Annotated[int, Meta(ge=1, le=2**31)]
    step_us: Micros
    loader_share: Share
    collection_share: Share
    places: Annotated[list[Place], Meta(max_length=32)] = []  # the longest first
    worker_places: Annotated[list[Place], Meta(max_length=32)] = []  # with shares of the workers' time
