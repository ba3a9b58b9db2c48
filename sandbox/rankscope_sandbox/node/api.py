"""A small client of the API server that waits out its absence."""

import asyncio
import base64
import json
import logging
import ssl
from collections.abc import Callable
from urllib.parse import urlsplit

import aiohttp

from rankscope.cluster import Json
from rankscope_sandbox.node.objects import Key, key

log = logging.getLogger(__name__)
_RETRY_SECONDS = 0.25


class Refused(Exception):
    """The API server answered, and asking again would not change the answer."""


class Api:
    def __init__(self, kubeconfig: Json) -> None:
        cluster = kubeconfig["clusters"][0]["cluster"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self.address = urlsplit(cluster["server"])
        self.session = aiohttp.ClientSession(
            f"{cluster['server']}/api/v1/",
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"},
            read_bufsize=4 << 20,  # a watch event is one line
        )

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"Content-Type": "application/strategic-merge-patch+json"} if method == "PATCH" else {}
        while True:
            try:
                async with self.session.request(method, path, json=body, headers=headers) as response:
                    if response.ok:
                        return dict(await response.json())
                    # While it starts, the API server also answers 403 and 429.
                    if response.status < 500 and response.status not in (403, 429):
                        raise Refused(f"{method} {path}: {await response.text()}")
                    log.info("%s %s: %d %s", method, path, response.status, await response.text())
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(_RETRY_SECONDS)


class Mirror:
    """An up-to-date copy of all objects of one kind."""

    def __init__(self, api: Api, plural: str, on_change: Callable[[], None]) -> None:
        self.items: dict[Key, Json] = {}
        self._api = api
        self._plural = plural
        self._on_change = on_change

    async def follow(self) -> None:
        while True:
            listing = await self._api.call("GET", self._plural)
            self.items.clear()
            self.items.update({key(item): item for item in listing["items"]})
            self._on_change()
            try:
                await self._watch(listing["metadata"]["resourceVersion"])
            except (aiohttp.ClientError, json.JSONDecodeError) as error:
                log.info("The watch of %s broke: %s", self._plural, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, version: str) -> None:
        query = {"watch": "1", "resourceVersion": version}
        async with self._api.session.get(
            self._plural, params=query, timeout=aiohttp.ClientTimeout(), raise_for_status=True
        ) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                if event["type"] == "DELETED":
                    self.items.pop(key(event["object"]), None)
                else:
                    self.items[key(event["object"])] = event["object"]
                self._on_change()
