"""An upgrade from the release's chart and operator, and an install that comes before its CRDs."""

import json
import shutil
import sys
import tempfile

import pytest

from rankscope_sandbox import assets
from rankscope_sandbox.cluster import RELEASE, Sandbox
from tests.e2e import crds, faults
from tests.e2e.tenant import SYSTEM, Tenant, sleeper
from tests.e2e.test_gitops import in_mid_capture, is_injected, named
from tests.release.source import ROOT, python_path, released
from tests.waiting import eventually

RELEASED_IMAGES = {name: f"sandbox.invalid/rankscope-{name}:released" for name in ("operator", "sidecar")}


def helm(sandbox, *arguments):
    sandbox.helm(*arguments, "-n", SYSTEM, "--wait", "--timeout=180s")


def await_only(sandbox, is_released):
    def has_rolled():
        images = [pod["spec"]["containers"][0]["image"] for pod in faults.operator_pods(sandbox)]
        return [image == RELEASED_IMAGES["operator"] for image in images] == [is_released] * 4

    eventually(has_rolled, "every pod of the operator to be replaced", seconds=180)


@pytest.fixture
def released_images():
    """Every image of the sandbox is this Python environment, so the release's source has to lie inside it."""
    with tempfile.TemporaryDirectory(dir=sys.prefix) as folder:
        shutil.copytree(released(), folder, dirs_exist_ok=True)
        yield {image: {"PYTHONPATH": python_path(folder)} for image in RELEASED_IMAGES.values()}


@pytest.mark.long
def test_an_upgrade_from_the_release_and_a_rollback_each_resume_a_run(tmp_path, released_images):
    with Sandbox(tmp_path, install_chart=False, image_env=released_images) as sandbox:
        tags = [f"--set=image.{name}.tag=released" for name in RELEASED_IMAGES]
        chart = str(released() / "charts/rankscope")
        helm(sandbox, "install", RELEASE, chart, f"--values={sandbox.values_file}", *tags)
        tenant = Tenant(sandbox)
        for pod in "upgrade", "rollback":
            tenant.pod(pod)
        tenant.await_training("upgrade", "rollback")

        with in_mid_capture(tenant, "upgrade", "upgrade"):
            untagged = [f"--set=image.{name}.tag=" for name in RELEASED_IMAGES]
            helm(sandbox, "upgrade", RELEASE, str(assets.chart()), "--reset-then-reuse-values", *untagged)
            await_only(sandbox, is_released=False)
        assert tenant.await_end("upgrade")["phase"] == "Succeeded"

        with in_mid_capture(tenant, "rollback", "rollback"):
            helm(sandbox, "rollback", RELEASE)
            await_only(sandbox, is_released=True)
        assert tenant.await_end("rollback")["phase"] == "Succeeded"
        tenant.assert_unharmed("upgrade", "rollback")


def test_both_roles_work_before_the_crds_come_and_follow_each_one_when_it_does(tmp_path):
    with Sandbox(tmp_path, values={"crds": {"install": False}}) as sandbox:
        tenant = Tenant(sandbox)
        assert is_injected(tenant.pod("train"))

        for plural in "profilesessions", "profilewatches":
            crds.install(sandbox, ROOT / f"crds/{plural}.yaml")
        tenant.session("early", {"selector": {"matchLabels": {"app": "new"}}})
        eventually(lambda: is_injected(tenant.pod("new", sleeper(), labels={"app": "new"}, dry_run="All")))
        tenant.await_training("train")
        tenant.succeed("late", named("train"))
        tenant.watch("all")
        tenant.await_watch("all", lambda status: status.get("jobs"))

        for resource in tenant.get("profilesessions,profilewatches")["items"]:
            assert "finalizers" not in resource["metadata"] and "kopf" not in json.dumps(resource)
        assert set(faults.operator_restarts(sandbox).values()) == {0}
        assert "orbidden" not in faults.operator_logs(sandbox)
