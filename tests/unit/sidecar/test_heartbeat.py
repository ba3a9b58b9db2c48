"""When a sidecar leaves a controller that has gone silent."""

import asyncio
import ssl
import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from rankscope.records import protocol
from rankscope.run.agents import AgentRegistry
from rankscope_operator.tls.certificates import chain, renewed
from rankscope_sidecar.controller_client import ControllerAddress, ControllerClient

BEATS = 8  # more than the pings that measure the clock


@pytest.mark.parametrize(("agents", "seconds"), [(1, 8), (4096, 8), (8192, 16), (16384, 24), (10**6, 24)])
def test_a_large_fleet_beats_more_slowly(agents, seconds):
    registry = AgentRegistry()
    registry.earlier_fleet = agents
    assert registry.heartbeat_seconds == seconds
    registry.listening_since -= 3600  # those that have not come by now never will
    assert registry.heartbeat_seconds == 8


def test_it_stays_while_its_heartbeats_are_answered_and_then_connects_again(tmp_path):
    bundle = renewed({}, ["hub"], timedelta(days=1), datetime.now(UTC))
    (tmp_path / "chain").write_bytes(chain(bundle))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "chain")
    pings = []  # of each connection

    async def controller(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        pings.append(0)
        async for frame in socket:
            if isinstance(message := protocol.decode_from_sidecar(frame.data), protocol.Ping):
                pings[-1] += 1
                if pings[-1] <= BEATS:
                    await socket.send_bytes(protocol.encode(protocol.Pong(message.sent, time.time(), 0.6)))
        return socket

    async def run():
        app = web.Application()
        app.add_routes([web.get(protocol.PATH, controller)])
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        address = ControllerAddress("hub", "127.0.0.1", runner.addresses[0][1], bundle["ca.crt"].decode(), str)
        client = asyncio.create_task(ControllerClient(address).run(lambda message: None))
        async with asyncio.timeout(60):
            while len(pings) < 2:
                await asyncio.sleep(0.05)
        client.cancel()
        await runner.cleanup()

    asyncio.run(run())
    assert pings[0] > BEATS
