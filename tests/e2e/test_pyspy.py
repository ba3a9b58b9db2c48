"""Real py-spy, in ephemeral containers."""

import json
from xml.etree import ElementTree

from tests.e2e.tenant import condition, outcomes, sleeper, trainer_container
from tests.waiting import eventually

PYSPY = {"pyspy": {}}
WINDOW = {"duration": "2s", "warmup": "0s", "delay": "0s"}


def ephemeral_agents(tenant, pod):
    return [item["name"] for item in tenant.get("pod", pod)["spec"].get("ephemeralContainers", ())]


def test_a_pod_that_was_never_injected_healthy_and_then_hung(tenant, rankscope):
    user = {"securityContext": {"runAsUser": 1000}}
    tenant.pod("job", trainer_container(ranks=3, env={"USER": "a"}, **user), labels={})
    tenant.await_training("job")

    healthy = tenant.succeed("healthy", window=WINDOW, collectors=PYSPY)
    assert (healthy["ranks"], healthy["findings"]) == (3, [])
    assert healthy["verdict"].startswith("no hang among 3 processes")
    artifacts = tenant.manifest(healthy)["artifacts"]
    assert sorted((item["rank"], item["path"].partition(".")[2], item["rankSource"]) for item in artifacts) == [
        (rank, ending, "environment") for rank in range(3) for ending in ("speedscope.json", "stacks.txt", "svg")
    ]
    files = {item["path"].partition(".")[2]: tenant.read(healthy["url"], item["path"]) for item in artifacts}
    assert b"main (trainer.py:" in files["stacks.txt"]
    assert all(
        len(item["samples"]) == len(item["weights"]) for item in json.loads(files["speedscope.json"])["profiles"]
    )
    for graph in (files["svg"], tenant.read(healthy["url"], "flamegraph.svg")):
        assert "__getitem__" in "".join(ElementTree.fromstring(graph).itertext())

    (tenant.control("job") / "hang-1").touch()
    hung = tenant.capture("hung", window=WINDOW, collectors=PYSPY | {"torch": {}})
    (finding,) = hung["findings"]
    assert (finding["type"], finding["rank"], finding["pod"]) == ("Hang", 1, "job")
    assert "sits in wait_for_a_lock" in hung["verdict"]
    assert "wait_for_a_lock" in tenant.read(hung["report"], "").decode()
    # torch could not run here, which costs py-spy nothing.
    assert (hung["phase"], outcomes(hung), hung["ranks"]) == ("PartiallySucceeded", {"job": "NotInjected"}, 3)

    for name, status in ("healthy", healthy), ("hung", hung):
        rankscope("get", name, "-n", tenant.name, "-o", name)
        assert json.loads(rankscope("analyze", name, "--json"))["verdict"] == status["verdict"]

    assert ephemeral_agents(tenant, "job") == ["rankscope-pyspy"]
    (tenant.control("job") / "hang-1").unlink()
    tenant.assert_unharmed("job")


def test_beside_torch_it_gives_the_traces_their_exact_ranks(tenant):
    tenant.pod("job", trainer_container(ranks=2))
    tenant.await_training("job")
    status = tenant.succeed("both", window=WINDOW, collectors=PYSPY | {"torch": {}})
    found = {(item["collector"], item["rank"], item["rankSource"]) for item in tenant.manifest(status)["artifacts"]}
    assert found == {(collector, rank, "environment") for collector in ("torch", "pyspy") for rank in (0, 1)}


def test_only_the_sample_gets_an_ephemeral_container(tenant):
    for pod in ("a", "b"):
        tenant.pod(pod, sleeper(), labels={})
    eventually(lambda: all(pod["status"]["phase"] == "Running" for pod in tenant.get("pods")["items"]))
    status = tenant.succeed(
        "one", {"selector": {"matchLabels": {"role": "trainer"}}, "maxPods": 1}, WINDOW, collectors=PYSPY
    )
    assert (sorted(outcomes(status).values()), status["findings"]) == (["Captured", "NotSampled"], [])
    assert len(ephemeral_agents(tenant, "a") + ephemeral_agents(tenant, "b")) == 1


def test_pod_security_forbids_it(tenants):
    tenant = tenants({"pod-security.kubernetes.io/enforce": "baseline"})
    tenant.pod("job", sleeper(), labels={})
    status = tenant.capture("refused", window=WINDOW, collectors=PYSPY)
    assert outcomes(status) == {"job": "Forbidden"}
    assert "SYS_PTRACE" in condition(status, "Stalled")["message"]


def test_only_someone_who_may_add_ephemeral_containers_can_ask_for_it(tenant):
    tenant.kubectl("create", "role", "profiler", "--verb=*", "--resource=profilesessions")
    tenant.kubectl("create", "role", "debugger", "--verb=patch", "--resource=pods/ephemeralcontainers")
    tenant.kubectl("create", "rolebinding", "profilers", "--role=profiler", "--user=editor", "--user=admin")
    tenant.kubectl("create", "rolebinding", "editors", "--clusterrole=edit", "--user=editor")
    tenant.kubectl("create", "rolebinding", "debuggers", "--role=debugger", "--user=admin")

    def apply(user, **spec):
        body = json.dumps(tenant.session_object("asked", **spec))
        return tenant.kubectl("apply", f"--as={user}", "-f-", stdin=body, check=False)

    eventually(lambda: apply("editor").returncode == 0)
    assert "pods/ephemeralcontainers" in apply("editor", collectors=PYSPY).stderr
    eventually(lambda: apply("admin", collectors=PYSPY).returncode == 0)
    assert "pods/ephemeralcontainers" in apply("editor", collectors=PYSPY, runId="2").stderr
    assert tenant.kubectl("label", "--as=editor", "prof/asked", "team=a").returncode == 0
