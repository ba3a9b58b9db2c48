"""Each entry point, in an environment that holds only its own extra, as its image does."""

import filecmp
import os
import re
import zipfile

import pytest

from rankscope import __version__
from rankscope_sandbox import assets
from tests.e2e.wheel import (
    ROOT,
    built_wheel,
    copy_context,
    download,
    install,
    install_as_image,
    run,
    stages,
    succeed,
    wheel_stage,
)

IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    if not module.name.endswith(".__main__"):
        print(importlib.import_module(module.name).__name__)
"""


def installed(bin_folder, *modules):
    [site_packages] = bin_folder.parent.glob("lib/python*/site-packages")
    return [module for module in modules if (site_packages / module).exists()]


def sentence(result):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    offline = download("images/sidecar/requirements.txt", tmp_path_factory.getbasetemp())
    return install(tmp_path_factory, "", *offline)


def test_the_wheel_holds_the_chart_and_the_examples(tmp_path_factory):
    with zipfile.ZipFile(built_wheel(tmp_path_factory)) as wheel:
        for name, folder in [("chart", ROOT / "charts/rankscope"), ("examples", ROOT / "examples")]:
            prefix = f"rankscope_sandbox/bundled/{name}/"
            bundled = {path: wheel.read(path) for path in wheel.namelist() if path.startswith(prefix)}
            files = [path for path in folder.rglob("*") if path.is_file()]
            assert bundled == {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in files} != {}


def test_the_wheel_is_the_same_from_another_folder_with_other_file_times(tmp_path_factory, tmp_path):
    stage = wheel_stage(tmp_path_factory, "sidecar")
    source = copy_context(tmp_path / "source")
    for path in source.rglob("*"):
        os.utime(path, (1e9, 1e9))
    succeed("env", "-C", source, stage / "venv/bin/python", "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    [first], [second] = stage.glob("wheels/*.whl"), tmp_path.glob("*.whl")
    assert filecmp.cmp(first, second, shallow=False)


def test_an_editable_install_uses_the_checkouts_files():
    assert (assets.chart(), assets.examples()) == (ROOT / "charts/rankscope", ROOT / "examples")


def test_the_sidecar_needs_only_its_extra(tmp_path_factory):
    bin_folder = install_as_image(tmp_path_factory, "sidecar")
    assert installed(bin_folder, "aiohttp", "kopf", "boto3", "kubernetes", "torch", "hatchling") == ["aiohttp"]
    succeed(bin_folder / "rankscope-sidecar", "--check")
    assert "rankscope_sidecar.supervisor" in succeed(
        bin_folder / "python", "-c", IMPORT_EVERY_MODULE, "rankscope_sidecar"
    )


def test_the_operator_needs_only_its_extra(tmp_path_factory):
    bin_folder = install_as_image(tmp_path_factory, "operator")
    assert installed(bin_folder, "kopf", "rattler", "torch", "hatchling") == ["kopf"]
    assert "controller" in succeed(bin_folder / "rankscope-operator", "--help")
    assert "rankscope.storage.s3" in succeed(bin_folder / "python", "-c", IMPORT_EVERY_MODULE, "rankscope")
    assert "rankscope_operator.main" in succeed(bin_folder / "python", "-c", IMPORT_EVERY_MODULE, "rankscope_operator")
    for role in ("controller", "webhook"):
        assert "RANKSCOPE_SETTINGS" in sentence(run(bin_folder / "rankscope-operator", role))


@pytest.mark.parametrize("program", ["rankscope", "kubectl-rankscope"])
def test_a_bare_install_shows_its_version_and_help(bare, program):
    assert succeed(bare / program, "--version") == f"rankscope {__version__}\n"
    assert "traces" in succeed(bare / program, "demo", "--help")


@pytest.mark.parametrize("command", [["demo"], ["sandbox", "--dir", "/nonexistent"]])
def test_a_bare_install_says_how_to_add_the_extra(bare, command, tmp_path_factory):
    hint = f"pip install 'rankscope[demo] @ {built_wheel(tmp_path_factory).as_uri()}'"
    assert hint in sentence(run(bare / "rankscope", *command))


@pytest.mark.parametrize("image", ["operator", "sidecar"])
def test_an_image_installs_its_own_lock_and_names_a_numeric_user(image):
    dockerfile = (ROOT / "images" / image / "Dockerfile").read_text()
    locks = re.findall(r" -r /src/images/(\S+)", dockerfile)
    assert locks == ["build-requirements.txt", f"{image}/requirements.txt"]
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["65532:65532"]


@pytest.mark.parametrize("image", ["operator", "sidecar"])
def test_an_image_fetches_only_wheels_with_known_hashes(image):
    online = [
        command for stage in stages(image) for command in stage if not re.search("--no-index|^uninstall", command)
    ]
    assert ["--require-hashes --only-binary :all:" in command for command in online] == [True, True]


def test_make_says_when_python_is_missing(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        (tmp_path / name).write_text((ROOT / name).read_text())
    assert "needs Python 3.11 or newer" in sentence(run("make", "-C", tmp_path, "install", "PYTHON=false"))
    assert not (tmp_path / ".venv").exists()


def test_run_needs_only_a_light_extra(tmp_path_factory, tmp_path):
    bin_folder = install(tmp_path_factory, "run")
    assert installed(bin_folder, "aiohttp", "kopf", "boto3", "google/cloud", "kubernetes", "torch") == ["aiohttp"]
    job = ["sh", "-c", 'echo done > "$RANKSCOPE_OUTPUT_DIR/log"; until [ -e "$0/report.html" ]; do sleep 0.1; done']
    flags = ["--files", "--files-settle", "1s", "--delay", "0s", "--warmup", "0s", "--duration", "1s"]
    done = run(bin_folder / "rankscope", "run", "--out", tmp_path, *flags, "--", *job, tmp_path)
    assert done.returncode == 0 and "1 file delivered" in done.stderr, done.stderr


def test_a_bare_install_runs_the_command_and_analyses_from_python(bare, tmp_path):
    done = run(bare / "rankscope", "run", "--out", tmp_path, "--", "sh", "-c", "exit 5")
    assert done.returncode == 5 and "rankscope[run]" in done.stderr

    script = "import rankscope, sys; found = rankscope.analyze(sys.argv[1]); print(found.verdict); found.to_pandas()"
    done = run(bare / "python", "-c", script, ROOT / "tests/release/stored/straggler/run")
    assert done.stdout.startswith("rank 1 ") and "rankscope[pandas]" in done.stderr
    assert installed(bare, "rankscope/py.typed")
