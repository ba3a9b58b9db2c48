"""Renewing certificates, upgrading and uninstalling under running jobs, in a sandbox whose certificates last 12 s."""

import json
import socket
import ssl
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from rankscope_sandbox import assets
from rankscope_sandbox.cluster import RELEASE, Sandbox
from tests.e2e import faults
from tests.e2e.released import with_the_released_sidecar
from tests.e2e.tenant import SYSTEM, outcomes, pod_template, sleeper, trainer_container
from tests.release.source import OLDER_RELEASE
from tests.waiting import eventually

TLS_SECRET = "rankscope-tls"
SERVICES = {"controller": "rankscope-hub", "webhook": "rankscope-webhook"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("gitops"), values={"certificateLifetimeSeconds": 12}) as sandbox:
        yield sandbox


def release(cluster, verb, *options):
    values = f"--values={cluster.values_file}"
    cluster.helm(verb, RELEASE, str(assets.chart()), "-n", SYSTEM, "--wait", "--timeout=180s", values, *options)


def operator_pods(tenant):
    return tenant.core.list_namespaced_pod(SYSTEM).items


def restarts(tenant):
    return {pod.metadata.uid: pod.status.container_statuses[0].restart_count for pod in operator_pods(tenant)}


def tls_secret(tenant):
    return next((s for s in tenant.core.list_namespaced_secret(SYSTEM).items if s.metadata.name == TLS_SECRET), None)


@contextmanager
def connection(pod, ca):
    """A new one, verified as a sidecar or the API server would."""
    [container] = pod.spec.containers
    context = ssl.create_default_context(cadata=b64decode(ca).decode())
    with (
        socket.create_connection((pod.status.pod_ip, container.ports[0].container_port), timeout=30) as plain,
        context.wrap_socket(plain, server_hostname=f"{SERVICES[container.name]}.{SYSTEM}.svc") as secured,
    ):
        yield secured


def served_certificate(pod, ca):
    with connection(pod, ca) as secured:
        return secured.getpeercert()


def is_injected(pod):
    return [container["name"] for container in pod["spec"].get("initContainers", ())][-1:] == ["rankscope"]


def would_be_injected(tenant, **template):
    return is_injected(tenant.pod("trial", sleeper(), dry_run="All", **template))


def named(pod):
    return {"workload": {"kind": "Pod", "name": pod}}


@contextmanager
def in_mid_capture(tenant, session, pod):
    """A window by steps stays open while the trainer is parked, however long the block takes."""
    parked = tenant.control(pod) / "hang-0"
    parked.touch()
    tenant.session(session, named(pod), {"steps": 3, "stepsTimeout": "10m", "delay": "1s"})
    tenant.await_phase(session, "Capturing")
    eventually(lambda: "begins" in tenant.sandbox.logs(tenant.name, pod, "rankscope"), "the sidecar to get the plan")
    yield
    assert tenant.status(session)["phase"] == "Capturing"
    parked.unlink()


@pytest.mark.long
def test_certificates_are_renewed_without_a_restart(tenant):
    ca, pods, before = tls_secret(tenant).data["ca.crt"], operator_pods(tenant), restarts(tenant)
    assert {pod.spec.containers[0].name for pod in pods} == set(SERVICES)
    first = [served_certificate(pod, ca) for pod in pods]
    expiry = max(ssl.cert_time_to_seconds(certificate["notAfter"]) for certificate in first)
    eventually(lambda: time.time() > expiry + 1, "the first certificates to expire")

    serials = {certificate["serialNumber"] for certificate in first}
    assert not serials & {served_certificate(pod, ca)["serialNumber"] for pod in pods}
    assert is_injected(tenant.pod("late"))
    tenant.await_training("late")
    assert tenant.succeed("late", named("late"))["ranks"] == 1
    assert restarts(tenant) == before == dict.fromkeys(before, 0)


def test_a_deleted_secret_comes_back_with_the_same_ca(tenant):
    deleted = tls_secret(tenant)
    tenant.core.delete_namespaced_secret(TLS_SECRET, SYSTEM)
    restored = eventually(lambda: tls_secret(tenant), "the Secret to come back")

    assert restored.metadata.uid != deleted.metadata.uid
    assert [restored.data[key] for key in ("ca.crt", "ca.key")] == [deleted.data[key] for key in ("ca.crt", "ca.key")]
    assert all(served_certificate(pod, deleted.data["ca.crt"]) for pod in operator_pods(tenant))
    assert would_be_injected(tenant)


def test_the_ca_is_replaced_under_running_pods(cluster, tenant):
    tenant.pod("train")
    with_the_released_sidecar(tenant, "released", trainer_container(), OLDER_RELEASE)
    tenant.await_training("train", "released")
    old, admitted = tls_secret(tenant).data, []
    cluster.kubectl("annotate", "secret", TLS_SECRET, "-n", SYSTEM, "rankscope.dev/rotate-ca=1")

    def is_done():
        admitted.append(would_be_injected(tenant))
        return tls_secret(tenant).data.get("rotation") == b64encode(b"1").decode()

    eventually(is_done, "the rotation to end")
    new = tls_secret(tenant).data
    assert all(admitted) and new["ca.crt"] != old["ca.crt"] and old["ca.key"] not in new.values()
    assert (cluster.volume(tenant.name, "train", "rankscope-state") / "ca.crt").read_bytes() == b64decode(new["ca.crt"])

    cluster.kubectl("delete", "pod", "-n", SYSTEM, faults.active_pod(cluster)["metadata"]["name"], "--wait=false")
    status = tenant.succeed("after", {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 2})
    assert outcomes(status) == {"train": "Captured", "released": "Captured"}
    assert cluster.logs(tenant.name, "released", "rankscope").count("Connected to") == 2
    faults.await_standby(cluster)


def test_the_webhook_soon_closes_a_connection_that_is_in_use(tenant):
    """One that the API server kept would lead to a leaving replica all through its preStop, and break in mid-call."""
    pod = next(pod for pod in operator_pods(tenant) if pod.spec.containers[0].name == "webhook")
    request = {
        "uid": "1",
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "operation": "CREATE",
        "namespace": tenant.name,
        "userInfo": {"username": "someone"},
        "object": {"apiVersion": "v1", "kind": "Pod", **pod_template()},
    }
    client = HTTPConnection(pod.status.pod_ip)

    def is_closed_after_a_call():
        client.request("POST", "/labelled", json.dumps({"request": request}))
        with client.getresponse() as response:
            assert json.load(response)["response"]["allowed"]
            return response.will_close

    with connection(pod, tls_secret(tenant).data["ca.crt"]) as client.sock:
        eventually(is_closed_after_a_call)


def test_an_upgrade_loses_no_capture_and_misses_no_pod(cluster, tenant):
    tenant.pod("train")
    wanted = {"role": "wanted"}
    tenant.session("waiting", {"selector": {"matchLabels": wanted}})
    tenant.await_training("train")
    old, admitted = set(restarts(tenant)), []

    with in_mid_capture(tenant, "across", "train"), ThreadPoolExecutor() as pool:
        upgrade = pool.submit(release, cluster, "upgrade", "--set=uploadPatienceSeconds=301")

        def rolled_out():
            admitted.append({"labelled": would_be_injected(tenant), "target": would_be_injected(tenant, labels=wanted)})
            return upgrade.done() and (upgrade.exception() or not old & {p.metadata.uid for p in operator_pods(tenant)})

        eventually(rolled_out, "every pod of the operator to be replaced", seconds=200)
        upgrade.result()

    status = tenant.await_end("across")
    assert status["phase"] == "Succeeded", json.dumps(status, indent=1)
    assert list(tenant.traces(status)) == [0]
    tenant.assert_unharmed("train")
    assert [each for each in admitted if not all(each.values())] == []


@pytest.mark.long
def test_uninstalling_harms_nothing_and_a_new_install_finds_the_old_sidecar(cluster, tenant):
    tenant.pod("train")
    tenant.pod("ending", terminationGracePeriodSeconds=3600)  # so only the sidecar's own exit can end the pod
    tenant.await_training("train", "ending")

    with in_mid_capture(tenant, "orphan", "train"):
        url = tenant.status("orphan")["url"]
        cluster.helm("uninstall", RELEASE, "-n", SYSTEM, "--wait")
        eventually(lambda: not operator_pods(tenant), "the operator's pods to go")

    eventually(lambda: "pods/train/report.json" in tenant.keys(url), "the sidecar to deliver on its own")
    assert len([key for key in tenant.keys(url) if key.endswith(".pt.trace.json.gz")]) == 1
    tenant.assert_unharmed("train", "ending")
    assert not would_be_injected(tenant)
    tenant.kubectl("delete", "profilesession", "orphan", "--wait=false")
    assert tenant.get("profilesessions")["items"] == []
    kinds = "mutatingwebhookconfigurations,clusterroles,clusterrolebindings"
    assert tenant.get(kinds, "-l", "app.kubernetes.io/name=rankscope")["items"] == []

    (tenant.control("ending") / "stop").touch()
    eventually(lambda: tenant.core.read_namespaced_pod("ending", tenant.name).status.phase == "Succeeded", "its end")
    *_, sidecar = tenant.core.read_namespaced_pod("ending", tenant.name).status.init_container_statuses
    assert (sidecar.state.terminated.exit_code, sidecar.restart_count) == (0, 0)

    release(cluster, "install")
    assert would_be_injected(tenant)
    if not cluster.isolated:
        pytest.skip("the Service has a new address, and only an isolated container can resolve its name")
    assert tenant.succeed("again", named("train"))["ranks"] == 1
    tenant.assert_unharmed("train")
