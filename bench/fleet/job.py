"""Pods that the webhook has injected, each with the real agent running for it in this process."""

import asyncio
import gc
import time
from dataclasses import dataclass

from bench.fleet import trainers
from bench.fleet.cluster import NAMESPACE, PODS, Cluster, each, until
from rankscope import names
from rankscope.records.protocol import FinishParts
from rankscope_sidecar.agent import Agent
from rankscope_sidecar.controller_client import ControllerAddress, ControllerClient
from rankscope_sidecar.run import executor
from rankscope_sidecar.run.checkpoint import CheckpointFile
from rankscope_sidecar.upload import Uploader
from tests.e2e.tenant import trainer_container

GROUPS = 50
last_upload, multipart_uploads = [0.0], [0]


def simulate_trainers() -> None:
    executor.find_collector = lambda name: trainers.collect
    trainers.prepare()
    send = Uploader.send

    async def timed(*arguments):
        result = await send(*arguments)
        last_upload[0] = time.time()
        return result

    async def counted(self, request, seconds):
        answer = await ask(self, request, seconds)
        multipart_uploads[0] += isinstance(request, FinishParts) and not answer.error
        return answer

    ask = ControllerClient.ask
    Uploader.send, ControllerClient.ask = timed, counted


class DirectClient(ControllerClient):
    """Straight to the active pod, as kube-proxy would send it: the sandbox's own proxy is a Python process."""

    def __init__(self, address: ControllerAddress, cluster: Cluster) -> None:
        super().__init__(address)
        self._cluster = cluster
        self._tls.set_ecdh_curve("X25519")  # OpenSSL's own first choice. A machine may prefer one 8 times as costly.

    async def _converse(self, http, target, handle) -> None:
        if self._cluster.controller_ip is None:
            raise ConnectionRefusedError("The Service has no endpoint.")
        await super()._converse(http, self._cluster.controller_ip, handle)


@dataclass
class Member:
    trainers: trainers.Trainers
    agent: Agent
    task: asyncio.Task

    @property
    def connection(self):
        return self.agent._controller._socket


async def create_pods(cluster: Cluster, size: int, at_once: int, more_labels=lambda index: {}) -> list[dict]:
    """They name nodes that exist, and that the sandbox's runner does not serve. Each has the `seconds` it took."""

    async def node(index):
        await cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": f"gpu-{index}"}})

    async def timed(*call):
        began = time.perf_counter()
        pod = await cluster.call(*call)
        return pod | {"seconds": time.perf_counter() - began}

    async def pod(index):
        labels = {names.INJECT_LABEL: names.ENABLED, "job": "large", "group": str(index % GROUPS)}
        labels |= more_labels(index)
        container = trainer_container(ranks=trainers.RANKS) | {"volumeMounts": []}
        spec = {"nodeName": f"gpu-{index}", "containers": [container]}
        return await timed("POST", PODS, {"metadata": {"name": f"large-{index}", "labels": labels}, "spec": spec})

    await each(range(size), node, 8)
    return await each(range(size), pod, at_once)


async def address_for(cluster: Cluster, pod: dict) -> ControllerAddress:
    bound = {"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"]}
    request = {"spec": {"audiences": [names.TOKEN_AUDIENCE], "boundObjectRef": bound}}
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default/token"
    token = (await cluster.call("POST", path, request))["status"]["token"]
    env = {item["name"]: item.get("value") for item in pod["spec"]["initContainers"][-1]["env"]}
    where = env[names.HUB_HOST_VARIABLE], None, int(env[names.HUB_PORT_VARIABLE])
    return ControllerAddress(*where, env[names.HUB_CA_VARIABLE], lambda: token)


async def start_agents(cluster: Cluster, pods: list[dict], slow_rank: int) -> list[Member]:
    async def start(numbered):
        index, pod = numbered
        simulated = trainers.Trainers(index, len(pods) * trainers.RANKS, slow_rank)
        agent = Agent(DirectClient(await address_for(cluster, pod), cluster), simulated, CheckpointFile(None))
        agent.state = simulated.state
        return Member(simulated, agent, asyncio.create_task(agent.serve()))

    members = await each(enumerate(pods), start, 4)
    await until(lambda: all(member.connection for member in members))
    # Or this process stops for seconds, to look through all of its agents.
    gc.freeze()
    gc.set_threshold(2_000_000)
    return members
