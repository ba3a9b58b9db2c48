import asyncio
import json
import socket
import time
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from rankscope.analysis.collected import Collected, Stored
from rankscope.devices.gpu_report import evidence, overview
from rankscope.devices.network_report import network_sections
from rankscope.devices.readings import Age, Scrape, readings
from rankscope.records.protocol import encode
from rankscope.records.traffic import Link, Traffic
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope_operator.collectors.gpu_metrics import collector, discovery
from rankscope_operator.collectors.gpu_metrics.parse import read_page
from rankscope_operator.kube.client import ApiError
from rankscope_operator.settings import DcgmExporterSettings
from tests.e2e.dcgm_exporter import page

PODS = {"a": "uid-a", "b": "uid-b"}


def scrape(at, values):
    return Scrape(at, read_page(page([("ml", "a", values), ("ml", "b", {})]), "ml", PODS).gpus)


def test_only_the_target_s_gpus_are_kept():
    text = page([("rival", "a", {}), ("ml", "a", {}), ("ml", "bystander", {}), ("", "", {})])
    assert [(gpu.pod, gpu.index) for gpu in read_page(text, "ml", PODS).gpus] == [("a", "1")]


def test_old_labels_mig_a_replaced_pod_and_bad_lines():
    ours = 'gpu="0",namespace="ml",pod="a"'
    text = f"""DCGM_FI_DEV_FB_USED{{gpu="0", GPU_I_ID="3",pod_namespace="ml",pod_name="b",note="}} 7"}} 5 1700000000
DCGM_FI_DEV_FB_USED{{{ours},pod_uid="earlier"}} 1
DCGM_FI_DEV_GPU_TEMP{{{ours}}} NaN
DCGM_FI_DEV_XID_ERRORS{{{ours}}} 9223372036854775794
DCGM_FI_DEV_GPU_UTIL{{{ours}}} high
DCGM_FI_DEV_GPU_UTIL{{gpu="0,pod=}} 1
DCGM_FI_DEV_GPU_UTIL{{gpu="0",names"""
    found = read_page(text, "ml", PODS)
    assert [(gpu.pod, gpu.index, gpu.values) for gpu in found.gpus] == [("b", "0/3", {"DEV_FB_USED": 5})]
    assert found.bad_lines == 3


@given(st.text('{}",= \\#a1\r\t'))
def test_a_bad_line_costs_no_other(junk):
    assert len(read_page(f"DCGM_FI_X{{{junk}}} 1\n" + page([("ml", "a", {})]), "ml", PODS).gpus) == 1


@pytest.mark.parametrize(
    ("scrapes", "end", "age"),
    [
        ([(0, 60), (5, 60)], 5, Age.OLDER),
        ([(0, 60), (5, 61)], 5, Age.WINDOW),
        ([(0, 60), (40, 60)], 40, Age.WINDOW),
        ([(5, 60)], 5, Age.UNKNOWN),
        ([(90, 60)], 5, Age.LATER),
    ],
)
def test_the_age_of_the_values(scrapes, end, age):
    found = readings("n", [scrape(at, {"DEV_GPU_TEMP": heat}) for at, heat in scrapes], 0, end, 30)
    assert {reading.age for reading in found} == {age}
    assert ("older than the window" in overview(found, 30, "file").intro) == (age in (Age.OLDER, Age.UNKNOWN))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, {}, None),
        ({}, {"DEV_SM_CLOCK": 345, "DEV_GPU_UTIL": 0, "DEV_CLOCKS_EVENT_REASONS": 1}, None),
        ({"DEV_POWER_VIOLATION": 9e9, "DEV_PCIE_REPLAY_COUNTER": 3},) * 2 + (None,),
        ({}, {"DEV_SM_CLOCK": 900}, "probably throttled: it runs at 900 MHz against the job's usual 1,980 MHz"),
        ({"DEV_THERMAL_VIOLATION": 0}, {"DEV_THERMAL_VIOLATION": 2e9}, "is throttled by heat."),
        ({"DEV_THERMAL_VIOLATION": 9e9},) * 2 + ("for 9 s in all, at unknown times (values older than the window)",),
        ({}, {"DEV_CLOCKS_EVENT_REASONS": 4}, "throttled by its power limit"),
        ({}, {"DEV_XID_ERRORS": 48}, "a new error, Xid 48"),
        ({}, {"DEV_ECC_DBE_VOL_TOTAL": 2}, "2 uncorrectable ECC errors"),
        ({}, {"DEV_PCIE_REPLAY_COUNTER": 3}, "3 new PCIe replays"),
    ],
)
def test_what_a_finding_is_told(before, after, words):
    found = evidence(readings("n", [scrape(0, before), scrape(5, after)], 0, 5, 30))
    assert list(found) == (["a"] if words else [])
    assert not words or words in found["a"]


def observe(members, answer, nodes):
    """Every node's exporter is one server, on an address of its own in 127.0.0.0/8."""
    asked = []

    async def handle(request):
        asked.append(node := addresses[request.host.partition(":")[0]])
        return await answer(node)

    async def items(path, query, kind):
        assert path == "/api/v1/namespaces/gpu-operator/pods"
        if nodes is None:
            raise ApiError(403, "Forbidden")
        pods = [{"metadata": {}, "spec": {"nodeName": node}, "status": {"podIP": ip}} for ip, node in addresses.items()]
        return msgspec.convert(pods, list[kind])

    async def run():
        runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0)) as held:
            settings = SimpleNamespace(dcgm_exporter=DcgmExporterSettings(port=held.getsockname()[1]))
            for address in addresses:
                await web.TCPSite(runner, address, settings.dcgm_exporter.port).start()
            context = SimpleNamespace(
                settings=settings, kube=SimpleNamespace(items=items), key=SimpleNamespace(namespace="ml")
            )
            plan = RunPlan("run", {}, time.time() + 0.5, members)
            try:
                return plan, await collector.observe(context, plan, 0.5, {})
            finally:
                await runner.cleanup()

    addresses = {f"127.9.{number >> 7}.{number % 128 + 1}": node for number, node in enumerate(nodes or ())}
    return *asyncio.run(run()), asked


def test_a_job_of_1024_nodes(monkeypatch):
    monkeypatch.setattr(discovery, "TIMEOUT_SECONDS", 90)
    nodes = [f"n{number}" for number in range(1024)]
    members = [PlannedPod(f"{node}-{half}", "uid", node, place=0) for node in nodes for half in (0, 1)]

    async def answer(node):
        values = {"DEV_SM_CLOCK": 600} if node == "n777" else {}
        return web.Response(text=page([("ml", f"{node}-{gpu // 4}", values if gpu == 5 else {}) for gpu in range(8)]))

    _, seen, asked = observe(members, answer, nodes)
    assert not seen.problems
    assert set(asked) == set(nodes)
    assert len(asked) <= 2 * len(nodes)
    stored = Collected.read({name: body for name, (body, _) in seen.files.items()}).gpus
    section = overview(stored.readings, stored.interval_seconds, "gpu-metrics.json")
    assert section.intro.startswith("8,192 GPUs on 1,024 nodes, 1 with signs")
    assert (section.urgent, len(section.rows), section.rows[3][:2]) == (True, 19, ["n777-1", "5 of n777"])
    assert section.rows[1][2:9] == ["97%", "42%", "60.0 GiB", "75%", "612 W", "1,980 MHz", "61 °C"]
    assert list(evidence(stored.readings)) == ["n777-1"]
    assert len(json.loads(seen.files["gpu-metrics.json"][0])["readings"]) == 8192


def test_each_kind_of_bad_exporter_costs_only_its_node(monkeypatch):
    monkeypatch.setattr(discovery, "TIMEOUT_SECONDS", 2)
    causes = {
        "slow": "did not answer",
        "unlabelled": "DCGM_EXPORTER_KUBERNETES=true",
        "others": "no GPU of this pod",
        "garbage": "shows no GPU.",
        "huge": "more than 2 MiB",
        "moved": "status 302",
        "absent": "does not run in namespace gpu-operator",
    }

    async def answer(node):
        if node == "slow":
            await asyncio.Future()
        if node == "moved":
            return web.Response(status=302, headers={"Location": "/elsewhere"})
        text = page([("rival" if node == "others" else "ml", node, {})], kubernetes=node != "unlabelled")
        return web.Response(body={"garbage": b"\xff\x00<html>", "huge": bytes(3 << 20)}.get(node, text.encode()))

    members = [
        *(PlannedPod(node, "uid", node, place=0) for node in ["good", *causes]),
        PlannedPod("launcher", "uid", "good"),
    ]
    _, seen, _ = observe(members, answer, ["good", *causes.keys() - {"absent"}])
    assert [reading.node for reading in seen.value.readings] == ["good"]
    assert {pod: causes[pod] in problem.detail for pod, problem in seen.problems.items()} == dict.fromkeys(causes, True)
    assert "Forbidden" in observe(members, answer, None)[1].problems["good"].detail


def test_a_node_s_port_shows_once_and_a_pod_s_bad_data_is_ignored():
    port = Link("infiniband", "mlx5_0/1", {"sentBytes": 4 << 30, "linkDowned": 1})
    said = encode(Traffic(2, [Link("network", "eth0", {"sentBytes": 2048, "receivedBytes": 0}), port])).decode()
    data = {"a": said, "b": said, "c": '{"seconds": 0, "links": []}', "d": "\ud800"}
    sent = Collected(Stored({"gpuMetrics": data})).sent_by_pods("gpuMetrics", Traffic)
    [section] = network_sections(dict.fromkeys("abcd", "n"), sent)
    assert section.rows == [
        ["node n", "mlx5_0/1 (InfiniBand)", "2.0 GiB/s", "", "1 link failure"],
        ["a", "eth0", "1 KiB/s", "0 B/s", "none"],
        ["b", "eth0", "1 KiB/s", "0 B/s", "none"],
    ]
