"""The sidecar's latest run, kept in its own volume so that a restarted agent goes on with it."""

import logging
from pathlib import Path
from typing import Any

import msgspec

from rankscope.records.protocol import Plan, PodReport

log = logging.getLogger(__name__)


class RunCheckpoint(msgspec.Struct):
    plan: Plan
    clock_offset: float
    attempts: int = 0
    closed: float | None = None
    notes: dict[str, dict[str, Any]] = {}
    report: PodReport | None = None
    finished: bool = False


class CheckpointFile:
    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "run.json"

    def load(self) -> RunCheckpoint | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=RunCheckpoint) if self._path else None
        except (OSError, msgspec.DecodeError):
            return None

    def save(self, checkpoint: RunCheckpoint) -> None:
        """The run goes on even if this fails: it is only needed after a crash."""
        if self._path:
            try:
                partial_file = self._path.with_suffix(".new")
                partial_file.touch(0o600)
                partial_file.write_bytes(msgspec.json.encode(checkpoint))
                partial_file.replace(self._path)
            except OSError as error:
                log.warning("Could not save the run's state: %s", error)
