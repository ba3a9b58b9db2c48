"""The sidecar's latest run, kept in its own volume so that a restarted agent goes on with it."""

import logging
from pathlib import Path
from typing import Any

import msgspec

from rankscope.protocol import Plan, Report

log = logging.getLogger(__name__)


class Entry(msgspec.Struct):
    plan: Plan
    clock_offset: float
    attempts: int = 0
    closed: float | None = None
    notes: dict[str, dict[str, Any]] = {}
    report: Report | None = None
    finished: bool = False


class Journal:
    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "run.json"

    def load(self) -> Entry | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Entry) if self._path else None
        except (OSError, msgspec.DecodeError):
            return None

    def save(self, entry: Entry) -> None:
        """The run goes on even if this fails: it is only needed after a crash."""
        if self._path:
            try:
                draft = self._path.with_suffix(".new")
                draft.touch(0o600)
                draft.write_bytes(msgspec.json.encode(entry))
                draft.replace(self._path)
            except OSError as error:
                log.warning("Could not save the run's state: %s", error)
