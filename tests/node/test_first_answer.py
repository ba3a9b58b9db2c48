"""Each job here has another UID than the sidecar, a read-only root and a umask of 077."""

import pytest

from rankscope import names
from tests.node.cluster import STATE, SYSTEM
from tests.node.images import DISTROLESS
from tests.node.team import line_of, status_of


@pytest.fixture
def noexec(node):
    remount = "mount -o remount,bind,{} $(findmnt --noheadings -o TARGET --target /var/lib/kubelet/pods | head -1)"
    node.shell(remount.format("noexec"))
    yield
    node.shell(remount.format("exec"))


def test_a_watch_names_the_planted_rank_and_line_and_the_job_completes(team, node):
    team.job("train", pods=2)
    team.await_state("train", "Healthy")
    team.order("train", "tokenise", rank=1)
    incident = team.explained("train")
    assert (incident["rank"], incident["node"]) == (1, node.name)
    assert (incident["where"]["function"], incident["where"]["line"]) == ("tokenise", line_of("sleep(0.7)"))
    node.run("rankscope", "get", "-n", team.namespace, incident["session"], "--out", out := STATE / team.namespace)
    assert len(list(out.rglob("*.json.gz"))) >= 2

    team.finish("train")
    for pod in team.pods("train"):
        trainer, sidecar = (status_of(pod, name)["state"]["terminated"] for name in ("trainer", names.SIDECAR))
        assert sidecar["startedAt"] <= trainer["startedAt"] and trainer["finishedAt"] <= sidecar["finishedAt"]
        assert (trainer["exitCode"], sidecar["exitCode"], status_of(pod, names.SIDECAR)["restartCount"]) == (0, 0, 0)
    team.await_state("train", "Ended")
    assert team.incidents("train", "Crash", "Hang") == []
    operators = node.get("pods", "-n", SYSTEM)["items"]
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in operators} == {0}


def test_a_distroless_trainer_on_a_noexec_node_keeps_its_path_and_is_captured(team, noexec):
    script = "import only_in_the_image, runpy; runpy.run_path('/app/train.py')"
    team.job("bare", image=DISTROLESS, command=["python", "-c", script])
    team.await_steps("bare")
    status = team.capture("bare", "--steps", "3")
    assert (status["phase"], status["ranks"]) == ("Succeeded", 1), status
    team.finish("bare")


def test_py_spy_names_the_line_of_a_pod_with_no_sidecar_where_pod_security_allows_it(team):
    team.job("plain", labels={}, env={"ORDER": "tokenise"})
    team.await_steps("plain")
    assert [result["outcome"] for result in team.capture("plain", "--pyspy")["results"]] == ["Forbidden"]
    team.kubectl("label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce-")
    status = team.capture("plain", "--pyspy", "--duration", "10s", "--out", out := STATE / team.namespace)
    assert status["phase"] == "Succeeded", status
    assert "tokenise" in (out / "report.html").read_text()
    team.finish("plain")
