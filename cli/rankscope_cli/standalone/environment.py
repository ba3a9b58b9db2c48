"""Prepare the command for its collectors, as the webhook prepares a pod."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankscope import names, payloads
from rankscope.errors import UserError
from rankscope.payloads import probe, reach

CONTAINER = "trainer"  # what the files are named after, in place of a pod's container

SOCKETS = "c0"
# Kineto copies its socket's folder into a field of fixed size, unchecked. Its requests cannot hold # or =.
_USABLE_TEMPORARY_FOLDER = re.compile(r"[\w/.-]{1,30}", re.ASCII)


def make_scratch() -> Path:
    """A private folder on this node, for sockets and for traces on their way to --out."""
    scratch = Path(tempfile.mkdtemp(prefix="rankscope-"))
    if _USABLE_TEMPORARY_FOLDER.fullmatch(str(scratch.parent)):
        return scratch
    (link := Path("/tmp", scratch.name)).symlink_to(scratch)
    return link


def remove_scratch(scratch: Path) -> bool:
    """Unless it holds a trace that could not be delivered."""
    if any(path.stat().st_size for path in (scratch / SOCKETS).glob("rankscope-*.json")):
        return False
    shutil.rmtree(scratch.resolve(), ignore_errors=True)
    if scratch.is_symlink():
        scratch.unlink(missing_ok=True)
    return True


@dataclass
class Prepared:
    command: list[str]
    variables: dict[str, str]  # all of the command's
    agent_variables: dict[str, str] = field(default_factory=dict)  # what the agents get beside this process's own
    unwatched: str | None = None  # why the probe will not load, as a clause


def prepare(
    command: list[str],
    collectors: Mapping[str, Mapping[str, Any]],
    scratch: Path,
    launcher: str,
    output: Path,
    watch: bool = False,
) -> Prepared:
    """Raises UserError where the job has a profiling setup of its own, and OSError."""
    prepared, folder = Prepared(command, dict(os.environ)), scratch / SOCKETS
    folder.mkdir()
    shared = f"{CONTAINER}={folder}"
    # The probe tells py-spy's diagnosis a long step from a hang, and it starts JAX's profiler.
    has_own = any(name in os.environ for name in payloads.OWN_DAEMON_VARIABLES)
    if "torch" in collectors or (collectors.keys() <= {"pyspy", "xla"} and not has_own):
        _refuse_own(*payloads.OWN_DAEMON_VARIABLES)
        _for_torch(prepared, folder, watch)
        prepared.agent_variables[names.FOLDERS_VARIABLE] = shared
    if (nsys := collectors.get("nsys")) is not None:
        (wrapper := scratch / "nsys.sh").write_text(payloads.NSYS_WRAPPER)
        trace = ",".join(nsys.get("trace", ())) or payloads.NSYS_DEFAULT_TRACE
        memory = bool(nsys.get("cudaMemoryUsage"))
        prepared.command = payloads.under_nsys(command, str(wrapper), str(folder), trace, memory)
        prepared.agent_variables[names.NSYS_FOLDERS_VARIABLE] = shared
    if "ascend" in collectors:
        _refuse_own(payloads.ASCEND_VARIABLE)
        prepared.variables[payloads.ASCEND_VARIABLE] = str(folder)
        prepared.agent_variables[names.ASCEND_FOLDERS_VARIABLE] = shared
    if "files" in collectors or "xla" in collectors:
        output = Path(prepared.variables.setdefault(names.OUTPUT_DIR_VARIABLE, str(output))).absolute()
        output.mkdir(parents=True, exist_ok=True)
        (link := scratch / "output").symlink_to(output)  # the agent's list of folders cannot hold a space
        prepared.agent_variables[names.OUTPUT_FOLDERS_VARIABLE] = f"{CONTAINER}={link}"
    if "pyspy" in collectors:
        prepared.variables[names.LAUNCHER_VARIABLE] = prepared.agent_variables[names.LAUNCHER_VARIABLE] = launcher
        prepared.agent_variables[names.TARGET_VARIABLE] = CONTAINER
        prepared.agent_variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return prepared


def _refuse_own(*variables: str) -> None:
    if theirs := [name for name in variables if name in os.environ]:
        raise UserError(f"{theirs[0]} is set, so the job has a profiling setup of its own. Unset it.")


def _for_torch(prepared: Prepared, folder: Path, watch: bool) -> None:
    """Someone who asks for a capture gets one even of a Python that the probe misses. A watch takes no such risk."""
    probe.install(folder, for_any_user=False)
    root, variables, here = folder / payloads.PROBE, prepared.variables, os.getcwd()
    found = reach.reach_of(prepared.command, variables, here, reach.LocalFiles())
    for_any_python = not watch and not found.misses_a_python
    wanted = payloads.kineto_variables(str(folder), str(root / "kineto.conf"), for_any_python)
    ours = {name: value for name, value in wanted.items() if name not in variables}
    variables |= ours | {payloads.OUR_VARIABLES: " ".join(ours)}
    prepared.unwatched = found.cause
    if not found.needs_its_own_path:
        if not variables.get("PYTHONPATH") and (told := reach.told_to_the_probe(prepared.command, here)):
            variables[payloads.COMMAND_VARIABLE] = told
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (str(root), variables.get("PYTHONPATH"))))
