"""The server of rankscope ui over loopback, with a cluster and a bucket in memory."""

import asyncio
import hashlib
import html
import re
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from http.client import HTTPConnection
from threading import Thread
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web

from rankscope import names
from rankscope.client.fetch import keys
from rankscope.client.fetch.remote import run_of
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.retry import RetryPolicy
from rankscope.storage.manifest import Artifact
from rankscope_cli.ui import pages, run_store, server
from rankscope_cli.ui.app import application
from rankscope_cli.ui.site import Site
from tests.unit.cli.runs import remote, slow_job

BEGAN = datetime(2026, 1, 1, tzinfo=UTC)
MARKUP = "<img src=x onerror=alert(1)>\"'"
TRACE = "pods/train-0/trainer-7.pt.trace.json.gz"


def pod(name, folders=names.FOLDERS_VARIABLE, phase="Running", guarded=True, job="llama", **spec):
    env = [{"name": variable, "value": "x"} for variable in (names.HUB_HOST_VARIABLE, folders)]
    metadata = {"name": name, "uid": name, "labels": {"batch.kubernetes.io/job-name": job}}
    metadata["annotations"] = {names.GUARD_SOURCE_ANNOTATION: ""} if guarded else {}
    spec |= {"containers": [{"name": "trainer", "command": ["torchrun"]}]}
    spec["initContainers"] = [{"name": "rankscope", "env": env}] if folders else []
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


def session(name, target=None, spec=None, **status):
    metadata = {"name": name, "namespace": "ml", "uid": name, "generation": 1, "creationTimestamp": BEGAN.isoformat()}
    spec = {"target": target or {"workload": {"kind": "Job", "name": "llama"}}, **(spec or {})}
    run = {"url": "s3://profiles/ml/first/run-1/", "run": {"id": "run-1", "planSha256": ""}}
    return {
        "metadata": metadata,
        "spec": spec,
        "status": {"observedGeneration": 1, "phase": "Succeeded"} | run | status,
    }


class Cluster(Connection):
    def __init__(self):
        self.context, self.namespace, self.options = "lab", "ml", KubeOptions()
        self.held = SimpleNamespace(pods=[pod("llama-0")], sessions={"first": session("first")})
        self.held.watches, self.held.objects, self.held.forbidden = [], {}, ()
        self.held.failure, self.held.installed, self.held.allowed = None, True, True

    def raw(self, action, path, query=None, method="GET", body=None):
        if self.held.failure:
            raise self.held.failure
        if path in self.held.forbidden:
            raise ApiRefused(action, 403, {"message": "forbidden"})
        if (answer := self._answer(path, query or {}, body)) is None:
            raise ApiRefused(action, 404, {"details": {"name": "it"}} if self.held.installed else {})
        return msgspec.json.encode(answer)

    def _answer(self, path, query, body):
        held = self.held
        if path in held.objects:
            return held.objects[path]
        match path.split("/")[1:]:
            case ["api", "v1", "namespaces"]:
                return {"items": [{"metadata": {"name": "ml"}}]}
            case ["api", "v1", "namespaces", namespace, "pods"]:
                wanted = query.get("labelSelector", query.get("fieldSelector", "")).rpartition("=")[2]
                found = [
                    one
                    for one in held.pods
                    if wanted in ("", one["metadata"]["name"], *one["metadata"]["labels"].values())
                ]
                return {"items": found if namespace == "ml" else []}
            case [*_, "selfsubjectaccessreviews"]:
                return {"status": {"allowed": held.allowed}}
            case ["apis", names.GROUP, _] if held.installed:
                return {}
            case [*_, names.SESSIONS] if body:
                name = f"new-{len(held.sessions)}"
                return held.sessions.setdefault(name, session(name, spec=body["spec"], phase="Pending"))
            case [*_, names.SESSIONS] if held.installed:
                return {"items": list(held.sessions.values()), "metadata": {}}
            case [*_, "namespaces", namespace, names.WATCHES] if held.installed:
                own = [one for one in held.watches if one["metadata"]["namespace"] == namespace]
                return {"items": own, "metadata": {}}
            case [*_, names.WATCHES] if held.installed:
                return {"items": held.watches, "metadata": {}}
            case [*_, names.SESSIONS, name]:
                return held.sessions.get(name)


@contextmanager
def serving(site):
    loop, runner = asyncio.new_event_loop(), web.AppRunner(application(site))
    with server.listen(0) as listener:
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, listener).start())
        (thread := Thread(target=loop.run_forever)).start()
        try:
            yield "{}:{}".format(*listener.getsockname())
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(runner.cleanup())
            loop.close()


@pytest.fixture
def ui(monkeypatch):
    site, run = Site(Cluster(), run_store.RunStore(None), "http://127.0.0.1"), remote(slow_job())
    opened = []

    def open_store(location, access):
        opened.append((location.url, access.endpoint))
        return run.store

    monkeypatch.setattr(keys, "open_store", open_store)
    monkeypatch.setattr(run_store, "run_of", lambda *args: replace(run_of(*args), manifest=run.manifest))
    monkeypatch.setattr(keys, "CLIENT", RetryPolicy(0, 0))
    monkeypatch.setattr(pages, "BUCKET_SECONDS", 20)
    for variable in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.delenv(variable, raising=False)

    def ask(path, form=None, **headers):
        """As the page's own script asks. A header that is None is left out."""
        own = {"Sec_Fetch_Site": "same-origin"}
        own |= {"Origin": f"http://{host}", "Content_Type": "application/x-www-form-urlencoded"} if form else {}
        sent = {name.replace("_", "-"): value for name, value in (own | headers).items() if value is not None}
        with closing(HTTPConnection(host, timeout=20)) as connection:
            connection.request("POST" if form else "GET", path, form, sent)
            response = connection.getresponse()
            response.body = response.read()
        response.text = response.body.decode(errors="replace")
        return response

    with serving(site) as host:
        home, files = site.home("ml"), site.auth.files_of("ml", "first", "run-1")
        click = lambda **headers: ask(f"{home}/workloads/job/llama/profile", "side=gpu&window=5+steps", **headers)  # noqa: E731
        yield SimpleNamespace(
            ask=ask,
            click=click,
            home=home,
            files=files,
            run=run,
            opened=opened,
            text=lambda path: visible(ask(home + path).text),
            cluster=site.origin.held,
            token=site.auth.token,
            host=host,
        )


def visible(page):
    shown = re.sub("<title>.*?</title>|<select.*?</select>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", shown.replace("<", " <"))).split())


def add_file(run, path, data):
    run.store[run.location.key(path)] = data
    about = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    run.manifest.artifacts.append(Artifact(path=path, pod=None, collector="files", **about))
