"""manifest.json: the record of a finished run. It is written last."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from rankscope.messages.catalog import read
from rankscope.messages.text import Text
from rankscope.records.analysis import Baseline
from rankscope.records.message import Message
from rankscope.records.open_enum import OpenEnum
from rankscope.records.outcomes import Outcome

FORMAT_VERSION = 1


class RankSource(OpenEnum):
    TRACE = "trace"
    ENVIRONMENT = "environment"
    INFERRED = "inferred"
    PROCESS_GROUP = "processGroup"  # where the environment has no rank, or another


class Record(Struct, rename="camel", frozen=True, kw_only=True):
    pass


class Artifact(Record, frozen=True, kw_only=True):
    path: str  # relative to the manifest
    pod: str | None
    collector: str
    bytes: int
    sha256: str  # of the stored bytes
    rank: int | None = None
    rank_source: RankSource | None = None
    container: str | None = None
    pid: int | None = None
    damaged: bool = False
    method: str | None = None  # of a torch trace: daemon or torch.profiler
    role: str | None = None  # of its process, as its pod saw it
    role_kind: str | None = None
    mesh: str | None = None  # its rank's place on each axis, as "dp 1, tp 0"


class PodEntry(Record, frozen=True, kw_only=True):
    pod: str
    uid: str
    node: str | None
    image: str
    outcome: Outcome
    message: str
    ranks: list[int] = []
    warnings: list[str] = []
    sidecar_version: str | None = None
    clock_offset_seconds: float | None = None  # add it to the node's times to get the controller's
    role: str = ""  # empty for the trainers. Each role may number its ranks from 0.
    part: str = ""  # its replicated job or its group of workers
    message_parts: list[Message] = []

    @property
    def text(self) -> Text:
        return read(self.message, self.message_parts)


class Manifest(Record, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    namespace: str  # empty for a run with no cluster, whose pods are its launchers
    name: str
    run: str
    phase: str
    message: str
    spec: dict[str, Any]
    window: dict[str, datetime]
    versions: dict[str, str]
    pods: list[PodEntry]
    artifacts: list[Artifact]  # what the profilers wrote
    derived: list[Artifact] = []  # what Rankscope made of it: summaries, the probe's evidence, the analysis, the report
    verdict: str | None = None
    # The job's size as its trainers tell it, or 0. None marks a run that was stored without all of its evidence.
    world_size: int | None = None
    baseline: Baseline | None = None
    message_parts: list[Message] = []

    @property
    def text(self) -> Text:
        return read(self.message, self.message_parts)

    @property
    def files(self) -> list[Artifact]:
        return [*self.artifacts, *self.derived]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Versioned(Record, frozen=True, kw_only=True):
    format_version: int


def read_manifest(data: bytes) -> Manifest:
    try:
        text = data.decode("utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise ValueError(f"The manifest has format version {version}, which needs a newer Rankscope.")
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"This is not a Rankscope manifest: {error}.") from None
