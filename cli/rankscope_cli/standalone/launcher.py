"""What one launcher knows of itself and of its job, from its command and its variables. No I/O."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import msgspec

from rankscope import durations
from rankscope.api.spec import Window
from rankscope.cluster import Json, launchers

_WAIT_SECONDS = 600.0  # beyond the delay
_LONGEST_WAIT_SECONDS = 720 * 3600.0


class Launcher(msgspec.Struct, rename="camel", frozen=True):
    name: str
    node: str
    index: int | None = None  # among the job's launchers
    launched_ranks: int | None = None
    launcher_levels: int = 0


def describe(command: Sequence[str], variables: Mapping[str, str], node: str, nonce: str) -> Launcher:
    line = " ".join(command)
    in_slurm_step = "SLURM_STEP_NUM_TASKS" in variables
    indexes = [
        _flag(line, "node[-_]rank"),
        variables.get("SLURM_PROCID") if in_slurm_step else None,
        variables.get("OMPI_COMM_WORLD_RANK"),
    ]
    return Launcher(
        name=f"{_as_name(node) or 'node'}-{nonce}",
        node=node,
        index=_first_number(indexes),
        launched_ranks=launchers.launched_ranks(line, variables.get("PET_NPROC_PER_NODE")),
        launcher_levels=launchers.launcher_levels(line),
    )


def expected_launchers(command: Sequence[str], variables: Mapping[str, str]) -> int | None:
    """SLURM_NTASKS would not do: a batch script has it too, and may start one launcher without srun."""
    told = [
        variables.get("SLURM_STEP_NUM_TASKS"),
        variables.get("OMPI_COMM_WORLD_SIZE"),
        _flag(" ".join(command), "nnodes"),  # of an elastic MIN:MAX, the least
    ]
    return max((number for text in told if (number := _first_number([text]))), default=None)


def job_name(command: Sequence[str]) -> str:
    script = next((word for word in command if word.endswith((".py", ".sh"))), command[0])
    return _as_name(PurePath(script).stem) or "job"


def spec_for(command: Sequence[str], fields: Json) -> Json:
    """A ProfileSession's spec. `fields` are those that the flags set."""
    target = {"workload": {"kind": "Job", "name": job_name(command)}} | fields.get("target", {})
    delay = fields.get("window", {}).get("delay", Window().delay)
    if "timeout" not in target and re.fullmatch(durations.PATTERN, delay):
        target["timeout"] = f"{min(durations.seconds(delay) + _WAIT_SECONDS, _LONGEST_WAIT_SECONDS):.0f}s"
    return fields | {"target": target}


def _as_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:50].strip("-")


def _flag(line: str, name: str) -> str | None:
    found = re.search(rf"--{name}[= ]+['\"]?(\d+)", line)
    return found[1] if found else None


def _first_number(texts: Sequence[str | None]) -> int | None:
    return next((int(text) for text in texts if text and re.fullmatch(r"[0-9]{1,6}", text)), None)
