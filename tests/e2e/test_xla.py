"""From real JAX to real xprof."""

import os
import subprocess
import sys
from pathlib import Path

import rankscope
from tests.e2e.tenant import QUICK, trainer_container
from tests.e2e.xprof_server import xprof
from tests.ports import free_port
from tests.waiting import eventually

PORT = 31000 + os.getpid() % 500 * 2
SOURCE = Path(__file__).with_name("jax_trainer.py").read_text()


def test_every_host_of_a_run_opens_in_xprof(tenant, tmp_path):
    # The sandbox's pods share one loopback, so the two servers are in one pod. It has no shared folder.
    servers = [trainer_container(f"p{n}", command=["python", "-c", SOURCE, str(PORT + n)]) for n in (0, 1)]
    tenant.pod("jax", *servers, annotations={"rankscope.dev/kineto": "disabled"})
    eventually(lambda: len(list(tenant.control("jax").glob("step-*"))) == 2, "both servers")

    status = tenant.succeed(
        "look", window=QUICK | {"duration": "2s"}, collectors={"xla": {"port": PORT, "processes": 2}}
    )

    manifest = tenant.manifest(status)
    hosts = [f"jax_{PORT}", f"jax_{PORT + 1}"]
    sizes = {artifact["path"]: artifact["bytes"] for artifact in manifest["artifacts"]}
    assert sorted(sizes) == [f"plugins/profile/{manifest['run']}/{host}.xplane.pb" for host in hosts]
    assert min(sizes.values()) > 4 << 20
    assert "tensorboard --logdir" in tenant.read(status["url"], "report.html").decode()
    tenant.assert_unharmed("jax")

    get = [Path(sys.executable).with_name("rankscope"), "get", "look", "-n", tenant.name, "--out", tmp_path / "run"]
    subprocess.run(get, env=os.environ | tenant.sandbox.env, check=True)
    with xprof(tmp_path / "run") as ask:
        [run] = ask("runs")
        assert sorted(host["hostname"] for host in ask("hosts", run=run, tag="trace_viewer@")) == hosts
        for host in hosts:
            events = ask("data", run=run, tag="trace_viewer@", host=host)["traceEvents"]
            assert "train_step" in {event.get("name") for event in events}


def test_the_label_alone_gives_two_jax_pods_a_verdict(tenant, tmp_path):
    source, address = Path(__file__).with_name("jax_pair.py").read_text(), f"127.0.0.1:{free_port()}"
    for index in range(2):
        tenant.pod(f"jax-{index}", trainer_container(command=["python", "-c", source, address, str(index)]))
    tenant.await_training("jax-0", "jax-1")

    status = tenant.succeed("look", window=QUICK | {"duration": "3s"})

    finding = status["findings"][0]
    assert (finding["type"], finding["rank"], finding["pod"], finding["cause"]) == ("Straggler", 0, "jax-1", "Host")
    assert "stack samples" not in status["verdict"]
    tenant.assert_unharmed("jax-0", "jax-1")
    get = [Path(sys.executable).with_name("rankscope"), "get", "look", "-n", tenant.name, "--out", tmp_path / "run"]
    subprocess.run(get, env=os.environ | tenant.sandbox.env, check=True)
    assert rankscope.analyze(tmp_path / "run").verdict == status["verdict"]
    assert len(list(tmp_path.glob("run/bucket/plugins/profile/*/*.xplane.pb"))) == 2
