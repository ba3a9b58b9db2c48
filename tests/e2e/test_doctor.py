"""doctor, with each link of the chain broken in turn."""

import json

import pytest

from rankscope_sandbox import assets
from rankscope_sandbox.cluster import Sandbox
from tests.e2e.command import KEYS, Command
from tests.e2e.faults import agent, stopped
from tests.e2e.relay import is_upload
from tests.e2e.tenant import SYSTEM, Tenant, pod_template, sleeper
from tests.waiting import eventually


def examine(rankscope, *args, **options):
    done = rankscope.run("doctor", *args, "-o", "json", **options)
    assert done.stdout, done.stderr
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == any(check["result"] == "failed" for check in checks.values())
    assert all(check["fix"] for check in checks.values() if check["result"] in ("failed", "warning"))
    return checks


def faults(checks):
    return {name: f"{check['message']} {check['fix']}" for name, check in checks.items() if check["result"] == "failed"}


def test_a_sound_chain_passes_and_nothing_is_left_or_captured(solo, rankscope):
    checks = examine(rankscope, "pod/solo", "-n", solo.name)
    links = [
        "CRDs",
        "webhook",
        "image",
        "pull secrets",
        "dry run",
        "bucket",
        "connection",
        "polling",
        "upload",
        "download",
    ]
    assert {name: checks[name]["result"] for name in links} == dict.fromkeys(links, "ok")
    assert checks["exit guard"]["result"] == "ok"
    assert solo.get("profilesessions")["items"] == []
    assert solo.keys(f"s3://profiles/{solo.name}/") == {"_check/manifest.json", "_check/pods/solo/report.json"}
    solo.succeed("after")
    solo.assert_unharmed("solo")


def test_the_bucket_is_tried_by_the_controller_by_a_pod_and_by_the_user(solo, rankscope, relay):
    solo.secret("wrong", **dict.fromkeys(KEYS, "mistaken"))
    checks = examine(rankscope, "pod/solo", "-n", solo.name, "--secret=wrong")
    assert faults(checks).keys() == {"bucket"} and "InvalidAccessKeyId" in checks["bucket"]["message"]
    assert checks["polling"]["result"] == "ok"

    relay.fault = lambda request: 403 if is_upload(request) else None
    through = ["--secret", solo.secret()["name"], "--destination-endpoint", relay.url]
    assert faults(examine(rankscope, "pod/solo", "-n", solo.name, *through)).keys() == {"upload"}

    download = examine(rankscope, "-n", solo.name, without=KEYS)["download"]
    assert download["result"] == "warning" and "rankscope-reader" in download["fix"]


def test_each_pod_s_trouble_is_put_at_its_own_link(tenant, rankscope):
    tenant.pod("came-first", sleeper(), labels={})
    tenant.pod("no-torch", sleeper())
    tenant.pod("silent", sleeper())
    tenant.session("watch", {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 9})
    tenant.await_status("watch", lambda status: json.dumps(status.get("results")).count('"NoProcess"') == 2)
    tenant.kubectl("delete", "prof/watch")
    with stopped(agent(tenant, "silent")):
        found = faults(examine(rankscope, "-l", "role=trainer", "-n", tenant.name))
    assert found.keys() == {"pods", "connection", "polling"}
    assert "came-first" in found["pods"] and "rankscope.dev/inject" in found["pods"]
    assert "silent" in found["connection"] and "NetworkPolicy" in found["connection"]
    assert "no-torch" in found["polling"] and "PYTHONPATH" in found["polling"] and "just started" in found["polling"]


def test_a_quota_that_has_no_room_for_the_sidecar_is_found_before_any_pod_is_refused(tenant, rankscope):
    tenant.kubectl("create", "quota", "tight", "--hard=limits.memory=1Gi")
    eventually(lambda: tenant.get("quota/tight")["status"].get("used"), "the quota to be counted")
    template = pod_template(sleeper() | {"resources": {"limits": {"memory": "900Mi"}}}, labels={})
    spec = {"suspend": True, "template": template}
    tenant.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "big"}, "spec": spec})
    found = faults(examine(rankscope, "job/big", "-n", tenant.name))
    assert (
        found.keys() == {"dry run"} and "exceeded quota" in found["dry run"] and "sidecar.resources" in found["dry run"]
    )
    assert tenant.get("pods")["items"] == []


def test_a_quota_that_holds_the_job_only_without_its_sidecars_is_found(tenant, rankscope):
    tenant.kubectl("create", "quota", "exact", "--hard=requests.cpu=4")
    eventually(lambda: tenant.get("quota/exact")["status"].get("used"), "the quota to be counted")
    template = pod_template(sleeper() | {"resources": {"requests": {"cpu": "1"}}}, nodeSelector={"never": "scheduled"})
    spec = {"suspend": True, "parallelism": 4, "template": template}
    tenant.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "four"}, "spec": spec})
    assert "requests.cpu is 0.2 short" in faults(examine(rankscope, "job/four", "-n", tenant.name))["quota"]

    tenant.kubectl("patch", "job/four", "-p", '{"spec": {"suspend": false}}')
    eventually(lambda: tenant.get("quota/exact")["status"]["used"]["requests.cpu"] == "3150m", "three of the pods")
    assert "requests.cpu is 0.2 short" in faults(examine(rankscope, "job/four", "-n", tenant.name))["quota"]


def test_a_check_causes_no_injection_and_adds_no_container(tenant):
    tenant.pod("no-torch", sleeper())
    tenant.session(
        "check",
        {"selector": {"matchLabels": {"role": "trainer"}}, "timeout": "3s"},
        checkOnly=True,
        collectors={"pyspy": {}},
    )
    tenant.session("later", {"selector": {"matchLabels": {"app": "wanted"}}})

    def injects(labels):
        return "initContainers" in tenant.pod("probe", sleeper(), labels=labels, dry_run="All")["spec"]

    eventually(lambda: injects({"app": "wanted", "role": "other"}), "the webhook to have seen both")
    assert not injects({})
    tenant.await_end("check")
    assert "ephemeralContainers" not in tenant.get("pod/no-torch")["spec"]


def test_a_user_with_the_role_edit_gets_every_answer(solo, rankscope, tmp_path):
    checks = examine(rankscope, "solo", "--kubeconfig", solo.user("edit", tmp_path))
    assert {name for name, check in checks.items() if check["result"] != "ok"} == set()
    found = faults(examine(rankscope, "solo", "--kubeconfig", solo.user("view", tmp_path)))
    assert found.keys() == {"controller"} and "role edit" in found["controller"]


def test_the_operator_s_own_namespace_is_never_injected(rankscope):
    assert "never injected" in faults(examine(rankscope, "-n", SYSTEM))["webhook"]


@pytest.mark.long
def test_a_broken_install(tmp_path):
    with Sandbox(tmp_path / "cluster", install_chart=False) as sandbox:
        rankscope, tenant = Command(sandbox, tmp_path), Tenant(sandbox)
        assert faults(examine(rankscope)).keys() == {"CRDs"}
        tenant.pod("a", sleeper())
        assert "may not be installed" in rankscope("capture", "pod/a", "-n", tenant.name, code=1)

        values = ["--values", str(sandbox.values_file), "--set=sidecar.pullSecrets={pull},webhook.replicas=1"]
        chart = ["rankscope", str(assets.chart()), "-n", SYSTEM, *values]
        sandbox.helm("install", *chart, "--set=controller.nodeSelector.never=scheduled")
        eventually(lambda: "initContainers" in tenant.pod("b", sleeper(), dry_run="All")["spec"], "the webhook")
        found = faults(examine(rankscope, "-n", tenant.name))
        assert found.keys() == {"pull secrets", "controller"}
        assert f"kubectl create secret docker-registry pull -n {tenant.name}" in found["pull secrets"]
        assert "is not ready (Pending)" in found["controller"]
