"""Whatever a script does with an empty PYTHONPATH, the job's path is what a real shell gives it without Rankscope."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bench.local import Site
from rankscope.payloads.reach import Files, reach_of
from rankscope_cli.standalone import environment
from tests.probe import pythons

JOB = """import json, sys
print(json.dumps([sys.path, "_rankscope_probe" in sys.modules]))
"""
POSIX = [
    "export PYTHONPATH=${PYTHONPATH:-/app}",
    'export PYTHONPATH="${PYTHONPATH-/app:/with space}"',
    'export "PYTHONPATH=/first:${PYTHONPATH:-$1}:/last"',
    ': "${PYTHONPATH:=$PWD/src}"; export PYTHONPATH',
    "PYTHONPATH=${PYTHONPATH:-/never-exported}",
    "set -a; PYTHONPATH=${PYTHONPATH:-~/lib}",
    'if [ -z "$PYTHONPATH" ]; then export PYTHONPATH=$(pwd); else export PYTHONPATH=$PYTHONPATH:/other; fi',
    '[ -n "${PYTHONPATH}" ] || export PYTHONPATH=`pwd`/src',
    'test "x$PYTHONPATH" = x && export PYTHONPATH=/app',
    'if [ -z "${PYTHONPATH+x}" ]\nthen\n  # it\'s unset\n  export PYTHONPATH=/app\nfi',
    'case "$PYTHONPATH" in "") export PYTHONPATH=/app ;; *) ;; esac',
    "export PYTHONPATH=$PYTHONPATH:/app",
    "export PYTHONPATH=/app${PYTHONPATH:+:$PYTHONPATH}",
    'ROOT=$(cd "$(dirname "$0")/.." && pwd); cd src; export PYTHONPATH=${PYTHONPATH:-$ROOT:$PWD}',
    "export PYTHONPATH=${PYTHONPATH:-/opt/${1##*/}}",
    "setup() { export PYTHONPATH=${PYTHONPATH:-${APP:-$1}}; }\nsetup /given 2>/dev/null",
    "cat >/dev/null <<END\nexport PYTHONPATH=${PYTHONPATH:-/no} it's\nEND\n. ./settings",
    "if [ -d /absent ]; then R=/a; elif [ -d src ]; then R=/b; fi; export PYTHONPATH=${PYTHONPATH:-$R}",
    "cd src; export PYTHONPATH=${PYTHONPATH:-$(git rev-parse --show-toplevel)}",
    "for n in 1 2; do echo $n >&2; done; # export PYTHONPATH=${PYTHONPATH:-/no}",
]
BASH = [
    'if [[ -z $PYTHONPATH && ! -v NOTHING ]]; then declare -x PYTHONPATH="$(realpath "${BASH_SOURCE[0]:-.}")"; fi',
    'function setup {\n local a=(1 2)\n export PYTHONPATH+=":/app"\n}\n(( 1 > 2 )) || setup',
]


@pytest.fixture
def compare(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "job").mkdir()
    (tmp_path / "job/train.py").write_text(JOB)
    (tmp_path / "settings").write_text("export PYTHONPATH=${PYTHONPATH:-/sourced}\n")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    scratch = environment.make_scratch()

    def run(command, variables):
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        return json.loads(done.stdout)

    def compare(*command, **changed):
        """Returns whether the probe loaded."""
        shutil.rmtree(scratch / environment.SOCKETS, ignore_errors=True)
        prepared = environment.prepare(list(command), {"torch": {}}, scratch, "launcher", tmp_path, watch=True)
        assert "KINETO_USE_DAEMON" not in prepared.variables
        path, has_probe = run(command, {name: value for name, value in (prepared.variables | changed).items() if value})
        assert path == run(command, os.environ)[0]
        return has_probe

    yield compare
    environment.remove_scratch(scratch)


def script(path, shell, text):
    path.write_text(f"#!/usr/bin/env {shell}\nset -e\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(("shell", "text"), [*(("sh", text) for text in POSIX), *(("bash", text) for text in BASH)])
def test_the_path_is_the_job_s_own_and_the_probe_loads(compare, tmp_path, shell, text):
    train = f"{sys.executable} {tmp_path}/job/train.py"
    assert compare(script(tmp_path / "start", shell, f"{text}\nexec {train}"), "/argument")
    # Nothing tells the probe this command, as when a user starts it in a running pod.
    assert compare(shell, script(tmp_path / "stay.sh", shell, f"{text}\n{train}\ntrue"), "/a", RANKSCOPE_COMMAND=None)
    assert compare(shell, "-ec", f"{text}\nexec {train}", "name", "/argument")


def test_scripts_that_start_each_other_and_the_children_of_a_launcher(compare, tmp_path):
    inner = script(tmp_path / "inner.sh", "bash", 'export PYTHONPATH=${PYTHONPATH:-/app}; shift; exec "$@"')
    launcher = "import subprocess, sys; subprocess.run([sys.executable, 'job/train.py'])"
    assert compare(
        "timeout", "60", "env", "A=1", "sh", "-c", 'exec "$@"', "-", inner, "x", sys.executable, "-c", launcher
    )


def test_each_python_of_a_script_has_the_path_of_its_own_line(compare):
    lines = [f"PYTHONPATH=${{PYTHONPATH:-/{name}}} {sys.executable} job/train.py {name}" for name in ("one", "two")]
    assert compare("sh", "-c", f"{lines[0]}; {lines[1]} >/dev/null")
    assert compare("sh", "-c", f"{lines[0]} >/dev/null; {lines[1]}")


def test_an_image_s_entrypoint_is_found_by_its_name(compare, tmp_path):
    entrypoint = script(tmp_path / "docker-entrypoint.sh", "sh", 'export PYTHONPATH=${PYTHONPATH:-/app}; exec "$@"')
    assert compare(entrypoint, sys.executable, "job/train.py", RANKSCOPE_COMMAND="\x1f")


def test_a_script_that_cannot_be_found_keeps_its_working_directory(tmp_path):
    (tmp_path / "mine.py").touch()
    with Site(with_sidecar=False) as site:
        variables = {"PYTHONPATH": f"{site.folder}/probe:{site.folder}/probe/image"}
        line = f"export PYTHONPATH=$PYTHONPATH:/app; exec {sys.executable} -Pc 'import mine'"
        subprocess.run(["/bin/sh", "-c", line], env=variables, cwd=tmp_path, check=True)


def test_python_3_7_gets_the_default_too(compare):
    assert compare("sh", "-c", f"export PYTHONPATH=${{PYTHONPATH:-/app}}; exec {pythons.python('3.7')} job/train.py")


@pytest.mark.parametrize(
    "text",
    [
        "export PYTHONPATH=${PYTHONPATH:-/$(uname; echo once >>ran)}",
        'if [ -z "$PYTHONPATH" ]; then touch ran; echo once >>ran; fi',
    ],
)
def test_where_reading_cannot_tell_the_probe_stays_out_and_runs_nothing(compare, tmp_path, text):
    assert not compare("sh", "-c", f"{text}; exec {sys.executable} job/train.py")
    assert (tmp_path / "ran").read_text() == "once\n" * 2  # by the two real shells


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("PYTHONPATH=/app python t.py", "replaces PYTHONPATH"),
        ("pip install x && export PYTHONPATH=. && torchrun t.py; touch done", "replaces PYTHONPATH"),
        ("unset PYTHONPATH; exec ./train", "replaces PYTHONPATH"),
        ("env -i python t.py", "replaces PYTHONPATH"),
        ("env -u PYTHONPATH bash -c 'python t.py'", "replaces PYTHONPATH"),
        ("sudo -E python t.py", "replaces PYTHONPATH"),
        ("python3.11 -X dev -uI t.py", "runs python -I"),
        ("torchrun --no-python /opt/bin/python -E t.py", "runs python -E"),
        ("export PYTHONPATH=${PYTHONPATH:-/app}; mpirun -x PYTHONPATH python t.py", "depends on an empty PYTHONPATH"),
        ("PYTHONPATH=/app:$PYTHONPATH python t.py -I", None),
        ("PYTHONPATH=/tools python prepare.py; python -m train -E", None),
        ("echo 'PYTHONPATH=/app python -I' # PYTHONPATH=/app\npython -Wignore::ImportWarning t.py", None),
        pytest.param("A=x;" + "A=$A$A;" * 100, None, id="a variable that doubles"),
        pytest.param("set -- a;" + 'set -- "$@" "$@";' * 100, None, id="arguments that double"),
        ("f() { f; }; f; python t.py", None),
        ("if ( { case 'unclosed ${ $( <<", None),
    ],
)
def test_what_a_command_shows(line, cause):
    assert reach_of(["bash", "-c", line], {}, "/", Files()).cause == (cause and f"its command {cause}")


@pytest.mark.parametrize(
    "text",
    [
        "export PYTHONPATH ?= /app/lib",
        "ROOT := $(shell pwd)\nPYTHONPATH ?= $(ROOT)/src:${CURDIR}\nexport PYTHONPATH",
        "PYTHONPATH ?= /never-exported",
    ],
)
def test_a_makefile_s_default(compare, tmp_path, text):
    (tmp_path / "Makefile").write_text(f"{text}\ntrain:\n\t@{sys.executable} job/train.py\n")
    assert compare("make", "--no-print-directory", "train")


def test_a_python_launcher_s_default(compare):
    launcher = (
        "import os, subprocess, sys\n"
        "os.environ.setdefault('PYTHONPATH', '/lib/first'); os.environ.setdefault('PYTHONPATH', '/lib/second')\n"
        "subprocess.run([sys.executable, 'job/train.py'], env=os.environ.copy())"
    )
    assert compare(sys.executable, "-c", launcher)
