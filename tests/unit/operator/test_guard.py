"""The guard as Python meets it at start-up. What it does for torch is in the end-to-end tests."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rankscope import _payloads

SOURCE = Path(_payloads.__file__).with_name("sitecustomize.py")


@pytest.fixture
def python(tmp_path):
    for folder in ("guard", "image", "shared"):
        (tmp_path / folder).mkdir()
    shutil.copy(SOURCE, tmp_path / "guard")

    def run(code, folder=tmp_path / "shared", **env):
        env |= {"PYTHONPATH": f"{tmp_path}/guard:{tmp_path}/image", "KINETO_IPC_SOCKET_DIR": str(folder)}
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        return done.returncode, done.stdout.strip(), done.stderr

    return run


def test_it_is_python_3_6():
    assert ast.parse(SOURCE.read_text(), feature_version=(3, 6)).body


def test_it_leaves_no_trace_of_itself(python, tmp_path):
    code = "import sys; print('torch' in sys.modules, any('guard' in p[-5:] for p in sys.path)); sys.exit(3)"
    assert python(code, RANK="1") == (3, "False False", "")
    assert list((tmp_path / "shared").iterdir()) == []


def test_the_image_s_own_sitecustomize_runs_and_is_the_one_that_is_imported(python, tmp_path):
    (tmp_path / "image/sitecustomize.py").write_text("print('theirs'); VALUE = 7")
    assert python("import sitecustomize; print(sitecustomize.VALUE)") == (0, "theirs\n7", "")


def test_an_error_in_the_image_s_own_shows_as_it_would_have(python, tmp_path):
    (tmp_path / "image/sitecustomize.py").write_text("import absent_module")
    code, output, errors = python("print('ran')")
    assert (code, output, "absent_module" in errors) == (0, "ran", True)


def test_it_notes_the_rank(python):
    code = "import os; print(open(f\"{os.environ['KINETO_IPC_SOCKET_DIR']}/rank_{os.getpid()}\").read())"
    assert python(code, RANK="5", WORLD_SIZE="8") == (0, "5 8", "")


def test_no_failure_of_its_own_changes_the_exit_code(python):
    code, _, errors = python("import sys; sys.modules['torch'] = sys", folder="/absent", RANK="0")
    assert (code, "exit guard failed" in errors, "Traceback" in errors) == (0, True, False)
