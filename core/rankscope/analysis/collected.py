"""What a run collected beside its traces. All of it is stored, so that the run can be analysed again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from rankscope.devices import readings
from rankscope.devices.readings import Survey
from rankscope.records.analysis import Finding, History
from rankscope.records.base import Record
from rankscope.report import Section
from rankscope.storage.location import EVIDENCE

_T = TypeVar("_T")

File = tuple[bytes, str]  # the body, and its content type
FILE_NAMES = (EVIDENCE, readings.FILE)


@dataclass(frozen=True)
class Contribution:
    """What the controller's part in a collector adds to the analysis."""

    files: dict[str, File] = field(default_factory=dict)  # by their path in the run
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # they go first, and the first is the verdict
    verdict: str | None = None  # for a run that has no finding and no torch trace to speak of
    evidence: dict[str, str] = field(default_factory=dict)  # added to a straggler's finding, by its pod's name
    notes: list[str] = field(default_factory=list)
    is_in_a_long_step: bool = False  # by the probes, a step may outlast the window
    history: History | None = None


class Stored(Record, frozen=True):
    """evidence.json. Fields are only ever added."""

    data: dict[str, dict[str, str]] = {}  # each CollectorResult.data, by collector and pod. A pod may send anything.
    contributions: list[Contribution] = []  # without their files
    format_version: int = 1


@dataclass(frozen=True)
class Collected:
    stored: Stored = field(default_factory=Stored)
    gpus: Survey | None = None

    @classmethod
    def read(cls, files: Mapping[str, bytes]) -> "Collected":
        """From those of FILE_NAMES that the run has. Raises ValueError, which names the file."""
        return cls(_decode(files, EVIDENCE, Stored) or Stored(), _decode(files, readings.FILE, Survey))

    def sent_by_pods(self, collector: str, kind: type[_T]) -> dict[str, _T]:
        """What cannot be decoded is left out."""
        found = {}
        for pod, text in self.stored.data.get(collector, {}).items():
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                found[pod] = msgspec.json.decode(text, type=kind)
        return found


def _decode(files: Mapping[str, bytes], name: str, kind: type[_T]) -> _T | None:
    try:
        return msgspec.json.decode(files[name].decode("utf-8-sig"), type=kind) if name in files else None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{name} cannot be read: {error}.") from None
