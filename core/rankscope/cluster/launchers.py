"""What a command line says about the launcher in it. No I/O."""

import re
from collections.abc import Mapping

_PROCESSES_FLAG = re.compile(r"--nproc[-_]per[-_]node[= ]+['\"]?(\d{1,3})(?![\w$])")
_NODES_FLAG = re.compile(r"--(?:nnodes|num[-_]nodes|num[-_]machines)[= ]+['\"]?(?:\d+:)?\$?[({]?(\w+)")
_NODES_VARIABLES = ("PET_NNODES", "NNODES", "NUM_NODES", "LWS_GROUP_SIZE")


def launched_nodes(command: str, variables: Mapping[str, str | None]) -> int:
    """How many pods the job has at most. 1 if the command and its variables do not tell."""
    told = [variables.get(word, word) for word in (*_NODES_FLAG.findall(command), *_NODES_VARIABLES)]
    counts = (re.fullmatch(r"(?:\d+:)?([1-9]\d{0,5})", text or "", re.ASCII) for text in told)
    return next((int(count[1]) for count in counts if count), 1)


def launched_ranks(command: str, variable: str | None) -> int | None:
    """How many processes torchrun is told to start, if that is a plain number. `variable` is PET_NPROC_PER_NODE."""
    counts = set(_PROCESSES_FLAG.findall(command))
    # Kubeflow sets the variable whether or not the command is torchrun.
    if not counts and "--nproc" not in command and re.search(r"torchrun|torch\.distributed\.run", command):
        counts = set(re.findall(r"^\d{1,3}$", variable or ""))
    return int(counts.pop()) if len(counts) == 1 else None


def launcher_levels(command: str) -> int:
    """How many levels of processes that import torch stand above the ranks."""
    if re.search(r"torchrun|hyperpodrun|torch\.distributed\.(run|launch)|accelerate launch", command):
        return 1
    return 2 if re.search(r"(^|[\s/;&])deepspeed\s", command) else 0
