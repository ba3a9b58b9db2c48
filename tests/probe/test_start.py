"""The probe as each Python meets it at its start."""

import os
import platform
import subprocess
import sys

import pytest
import unicorn

from bench.local import Site
from rankscope.payloads import kineto_variables, note_env
from tests.probe import pythons
from tests.probe.steering import Trainer


@pytest.fixture
def pod():
    with Site(with_sidecar=False) as site:
        (site.root / "image").mkdir()
        root = site.folder / "probe"

        def run(code, python=sys.executable, image=None, **variables):
            image = {"PYTHONPATH": f"{site.root}/image", **(image or {})}
            subprocess.run([root / "note-env", root / "image-env"], env=image, check=True)
            variables = site.variables() | {"PYTHONPATH": f"{root}:{root}/image"} | variables
            done = subprocess.run([python, "-c", code], env=variables, capture_output=True, text=True)
            return done.returncode, done.stdout.strip(), done.stderr

        site.run = run
        yield site


@pytest.mark.parametrize("version", pythons.TORCH)
def test_every_python_gets_the_image_s_path_and_sitecustomize_and_prints_nothing(pod, version):
    (pod.root / "image/sitecustomize.py").write_text("VALUE = 7")
    code = """
import os, subprocess, sys, sitecustomize
print(sitecustomize.VALUE); print([p for p in sys.path if "probe" in p]); print("KINETO_USE_DAEMON" in os.environ)
print(subprocess.call([sys.executable, "-c", "import sitecustomize, sys; sys.exit(sitecustomize.VALUE)"]))
if sys.version_info >= (3, 8):
    __import__("runpy").run_path(os.environ["PYTHONPATH"].split(":")[0] + "/sitecustomize.py")["load"]("attach")
print([name[:4] for name in os.listdir(os.environ["KINETO_IPC_SOCKET_DIR"]) if name != "probe"])
sys.exit(3)
"""
    is_old, notes = version in ("2.7", "3.7"), ["rank"] if version == "3.7" else []
    assert pod.run(code, pythons.python(version)) == (3, f"7\n[]\n{is_old}\n7\n{notes}", "")


@pytest.mark.parametrize(
    ("version", "torch"),
    [
        pytest.param(version, torch, marks=() if version in ("3.8", "3.14") else pytest.mark.long)
        for version, torch in pythons.TORCH.items()
        if torch
    ],
)
def test_each_python_and_torch_is_captured_forks_and_exits(site, version, torch):
    trainer = Trainer(site, python=pythons.python(version))
    captured = site.capture(steps=4)
    assert len(captured.evidence[0]["steps"]) == 5
    if version == "3.8":  # conda-forge has no torch with Kineto for it
        assert "built without Kineto" in captured.told
    else:
        assert (captured.outcomes, len(captured.summaries[0].steps)) == ([], 4)
        assert captured.methods == {"torch.profiler" if torch in ("2.4", "2.6") else "daemon"}
    assert trainer.do("fork(lambda: 3)") == "child 3"
    site.await_recording(site.begin(duration="20s"))
    trainer.tell("sys.exit(7)")
    assert (trainer.job.wait(), trainer.job.stderr) == (7, "")


def test_the_path_is_in_the_order_that_it_would_have_had(pod):
    root, code = pod.folder / "probe", "import sys; print(sys.path[1:5])"
    expected = str(["/before", "/a", "/b", "/after"])
    for placeholder in (f"{root}/image", "$(PYTHONPATH)"):
        path = f"/before:{root}:{placeholder}:/after"
        assert pod.run(code, image={"PYTHONPATH": "/a:/b"}, PYTHONPATH=path) == (0, expected, "")
    assert "/a" not in pod.run(code, image={"PYTHONPATH": "/a"}, PYTHONPATH=f"{root}:/from/env-from")[1]


def test_an_error_in_the_image_s_own_shows_as_it_would_have(pod):
    (pod.root / "image/sitecustomize.py").write_text("import absent_module")
    code, output, errors = pod.run("print('ran')")
    assert (code, output, "absent_module" in errors) == (0, "ran", True)


def test_a_value_of_the_user_s_is_left_alone(pod):
    code = "import os; print(os.environ.get('KINETO_USE_DAEMON'))"
    assert pod.run(code)[1] == "None"
    assert pod.run(code, RANKSCOPE_KINETO_VARIABLES="KINETO_CONFIG")[1] == "1"
    assert pod.run(code, KINETO_USE_DAEMON="by a script")[1] == "by a script"
    assert pod.run(code, image={"KINETO_USE_DAEMON": "1"})[1] == "1"
    child = f"import os, sys; os.environ['KINETO_USE_DAEMON'] = '1'; os.execl(sys.executable, 'python', '-c', {code!r})"
    assert pod.run(child)[1] == "1"


def test_what_env_from_gave_is_put_back(pod):
    code = "import os; print([os.environ[name] for name in sorted(os.environ) if name.endswith('_CONFIG')])"
    assert pod.run(code, RANKSCOPE_GIVEN_KINETO_CONFIG="/mine")[1] == "['/mine']"
    assert "kineto.conf" in pod.run(code, RANKSCOPE_GIVEN_KINETO_CONFIG="$(KINETO_CONFIG)")[1]


@pytest.mark.parametrize("version", ["3.7", "3.14"])
def test_with_the_label_alone_only_an_old_python_that_imports_torch_gets_kineto_s_variable(site, version):
    (site.root / "torch.py").write_text("import os; print('KINETO_USE_DAEMON' in os.environ); os._exit(0)")
    variables = kineto_variables(str(site.folder), "", for_any_python=False) | {"PYTHONPATH": f"{site.folder}/probe"}
    command = [pythons.python(version), "-uc", "import os; print('KINETO_USE_DAEMON' in os.environ); import torch"]
    done = subprocess.run(command, env=variables, cwd=site.root, capture_output=True, text=True)
    assert done.stdout.split() == ["False", str(version == "3.7")]


def test_pythonpath_alone_is_enough(site):
    Trainer(site, prepared=False, PYTHONPATH=f"{site.folder}/probe")
    assert site.capture(steps=2).methods == {"daemon"}


def test_note_env_keeps_no_secret_and_never_fails(tmp_path):
    (program := tmp_path / "note-env").write_bytes(note_env.program(platform.machine()))
    program.chmod(0o755)
    (noted := tmp_path / "noted").write_text("what an earlier start left, and more of it")
    subprocess.run([program, noted], env={"A": "", "PYTHONPATH": "/é", "TOKEN": "x", "KINETO_X": "1"}, check=True)
    assert os.fsdecode(noted.read_bytes()) == "PYTHONPATH=/é\0KINETO_X=1\0"
    for target in ("/absent/file", "/dev/full"):
        subprocess.run([program, target], env={"PYTHONPATH": "/a"}, check=True)


def test_note_env_for_arm_makes_the_same_system_calls():
    cpu, registers = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM), unicorn.arm64_const
    program, texts = (
        note_env.program("aarch64"),
        [b"note-env", b"/file", None, b"A=", b"PYTHONPATH=/a", b"KINETO=", None],
    )
    cpu.mem_map(0x400000, 0x10000)
    cpu.mem_write(0x400000, program)
    stack, strings = 0x408000, 0x409000
    words = [2, *(strings + 64 * at if text else 0 for at, text in enumerate(texts))]
    cpu.mem_write(stack, b"".join(word.to_bytes(8, "little") for word in words))
    cpu.mem_write(strings, b"".join((text or b"").ljust(64, b"\0") for text in texts))
    cpu.reg_write(registers.UC_ARM64_REG_SP, stack)
    calls = []

    def system_call(*_):
        number, first, pointer, third = (cpu.reg_read(getattr(registers, f"UC_ARM64_REG_X{at}")) for at in (8, 0, 1, 2))
        name = {56: "openat", 64: "write", 93: "exit"}[number]
        calls.append((name, first % 256, pointer and bytes(cpu.mem_read(pointer, third if name == "write" else 5))))
        cpu.reg_write(registers.UC_ARM64_REG_X0, 3)

    cpu.hook_add(unicorn.UC_HOOK_INTR, system_call)
    cpu.emu_start(int.from_bytes(program[24:32], "little"), 0x400000 + len(program))
    assert calls == [
        ("openat", -100 % 256, b"/file"),
        ("write", 3, b"PYTHONPATH=/a\0"),
        ("write", 3, b"KINETO=\0"),
        ("exit", 0, 0),
    ]
