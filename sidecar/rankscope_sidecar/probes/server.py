"""The socket that the probes of each container connect to. Nothing that they send is trusted."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from rankscope_sidecar.files.first_writes import FirstWrites
from rankscope_sidecar.probes.status import VERSION, ProbeStatus, sure_trainers
from rankscope_sidecar.watch.roles.cast import Cast

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 900  # a container may be allowed only 1,024 descriptors
_MAX_BYTES = 256 << 10
_MAX_ERROR_FILES = 64
_TEND_SECONDS = 2.0
_decode = msgspec.json.Decoder(ProbeStatus).decode


class Listener(Protocol):
    def heard(self, container: str, status: ProbeStatus) -> None: ...

    def lost(self, container: str, status: ProbeStatus) -> None:
        """With its last status. The process has ended, or will connect again in a second."""


@dataclass(eq=False)
class _Connection:
    container: str
    socket: socket.socket
    status: ProbeStatus | None = None
    errors: int | None = None  # the descriptor of its standard error, if it has sent that


class ProbeServer:
    """It runs on the agent's event loop. `statuses` may be read from any thread."""

    def __init__(self, folders: dict[str, str]) -> None:
        self.listener: Listener | None = None
        self.cast = Cast()  # the listener keeps it
        self._folders = folders
        self._listeners: dict[str, socket.socket] = {}
        self._connections: set[_Connection] = set()
        self._with_errors: set[_Connection] = set()
        self._first_writes = FirstWrites(self.ask_for_collectives)

    def statuses(self, container: str) -> dict[int, ProbeStatus]:
        """By PID, of the processes that are alive."""
        found = (connection.status for connection in list(self._connections) if connection.container == container)
        return {status.pid: status for status in found if status}

    def folder_of(self, container: str) -> str:
        return self._folders[container]

    def errors_of(self, container: str, pid: int) -> int | None:
        """It is open until the listener has been told that the process is lost."""
        found = (each for each in self._with_errors if each.container == container)
        return next((each.errors for each in found if each.status and each.status.pid == pid), None)

    def all_statuses(self) -> list[ProbeStatus]:
        return [connection.status for connection in list(self._connections) if connection.status]

    def trainers(self) -> list[tuple[str, ProbeStatus]]:
        """Each with its container."""
        return [(name, status) for name in self._folders for status in self._ranks_of(name)]

    def _ranks_of(self, container: str) -> list[ProbeStatus]:
        """With those of other roles, which may have neither a process group nor steps."""
        statuses = self.statuses(container)
        sure = {status.pid: status for status in sure_trainers(statuses.values())}
        return list(
            (
                sure | {pid: status for pid, status in statuses.items() if self.cast.runs_a_model(container, pid)}
            ).values()
        )

    def send(self, container: str, pid: int, order: dict[str, Any]) -> None:
        """The probe's next status tells whether it came."""
        for connection in self._connections:
            if connection.container == container and connection.status and connection.status.pid == pid:
                with suppress(OSError):
                    connection.socket.send(msgspec.json.encode(order | {"version": VERSION}), socket.MSG_NOSIGNAL)

    def ask_for_collectives(self) -> None:
        """When a rank dies. Its launcher soon stops the others, and they then have no last word."""
        for container, status in self.trainers():
            if status.ending is None:
                self.send(container, status.pid, {"collective": True})

    async def serve(self) -> None:
        try:
            while True:
                for container, folder in self._folders.items():
                    if container not in self._listeners or not os.path.lexists(f"{folder}/probe.sock"):
                        self._listen(container, f"{folder}/probe.sock")
                await asyncio.sleep(_TEND_SECONDS)
        finally:
            self._first_writes.close()
            for opened in [*self._listeners.values(), *(connection.socket for connection in self._connections)]:
                self._close(opened)

    def _listen(self, container: str, path: str) -> None:
        if earlier := self._listeners.pop(container, None):
            self._close(earlier)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            with suppress(FileNotFoundError):
                os.unlink(path)
            listener.bind(path)
            listener.listen(_MAX_CONNECTIONS)
        except OSError as error:
            listener.close()
            log.warning("Could not listen at %s: %s", path, error)
            return
        self._listeners[container] = listener
        asyncio.get_running_loop().add_reader(listener, self._accept, container)

    def _accept(self, container: str) -> None:
        with suppress(OSError):
            connection = _Connection(container, self._listeners[container].accept()[0])
            connection.socket.setblocking(False)
            if len(self._connections) >= _MAX_CONNECTIONS:  # a loader's worker matters least
                spare = next(
                    (
                        connection
                        for connection in self._connections
                        if not connection.status or connection.status.is_worker
                    ),
                    None,
                )
                if spare is None:
                    return connection.socket.close()
                self._forget(spare)
            self._connections.add(connection)
            asyncio.get_running_loop().add_reader(connection.socket, self._read, connection)

    def _read(self, connection: _Connection) -> None:
        try:
            status = _decode(self._receive(connection))  # the end of the connection is no status either
        except BlockingIOError:
            return
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            return self._forget(connection)
        is_followed = status.version == VERSION and (connection.status or not self._is_of_a_later_job(status))
        connection.status = status if is_followed else None
        if connection.status and status.group_rank:  # its stacks are written some time before its launcher sees it die
            self._first_writes.watch(f"{self._folders[connection.container]}/probe_{status.pid}.fatal")
        if self.listener and connection.status:
            self.listener.heard(connection.container, status)

    def _receive(self, connection: _Connection) -> bytes:
        """The kernel closes the descriptors that are not asked for."""
        if connection.errors is not None or len(self._with_errors) >= _MAX_ERROR_FILES:
            return connection.socket.recv(_MAX_BYTES)
        datagram, descriptors, _, _ = socket.recv_fds(connection.socket, _MAX_BYTES, 1)
        if descriptors:
            connection.errors = descriptors[0]
            self._with_errors.add(connection)
        return datagram

    def _is_of_a_later_job(self, status: ProbeStatus) -> bool:
        """Two Slurm jobs may share a node. Their ranks must not be compared, so the first is followed until it ends."""
        return bool(status.slurm_job) and any(
            other.slurm_job not in (None, status.slurm_job) for other in self.all_statuses()
        )

    def _forget(self, connection: _Connection) -> None:
        self._connections.discard(connection)
        self._close(connection.socket)
        if self.listener and connection.status:
            self.listener.lost(connection.container, connection.status)
        if connection.errors is not None:
            self._with_errors.discard(connection)
            os.close(connection.errors)

    @staticmethod
    def _close(opened: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(opened)
        opened.close()
