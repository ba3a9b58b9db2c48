"""One window over a large job: bench/scale.py --pods N [--json] [--also SCENARIO ...] [--beside COMMIT]

The API server, MinIO and the controller, as the chart deploys it, are real. So is the agents' code for tokens, the
protocol and uploads, with all agents in this one process. Only the trainers are simulated: 8 a pod, each with the
first 64 kB of a real GPU trace and a real summary with noise. This process rarely collects its garbage, since its
pauses would count as the controller's.

With --beside, that commit and this checkout take turns, each with its own copy of this benchmark.
"""

import argparse
import asyncio
import json
import logging
import random
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

from prometheus_client.samples import Sample

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.commits import THIS_CHECKOUT, checked_out
from bench.fleet import job, trainers
from bench.fleet.cluster import NAMESPACE, SESSIONS, Cluster, mib, until
from rankscope import names
from rankscope_sandbox.cluster import Sandbox
from tests.e2e import faults
from tests.e2e.google import Google, google

EVERYONE = {"job": "large"}
WINDOW = {"duration": "5s"}
LARGE_MIB = 17
GCS_LATENCY_SECONDS = 0.1
AT_ONCE = {"steps": 5}  # simulated trainers are done with it as soon as they are asked


async def one_window(cluster: Cluster, members: list[job.Member], slow_rank: int) -> dict:
    status, applied, ended = await cluster.run("large", EVERYONE, len(members), WINDOW)
    stragglers = [finding["rank"] for finding in status.get("findings", ()) if finding["type"] == "Straggler"]
    return {
        "pods": status["pods"]["matched"],
        "captured": status["pods"]["captured"],
        "armSeconds": round(max(member.trainers.armed_at for member in members) - applied, 2),
        "finishSeconds": round(ended - job.last_upload[0], 2),
        "controllerMiB": cluster.peak_mib,
        "statusBytes": len(json.dumps(status, separators=(",", ":"))),
        "statusWrites": await cluster.requests('resource="profilesessions"', 'subresource="status"'),
        "stragglerFound": stragglers == [slow_rank],
    }


def p99_edge_ms(buckets: list[Sample]) -> float:
    """The first edge of a histogram that holds 99% of its calls."""
    below = Counter[float]()
    for bucket in buckets:
        below[float(bucket.labels["le"])] += bucket.value
    return min(edge for edge in below if below[edge] >= 0.99 * below[float("inf")]) * 1000


async def burst_of(cluster: Cluster, pods: list[dict], creators: int) -> dict:
    """Three views of the webhook's time: its own, the API server's, and that of a whole creation."""
    times = sorted(pod["seconds"] * 1000 for pod in pods)
    seen = await cluster.metric("apiserver_admission_webhook_admission_duration_seconds_bucket", "rankscope")
    return {
        "injected": sum("initContainers" in pod["spec"] for pod in pods),
        "creators": creators,
        "webhookP99WithinMs": p99_edge_ms(await cluster.webhook_metric("rankscope_webhook_seconds_bucket")),
        "webhookCallP99WithinMs": p99_edge_ms(seen),
        "createP50Ms": round(times[len(times) // 2], 1),
        "createP99Ms": round(times[len(times) * 99 // 100], 1),
    }


async def restart(cluster: Cluster, members: list[job.Member]) -> dict:
    connections, before = [member.connection for member in members], await cluster.requests()
    reviews = await cluster.requests('resource="tokenreviews"')
    faults.kill(cluster.controller)
    killed = time.time()
    async with asyncio.timeout(300):
        while any(m.connection in (None, old) for m, old in zip(members, connections, strict=True)):
            await asyncio.to_thread(cluster.find_controllers)
            await asyncio.sleep(0.5)
    seconds = round(time.time() - killed, 1)
    return {
        "reconnectSeconds": seconds,
        "reconnectTokenReviews": await cluster.requests('resource="tokenreviews"') - reviews,
        "reconnectApiRequests": await cluster.requests() - before,
    }


async def together(cluster: Cluster, members: list[job.Member]) -> dict:
    began = time.time()
    sizes = Counter(index % job.GROUPS for index in range(len(members)))
    ends = await asyncio.gather(*(cluster.run(f"group-{g}", {"group": str(g)}, n, WINDOW) for g, n in sizes.items()))
    return {
        "together": dict(Counter(status["phase"] for status, _, _ in ends)),
        "togetherSeconds": round(time.time() - began),
    }


async def in_a_row(cluster: Cluster, members: list[job.Member]) -> dict:
    memory, phases = {}, Counter[str]()
    size = len(members[:: job.GROUPS])
    for number in range(1, 201):
        status, _, _ = await cluster.run(f"row-{number}", {"group": "0"}, size, AT_ONCE)
        phases[status["phase"]] += 1
        await cluster.call("DELETE", f"{SESSIONS}/row-{number}")
        if number % 50 == 0 or number == 10:
            memory[number] = mib(cluster.controller.pid, "VmRSS")
    return {"inARowPods": size, "inARow": dict(phases), "inARowMiB": memory}


async def slow_and_dead(cluster: Cluster, members: list[job.Member]) -> dict:
    """Three pods never finish, and three vanish from the network once they hold the plan."""
    for member in members[:6]:
        member.trainers.stalled, member.trainers.armed_at = True, 0
    run = asyncio.create_task(cluster.run("laggards", EVERYONE, len(members), WINDOW))
    await until(lambda: all(member.trainers.armed_at for member in members[:6]))
    for member in members[:3]:
        member.agent._work.cancel()
        member.agent._controller._address.__dict__["token"] = str  # so that it cannot connect again
        member.connection.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    status, _, ended = await run
    window_end = datetime.fromisoformat(status["window"]["end"]).timestamp()
    lost = Counter(result["outcome"] for result in status["results"] if result["outcome"] != "Captured")
    return {
        "laggardsCaptured": status["pods"]["captured"],
        "laggardsLost": dict(lost),
        "laggardsSeconds": round(ended - window_end),
    }


async def in_parts(cluster: Cluster, members: list[job.Member]) -> dict:
    """One trace of each pod has three parts, and so needs five answers from the controller."""
    for member in members:
        member.trainers.large_mib = LARGE_MIB
    status, _, ended = await cluster.run("parts", EVERYONE, len(members), WINDOW)
    for member in members:
        member.trainers.large_mib = 0
    window_end = datetime.fromisoformat(status["window"]["end"]).timestamp()
    return {
        "partsCaptured": status["pods"]["captured"],
        "partsMultipartUploads": job.multipart_uploads[0],
        "partsUploadSeconds": round(job.last_upload[0] - window_end, 1),
        "partsFinishSeconds": round(ended - job.last_upload[0], 2),
        "partsControllerMiB": cluster.peak_mib,
    }


async def arm_for_gcs(cluster: Cluster, members: list[job.Member]) -> dict:
    """Only the arming: the emulator could not take a large job's files. Each request to it is delayed."""
    for member in members:
        member.trainers.stalled, member.trainers.armed_at = True, 0
    cluster.gcs.strike(lambda request: time.sleep(GCS_LATENCY_SECONDS))
    labels = {names.STORAGE_LABEL: "true"}
    secret = {"metadata": {"name": "google", "labels": labels}, "stringData": {"key.json": json.dumps(cluster.gcs.key)}}
    await cluster.call("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)
    destination = {"url": "gs://profiles", "endpoint": cluster.gcs.url, "secretRef": {"name": "google"}}
    applied = time.time()
    run = asyncio.create_task(cluster.run("gcs", EVERYONE, len(members), WINDOW, destination=destination))
    await until(lambda: all(member.trainers.armed_at for member in members))
    run.cancel()
    return {"gcsArmSeconds": round(max(member.trainers.armed_at for member in members) - applied, 2)}


SCENARIOS = {
    "parts": in_parts,
    "restart": restart,
    "together": together,
    "row": in_a_row,
    "laggards": slow_and_dead,
    "gcs": arm_for_gcs,
}


async def measure(sandbox: Sandbox, gcs: Google, arguments: argparse.Namespace) -> dict:
    cluster = Cluster(sandbox, gcs)
    slow_rank = random.Random(arguments.pods).randrange(arguments.pods * trainers.RANKS)
    async with cluster.http:
        pods = await job.create_pods(cluster, arguments.pods, arguments.creators)
        members = await job.start_agents(cluster, pods, slow_rank)
        weighing = asyncio.create_task(cluster.weigh())
        results = await one_window(cluster, members, slow_rank) | await burst_of(cluster, pods, arguments.creators)
        for name in SCENARIOS:
            if name in arguments.also:
                results |= await SCENARIOS[name](cluster, members)
        weighing.cancel()
    return results


def measure_beside(arguments: argparse.Namespace) -> dict[str, list[dict]]:
    """Each side's runs. The sides go first in turn, so that a host which slows down favours neither."""
    flags = ["--json", f"--pods={arguments.pods}", f"--creators={arguments.creators}", "--also", *arguments.also]
    with checked_out(arguments.beside) as other:
        sides = [other, THIS_CHECKOUT]
        runs: dict[str, list[dict]] = {side.name: [] for side in sides}
        for _ in range(arguments.rounds):
            for side in sides:
                line = side.run("bench/scale.py", *flags, stdout=subprocess.PIPE).stdout
                print(f"{side.name}: {line}", end="", file=sys.stderr, flush=True)
                runs[side.name].append(json.loads(line))
            sides.reverse()
    return runs


def side_by_side(runs: dict[str, list[dict]]) -> str:
    """The median of each figure, and its range where the runs differ."""

    def cell(values: list) -> str:
        if all(value == values[0] for value in values):
            return str(values[0])
        if all(type(value) in (int, float) for value in values):
            return f"{statistics.median(values):g} ({min(values):g} to {max(values):g})"
        return ", ".join(map(str, values))

    keys = dict.fromkeys(key for side in runs.values() for key in side[0])
    rows = [["", *runs], *([key, *(cell([run.get(key) for run in side]) for side in runs.values())] for key in keys)]
    return "\n".join("".join(f"{text:28}" for text in row).rstrip() for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1024)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--creators", type=int, default=4, help="how many pods are being created at any moment")
    parser.add_argument(
        "--also", nargs="*", default=[], choices=list(SCENARIOS), help="further scenarios, run afterwards"
    )
    parser.add_argument("--beside", metavar="COMMIT", help="also measure that commit, and show both")
    parser.add_argument("--rounds", type=int, default=1, help="with --beside, how often each side is measured")
    arguments = parser.parse_args()
    if {"laggards", "gcs"} <= set(arguments.also):
        parser.error("laggards and gcs each leave the job unfit for another run, so choose one")
    if not trainers.SOURCE.exists():
        sys.exit(f"The summaries are made from {trainers.SOURCE}, which is not there.")
    if arguments.beside:
        runs = measure_beside(arguments)
        print(json.dumps(runs) if arguments.json else side_by_side(runs))
        return
    logging.disable(logging.WARNING)
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    job.simulate_trainers()
    with tempfile.TemporaryDirectory() as folder, google() as gcs:
        values = {"allowedEndpoints": [gcs.url, gcs.key["token_uri"]]}
        with Sandbox(Path(folder), values=values) as sandbox:
            results = asyncio.run(measure(sandbox, gcs, arguments))
    print(json.dumps(results) if arguments.json else "\n".join(f"{key:24}{value}" for key, value in results.items()))


if __name__ == "__main__":
    main()
