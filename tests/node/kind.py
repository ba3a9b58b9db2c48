"""The node as a kind cluster. MinIO runs on the host, at its address on kind's network."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from functools import cached_property

from tests.node.cluster import STATE, TORCH, Cluster, install_torch, succeed
from tests.node.images import Docker

_CLUSTER = "rankscope"
_CONFIG = {
    "apiVersion": "kind.x-k8s.io/v1alpha4",
    "kind": "Cluster",
    "nodes": [{"role": "control-plane", "extraMounts": [{"hostPath": str(TORCH), "containerPath": "/opt/torch"}]}],
}


class Kind(Cluster):
    name, beside, builder = f"{_CLUSTER}-control-plane", [], Docker

    @cached_property
    def address(self):
        [container] = json.loads(succeed("docker", "inspect", self.name).stdout)
        return container["NetworkSettings"]["Networks"]["kind"]["Gateway"]

    def shell(self, line, check=True):
        return succeed("docker", "exec", self.name, "bash", "-c", line, check=check)

    def is_up(self):
        assert shutil.which("kind"), "Docker runs here, so the node is kind's. Install kind."
        return _CLUSTER in succeed("kind", "get", "clusters").stdout.split()

    def load(self, archives):
        for archive in archives:
            succeed("kind", "load", "image-archive", "--name", _CLUSTER, archive)

    @contextmanager
    def running(self):
        install_torch()
        shutil.rmtree(STATE, ignore_errors=True)
        STATE.mkdir(parents=True)
        cluster = ["cluster", "--name", _CLUSTER, "--kubeconfig", STATE / "admin.conf"]
        with ExitStack() as stack:
            stack.callback(succeed, "kind", "delete", *cluster)
            succeed("kind", "create", *cluster, "--config", "-", "--wait", "5m", input=json.dumps(_CONFIG))
            self.serve_the_bucket(stack)
            self.load(self.builder().current())
            yield
