"""Find each node's exporter, and fetch its page."""

import asyncio
from typing import Self

import aiohttp
import msgspec

from rankscope_operator.kube.client import Kube
from rankscope_operator.settings import DcgmExporterSettings

TIMEOUT_SECONDS = 5.0
_AT_ONCE = 256
_MAX_BYTES = 2 << 20


class NoPage(Exception):
    pass


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Status(msgspec.Struct):
    ip: str = msgspec.field(default="", name="podIP")


class _Metadata(msgspec.Struct, rename="camel"):
    deletion_timestamp: str | None = None


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status


async def find_exporters(kube: Kube, settings: DcgmExporterSettings) -> dict[str, str]:
    """Each node's URL. Only the chart's namespace is searched: anywhere else, a tenant could pose as an exporter."""
    pods: list[_Pod] = []
    for selector in settings.selectors:
        query = {"labelSelector": selector, "fieldSelector": "status.phase=Running"}
        pods += await kube.items(f"/api/v1/namespaces/{settings.namespace}/pods", query, _Pod)
    urls: dict[str, str] = {}
    for pod in sorted(pods, key=lambda pod: pod.metadata.deletion_timestamp is not None):
        if ip := pod.status.ip:
            urls.setdefault(pod.spec.node_name, f"http://{f'[{ip}]' if ':' in ip else ip}:{settings.port}/metrics")
    return urls


class Fetcher:
    async def __aenter__(self) -> Self:
        self._slots = asyncio.Semaphore(_AT_ONCE)  # not the connector's limit, whose queue counts against the timeout
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def fetch(self, url: str) -> str:
        """A NoPage never quotes the exporter, whose text is about all tenants."""
        body = bytearray()
        try:
            async with self._slots, self._http.get(url, allow_redirects=False) as response:
                if response.status != 200:
                    raise NoPage(f"answered with status {response.status}")
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_BYTES:
                        raise NoPage(f"sent more than {_MAX_BYTES >> 20} MiB")
        except TimeoutError:
            raise NoPage(f"did not answer within {TIMEOUT_SECONDS:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise NoPage(f"could not be read ({type(error).__name__})") from None
        return body.decode(errors="replace")
