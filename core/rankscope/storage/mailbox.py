"""The protocol's messages through a folder, for an agent and a controller that share only a file system.

Each direction is one file, with a message on each line and one writer. The reader opens the file anew each time, since
that is when NFS looks for changes. An empty line is a sign of life.
"""

from pathlib import Path
from typing import Self

HEARTBEAT_SECONDS = 1.0
_TO_AGENT, _FROM_AGENT = "to-agent", "from-agent"


class Mailbox:
    """One end. It reads only what is written after it was opened. Every call may raise OSError."""

    def __init__(self, incoming: Path, outgoing: Path) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._offset = incoming.stat().st_size

    @staticmethod
    def create(folder: Path) -> None:
        folder.mkdir(parents=True)
        for name in _TO_AGENT, _FROM_AGENT:
            (folder / name).touch()

    @classmethod
    def of_agent(cls, folder: Path) -> Self:
        return cls(folder / _TO_AGENT, folder / _FROM_AGENT)

    @classmethod
    def of_controller(cls, folder: Path) -> Self:
        return cls(folder / _FROM_AGENT, folder / _TO_AGENT)

    def send(self, message: bytes) -> None:
        with self._outgoing.open("r+b") as file:  # it never creates the file, which would outlast the folder's removal
            file.seek(0, 2)
            file.write(message + b"\n")

    def receive(self) -> list[bytes]:
        with self._incoming.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
        return lines
