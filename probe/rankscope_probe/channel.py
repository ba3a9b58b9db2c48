"""The connection to the sidecar: JSON datagrams over a Unix socket. Nothing here waits for the other side.

A connection tells each side at once when the other has ended, and leaves no file behind.
"""

from __future__ import annotations

import _socket
import fcntl
import json
import os
import struct
from contextlib import suppress
from typing import Any

from . import native

_MAX_BYTES = 4096
_LOWEST_DESCRIPTOR = 900  # the job's files keep the numbers that they would have had, even after it has closed them all
_ERRORS = "/proc/self/fd/2"
_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


def _open_private_errors() -> int | None:
    """For reading, if standard error is a file that is named for this PID, as that of a worker of Ray is."""
    with suppress(OSError):
        if os.readlink(_ERRORS).endswith(f"-{os.getpid()}.err") and os.path.isfile(_ERRORS):
            return os.open(_ERRORS, os.O_RDONLY | os.O_NONBLOCK)
    return None


class Channel:
    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/probe.sock"
        self._socket: Any = None
        self._inode = 0
        self._sent: dict[str, Any] | None = None

    @property
    def is_connected(self) -> bool:
        return self._socket is not None

    @property
    def descriptor(self) -> int:
        return -1 if self._socket is None else int(self._socket.fileno())

    def _is_open(self) -> bool:
        """A job may close every descriptor that it does not know, and get the same number for a file of its own."""
        if self._socket is not None:
            try:
                if os.fstat(self._socket.fileno()).st_ino == self._inode:
                    return True
            except OSError:
                pass
            self._socket.detach()
            self._socket = None
        return False

    def close(self) -> None:
        if self._is_open():
            self._socket.close()
        self._socket = None

    def _connect(self) -> None:
        low = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET | _socket.SOCK_NONBLOCK)
        try:
            low.connect(self._path)
        except OSError:
            low.close()
            raise
        self._socket = low
        with suppress(OSError):  # the limit on descriptors is lower
            self._socket = _socket.socket(fileno=fcntl.fcntl(low.fileno(), fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR))
            low.close()
        native.kept_for_ever(self._socket).setblocking(False)  # it stays open for as long as an exit takes
        self._inode, self._sent = os.fstat(self._socket.fileno()).st_ino, None

    def report(self, status: dict[str, Any]) -> None:
        """Send it, unless the sidecar has it already. If it cannot take it now, the next one will do."""
        try:
            if not self._is_open():
                self._connect()
            if status != self._sent:
                self._send(_encode(status).encode())
                self._sent = status
        except BlockingIOError:
            if self._sent is None:
                self.close()
        except OSError:
            self.close()

    def _send(self, datagram: bytes) -> None:
        """The sidecar cannot see the job's files, so the first one brings the file that a fatal signal would go to."""
        if self._sent is None and (errors := _open_private_errors()) is not None:
            try:
                rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", errors)
                with suppress(OSError):  # a security policy may forbid it
                    self._socket.sendmsg([datagram], [rights], _socket.MSG_NOSIGNAL)
                    return
            finally:
                os.close(errors)
        self._socket.send(datagram, _socket.MSG_NOSIGNAL)

    def receive(self) -> bytes | None:
        if not self._is_open():
            return None
        try:
            datagram: bytes = self._socket.recv(_MAX_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            datagram = b""
        if not datagram:
            self.close()
        return datagram or None
