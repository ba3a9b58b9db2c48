"""Probes and lifecycle hooks: one attempt, and the verdicts of many."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import aiohttp

from rankscope.cluster import Json
from rankscope_sandbox.node.objects import port_number

_EAGER_SECONDS = 0.1


async def attempt(handler: Json, container: Json, ip: str, execute: Callable[[list[str]], Awaitable[int]]) -> bool:
    if "exec" in handler:
        return await execute(handler["exec"]["command"]) == 0
    if "sleep" in handler:
        await asyncio.sleep(handler["sleep"]["seconds"])
        return True
    target = handler.get("httpGet") or handler.get("tcpSocket") or handler["grpc"]
    port = port_number(target["port"], [container])
    if port is None:
        return False
    if "httpGet" not in handler:
        _, writer = await asyncio.open_connection(ip, port)
        writer.close()
        return True
    url = f"{target.get('scheme', 'HTTP').lower()}://{ip}:{port}/{target.get('path', '').removeprefix('/')}"
    headers = [(header["name"], header["value"]) for header in target.get("httpHeaders", [])]
    async with (
        aiohttp.ClientSession() as http,
        http.get(url, headers=headers, ssl=False, allow_redirects=False) as reply,
    ):
        return reply.status < 400


async def passes(check: Awaitable[bool], seconds: float | None) -> bool:
    try:
        # Not wait_for, which in Python 3.11 swallows a cancellation that comes with the result.
        async with asyncio.timeout(seconds):
            return await check
    except (OSError, aiohttp.ClientError):
        return False


async def verdicts(probe: Json, check: Callable[[], Awaitable[bool]]) -> AsyncIterator[bool]:
    """Yields whenever a threshold is met.

    Until its first success a probe is tried between its periods too, so that pods are ready sooner.
    Those extra attempts never count as failures.
    """
    clock = asyncio.get_running_loop().time
    await asyncio.sleep(probe.get("initialDelaySeconds", 0))
    due = clock()
    successes = failures = 0
    eager = True
    while True:
        counts = clock() >= due
        if counts:
            due = clock() + probe["periodSeconds"]
        if await passes(check(), probe["timeoutSeconds"]):
            successes, failures, eager = successes + 1, 0, False
        elif counts:
            successes, failures = 0, failures + 1
        if successes >= probe["successThreshold"] or failures >= probe["failureThreshold"]:
            yield successes > 0
        await asyncio.sleep(_EAGER_SECONDS if eager and failures < probe["failureThreshold"] else due - clock())
