"""The collectors whose profiler runs in the trainer's container and leaves files: nsys, ascend and files."""

import gzip
import json
import re
import sys
from pathlib import Path

from tests.e2e.tenant import outcomes, sleeper, trainer_container
from tests.waiting import eventually

FAKES = Path(__file__).parents[1] / "fakes"
SCHEDULED = """
import os, time, torch, torch.distributed as dist
from torch.profiler import profile, schedule, tensorboard_trace_handler
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
handler = tensorboard_trace_handler(os.environ["RANKSCOPE_OUTPUT_DIR"] + "/tb", use_gzip=dist.get_rank() == 1)
with profile(schedule=schedule(wait=1, warmup=1, active=5, repeat=1), on_trace_ready=handler) as profiler:
    while True:
        model(torch.randn(4, 8)).sum().backward()
        optimizer.step()
        profiler.step()
        time.sleep(0.05)
"""


def with_tools(tenant, container, **scripts):
    """The container with the scripts in /tools, and the volumes for that."""
    tenant.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tools"}, "data": scripts})
    mounts = [*container.get("volumeMounts", ()), {"name": "tools", "mountPath": "/tools"}]
    return container | {"volumeMounts": mounts}, [
        {"name": "tools", "configMap": {"name": "tools", "defaultMode": 0o755}}
    ]


def test_nsys(tenant):
    container, volumes = with_tools(tenant, sleeper(), nsys="#!/usr/bin/env python\n" + (FAKES / "nsys.py").read_text())
    annotations = {"rankscope.dev/nsys": "enabled", "rankscope.dev/nsys-trace": "cuda,osrt"}
    path = {"name": "PATH", "value": f"/tools:{Path(sys.executable).parent}:/usr/bin:/bin"}
    for rank in "01":
        env = [path, {"name": "RANK", "value": rank}]
        tenant.pod(f"gpu-{rank}", container | {"env": env}, annotations=annotations, volumes=volumes)
    # The sandbox has no images, and takes the arguments alone for the command.
    in_image = {"name": "main", "image": "sleeper:1", "args": sleeper()["command"]}
    tenant.pod("in-image", in_image, annotations=annotations)

    target = {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 3}
    status = tenant.capture("nsys", target, collectors={"nsys": {"gpuMetrics": True}})

    assert outcomes(status) == {"gpu-0": "Captured", "gpu-1": "Captured", "in-image": "NotPrepared"}, status
    assert "only in its image" in json.dumps(status)
    paths = {artifact["rank"]: artifact["path"] for artifact in tenant.manifest(status)["artifacts"]}
    assert paths == {rank: f"pods/gpu-{rank}/gpu-{rank}-rank{rank}.nsys-rep" for rank in (0, 1)}
    reports = [json.loads(tenant.read(status["url"], path)) for path in paths.values()]
    assert {report["launch"]["trace"] for report in reports} == {"cuda,osrt"}
    pods = [tenant.get("pod", name) for name in ("gpu-0", "gpu-1")]
    assert sum("gpu-metrics-devices" in report["start"] for report in reports) == len(
        {pod["spec"]["nodeName"] for pod in pods}
    )
    assert all("running" in pod["status"]["containerStatuses"][0]["state"] for pod in pods)


def test_ascend(tenant, rankscope):
    container, volumes = with_tools(tenant, sleeper(), npu=(FAKES / "torch_npu.py").read_text())
    for name, ranks, security in (("npu-0", "01", {}), ("npu-1", "23", {"runAsUser": 1000})):
        command = {"command": ["python", "-S", "/tools/npu", *ranks], "securityContext": security}
        tenant.pod(name, container | command, annotations={"rankscope.dev/ascend": "enabled"}, volumes=volumes)

    target = {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 2}
    status = tenant.succeed("ascend", target, {"steps": 2, "delay": "2s"}, collectors={"ascend": {}})

    keys = tenant.keys(status["url"])
    infos = [re.fullmatch(r"(ascend/npu-\d_\d+_\d{17}_ascend_pt)/profiler_info_(\d)\.json", key) for key in keys]
    folders = {int(found[2]): found[1] for found in infos if found}
    assert sorted(folders) == [0, 1, 2, 3]
    for folder in folders.values():
        assert f"{folder}/ASCEND_PROFILER_OUTPUT/analyse.done" in keys
        assert tenant.read(status["url"], f"{folder}/ASCEND_PROFILER_OUTPUT/step_trace_time.csv").startswith(b"Step,")
    raw = [item for item in tenant.manifest(status)["artifacts"] if item["path"].startswith("ascend/")]
    assert all(item["path"].startswith(folders[item["rank"]]) for item in raw)
    assert [(finding["type"], finding["rank"]) for finding in status["findings"]] == [("Straggler", 1)]
    again = json.loads(rankscope("analyze", status["url"], "--json"))
    assert (again["verdict"], len(again["ranks"])) == (status["verdict"], 4)
    assert rankscope("compare", status["url"], status["url"]).startswith("no regression")


def test_files_from_a_torch_profiler_schedule(tenant):
    container, volumes = with_tools(tenant, trainer_container(ranks=2), scheduled=SCHEDULED)
    container["command"][-1] = "/tools/scheduled"
    tenant.pod("own", container, volumes=volumes)
    output = tenant.sandbox.volume(tenant.name, "own", "rankscope-output")
    written = eventually(
        lambda: len(found := sorted(output.glob("tb/*.json")) + sorted(output.glob("tb/*.gz"))) == 2 and found
    )

    status = tenant.succeed("files", collectors={"files": {"globs": ["**/*.pt.trace.json*"], "settle": "1s"}})

    traces = tenant.traces(status)
    assert traces == {0: json.loads(written[0].read_bytes()), 1: json.loads(gzip.decompress(written[1].read_bytes()))}
    assert json.loads(tenant.read(status["url"], "analysis.json"))["profile"]["ranks"] == 2
