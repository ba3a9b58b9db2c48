"""Loopback addresses and ports that no other sandbox on the machine uses."""

import contextlib
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from rankscope.errors import UserError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Network:
    slot: int
    etcd_port: int
    etcd_peer_port: int
    api_port: int
    minio_port: int

    @property
    def service_range(self) -> str:
        return f"127.96.{self.slot}.0/24"

    @property
    def pod_range(self) -> str:
        return f"127.97.{self.slot}.0/24"

    @property
    def api_url(self) -> str:
        return f"https://{LOOPBACK}:{self.api_port}"

    @property
    def minio_url(self) -> str:
        return f"http://{LOOPBACK}:{self.minio_port}"


@contextlib.contextmanager
def reserve() -> Iterator[Network]:
    with contextlib.ExitStack() as held:
        slot = _hold_slot(held.enter_context(socket.socket(socket.AF_UNIX)))
        yield Network(slot, *(_hold_port(held.enter_context(socket.socket())) for _ in range(4)))


def _hold_slot(lock: socket.socket) -> int:
    # An abstract socket name is a lock that all users of this loopback see, and that dies with its holder.
    for slot in range(256):
        with contextlib.suppress(OSError):
            lock.bind(f"\0rankscope-sandbox-{slot}")
            return slot
    raise UserError("This machine has no address range left for another sandbox; stop one first.")


def _hold_port(holder: socket.socket) -> int:
    # Bound but not listening: our server can bind it too, and while that is down the kernel gives it to nobody.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return int(holder.getsockname()[1])
