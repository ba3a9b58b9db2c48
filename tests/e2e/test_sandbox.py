"""The sandbox on its own, without the chart: pods here must behave as they do on a real node."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import pytest

from rankscope.cluster import Json
from rankscope_sandbox.cluster import Sandbox
from tests.e2e.tenant import s3_client
from tests.waiting import eventually

UNTIL_STOPPED = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
print("up", flush=True)
time.sleep(600)
"""
WEB_SERVER = """
import http.server, os, signal, socketserver, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if os.path.exists("/tmp/sick") else 200)
        self.end_headers()
        self.wfile.write(os.environ["HOSTNAME"].encode())
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer((os.environ["IP"], 8080), Handler).serve_forever()
"""
POD_IP = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
SHARED = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
SHARED_VOLUME = [{"name": "shared", "emptyDir": {}}]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    with Sandbox(tmp_path_factory.mktemp("bare"), install_chart=False) as sandbox:
        yield sandbox
        sandbox.check()


@pytest.fixture
def isolated(cluster: Sandbox) -> Sandbox:
    if not cluster.isolated:
        pytest.skip("bubblewrap does not work on this machine")
    return cluster


def python(name: str, code: str, **fields: Any) -> Json:
    return {"name": name, "image": "ignored", "command": ["python", "-c", code], **fields}


def create(cluster: Sandbox, kind: str, name: str, labels: Json | None = None, **fields: Any) -> None:
    version = {"Job": "batch/v1", "Deployment": "apps/v1"}.get(kind, "v1")
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}
    cluster.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(manifest))


def create_pod(cluster: Sandbox, name: str, *containers: Json, **spec: Any) -> None:
    create(cluster, "Pod", name, spec={"restartPolicy": "Never", "containers": containers, **spec})


def get(cluster: Sandbox, *what: str) -> Json:
    return dict(json.loads(cluster.kubectl("get", *what, "-o", "json").stdout))


def status_when(cluster: Sandbox, pod: str, holds: Callable[[Json], object]) -> Json:
    return eventually(lambda: status if holds(status := get(cluster, "pod", pod)["status"]) else None)


def ended(cluster: Sandbox, pod: str) -> Json:
    return status_when(cluster, pod, lambda status: status["phase"] in ("Succeeded", "Failed"))


def output(cluster: Sandbox, pod: str, container: str = "main") -> Any:
    assert ended(cluster, pod)["phase"] == "Succeeded", cluster.logs("default", pod, container)
    return json.loads(cluster.logs("default", pod, container))


def wait_until_up(cluster: Sandbox, pod: str, container: str = "main") -> int:
    eventually(lambda: "up" in cluster.logs("default", pod, container))
    return eventually(lambda: cluster.container_pid("default", pod, container))


def run_peers(cluster: Sandbox) -> None:
    """An Indexed Job whose second pod finds the first by name, and leaves a socket in a volume."""
    code = """
import os, socket, sys, time
socket.socket(socket.AF_UNIX).bind(sys.argv[2] + "/" + "s" * 53)
if os.environ["JOB_COMPLETION_INDEX"] == "0":
    socket.create_server((os.environ["IP"], 7000)).accept()
else:
    while True:
        try:
            socket.create_connection((sys.argv[1], 7000))
            break
        except OSError:
            time.sleep(0.05)
"""
    main = python("main", code, args=["peers-0.peers", "/shared"], env=[POD_IP], **SHARED)
    pod = {"restartPolicy": "Never", "subdomain": "peers", "containers": [main], "volumes": SHARED_VOLUME}
    create(cluster, "Service", "peers", spec={"clusterIP": "None", "selector": {"job-name": "peers"}})
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
    create(cluster, "Job", "peers", spec={**job, "template": {"spec": pod}})
    cluster.kubectl("wait", "--for=condition=Complete", "job/peers", "--timeout=60s")


def test_pods_of_a_job_are_spread_and_find_each_other(cluster: Sandbox) -> None:
    run_peers(cluster)
    pods = get(cluster, "pods", "-l", "job-name=peers")["items"]
    assert len({pod["spec"]["nodeName"] for pod in pods}) == len({pod["status"]["podIP"] for pod in pods}) == 2
    cluster.kubectl("delete", "job", "peers")
    eventually(lambda: not get(cluster, "pods", "-l", "job-name=peers")["items"])


def test_a_pod_waits_for_its_secret_and_gets_a_token_bound_to_it(cluster: Sandbox) -> None:
    code = "import json, os, sys; print(json.dumps([os.environ['KEY'], open(sys.argv[1]).read()]))"
    env = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "late", "key": "key"}}}]
    mounts = [{"name": "token", "mountPath": "/var/run/secrets/test"}]
    sources = [{"serviceAccountToken": {"path": "token", "audience": "test"}}]
    main = python("main", code, args=["/var/run/secrets/test/token"], env=env, volumeMounts=mounts)
    create_pod(cluster, "bound", main, volumes=[{"name": "token", "projected": {"sources": sources}}])
    status_when(cluster, "bound", lambda status: "CreateContainerConfigError" in str(status))
    create(cluster, "Secret", "late", stringData={"key": "value"})
    value, token = output(cluster, "bound")
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
    request = json.dumps({**review, "spec": {"token": token, "audiences": ["test"]}})
    user = json.loads(cluster.kubectl("create", "-o", "json", "-f", "-", stdin=request).stdout)["status"]["user"]
    assert (value, user["extra"]["authentication.kubernetes.io/pod-name"]) == ("value", ["bound"])


def test_a_container_has_its_own_namespaces_user_and_limits(isolated: Sandbox) -> None:
    code = """
import errno, json, os, socket, rankscope
def write(path, size=1):
    try:
        with open(path, "wb") as file:
            file.write(bytes(size))
    except OSError as error:
        return errno.errorcode[error.errno]
print(json.dumps({
    "pid": os.getpid(), "host": socket.gethostname(), "cwd": os.getcwd(), "ids": [os.getuid(), os.getgid()],
    "capabilities": [line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff")],
    "root": write("/tmp/file"), "small": write("/usr/share/small/a"), "large": write("/usr/share/small/b", 2 << 20),
}))
"""
    context = {"runAsUser": 1234, "runAsGroup": 99, "readOnlyRootFilesystem": True}
    mounts = [{"name": "small", "mountPath": "/usr/share/small", "subPath": "part"}]
    main = python("main", code, securityContext=context, volumeMounts=mounts, workingDir="/usr/share/small")
    volumes = [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]
    create_pod(isolated, "alone", main, volumes=volumes)
    as_root = os.geteuid() == 0
    assert output(isolated, "alone") == {
        "pid": 1,
        "host": "alone",
        "cwd": "/usr/share/small",
        "ids": [1234, 99] if as_root else [os.getuid(), os.getgid()],
        "capabilities": ["0000000000000000"],
        "root": "EROFS",
        "small": None,
        "large": "ENOSPC" if as_root else None,
    }
    assert (isolated.volume("default", "alone", "small") / "part" / "a").exists()


@pytest.mark.parametrize("ending", ["finishes", "deleted"])
def test_sidecars_start_first_and_stop_last(cluster: Sandbox, tmp_path: Path, ending: str) -> None:
    code = """
import signal, sys, time
def note(event):
    with open(sys.argv[2] + "/order", "a") as file:
        file.write(event + sys.argv[1] + " ")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
try:
    note("+")
    print("up", flush=True)
    time.sleep(float(sys.argv[3]))
finally:
    note("-")
"""

    def noting(name: str, seconds: int, **fields: Any) -> Json:
        return python(name, code, args=[name, "/shared", str(seconds)], workingDir="/shared", **SHARED, **fields)

    def sidecar(name: str) -> Json:
        probe = {"exec": {"command": ["grep", "-qF", f"+{name}", "order"]}, "timeoutSeconds": 10}
        return noting(name, 600, restartPolicy="Always", startupProbe=probe)

    main = noting("main", 0 if ending == "finishes" else 600)
    volumes = [{"name": "shared", "hostPath": {"path": str(tmp_path)}}]
    create_pod(cluster, ending, main, initContainers=[sidecar("a"), noting("init", 0), sidecar("b")], volumes=volumes)
    if ending == "finishes":
        assert ended(cluster, ending)["phase"] == "Succeeded"
    else:
        wait_until_up(cluster, ending)
        cluster.kubectl("delete", "pod", ending)
        assert cluster.logs("default", ending, "main") == "up\n"
    assert (tmp_path / "order").read_text() == "+a +init -init +b +main -main -b -a "


def test_a_killed_container_is_restarted(cluster: Sandbox) -> None:
    create_pod(cluster, "killed", python("main", UNTIL_STOPPED), restartPolicy="OnFailure")
    os.kill(wait_until_up(cluster, "killed"), signal.SIGKILL)
    status = status_when(cluster, "killed", lambda s: any(c["restartCount"] for c in s.get("containerStatuses", [])))
    assert status["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 137


@pytest.mark.parametrize("options", [["--grace-period=1"], ["--grace-period=0", "--force"]], ids=["late", "forced"])
def test_a_container_that_ignores_sigterm_is_killed(cluster: Sandbox, options: list[str]) -> None:
    name = f"deaf-{len(options)}"
    create_pod(cluster, name, python("main", UNTIL_STOPPED.replace("sys.exit(0)", "None")))
    pid = wait_until_up(cluster, name)
    cluster.kubectl("delete", "pod", name, *options)
    eventually(lambda: not psutil.pid_exists(pid), seconds=15)


def test_an_ephemeral_container_sees_its_target(isolated: Sandbox) -> None:
    create_pod(isolated, "debugged", python("main", UNTIL_STOPPED, securityContext={"runAsUser": 1234}))
    wait_until_up(isolated, "debugged")
    context = {"capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]}}
    code = "import os, sys; print(os.readlink('/proc/1/exe')); sys.exit(3)"
    debugger = python("debugger", code, targetContainerName="main", securityContext=context)
    patch = json.dumps({"spec": {"ephemeralContainers": [debugger]}})
    isolated.kubectl("patch", "pod", "debugged", "--subresource=ephemeralcontainers", "-p", patch)
    status = status_when(isolated, "debugged", lambda s: "terminated" in str(s.get("ephemeralContainerStatuses")))
    assert isolated.logs("default", "debugged", "debugger").strip() == os.path.realpath(sys.executable)
    assert (status["phase"], status["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"]) == (
        "Running",
        3,
    )


def test_a_service_takes_turns_among_ready_pods(isolated: Sandbox) -> None:
    probe = {"httpGet": {"port": "web"}, "periodSeconds": 1, "failureThreshold": 2, "timeoutSeconds": 10}
    ports = [{"name": "web", "containerPort": 8080}]
    main = python("main", WEB_SERVER, env=[POD_IP], ports=ports, readinessProbe=probe, livenessProbe=probe)
    main["startupProbe"] = {"tcpSocket": {"port": 8080}}
    labels = {"app": "web"}
    create(isolated, "Service", "web", spec={"selector": labels, "ports": [{"port": 8000, "targetPort": "web"}]})
    address = get(isolated, "service", "web")["spec"]["clusterIP"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, 8000))
    template = {"metadata": {"labels": labels}, "spec": {"containers": [main]}}
    create(
        isolated, "Deployment", "web", spec={"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    )
    isolated.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
    http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answers = {http.open(f"http://{address}:8000").read().decode() for _ in range(2)}
    assert answers == {pod["metadata"]["name"] for pod in get(isolated, "pods", "-l", "app=web")["items"]}

    sick = answers.pop()
    Path(f"/proc/{isolated.container_pid('default', sick, 'main')}/root/tmp/sick").touch()
    status_when(isolated, sick, lambda status: status["containerStatuses"][0]["restartCount"] == 1)


def test_containers_ride_out_the_api_server_and_the_bucket_keeps_its_data(cluster: Sandbox) -> None:
    s3 = s3_client(cluster)
    s3.put_object(Bucket="profiles", Key="kept", Body=b"data")
    for name in ("stays", "leaves"):
        create_pod(cluster, name, python("main", UNTIL_STOPPED))
    stays, leaves = wait_until_up(cluster, "stays"), wait_until_up(cluster, "leaves")
    for component in ("kube-apiserver", "minio"):
        cluster.stop(component)
    os.kill(leaves, signal.SIGTERM)
    assert cluster.kubectl("get", "pods", check=False).returncode != 0
    for component in ("kube-apiserver", "minio"):
        cluster.start(component)
    assert ended(cluster, "leaves")["phase"] == "Succeeded"
    create_pod(cluster, "after", python("main", "print(1)"))
    assert output(cluster, "after") == 1
    assert cluster.container_pid("default", "stays", "main") == stays
    assert s3.get_object(Bucket="profiles", Key="kept")["Body"].read() == b"data"


def test_a_second_sandbox_runs_plain_processes_and_leaves_none(cluster: Sandbox, tmp_path: Path) -> None:
    said: list[str] = []
    code = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)" + UNTIL_STOPPED
    with Sandbox(tmp_path, install_chart=False, isolate=False, progress=said.append) as plain:
        run_peers(plain)
        create_pod(plain, "parent", python("main", code))
        parent = psutil.Process(wait_until_up(plain, "parent"))
        family = [parent, *parent.children()]
        addresses = {get(each, "service", "kubernetes")["spec"]["clusterIP"] for each in (cluster, plain)}
    assert any("plain processes" in message for message in said)
    assert len(addresses) == 2
    assert [process.is_running() for process in family] == [False, False]


@pytest.mark.parametrize(("number", "when"), [(signal.SIGTERM, "logs/kube-apiserver.log"), (signal.SIGKILL, "env")])
def test_the_command_takes_everything_with_it(tmp_path: Path, number: signal.Signals, when: str) -> None:
    argv = [Path(sys.executable).with_name("rankscope"), "sandbox", "--dir", tmp_path, "--no-chart"]
    with subprocess.Popen(argv) as command:
        try:
            eventually((tmp_path / when).exists)
            started = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.send_signal(number)
    assert command.returncode == (0 if number == signal.SIGTERM else -signal.SIGKILL)
    assert "etcd" in (tmp_path / "logs" / "etcd.log").read_text()
    eventually(lambda: not set(started) & {p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"})
