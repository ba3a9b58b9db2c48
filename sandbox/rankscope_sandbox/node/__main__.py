"""The node's process: follows the API server, and keeps pods, names and Services in step with it."""

import argparse
import asyncio
import logging
import os
import resource
import signal
import tempfile
from pathlib import Path

import yaml

from rankscope.cluster import Json
from rankscope_sandbox.directory import Layout, remove_tree
from rankscope_sandbox.node import scheduling, services
from rankscope_sandbox.node.api import Api, Mirror, Refused
from rankscope_sandbox.node.bubblewrap import Bubblewrap
from rankscope_sandbox.node.machine import Machine
from rankscope_sandbox.node.objects import has_ended, key
from rankscope_sandbox.node.pod import Pod, confirm_deletion
from rankscope_sandbox.node.proxy import Proxy

log = logging.getLogger(__name__)


class Node:
    def __init__(self, layout: Layout, pod_range: str, bubblewrap: Bubblewrap | None, links: Path) -> None:
        self._api = api = Api(yaml.safe_load(layout.kubeconfig.read_text()))
        self._changed = asyncio.Event()
        kinds = ("pods", "nodes", "configmaps", "secrets", "services")
        self._mirrors = {plural: Mirror(api, plural, self._changed.set) for plural in kinds}
        self._machine = Machine(
            api,
            layout,
            bubblewrap,
            services.AddressPool(pod_range),
            links,
            config_maps=self._mirrors["configmaps"],
            secrets=self._mirrors["secrets"],
            services=self._mirrors["services"],
            on_change=self._changed.set,
        )
        self._group = asyncio.TaskGroup()
        self._proxy = Proxy()
        self._running: dict[str, Pod] = {}
        self._seen: set[str] = set()  # a pod that a finalizer holds must not be run twice
        self._bound: dict[str, str] = {}

    async def run(self) -> None:
        async with self._api.session, self._group as group:
            for mirror in self._mirrors.values():
                group.create_task(mirror.follow())
            for name in reversed(scheduling.NODE_NAMES):  # the first is the sign that all are there
                await self._post("nodes", scheduling.node(name))
            while True:
                await self._changed.wait()
                self._changed.clear()
                pods = {pod["metadata"]["uid"]: pod for pod in self._mirrors["pods"].items.values()}
                self._schedule(pods)
                self._run_pods(pods)
                await self._route()
                await asyncio.sleep(len(pods) / 10_000)  # each round goes through all of them

    def _schedule(self, pods: dict[str, Json]) -> None:
        own = [found for name in scheduling.NODE_NAMES if (found := self._mirrors["nodes"].items.get(("", name)))]
        self._bound = {uid: name for uid, name in self._bound.items() if uid in pods}
        for uid, pod in pods.items():
            if uid in self._bound or not scheduling.wants_node(pod):
                continue
            placed = [(other, other["spec"].get("nodeName") or self._bound.get(u, "")) for u, other in pods.items()]
            if node := scheduling.choose_node(pod, own, placed):
                self._bound[uid] = node
                namespace, name = key(pod)
                binding = {"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": node}}
                self._group.create_task(self._post(f"namespaces/{namespace}/pods/{name}/binding", binding))

    def _run_pods(self, pods: dict[str, Json]) -> None:
        self._seen &= pods.keys()
        for uid, pod in pods.items():
            if uid in self._seen or pod["spec"].get("nodeName") not in scheduling.NODE_NAMES:
                continue
            if has_ended(pod):
                if "deletionTimestamp" in pod["metadata"]:
                    self._seen.add(uid)
                    self._group.create_task(confirm_deletion(self._machine, pod))
            elif ip := self._machine.addresses.take(services.full_name(pod)):
                self._seen.add(uid)
                self._running[uid] = Pod(pod, ip, self._machine)
                self._group.create_task(self._run_pod(uid))
        for uid, running in self._running.items():
            running.observe(pods.get(uid))

    async def _run_pod(self, uid: str) -> None:
        await self._running[uid].run()
        del self._running[uid]

    async def _route(self) -> None:
        endpoints = [endpoint for pod in self._running.values() if (endpoint := pod.endpoint)]
        known = self._machine.services.items.values()
        self._machine.records = services.records(known, endpoints)
        for pod in self._running.values():
            pod.write_hosts()
        await self._proxy.serve(services.routes(known, endpoints))

    async def _post(self, path: str, body: Json) -> None:
        try:
            await self._api.call("POST", path, body)
        except Refused as error:
            log.info("%s", error)


async def serve(layout: Layout, pod_range: str, program: Path | None) -> None:
    bubblewrap = Bubblewrap.on_this_machine(program, layout.state("resolver")) if program else None
    with tempfile.TemporaryDirectory(prefix="rs-", dir="/tmp") as links:
        node = asyncio.create_task(Node(layout, pod_range, bubblewrap, Path(links)).run())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, node.cancel)
        await asyncio.wait([node])
    # The keeper kills the containers as soon as this process has ended.
    remove_tree(layout.root / "pods")
    if not node.cancelled():
        node.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("pod_range")
    parser.add_argument("--bubblewrap", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.umask(0o022)
    asyncio.run(serve(Layout(arguments.directory), arguments.pod_range, arguments.bubblewrap))


if __name__ == "__main__":
    main()
