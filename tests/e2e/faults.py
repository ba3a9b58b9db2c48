"""Ways to break the sandbox's processes, and moments to do it at."""

import contextlib
import json
import os
import signal
import time
from datetime import datetime

import psutil

from tests.e2e.tenant import SYSTEM
from tests.waiting import eventually

WINDOW = {"duration": "3s", "warmup": "0s", "delay": "1s"}


def operator_pods(sandbox, role=None):
    selector = f"app.kubernetes.io/component={role}" if role else "app.kubernetes.io/component"
    return json.loads(sandbox.kubectl("get", "pods", "-n", SYSTEM, "-l", selector, "-o=json").stdout)["items"]


def operator_restarts(sandbox):
    return {
        pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in operator_pods(sandbox)
    }


def operator_logs(sandbox):
    return "".join(log.read_text() for log in (sandbox.directory / "logs" / SYSTEM).glob("*/*.log"))


def lease(sandbox):
    return json.loads(sandbox.kubectl("get", "lease", "rankscope-controller", "-n", SYSTEM, "-o=json").stdout)["spec"]


def active_pod(sandbox):
    """The controller's pod that sidecars are sent to, once it is the one that holds the Lease."""

    def found():
        pods = [
            pod for pod in operator_pods(sandbox, "controller") if "rankscope.dev/active" in pod["metadata"]["labels"]
        ]
        return len(pods) == 1 and pods[0]["metadata"]["name"] == lease(sandbox)["holderIdentity"] and pods[0]

    return eventually(found, "an active controller")


def process_of(sandbox, pod):
    name, role = pod["metadata"]["name"], pod["spec"]["containers"][0]["name"]
    return psutil.Process(eventually(lambda: sandbox.container_pid(SYSTEM, name, role)))


def controller(sandbox):
    return process_of(sandbox, active_pod(sandbox))


def await_standby(sandbox):
    def all_ready():
        pods = operator_pods(sandbox, "controller")
        return len(pods) == 2 and all(pod["status"]["containerStatuses"][0]["ready"] for pod in pods)

    eventually(all_ready, "both controllers to be ready")


@contextlib.contextmanager
def scaled_to_zero(sandbox, role):
    replicas = len(operator_pods(sandbox, role))
    deployment = ["-n", SYSTEM, f"deployment/rankscope-{role}"]
    sandbox.kubectl("scale", *deployment, "--replicas=0")
    try:
        eventually(lambda: not operator_pods(sandbox, role), f"the {role} to end")
        yield
    finally:
        sandbox.kubectl("scale", *deployment, f"--replicas={replicas}")
        sandbox.kubectl("rollout", "status", *deployment, "--timeout=120s")


@contextlib.contextmanager
def stopped(process):
    process.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextlib.contextmanager
def away(sandbox, component):
    sandbox.stop(component)
    try:
        yield
    finally:
        sandbox.start(component)


def first_process(tenant, pod, container):
    return psutil.Process(eventually(lambda: tenant.sandbox.container_pid(tenant.name, pod, container)))


def agent(tenant, pod):
    return eventually(first_process(tenant, pod, "rankscope").children, "the agent")[0]


def kill(process):
    os.kill(process.pid, signal.SIGKILL)


def lasting(seconds):
    """The length of a fault. Nothing is waited for here."""
    time.sleep(seconds)


def await_window(tenant, name, offset=0.5):
    """Wait until the window has been open for `offset` seconds."""
    status = tenant.await_status(name, lambda status: status["current"] and status.get("window"))
    start = datetime.fromisoformat(status["window"]["start"]).timestamp()
    eventually(lambda: time.time() > start + offset, every=0.01)
    return status


def ending(tenant, pod, container):
    """The exit code, once the container has ended."""

    def terminated():
        status = tenant.core.read_namespaced_pod(pod, tenant.name).status
        states = [*(status.container_statuses or ()), *(status.init_container_statuses or ())]
        return next((state.state.terminated for state in states if state.name == container), None)

    return eventually(terminated, f"{pod}/{container} to end").exit_code
