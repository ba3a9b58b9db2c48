"""The GitHub workflows cannot run here, so check what can be checked without running them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from rankscope import __version__
from rankscope_sandbox.tools import ensure_tools

ROOT = Path(__file__).parents[3]
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())
RELEASE = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())
STEPS = [step for job in RELEASE["jobs"].values() for step in job.get("steps", [])]
CHECK = "Check the tag and the repository's settings"
PACKAGE = "Package the chart with the images' digests"
BUILD = "Build and push the images"
REGISTRY = "registry.example.com/ml"
DIGESTS = {"operator": f"sha256:{'a' * 64}", "sidecar": f"sha256:{'b' * 64}"}
FAKE_DOCKER = """#!/bin/bash
[ "$2" = imagetools ] && echo '{"digest": "sha256:base"}' && exit
echo "$@" >> builds
echo '{"containerimage.digest": "sha256:built"}' > "${@: -2:1}"
"""

each_workflow = pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)


@each_workflow
def test_actionlint_accepts_the_workflow(workflow):
    actionlint = ensure_tools(extra=["actionlint"]) / "actionlint"
    result = subprocess.run([actionlint, workflow], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@each_workflow
def test_every_file_and_target_that_the_workflow_names_exists(workflow):
    text = workflow.read_text().replace("$image", "sidecar")
    named = set(re.findall(r"(?:\.github|charts|examples|images)/[\w./-]+", text))
    assert [path for path in named if not (ROOT / path).exists()] == []
    targets = re.findall(r"\bmake \"?([\w-]+)", text)
    assert targets
    subprocess.run(["make", "--dry-run", "-C", ROOT, "BUILDER=docker", "MAKE=true", *targets], check=True)


@pytest.mark.skipif(not shutil.which("jq"), reason="The step needs jq, which GitHub's runners have.")
def test_a_release_builds_each_image_once_from_the_pinned_base_and_records_its_digest(tmp_path):
    shutil.copy(ROOT / "Makefile", checkout(tmp_path))
    shutil.copytree(ROOT / "images", tmp_path / "images")
    (docker := tmp_path / "docker").write_text(FAKE_DOCKER)
    docker.chmod(0o755)
    done = run_step(
        BUILD, tmp_path, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", GITHUB_SHA="abc", BASE_IMAGE=""
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for image, build in zip(DIGESTS, (tmp_path / "builds").read_text().splitlines(), strict=True):
        name = f"{REGISTRY}/rankscope-{image}:{__version__}"
        assert f"--tag {name} --build-arg BASE_IMAGE=python:3.11-slim@sha256:base " in build and "push=true" in build
        assert f"{image.upper()}_IMAGE={name}@sha256:built\n" in (tmp_path / "dist/images.txt").read_text()


def test_a_release_expands_nothing_in_a_script_and_pins_its_actions():
    assert [step["name"] for step in STEPS if "${{" in step.get("run", "")] == []
    assert [step for step in STEPS if "uses" in step and not re.search(r"@[0-9a-f]{40}$", step["uses"])] == []


def test_a_release_publishes_after_the_tests_and_only_its_last_job_may_write():
    jobs = RELEASE["jobs"]

    def before(name):
        needs = jobs[name].get("needs", [])
        return {job for need in ([needs] if isinstance(needs, str) else needs) for job in (need, *before(need))}

    assert all(before(name) >= {"check", "test"} for name in jobs.keys() - {"check", "test"})
    assert RELEASE["permissions"] == {}
    assert [name for name, job in jobs.items() if job["permissions"] != {"contents": "read"}] == ["release"]


def checkout(folder):
    shutil.copytree(ROOT / "charts", folder / "charts", copy_function=shutil.copy)
    for file in ".github/release.py", "core/rankscope/__init__.py":
        (folder / file).parent.mkdir(parents=True)
        shutil.copy(ROOT / file, folder / file)
    for image, digest in DIGESTS.items():
        (folder / f"{image}.digest").write_text(f"{digest}\n")
    return folder


def run_step(name, folder, **changes):
    [script] = [step["run"] for step in STEPS if step.get("name") == name]
    env = os.environ | {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{ensure_tools()}",
        "GITHUB_REF_NAME": f"v{__version__}",
        "HAS_LOGIN": "true",
        "REGISTRY": REGISTRY,
        "RUNNER_TEMP": str(folder),
        "SOURCE_DATE_EPOCH": "1700000000",
    }
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=env | changes, capture_output=True, text=True)


def test_the_tag_of_this_version_is_accepted(tmp_path):
    done = run_step(CHECK, checkout(tmp_path))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("core/rankscope/__init__.py", "__version__"),
        ("charts/rankscope/Chart.yaml", "version"),
        ("charts/rankscope/Chart.yaml", "appVersion"),
    ],
)
def test_a_tag_that_differs_from_any_version_is_refused(tmp_path, file, key):
    path = checkout(tmp_path) / file
    path.write_text(re.sub(rf"(?m)^({key}\W+){re.escape(__version__)}", r"\g<1>0.0.1", path.read_text()))
    done = run_step(CHECK, tmp_path)
    assert done.returncode == 1 and done.stdout.count("::error::") == 1
    assert f"{key} in {file} is 0.0.1" in done.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"REGISTRY": ""}, "variable REGISTRY is not set"),
        ({"REGISTRY": f"https://{REGISTRY}"}, "with no scheme"),
        ({"HAS_LOGIN": "false"}, "REGISTRY_PASSWORD is not set"),
    ],
)
def test_a_missing_or_wrong_setting_is_named(tmp_path, change, message):
    done = run_step(CHECK, checkout(tmp_path), **change)
    assert done.returncode == 1 and message in done.stdout


def test_the_released_chart_is_reproducible_and_names_the_images_by_digest(tmp_path):
    first, second = checkout(tmp_path / "first"), checkout(tmp_path / "second")
    os.utime(second / "charts/rankscope/Chart.yaml", (0, 0))
    for folder in first, second:
        done = run_step(PACKAGE, folder)
        assert done.returncode == 0, done.stdout + done.stderr
    chart = f"dist/rankscope-{__version__}.tgz"
    assert (first / chart).read_bytes() == (second / chart).read_bytes()

    rendered = subprocess.check_output([ensure_tools() / "helm", "template", first / chart], text=True)
    assert set(re.findall(rf"{REGISTRY}/[\w.:@-]+", rendered)) == {
        f"{REGISTRY}/rankscope-{image}:{__version__}@{digest}" for image, digest in DIGESTS.items()
    }


def test_no_chart_is_packaged_without_a_digest(tmp_path):
    (checkout(tmp_path) / "sidecar.digest").write_text("null\n")
    done = run_step(PACKAGE, tmp_path)
    assert done.returncode == 1 and "The sidecar image's digest is 'null'" in done.stdout
    assert not (tmp_path / "dist").exists()
