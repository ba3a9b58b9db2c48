"""What a command line says about the launcher in it. No I/O."""

import re

_PROCESSES_FLAG = re.compile(r"--nproc[-_]per[-_]node[= ]+['\"]?(\d{1,3})(?![\w$])")


def launched_ranks(command: str, variable: str | None) -> int | None:
    """How many processes torchrun is told to start, if that is a plain number. `variable` is PET_NPROC_PER_NODE."""
    counts = set(_PROCESSES_FLAG.findall(command))
    # Kubeflow sets the variable whether or not the command is torchrun.
    if not counts and "--nproc" not in command and re.search(r"torchrun|torch\.distributed\.run", command):
        counts = set(re.findall(r"^\d{1,3}$", variable or ""))
    return int(counts.pop()) if len(counts) == 1 else None


def launcher_levels(command: str) -> int:
    """How many levels of processes that import torch stand above the ranks."""
    if re.search(r"torchrun|torch\.distributed\.(run|launch)|accelerate launch", command):
        return 1
    return 2 if re.search(r"(^|[\s/;&])deepspeed\s", command) else 0
