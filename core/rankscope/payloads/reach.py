"""Whether a command lets the probe reach its Python, and whether the probe can give it back its own PYTHONPATH."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from rankscope_probe.script_defaults import LocalFiles
from rankscope_probe.shell_reading import Files, Launch, is_python, launches
from rankscope_probe.shell_words import UNKNOWN

__all__ = ["Files", "LocalFiles", "Reach", "reach_of", "told_to_the_probe"]

_OURS = "/the-probe"
_MAX_CHARACTERS = 30_000  # Linux refuses to start a program with a variable of over 128 KiB
_SEPARATOR = "\x1f"
_STARTS_PYTHON = re.compile(r"torchrun|accelerate|deepspeed|ray|uv|mpirun|mpiexec|srun|.*\.py")
_STARTS_IT_ELSEWHERE = ("mpirun", "mpiexec", "ssh", "pdsh")  # where the probe cannot read this command
_ISOLATING_FLAG = re.compile(r"-[bBdiOPqRsuvx]*([IES])")


@dataclass(frozen=True)
class Reach:
    misses_a_python: bool = False  # Kineto's variable would harm that one
    cause: str | None = None  # why it misses the trainer, as a clause
    needs_its_own_path: bool = False  # the probe on PYTHONPATH would change what the job does


def reach_of(command: list[str], variables: dict[str, str], folder: str, files: Files) -> Reach:
    """`variables` are the job's own, before Rankscope adds any."""
    if not command or sum(map(len, command)) > _MAX_CHARACTERS:
        return Reach()
    path = ":".join(filter(None, (_OURS, variables.get("PYTHONPATH"))))
    try:
        actual = launches(command, variables | {"PYTHONPATH": path}, folder, files)
        meant = launches(command, variables, folder, files)
    except (OverflowError, RecursionError):
        return Reach()
    if actual.keys() != meant.keys() or any(_is_beyond_repair(actual[place], meant[place]) for place in actual):
        return Reach(True, "its command depends on an empty PYTHONPATH", needs_its_own_path=True)
    pythons = [launch for launch in actual.values() if _starts_python(launch)] or list(actual.values())
    causes = [_why_missed(launch) for launch in pythons]
    if not any(causes):
        return Reach()
    # Without `site`, Python obeys PYTHONPATH but does not run the probe, which would give it back the image's.
    return Reach(True, causes[-1], needs_its_own_path=_isolating_flag(pythons[-1]) == "S")


def told_to_the_probe(command: list[str], folder: str) -> str | None:
    """The value of COMMAND_VARIABLE. A script that ends in `exec` cannot be found among a process's ancestors."""
    value = _SEPARATOR.join([folder, *command])
    return None if is_python(command[0]) or len(value) > _MAX_CHARACTERS else value


def _is_beyond_repair(actual: Launch, meant: Launch) -> bool:
    lost = [entry for entry in meant.entries if entry not in actual.entries]
    is_out_of_reach = PurePath(actual.words[0]).name in _STARTS_IT_ELSEWHERE or _isolating_flag(actual) == "S"
    return any(UNKNOWN in entry or (entry and is_out_of_reach) for entry in lost)


def _starts_python(launch: Launch) -> bool:
    return any(map(is_python, launch.words)) or bool(_STARTS_PYTHON.fullmatch(PurePath(launch.words[0]).name))


def _why_missed(launch: Launch) -> str | None:
    if flag := _isolating_flag(launch):
        return f"its command runs python -{flag}"
    return None if _OURS in launch.entries else "its command replaces PYTHONPATH"


def _isolating_flag(launch: Launch) -> str | None:
    """Among the interpreter's own options, which end at the script, at -c and at -m."""
    words = iter(launch.words)
    for word in words:
        if is_python(word):
            break
    for word in words:
        if found := _ISOLATING_FLAG.match(word):
            return found[1]
        if not word.startswith("-") or re.match(r"-[bBdiOPqRsuvx]*[cm]", word):
            break
        if word in ("-W", "-X"):
            next(words, None)
    return None
