"""The released source, from Git's history, and what the releases stored."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE, OLDER_RELEASE = "1419ce0", "0674d3b"
ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("stored")
SOURCE_FOLDERS = ("core", "operator", "sidecar", "probe", "cli", "sandbox")


@functools.cache
def _folder(commit):
    folder = tempfile.TemporaryDirectory(prefix="rankscope-release-")
    os.chmod(folder.name, 0o755)  # the sandbox's pods read it as other users
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    assert archive.returncode == 0, f"The release, {commit}, is not in this clone. Run git fetch --unshallow."
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    return folder


def released(commit=RELEASE):
    return Path(_folder(commit).name)


def python_path(root):
    return os.pathsep.join(str(Path(root, name)) for name in SOURCE_FOLDERS)


def python_of(root, *args, stdin=None):
    """Runs Python with that tree's packages, and returns the JSON that it prints."""
    env = os.environ | {"PYTHONPATH": python_path(root)}
    done = subprocess.run([sys.executable, "-P", *args], env=env, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stored_json(path):
    return json.loads((STORED / path).read_text())


def stored_session(name):
    return stored_json(f"{name}/session.json")
