"""The sandbox, as a benchmark on an event loop sees it."""

import asyncio
import json
import re
import ssl
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from rankscope.storage import Location
from rankscope_sandbox.cluster import Sandbox
from tests.e2e import faults
from tests.e2e.tenant import s3_client

NAMESPACE = "default"
SESSIONS = f"/apis/rankscope.dev/v1alpha1/namespaces/{NAMESPACE}/profilesessions"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


async def each(items: Iterable, work: Callable[..., Awaitable], at_once: int) -> list:
    slots = asyncio.Semaphore(at_once)

    async def one(item):
        async with slots:
            return await work(item)

    return await asyncio.gather(*map(one, items))


async def until(condition: Callable[[], object], seconds: float = 300) -> None:
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.1)


def series(text: str, name: str, *words: str) -> list[Sample]:
    """The lines are chosen before they are parsed, since the API server's page has tens of thousands."""
    lines = [line for line in text.splitlines() if line.startswith(name + "{") and all(word in line for word in words)]
    return [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]


def mib(pid: int, field: str = "VmHWM") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024)


class Cluster:
    def __init__(self, sandbox: Sandbox, gcs=None) -> None:
        self.sandbox, self.gcs = sandbox, gcs
        config = yaml.safe_load(Path(sandbox.env["KUBECONFIG"]).read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        tls = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
        self.http = aiohttp.ClientSession(
            cluster["server"],
            headers={"Authorization": f"Bearer {user['token']}"},
            connector=aiohttp.TCPConnector(ssl=tls),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
            read_bufsize=1 << 20,
        )
        self.peak_mib = self.own_peak_mib = 0
        self._s3 = s3_client(sandbox)
        self.find_controllers()

    def find_controllers(self) -> None:
        active = faults.active_pod(self.sandbox)
        self.controller_ip, self.controller = active["status"]["podIP"], faults.process_of(self.sandbox, active)

    async def call(self, method: str, path: str, body: object = None) -> dict:
        async with self.http.request(method, path, json=body) as response:
            return await response.json()

    async def stored(self, folder_url: str, name: str) -> dict:
        folder = Location.parse(folder_url)
        found = await asyncio.to_thread(self._s3.get_object, Bucket=folder.bucket, Key=folder.key(name))
        return json.loads(found["Body"].read())

    async def metric(self, name: str, *words: str) -> list[Sample]:
        """The API server's own series of that name, whose labels hold all the words."""
        async with self.http.get("/metrics") as response:
            return series(await response.text(), name, *words)

    async def webhook_metric(self, name: str) -> list[Sample]:
        """From all of the webhook's pods."""
        found = []
        for pod in await asyncio.to_thread(faults.operator_pods, self.sandbox, "webhook"):
            async with aiohttp.request("GET", f"http://{pod['status']['podIP']}:8081/metrics") as response:
                found += series(await response.text(), name)
        return found

    async def requests(self, *words: str) -> int:
        return round(sum(sample.value for sample in await self.metric("apiserver_request_total", *words)))

    async def weigh(self) -> None:
        """Keeps the active controller's peak, with and without the process that analyses a large run."""
        while True:
            with suppress(psutil.Error, OSError, TypeError):  # one of them has just ended
                family = [self.controller, *self.controller.children()]
                self.peak_mib = max(self.peak_mib, sum(mib(process.pid, "VmRSS") for process in family))
                self.own_peak_mib = max(self.own_peak_mib, mib(self.controller.pid))
                self.peak_mib = max(self.peak_mib, self.own_peak_mib)
            await asyncio.sleep(0.5)

    async def run(
        self, name: str, labels: dict[str, str], pods: int, window: dict, **more
    ) -> tuple[dict, float, float]:
        """Apply a ProfileSession and watch it. Gives its last status, and when it was applied and seen to end."""
        spec = {"target": {"selector": {"matchLabels": labels}, "minPods": pods}, "window": window, **more}
        body = {
            "apiVersion": "rankscope.dev/v1alpha1",
            "kind": "ProfileSession",
            "metadata": {"name": name},
            "spec": spec,
        }
        applied = time.time()
        version = (await self.call("POST", SESSIONS, body))["metadata"]["resourceVersion"]
        query = {"watch": "true", "fieldSelector": f"metadata.name={name}", "resourceVersion": version}
        async with self.http.get(SESSIONS, params=query) as response:
            async for line in response.content:
                status = json.loads(line)["object"]["status"]
                if status.get("phase") in ("Succeeded", "PartiallySucceeded", "Failed"):
                    return status, applied, time.time()
        raise RuntimeError(f"The watch of {name} ended early.")
