"""Forwards TCP from Service addresses to pods."""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator

from rankscope_sandbox.node.services import Address

log = logging.getLogger(__name__)


class Proxy:
    def __init__(self) -> None:
        self._routes: dict[Address, list[Address]] = {}
        self._forwarding: set[asyncio.Task[object]] = set()
        self._servers: dict[Address, asyncio.Server] = {}

    async def serve(self, routes: dict[Address, list[Address]]) -> None:
        """Listens at exactly these addresses, so that a Service with no ready pod refuses connections."""
        previous, self._routes = self._routes, routes
        for address in self._servers.keys() - routes.keys():
            self._servers.pop(address).close()
        for address in routes.keys() - self._servers.keys():
            forward = functools.partial(self._forward, address, itertools.count())
            try:
                self._servers[address] = await asyncio.start_server(forward, *address)
            except OSError as error:
                if address not in previous:
                    log.warning("Cannot serve the Service at %s:%d: %s", *address, error)

    async def _forward(
        self, address: Address, turns: Iterator[int], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.current_task()
        assert task
        self._forwarding.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(self._forwarding.discard)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if targets := self._routes.get(address):
                pod_reader, pod_writer = await asyncio.open_connection(*targets[next(turns) % len(targets)])
                with contextlib.closing(pod_writer):
                    await asyncio.gather(_copy(reader, pod_writer), _copy(pod_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.write_eof()
