"""The controller's pods. The Service that sidecars connect to selects the one that has the active label."""

import asyncio
import logging
import ssl

import aiohttp
from yarl import URL

from rankscope import names
from rankscope.cluster import Json
from rankscope_operator.kube.client import MERGE_PATCH, ApiError, Kube
from rankscope_operator.settings import Settings
from rankscope_operator.tls.rotation import Tls

log = logging.getLogger(__name__)

STANDBY_PATH = "/patience"  # during an upgrade, replicas of two versions ask each other here

_LABEL_SECONDS = 5.0
_ASK_SECONDS = 2.0


class Replicas:
    def __init__(self, kube: Kube, tls: Tls, settings: Settings) -> None:
        self._kube = kube
        self._tls = tls
        self._settings = settings
        self._pods = f"/api/v1/namespaces/{settings.namespace}/pods"
        self._others: list[str] = []  # the addresses of those that were ready

    async def keep_labels(self) -> None:
        while True:
            try:
                await self._label()
            except ApiError as error:
                log.warning("Could not label the active controller's pod: %s", error)
                await asyncio.sleep(1)
            else:
                await asyncio.sleep(_LABEL_SECONDS)

    async def _label(self) -> None:
        own = self._settings.pod_name
        pods = await self._kube.items(self._pods, {"labelSelector": self._settings.controller_selector})
        self._others = [pod["status"]["podIP"] for pod in pods if pod["metadata"]["name"] != own and _is_ready(pod)]
        for metadata in (pod["metadata"] for pod in pods):
            wanted = "true" if metadata["name"] == own else None
            if metadata["labels"].get(names.ACTIVE_LABEL) != wanted:
                patch = {"metadata": {"labels": {names.ACTIVE_LABEL: wanted}}}
                await self._kube.raw("PATCH", f"{self._pods}/{metadata['name']}", patch, content_type=MERGE_PATCH)

    async def standby_seconds_of_others(self) -> float:
        """How long they say that they will leave the Lease alone. One that does not answer may have taken it."""
        tls, settings = ssl.create_default_context(cadata=self._tls.trusted), self._settings

        async def ask(address: str) -> float:
            url = URL.build(scheme="https", host=address, port=settings.hub_port, path=STANDBY_PATH)
            try:
                async with http.get(url, ssl=tls, server_hostname=settings.hub_host) as response:
                    return float(await response.text())
            except (aiohttp.ClientError, OSError, ValueError):
                return 0

        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_ASK_SECONDS)) as http:
            return min(await asyncio.gather(*map(ask, self._others)), default=float("inf"))


def _is_ready(pod: Json) -> bool:
    conditions = ((condition["type"], condition["status"]) for condition in pod["status"].get("conditions") or ())
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]
