"""A hang's last lines come from the rank's own files, which neither the pod's log nor the command's output has."""

import json
import sys
from pathlib import Path

import pytest

from bench.watch.running import Watched, is_explained
from tests.e2e.launcher import BIN
from tests.e2e.tenant import trainer_container
from tests.e2e.test_watch import TRIGGERS, await_incident
from tests.ports import free_port
from tests.waiting import eventually

pytestmark = pytest.mark.long

SECRET = {"DB_PASSWORD": "kq83hfyw02mzp1"}
HANGS = """
import os, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
for step in range(10_000):
    if step == 80:
        print(f"rank {dist.get_rank()} logs in with", os.environ["DB_PASSWORD"], flush=True)
        dist.get_rank() == 1 and threading.Event().wait()
    dist.all_reduce(torch.ones(1))
    optimizer.step()
    time.sleep(0.1)
"""


def arguments(logs, python):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["--nproc-per-node=2", *address, f"--log-dir={logs}", "--redirects=3", "--no-python", python, "-c", HANGS]


def has_only_the_rank_s_lines(stored):
    output = json.loads(stored).get("output") or {"text": ""}
    assert SECRET["DB_PASSWORD"] not in output["text"] and "rank 0 logs in" not in output["text"]
    return "rank 1 logs in with" in output["text"] and not output.get("isShared")


def test_in_a_pod(tenant):
    tenant.watch("all", triggers=TRIGGERS)
    tenant.pod("train", trainer_container(env=SECRET, command=["torchrun", *arguments("/tmp/logs", "python")]))
    hang = await_incident(tenant, "Hang", lambda hang: is_explained(hang) and hang.get("url"))
    eventually(lambda: has_only_the_rank_s_lines(tenant.read(hang["url"], "incident.json")), "its lines")
    assert "logs in" not in json.dumps([tenant.watched("all"), tenant.get("profilesessions")])


def test_under_rankscope_run(tmp_path):
    command = [BIN / "torchrun", *arguments(tmp_path / "logs", sys.executable)]
    run = Watched(tmp_path, "job", command, ("--watch",), "out", **SECRET)
    try:
        [hang] = eventually(lambda: [one for one in run.incidents if one.get("url")], lambda: run.stderr, 120)
        eventually(lambda: has_only_the_rank_s_lines(Path(hang["url"], "incident.json").read_text()), "its lines")
    finally:
        run.kill()
