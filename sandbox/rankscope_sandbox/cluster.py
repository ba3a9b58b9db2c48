"""Starts, watches and ends a sandbox."""

import contextlib
import json
import os
import shlex
import ssl
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self

import yaml

from rankscope.errors import UserError
from rankscope_sandbox import assets, network
from rankscope_sandbox.components import REGION, components
from rankscope_sandbox.credentials import Credentials, write_credentials
from rankscope_sandbox.directory import Layout, claim, write_atomically
from rankscope_sandbox.node.bubblewrap import obstacle
from rankscope_sandbox.processes import Process
from rankscope_sandbox.tools import ensure_tools

RELEASE = "rankscope"
NAMESPACE = "rankscope-system"
BUCKET = "profiles"
_STORAGE_SECRET = "rankscope-storage"
_START_SECONDS = 180


class CommandFailed(subprocess.CalledProcessError):
    def __str__(self) -> str:
        return f"{shlex.join(self.cmd)} exited with code {self.returncode}: {self.stderr.strip()}"


class Sandbox:
    """A running cluster and bucket, for the length of a `with` block.

    `values` are merged over the sandbox's own helm values, and `helm_args` are added to `helm install`.
    `isolate=None` uses bubblewrap where it works. `image_env` has the ENV of images, by their names.
    """

    env: dict[str, str]
    isolated: bool

    def __init__(
        self,
        directory: Path,
        *,
        values: Mapping[str, Any] | None = None,
        helm_args: Sequence[str] = (),
        install_chart: bool = True,
        isolate: bool | None = None,
        progress: Callable[[str], None] = lambda message: None,
        image_env: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.directory = directory.resolve()
        self._layout = Layout(self.directory)
        self.values_file = self._layout.values
        self._values = values or {}
        self._helm_args = helm_args
        self._install_chart = install_chart
        self._isolate = isolate
        self._progress = progress
        self._image_env = {image: dict(variables) for image, variables in (image_env or {}).items()}
        self._credentials = Credentials()
        self._running: dict[str, Process] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            held.enter_context(claim(self._layout))
            self._network = held.enter_context(network.reserve())
            held.callback(self._stop_all)
            self._prepare()
            self._progress("Starting etcd, the API server, the controller manager and MinIO")
            for component in self._components:
                self.start(component)
            self._create_storage()
            if self._install_chart:
                self._progress("Installing the chart with helm")
                self._helm_install()
            exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.env.items())
            write_atomically(self._layout.env, exports.encode())
            self._held = held.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def kubectl(self, *args: str, stdin: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", args, stdin, check)

    def helm(self, *args: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._run("helm", args, None, check)

    def start(self, component: str) -> None:
        """Starts a component on its port and data, and returns when it is ready."""
        spec = self._components[component]
        log = self._layout.component_log(component)
        if component not in self._running:
            env = {"PATH": self.env["PATH"], "HOME": str(self._layout.state("home")), **spec.env}
            self._running[component] = Process(spec.argv, env, log, grace=spec.grace)
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers(spec.ready_url):
            self.check()
            if time.monotonic() > deadline:
                raise UserError(f"The sandbox's {component} was not ready after {_START_SECONDS} s; see {log}.")
            time.sleep(0.05)

    def stop(self, component: str) -> None:
        """Ends a component abruptly, as a crash would."""
        self._running[component].stop()
        del self._running[component]

    def check(self) -> None:
        """Raises if a component has ended by itself."""
        for name, process in self._running.items():
            if (code := process.exit_code) is not None:
                raise UserError(
                    f"The sandbox's {name} ended with code {code} ({process.last_words()}); see {process.log}."
                )

    def container_pid(self, namespace: str, pod: str, container: str) -> int | None:
        """The machine's PID of the container's first process, while it runs."""
        try:
            return int(self._layout.pod(namespace, pod).pid(container).read_text())
        except FileNotFoundError:
            return None

    def logs(self, namespace: str, pod: str, container: str) -> str:
        """All that the container has written, over its restarts, even after its pod is gone."""
        try:
            return self._layout.container_log(namespace, pod, container).read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def volume(self, namespace: str, pod: str, volume: str) -> Path:
        """The folder behind a pod's volume, until the pod is deleted."""
        return self._layout.pod(namespace, pod).volume(volume).resolve()

    def _prepare(self) -> None:
        self._progress("Getting Kubernetes, helm and MinIO (downloaded on the first run only)")
        self._tools = ensure_tools()
        reason = "isolation is turned off" if self._isolate is False else obstacle(self._tools / "bwrap")
        self.isolated = reason is None
        if reason and self._isolate:
            raise UserError(f"Containers cannot be isolated on this machine ({reason}); run without isolation.")
        if reason:
            self._progress(f"Containers run as plain processes, without namespaces of their own: {reason}")
        write_credentials(self._layout, self._network, self._credentials)
        self._layout.image_variables.write_text(json.dumps(self._image_env))
        self._components = components(
            self._tools, self._layout, self._network, self._credentials, isolated=self.isolated
        )
        path = [str(self._tools), str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        self.env = {
            "KUBECONFIG": str(self._layout.kubeconfig),
            "PATH": os.pathsep.join(path),
            "AWS_ENDPOINT_URL": self._network.minio_url,
            "AWS_ACCESS_KEY_ID": self._credentials.access_key,
            "AWS_SECRET_ACCESS_KEY": self._credentials.secret_key,
        }
        destination = {
            "url": f"s3://{BUCKET}",
            "endpoint": self._network.minio_url,
            "region": REGION,
            "secretName": _STORAGE_SECRET,
        }
        own = {"image": {"registry": "sandbox.invalid"}, "destination": destination}
        self.values_file.write_text(yaml.safe_dump(merged(own, self._values)))
        tls = ssl.create_default_context(cafile=self._layout.pki("ca.crt"))
        tls.load_cert_chain(self._layout.pki("server.crt"), self._layout.pki("server.key"))
        self._http = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def _answers(self, url: str) -> bool:
        request = urllib.request.Request(url)
        if url.startswith(f"{self._network.api_url}/"):
            request.add_header("Authorization", f"Bearer {self._credentials.admin_token}")
        try:
            self._http.open(request, timeout=5).close()
        except (OSError, HTTPException):
            return False
        return True

    def _create_storage(self) -> None:
        # MinIO takes a folder in its data folder for a bucket.
        (self._layout.state("minio") / BUCKET).mkdir()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        keys = {name: self.env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        objects = [
            {"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}},
            {"kind": "Secret", "metadata": {"name": _STORAGE_SECRET, "namespace": NAMESPACE}, "stringData": keys},
        ]
        manifest = "".join(json.dumps({"apiVersion": "v1", **item}) for item in objects)
        self.kubectl("create", "--validate=false", "-f", "-", stdin=manifest)

    def _helm_install(self) -> None:
        argv = [str(self._tools / "helm"), "install", RELEASE, str(assets.chart()), "-n", NAMESPACE]
        argv += ["--create-namespace", "--wait", f"--timeout={_START_SECONDS}s", f"--values={self.values_file}"]
        helm = Process([*argv, *self._helm_args], self._client_env(), self._layout.component_log("helm"))
        try:
            while helm.exit_code is None:
                self.check()
                time.sleep(0.05)
        finally:
            helm.stop()
        if helm.exit_code:
            raise UserError(
                f"helm could not install the chart ({helm.last_words()}); see the logs in {helm.log.parent}."
            )

    def _client_env(self) -> dict[str, str]:
        """Nothing of the user's: their helm and kubectl settings could name another cluster."""
        return {**self.env, "HOME": str(self._layout.state("home"))}

    def _run(
        self, program: str, args: Sequence[str], stdin: str | None, check: bool
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [str(self._tools / program), *args],
            env=self._client_env(),
            input=stdin or "",
            capture_output=True,
            text=True,
        )
        if check and result.returncode:
            raise CommandFailed(result.returncode, [program, *args], result.stdout, result.stderr)
        return result

    def _stop_all(self) -> None:
        for component in reversed(list(self._running)):
            self.stop(component)


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges as helm merges values: maps key by key, everything else whole."""
    result = dict(base)
    for key, value in over.items():
        both_maps = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_maps else value
    return result
