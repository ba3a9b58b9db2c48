"""The real Nsight Systems. It reads every process that it can see, so it runs in a PID namespace of its own."""

import shlex
import shutil
import subprocess

from rankscope_sandbox.tools import ensure_packages

PACKAGE = "nsight-compute >=2026.1,<2026.2"  # 370 MB, with Nsight Systems inside
_RANGES = """#include <nvtx3/nvToolsExt.h>
void push(const char *name) { nvtxRangePushA(name); }
void pop(void) { nvtxRangePop(); }
"""


def installed():
    """The folder that holds nsys."""
    return next(ensure_packages([PACKAGE]).parent.glob("nsight-compute-*/host/target-linux-x64"))


def build_ranges(folder):
    """A library with `push` and `pop`, since a torch for CPUs has no NVTX."""
    build = [
        "cc",
        "-shared",
        "-fPIC",
        f"-I{installed()}/nvtx/include",
        "-x",
        "c",
        "-",
        "-o",
        folder / "ranges.so",
        "-ldl",
    ]
    subprocess.run(build, input=_RANGES, text=True, check=True)
    return folder / "ranges.so"


def alone(folder):
    """Writes a program named nsys that runs the real one with no other process in sight, and a clean environment."""
    words = [shutil.which("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc", shutil.which("env"), "-i"]
    words += [f"HOME={folder}", f"TMPDIR={folder}", "PATH=/usr/bin:/bin", installed() / "nsys"]
    (folder / "nsys").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    (folder / "nsys").chmod(0o755)
    return folder / "nsys"
