"""Kopf, against a real API server. It runs in this process with an administrator's token, so nothing stops a write."""

import asyncio
import json
from base64 import b64decode
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from rankscope import names
from rankscope_operator.fairness import Quota
from rankscope_operator.generations import is_accepted
from rankscope_operator.kube import framework
from rankscope_operator.kube.client import Kube
from rankscope_sandbox.cluster import Sandbox
from tests.e2e import crds, faults
from tests.release.source import ROOT

CRD = ROOT / "crds/profilewatches.yaml"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("framework"), install_chart=False) as sandbox:
        yield sandbox


@pytest.fixture
def following(bare, tmp_path, monkeypatch):
    """Follows the ProfileWatches for the length of a block, and gives what the observer was told."""
    config = yaml.safe_load(Path(bare.env["KUBECONFIG"]).read_text())
    cluster = config["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(b64decode(cluster["certificate-authority-data"]))
    (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(cluster["server"]).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(cluster["server"]).port))

    @asynccontextmanager
    async def block(also=lambda body: None, **options):
        kube, told = Kube(tmp_path), []

        def observe(body, deleted):
            told.append((body["metadata"]["name"], "gone" if deleted else "here"))
            return also(body)

        task = asyncio.create_task(framework.Framework(kube, tmp_path).follow(names.WATCHES, observe, **options))
        try:
            yield told
        finally:
            task.cancel()
            await asyncio.wait([task])
            await kube.close()
        assert task.cancelled()

    crds.install(bare, CRD)
    yield block
    bare.kubectl("delete", "--raw", names.api_path("default", names.WATCHES))


def create(sandbox, *watches, **metadata):
    head = {"apiVersion": names.API_VERSION, "kind": names.WATCH_KIND, "spec": {}}
    bodies = (json.dumps(head | {"metadata": {"name": name, **metadata}}) for name in watches)
    sandbox.kubectl("create", "--validate=false", "-f", "-", stdin="".join(bodies))


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.02)


def test_kopf_writes_nothing_not_even_to_an_object_that_another_kopf_has_marked(bare, following):
    marks = {"finalizers": ["kopf.zalando.org/KopfFinalizerMarker"]}
    marks["annotations"] = {"kopf.zalando.org/last-handled-configuration": "not JSON"}

    async def scenario():
        async with following(also=lambda body: {"a": "result"}, first=lambda body: False) as told:
            create(bare, "plain")
            create(bare, "marked", **marks)
            before = bare.kubectl("get", "profilewatches", "-o=json").stdout
            await until(lambda: len(told) == 2)
        return before

    before = asyncio.run(scenario())  # Kopf's workers have finished with both by now
    after = bare.kubectl("get", "profilewatches", "-o=json").stdout
    bare.kubectl("patch", "profilewatch", "marked", "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    assert after == before


def test_a_new_controller_refuses_the_same_ones_whatever_their_names_and_pages(bare, following):
    refused = [f"refused-{number:02}" for number in range(framework.PAGE_ITEMS + 1)]
    create(bare, *refused, "working")
    status = json.dumps({"status": {"observedGeneration": 1}})
    bare.kubectl("patch", "profilewatch", "working", "--subresource=status", "--type=merge", "-p", status)
    quota, accepted, when_seeded = Quota(1, "ProfileWatches", "limits.watches"), [], []

    def claim(body):
        if not quota.claim(body, is_accepted(body)):
            accepted.append(body["metadata"]["name"])

    async def scenario():
        async with following(claim, first=is_accepted, seeded=lambda: when_seeded.extend(accepted)) as told:
            await until(lambda: len(told) > len(refused))
        return [name for name, _ in told]

    assert sorted(asyncio.run(scenario())) == [*refused, "working"]
    assert accepted == when_seeded == ["working"]


def test_a_deletion_that_kopf_missed_is_swept(bare, following, monkeypatch):
    monkeypatch.setattr(framework, "SWEEP_SECONDS", 0.2)
    create(bare, "deleted", "kept", "replaced")

    async def scenario():
        async with following(first=lambda body: False) as told:
            await until(lambda: len(told) == 3)
            # Kopf stands still meanwhile, since these block its event loop. A new API server has no earlier events.
            bare.stop("kube-apiserver")
            bare.start("kube-apiserver")
            bare.kubectl("delete", "profilewatch", "deleted", "replaced")
            create(bare, "replaced")
            with faults.away(bare, "kube-apiserver"):
                told.clear()
            await until(lambda: len(told) == 3)
        return told

    told = asyncio.run(scenario())
    assert [change for change in told if change[0] != "replaced"] == [("deleted", "gone")]
    assert [change for name, change in told if name == "replaced"] == ["gone", "here"]


def test_the_last_object_of_a_kind_is_swept_too(bare, following, monkeypatch):
    monkeypatch.setattr(framework, "SWEEP_SECONDS", 0.2)
    create(bare, "last")

    async def scenario():
        # Between the list that seeds and Kopf's own
        async with following(seeded=lambda: bare.kubectl("delete", "profilewatch", "last")) as told:
            await until(lambda: len(told) == 2)
        return told

    assert asyncio.run(scenario()) == [("last", "here"), ("last", "gone")]


def test_a_crd_that_comes_late_or_comes_again_is_followed_and_other_tasks_live_on(bare, following, caplog):
    def complaints():
        return caplog.text.count("Could not follow the profilewatches")

    async def scenario():
        bare.kubectl("delete", "-f", str(CRD))
        runs = []
        async with following(lambda body: runs.append(asyncio.create_task(asyncio.Event().wait()))) as told:
            for attempt, name in enumerate(["late", "again"], 1):
                await until(lambda attempt=attempt: complaints() >= attempt)
                crds.install(bare, CRD)
                create(bare, name)
                await until(lambda name=name: (name, "here") in told)
                create(bare, f"{name}-watched")
                await until(lambda name=name: (f"{name}-watched", "here") in told)
                if name == "late":
                    await asyncio.to_thread(bare.kubectl, "delete", "-f", str(CRD))
            assert runs and not any(run.done() for run in runs)

    asyncio.run(scenario())
    assert "Apply crds/" in caplog.text
