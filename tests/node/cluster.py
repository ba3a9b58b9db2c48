"""What the two kinds of node share: the programs beside them, the bucket and the chart."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from rankscope_sandbox.processes import Process
from rankscope_sandbox.tools import ensure_tools
from tests.release.source import ROOT
from tests.waiting import eventually

WORK = Path(os.environ.get("RANKSCOPE_NODE_DIR") or Path.home() / ".cache/rankscope/node")
STATE, LOGS, TORCH = WORK / "state", WORK / "logs", WORK / "torch"
REGISTRY = "rankscope.invalid"  # never resolved: the images are imported
SYSTEM = "rankscope-system"
KEYS = {"AWS_ACCESS_KEY_ID": "node-test", "AWS_SECRET_ACCESS_KEY": "node-test-secret"}
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
LONG_SECONDS = 900  # an emulated guest is some twenty times slower than its host


def succeed(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done


def install_torch():
    """Trainers mount it over their site-packages, which saves importing an image of a gigabyte."""
    if not TORCH.exists():
        succeed(sys.executable, "-m", "pip", "install", "--target", TORCH, "torch==2.13.0", "numpy")


class Cluster:
    """A kind of node adds `name`, `address`, `beside`, `shell`, `is_up`, `running` and `load`."""

    @cached_property
    def tools(self):
        return ensure_tools(["coredns"])

    @property
    def bucket(self):
        return f"http://{self.address}:9000"

    @cached_property
    def env(self):
        path = os.pathsep.join([str(self.tools), str(Path(sys.executable).parent), os.environ["PATH"]])
        cloud = KEYS | {"AWS_ENDPOINT_URL": self.bucket, "AWS_EC2_METADATA_DISABLED": "true"}
        return cloud | {"PATH": path, "HOME": str(STATE), "KUBECONFIG": str(STATE / "admin.conf"), "LANG": "C.UTF-8"}

    def run(self, *command, **options):
        """Where the API server and the bucket can be reached."""
        return succeed(*self.beside, *command, env=self.env, timeout=2 * LONG_SECONDS, **options)

    def serve(self, stack: ExitStack, *command, **variables):
        LOGS.mkdir(parents=True, exist_ok=True)
        (log := LOGS / f"{command[0]}.log").unlink(missing_ok=True)
        stack.callback(Process([*self.beside, *map(str, command)], self.env | variables, log).stop)

    def serve_the_bucket(self, stack):
        (STATE / "minio/profiles").mkdir(parents=True)
        login = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS.values(), strict=True))
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_CI_CD": "on"}
        self.serve(stack, "minio", "server", STATE / "minio", "--address", f"{self.address}:9000", **login, **quiet)

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", "-o=json", *what).stdout)

    def apply(self, *objects):
        self.run(
            "kubectl", "apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def until(self, *command):
        eventually(lambda: not self.run(*command, check=False).returncode, " ".join(command), LONG_SECONDS, every=2)

    def install(self, source=ROOT, registry=REGISTRY):
        """Or upgrade. An emulated webhook needs more than the default time to answer."""
        secret = {"metadata": {"name": "bucket-keys", "namespace": SYSTEM}, "stringData": KEYS}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM, "labels": RESTRICTED}},
            {"apiVersion": "v1", "kind": "Secret", **secret},
        )
        values = [
            f"image.registry={registry},controller.replicas=1,webhook.replicas=1,webhook.timeoutSeconds=25",
            f"destination.url=s3://profiles,destination.endpoint={self.bucket},destination.secretName=bucket-keys",
        ]
        release = ["rankscope", source / "charts/rankscope", "--namespace", SYSTEM, "--set", ",".join(values)]
        self.run("helm", "upgrade", "--install", *release, "--wait", "--timeout", f"{LONG_SECONDS}s")

    def uninstall(self):
        self.run("helm", "uninstall", "rankscope", "--namespace", SYSTEM, "--wait", "--ignore-not-found")
