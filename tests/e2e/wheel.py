"""Builds the wheel once for all tests, and installs it into new virtual environments."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    """Run a command that sees neither the checkout's Python path nor an operator's settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "RANKSCOPE_SETTINGS"))}
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd="/", timeout=600, **options)


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_context(source: Path) -> Path:
    """Copies what .dockerignore lets into an image's build."""
    source.mkdir(parents=True)
    for name in [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source / name)
    return source


@functools.cache
def _build(folder: Path) -> Path:
    # From only an image's build context, and by way of the sdist, so both are proved whole.
    source = copy_context(folder / "source")
    succeed(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    [wheel] = folder.glob("*.whl")
    return wheel


def built_wheel(tmp_path_factory) -> Path:
    return _build(tmp_path_factory.getbasetemp() / "wheel")


def install(tmp_path_factory, extra="", *pip_options) -> Path:
    """The bin folder of a new environment that holds the wheel with that extra, and not even pip."""
    # One level down, since pytest makes its folders private and the sandbox runs pods as other users.
    folder = tmp_path_factory.mktemp("venv") / "venv"
    venv.create(folder, symlinks=True)
    requirement = f"{built_wheel(tmp_path_factory)}[{extra}]".removesuffix("[]")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    succeed(*pip, "install", "--no-compile", *pip_options, requirement)
    return folder / "bin"


def stages(image) -> list[tuple[str, ...]]:
    """The pip commands of each stage of the image's Dockerfile."""
    text = (ROOT / "images" / image / "Dockerfile").read_text().replace("\\\n", "")
    return [tuple(re.findall(r" pip (.*?) *(?:&&|$)", stage, re.MULTILINE)) for stage in text.split("\nFROM ")[1:]]


_downloaded: set[str] = set()


def download(lock: str, base: Path) -> list[str]:
    """Fetches a lock's wheels, and returns the options that make pip install from them."""
    # Each pin is fetched once for all locks, since pip spends most of its time reading the index's pages.
    pins = set((ROOT / lock).read_text().replace("\\\n", "").splitlines()) - _downloaded
    folder = base / "downloads"
    folder.mkdir(exist_ok=True)
    (folder / "pins.txt").write_text("\n".join(sorted(pins)))
    options = ["--no-deps", "--only-binary", ":all:", "--dest", folder]
    succeed(sys.executable, "-m", "pip", "download", *options, "-r", folder / "pins.txt")
    _downloaded.update(pins)
    return ["--no-index", "--find-links", str(folder)]


def _run_stage(commands: tuple[str, ...], environment: Path, mounts: Path) -> Path:
    venv.create(environment, symlinks=True)
    pip = shlex.join([sys.executable, "-m", "pip", "--python", str(environment / "bin/python")])
    for command in commands:
        if command.startswith("uninstall"):  # A new environment has nothing to remove.
            continue
        if lock := re.search(r" -r /src/(\S+)", command):
            command += f" {shlex.join(download(lock[1], mounts.parent))}"
        if command.startswith("install"):
            command += " --no-compile"
        command = re.sub(r" (?=/src\b|/wheels\b)", f" {shlex.quote(str(mounts))}", command)
        succeed("sh", "-c", f"{pip} {command}")
    return environment / "bin"


@functools.cache
def _wheel_stage(commands: tuple[str, ...], base: Path) -> Path:
    mounts = Path(tempfile.mkdtemp(prefix="image", dir=base))
    copy_context(mounts / "src")
    _run_stage(commands, mounts / "venv", mounts)
    return mounts


def wheel_stage(tmp_path_factory, image) -> Path:
    """Runs the Dockerfile's first stage. The folder holds its `src`, its `venv` and the `wheels` that it built."""
    return _wheel_stage(stages(image)[0], tmp_path_factory.getbasetemp())


def install_as_image(tmp_path_factory, image) -> Path:
    """The bin folder of a new environment, filled by the pip commands of the image's Dockerfile."""
    return _run_stage(stages(image)[1], tmp_path_factory.mktemp(image), wheel_stage(tmp_path_factory, image))
