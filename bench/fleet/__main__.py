"""A watched fleet: python -m bench.fleet [--pods N] [--jobs N] [PART ...]

The API server, etcd, MinIO and the controller, as the chart deploys it, are real. So are the pods, their tokens, and
each sidecar's connection with its heartbeats. One process on the same cores simulates the rest (sidecars.py).

That leaves out: the network's delays and losses, the kubelets' writes, and the sidecars' own work. Pulses are those of
ranks on GPUs, but steps are steady, no line loses time, and the jobs are only minutes old. A capture's files are copied
into MinIO's folder, not uploaded, and the pods report at 500 a second. All jobs are in one namespace, under one
ProfileWatch with the default spec.
"""

import argparse
import asyncio
import asyncio.sslproto
import gc
import json
import logging
import resource
import ssl
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import cache
from math import inf
from pathlib import Path
from unittest.mock import patch

import msgspec

from bench.fleet import job, reports, trainers
from bench.fleet.cluster import NAMESPACE, PODS, SESSIONS, Cluster, each, until
from bench.fleet.sidecars import Job, Sidecar
from rankscope import names
from rankscope.api.watch import WHOLE_WATCH
from rankscope.records.job_history import HISTORY, JobHistory
from rankscope.records.phases import TRAINING
from rankscope_sandbox.cluster import NAMESPACE as SYSTEM
from rankscope_sandbox.cluster import Sandbox
from tests.e2e import faults

WATCHES = f"/apis/rankscope.dev/v1alpha1/namespaces/{NAMESPACE}/profilewatches"
IDLE_SECONDS, SLOW_SECONDS = 40, 25
UNTOLD_SECONDS = 25  # the time since a job's last pulse is Other, until the next
TARGETS = {"armSeconds": 10, "verdictSeconds": 30, "controllerMiB": 2048, "namedSeconds": 30, "backSeconds": 60}


class Fleet:
    def __init__(self, cluster: Cluster, jobs: list[Job], sidecars: list[Sidecar], bucket: reports.Bucket) -> None:
        self.cluster, self.jobs, self.sidecars, self.bucket = cluster, jobs, sidecars, bucket

    async def status(self) -> dict:
        return (await self.cluster.call("GET", f"{WATCHES}/all")).get("status", {})

    async def wait_for(self, find, seconds: float = 300):
        """What `find` makes of the watch's status, once that is true."""
        async with asyncio.timeout(seconds):
            while not (found := find(await self.status())):
                await asyncio.sleep(0.5)
        return found

    async def incident(self, kind: str, of: Job, since: float, is_ready=lambda incident: True) -> dict:
        def find(status):
            own = (
                one for one in status.get("incidents", ()) if (one["type"], one["workload"]["name"]) == (kind, of.name)
            )
            return next((one for one in own if seconds_of(one["start"]) > since - 5 and is_ready(one)), None)

        return await self.wait_for(find)

    async def next_session(self) -> dict:
        """The figures of the ProfileSession that is created next."""
        version = (await self.cluster.call("GET", SESSIONS))["metadata"]["resourceVersion"]
        created = None
        async with self.cluster.http.get(SESSIONS, params={"watch": "true", "resourceVersion": version}) as response:
            async for line in response.content:
                created, status = created or time.time(), json.loads(line)["object"].get("status", {})
                self.bucket.pods = status.get("pods", {}).get("matched", 0)
                if status.get("phase") in ("Succeeded", "PartiallySucceeded", "Failed"):
                    break
        return {
            "captured": status["pods"]["captured"],
            "armSeconds": round(max(sidecar.planned_at for sidecar in self.sidecars) - created, 1),
            "windowAfterSeconds": round(seconds_of(status["window"]["start"]) - created, 1),
            "verdictSeconds": round(time.time() - max(sidecar.reported_at for sidecar in self.sidecars), 1),
            "verdict": status.get("verdict", "")[:160],
        }

    def cpu_seconds(self) -> float:
        return sum(self.cluster.controller.cpu_times()[:2])

    async def own_requests(self) -> int:
        """The controller's, and those of the benchmark, which makes none meanwhile."""
        kinds = ("pods", "profilewatches", "profilesessions", "leases", "secrets", "events", "jobs", "tokenreviews")
        found = await self.cluster.metric("apiserver_request_total")
        return round(sum(sample.value for sample in found if sample.labels["resource"] in kinds))


def seconds_of(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


async def idle(fleet: Fleet) -> dict:
    written = 'resource="profilewatches"', 'subresource="status"'
    writes, requests = await fleet.cluster.requests(*written), await fleet.own_requests()
    used, began = fleet.cpu_seconds(), time.time()
    await asyncio.sleep(IDLE_SECONDS)
    seconds, used = time.time() - began, fleet.cpu_seconds() - used
    return {
        "percentOfACore": round(100 * used / seconds, 1),
        "requestsASecond": round((await fleet.own_requests() - requests) / seconds, 1),
        "statusWrites": await fleet.cluster.requests(*written) - writes,
        "statusKiB": len(json.dumps(status := await fleet.status(), separators=(",", ":"))) // 1024,
        "jobs": status["jobCount"],
        "incidents": [f"{one['id']}: {one['verdict']}" for one in status.get("incidents", ())][:4],
        "isRight": status["jobCount"] == len(fleet.jobs) and not status.get("incidents"),
    }


async def capture(fleet: Fleet) -> dict:
    """Of all pods, whatever their job."""
    session = asyncio.create_task(fleet.next_session())
    await asyncio.sleep(1)
    spec = {"target": {"selector": {"matchLabels": {"job": "large"}}}, "window": {"duration": "5s"}}
    head = {"apiVersion": names.API_VERSION, "kind": names.SESSION_KIND, "metadata": {"name": "all"}}
    await fleet.cluster.call("POST", SESSIONS, head | {"spec": spec})
    found = await session
    return found | {"isRight": found["captured"] == len(fleet.sidecars)}


async def slowdown(fleet: Fleet) -> dict:
    """One rank makes the step 30% longer. The watch captures its job."""
    slow, session, onset = fleet.jobs[-1], asyncio.create_task(fleet.next_session()), time.time()
    slow.slow = [(onset, inf)]
    named = await fleet.incident("Slowdown", slow, onset, lambda incident: "rank" in incident)
    found = {"namedSeconds": round(time.time() - onset, 1)} | await session
    slow.slow = [(onset, time.time())]
    ended = await fleet.incident("Slowdown", slow, onset, lambda incident: "end" in incident)
    return found | {"isRight": named["rank"] == ended["rank"] == slow.odd_rank and found["captured"] == slow.pods}


async def failover(fleet: Fleet) -> dict:
    """The active controller is killed, and does not come back. A slowdown begins at that moment."""
    cluster, slow, before = fleet.cluster, fleet.jobs[0], await fleet.status()
    orders, requests = [sidecar.orders for sidecar in fleet.sidecars], await fleet.own_requests()
    sockets, earlier = [sidecar.client._socket for sidecar in fleet.sidecars], cluster.controller_ip
    doomed = (await asyncio.to_thread(faults.active_pod, cluster.sandbox))["metadata"]["name"]
    faults.kill(cluster.controller)
    await cluster.call("DELETE", f"/api/v1/namespaces/{SYSTEM}/pods/{doomed}?gracePeriodSeconds=0")
    killed, cluster.controller_ip = time.time(), None
    slow.slow.append((killed, killed + SLOW_SECONDS))
    while cluster.controller_ip is None:
        await asyncio.sleep(0.25)
        labelled = await cluster.call("GET", f"/api/v1/namespaces/{SYSTEM}/pods?labelSelector={names.ACTIVE_LABEL}")
        cluster.controller_ip = min({pod["status"]["podIP"] for pod in labelled["items"]} - {earlier}, default=None)
    pairs = list(zip(fleet.sidecars, sockets, orders, strict=True))
    await until(lambda: all(sidecar.client._socket not in (None, old) for sidecar, old, _ in pairs))
    found = {"backSeconds": round(time.time() - killed, 1)}
    await until(lambda: all(sidecar.orders > old for sidecar, _, old in pairs))
    found |= {"watchedSeconds": round(time.time() - killed, 1), "requests": await fleet.own_requests() - requests}
    await asyncio.to_thread(cluster.find_controllers)
    incident = await fleet.incident("Slowdown", slow, killed, lambda incident: "end" in incident)
    after = await whole_after(fleet, time.time() + 15)
    most_other = max(one["time"].get("Other", 0) for one in after["jobs"])
    found |= {"onsetOffBySeconds": round(seconds_of(incident["start"]) - killed, 1), "mostOtherSeconds": most_other}
    found["currentSeconds"] = round(seconds_of(after["updatedAt"]) - killed)
    url = next(one["url"] for one in after["jobs"] if one["workload"]["name"] == slow.name)
    history = msgspec.convert(await cluster.stored(url, HISTORY), JobHistory)
    found["unbookedSeconds"] = not_training(history, killed - 5, killed + SLOW_SECONDS)
    is_whole = len(after["jobs"]) == len(fleet.jobs) and found["unbookedSeconds"] < 1 and most_other < UNTOLD_SECONDS
    new = {one["id"] for one in after["incidents"]} - {one["id"] for one in before.get("incidents", ())}
    return found | {"isRight": is_whole and abs(found["onsetOffBySeconds"]) < 5 and new == {incident["id"]}}


async def whole_after(fleet: Fleet, moment: float) -> dict:
    """The watch's status, or where that lacks the room, its file with all jobs."""
    async with asyncio.timeout(400):
        while True:
            if (told := await fleet.status())["jobCount"] > len(told["jobs"]):
                told = await fleet.cluster.stored(told["url"], WHOLE_WATCH) if "url" in told else None
            if told and seconds_of(told["updatedAt"]) > moment:
                return told
            await asyncio.sleep(2)


def not_training(history: JobHistory, start: float, end: float) -> float:
    """The seconds of that time which a job's stored ledger does not have as steps."""
    stepped = (one for one in history.phases if one.parts.keys() == {TRAINING})
    return round(end - start - sum(max(0, min(end, one.end) - max(start, one.start)) for one in stepped), 1)


async def hang(fleet: Fleet) -> dict:
    stuck, session = fleet.jobs[-1], asyncio.create_task(fleet.next_session())
    stuck.stuck_at = time.time()
    named = await fleet.incident("Hang", stuck, stuck.stuck_at, lambda incident: "rank" in incident)
    found = {"namedSeconds": round(time.time() - stuck.stuck_at, 1)}
    explained = await fleet.incident("Hang", stuck, stuck.stuck_at, lambda incident: "explainedAt" in incident)
    found |= {"explainedSeconds": round(time.time() - stuck.stuck_at, 1)} | await session
    return found | {"isRight": named["rank"] == explained.get("rank") == stuck.odd_rank}


async def crash(fleet: Fleet) -> dict:
    """All ranks end within a second."""
    dead = fleet.jobs[0]
    dead.crashed_at = time.time()
    await asyncio.sleep(1)
    for sidecar in (sidecar for sidecar in fleet.sidecars if sidecar.job is dead):
        sidecar.news.set()
        await asyncio.sleep(0)
    named = await fleet.incident("Crash", dead, dead.crashed_at, lambda incident: incident.get("rank") == dead.odd_rank)
    return {"namedSeconds": round(time.time() - dead.crashed_at, 1), "verdict": named["verdict"][:160], "isRight": True}


PARTS = {part.__name__: part for part in (idle, capture, slowdown, failover, hang, crash)}


async def start(cluster: Cluster, size: int, count: int) -> Fleet:
    job_of = [index * count // size for index in range(size)]
    first = {at: index for index, at in reversed(list(enumerate(job_of)))} | {count: size}
    pods = await job.create_pods(cluster, size, 6, lambda at: {"batch.kubernetes.io/job-name": f"job-{job_of[at]}"})

    async def run(pod: dict):
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        running = {"name": "trainer", "state": {"running": {"startedAt": now}}}
        status = {"status": {"phase": "Running", "startTime": now, "containerStatuses": [running]}}
        patching = {"json": status, "headers": {"Content-Type": "application/merge-patch+json"}}
        async with cluster.http.patch(f"{PODS}/{pod['metadata']['name']}/status", **patching) as response:
            await response.read()
        return await job.address_for(cluster, pod)

    addresses, born = await each(pods, run, 6), time.time() - 60
    sizes = [first[at + 1] - first[at] for at in range(count)]
    jobs = [Job(f"job-{at}", pods, born, odd_rank=pods * trainers.RANKS * 5 // 7) for at, pods in enumerate(sizes)]
    bucket = reports.Bucket(cluster.sandbox._layout.state("minio"))
    with patch.object(ssl, "create_default_context", cache(ssl.create_default_context)):
        clients = [job.DirectClient(address, cluster) for address in addresses]
    sidecars = [
        Sidecar(client, jobs[at], index - first[at], index, bucket)
        for index, (client, at) in enumerate(zip(clients, job_of, strict=True))
    ]
    return Fleet(cluster, jobs, sidecars, bucket)


async def measure(sandbox: Sandbox, size: int, count: int, parts: list[str]) -> bool:
    cluster, is_met, began = Cluster(sandbox), True, time.time()
    async with cluster.http:
        fleet = await start(cluster, size, count)
        weighing = asyncio.create_task(cluster.weigh())
        gc.freeze()
        gc.set_threshold(2_000_000)  # or this process stops for seconds
        serving = []
        for sidecar in fleet.sidecars:
            serving.append(asyncio.create_task(sidecar.serve()))
            await asyncio.sleep(0.001)
        await until(lambda: all(sidecar.client._socket for sidecar in fleet.sidecars))
        head = {"apiVersion": names.API_VERSION, "kind": names.WATCH_KIND, "metadata": {"name": "all"}}
        await cluster.call("POST", WATCHES, head | {"spec": {}})
        await fleet.wait_for(lambda status: {one["state"] for one in status.get("jobs", ())} == {"Healthy"})
        print(f"{size:,} pods are watched after {time.time() - began:.0f} s.", file=sys.stderr)
        for name in parts:
            sockets, used = [sidecar.client._socket for sidecar in fleet.sidecars], fleet.cpu_seconds()
            found = await PARTS[name](fleet)
            found |= {"controllerMiB": cluster.peak_mib, "ownProcessMiB": cluster.own_peak_mib}
            if name != "failover":
                dropped = sum(one.client._socket is not old for one, old in zip(fleet.sidecars, sockets, strict=True))
                found |= {"cpuSeconds": round(fleet.cpu_seconds() - used, 1), "droppedConnections": dropped}
            missed = [key for key, most in TARGETS.items() if found.get(key, 0) > most]
            is_met &= found["isRight"] and not missed and not any(task.done() for task in serving)
            print(json.dumps({"part": name, **found, "missed": missed}), flush=True)
        weighing.cancel()
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; the default is all")
    parser.add_argument("--pods", type=int, default=1024)
    parser.add_argument("--jobs", type=int, default=1, help="that share those pods")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)}.")
    if not trainers.SOURCE.exists():
        sys.exit(f"The summaries are made from {trainers.SOURCE}, which is not there.")
    if given.pods <= 4096:
        TARGETS["backSeconds"] = 20
    logging.disable(logging.WARNING)
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    trainers.prepare()
    asyncio.sslproto.SSLProtocol.max_size = 16 << 10  # or this process takes 0.5 MiB for each connection
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        parts = [name for name in PARTS if name in (given.parts or PARTS)]
        return int(not asyncio.run(measure(sandbox, given.pods, given.jobs, parts)))


if __name__ == "__main__":
    sys.exit(main())
