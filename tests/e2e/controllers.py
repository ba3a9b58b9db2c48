"""The real controllers of JobSet and Kueue, with their webhooks, against a sandbox's API server."""

import base64
import json
import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from rankscope_sandbox.directory import Layout
from rankscope_sandbox.tools import ensure_tools
from tests.e2e import crds
from tests.ports import free_port
from tests.waiting import eventually

_WANTED = {
    "JOBSET": {"config.jobset.x-k8s.io/v1alpha1": {}},
    "KUEUE": {
        "config.kueue.x-k8s.io/v1beta2": {
            "integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset", "pod"]},
            "featureGates": {"VisibilityOnDemand": False},
        }
    },
}
_SERVED_GROUPS = {"", "batch", "jobset.x-k8s.io", "kueue.x-k8s.io"}


def checkout(project):
    if not (folder := os.environ.get(f"{project}_CHECKOUT")):
        pytest.skip(f"Set {project}_CHECKOUT to a checkout of that project that has its program at bin/manager.")
    return Path(folder)


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True


def _webhooks(source, project, port, ca):
    for configuration in yaml.safe_load_all((source / "config/components/webhook/manifests.yaml").read_text()):
        hooks = [hook for hook in configuration["webhooks"] if set(hook["rules"][0]["apiGroups"]) <= _SERVED_GROUPS]
        for hook in hooks:
            url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(ca).decode()}
        yield configuration | {"metadata": {"name": project.lower()}, "webhooks": hooks}


@contextmanager
def controller(sandbox, project, folder):
    source, layout, (health, webhook) = checkout(project), Layout(sandbox.directory), (free_port(), free_port())
    crds.install(sandbox, source / "config/components/crd/bases")
    for ours, theirs in ("server.crt", "tls.crt"), ("server.key", "tls.key"):
        shutil.copy(layout.pki(ours), folder / theirs)
    [(version, own)] = _WANTED[project].items()
    settings = {
        "apiVersion": version,
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": webhook, "certDir": "/own"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings | own))
    files = {
        "/manager": source / "bin/manager",
        "/kubeconfig": sandbox.env["KUBECONFIG"],
        "/own": folder,
        "/etc/kueue/metrics/certs": folder,  # a fixed path, which it reads even with no metrics
    }
    binds = [word for inside, outside in files.items() for word in ("--ro-bind", outside, inside)]
    command = [ensure_tools() / "bwrap", "--die-with-parent", *binds, "/manager"]
    command += ["--config=/own/config.yaml", "--kubeconfig=/kubeconfig"]
    log = folder / "log"
    with log.open("w") as output, subprocess.Popen(command, env={}, stdout=output, stderr=output) as process:
        try:
            eventually(lambda: process.poll() is not None or _answers(f"http://127.0.0.1:{health}/readyz"))
            assert process.poll() is None, log.read_text()[-2000:]
            hooks = _webhooks(source, project, webhook, layout.pki("ca.crt").read_bytes())
            sandbox.kubectl("apply", "-f", "-", stdin="".join(map(json.dumps, hooks)))
            yield
        finally:
            process.kill()
