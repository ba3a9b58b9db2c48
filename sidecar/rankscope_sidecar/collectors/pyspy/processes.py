"""The Python processes that an ephemeral container can see, and which of them are ranks."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rankscope import names
from rankscope.records.protocol import Trainer

_NOT_RANKS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|/(accelerate|deepspeed) |deepspeed\.launcher|resource_tracker"
    r"|multiprocessing\.forkserver|compile_worker|rankscope[-_]sidecar"
)


@dataclass(frozen=True)
class PythonProcess:
    pid: int
    parent: int
    name: str
    command: str
    environment: dict[str, str]
    has_a_framework: bool = False  # it has loaded torch or JAX
    is_in_wait: bool = False  # for a child's end, by the kernel
    known: Trainer | None = None  # by its probe
    ancestors: tuple[int, ...] = ()

    def number(self, *variables: str) -> int | None:
        texts = (self.environment.get(variable, "") for variable in variables)
        return next((int(text) for text in texts if re.fullmatch(r"[0-9]{1,7}", text)), None)

    @property
    def rank(self) -> int | None:
        return self.known.rank if self.known else self.environment_rank

    @property
    def environment_rank(self) -> int | None:
        return self.number("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")

    @property
    def world_size(self) -> int | None:
        return self.number("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")


def _environment(pid: int) -> dict[str, str]:
    pairs = (item.partition("=") for item in Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0"))
    return {name: value for name, _, value in pairs}


def status_field(pid: int, field: str) -> int | None:
    with suppress(OSError):
        if found := re.search(
            rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(errors="replace"), re.MULTILINE
        ):
            return int(found[1])
    return None


def _ancestors(pid: int) -> Iterator[int]:
    while pid := status_field(pid, "PPid") or 0:
        yield pid


def _is_in_wait(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/wchan").read_text() == "do_wait"
    return False


def python_processes(known: Sequence[Trainer] = ()) -> Iterator[PythonProcess]:
    # Under hostPID the whole node is in sight, and only this pod's processes have its name. The same goes for the
    # processes of one `rankscope run`.
    marker = names.LAUNCHER_VARIABLE if names.LAUNCHER_VARIABLE in os.environ else "HOSTNAME"
    ours, whole_view_is_ours = os.environ.get(marker), False
    with suppress(OSError):
        whole_view_is_ours = _environment(1).get(marker) == ours
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):
            folder, environment = Path(f"/proc/{pid}"), _environment(pid)
            if not whole_view_is_ours and environment.get(marker) != ours:
                continue
            maps = (folder / "maps").read_bytes()
            if "python" in (folder / "exe").readlink().name or b"libpython" in maps:
                command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
                name = (folder / "comm").read_text(errors="replace").strip()
                parent, has_a_framework = status_field(pid, "PPid") or 0, b"libtorch" in maps or b"/jaxlib/" in maps
                own = next((trainer for trainer in known if trainer.pid == pid), None)
                facts = has_a_framework, _is_in_wait(pid), own, tuple(_ancestors(pid))
                yield PythonProcess(pid, parent, name, command, environment, *facts)


def ranks_among(processes: list[PythonProcess]) -> list[PythonProcess]:
    """Not launchers, and not the workers that a rank starts, which inherit its variables."""
    kept = {
        item.pid: item for item in processes if not _NOT_RANKS.search(item.command) and item.name != "pt_data_worker"
    }

    def variables(process: PythonProcess) -> tuple[int | None, int | None]:
        return process.environment_rank, process.number("LOCAL_RANK")

    def is_worker(process: PythonProcess) -> bool:
        parent = kept.get(process.parent)
        if parent is None or process.known or variables(parent) != variables(process):
            return False
        return parent.number("LOCAL_RANK") is not None or (parent.command == process.command and not parent.is_in_wait)

    found = [process for process in kept.values() if not is_worker(process)]
    has_variables = any(process.environment_rank is not None for process in found)
    return [process for process in found if process.rank is not None or not has_variables]


def is_a_launcher(process: PythonProcess, others: Sequence[PythonProcess], only_waits: bool) -> bool:
    """It has started processes that may train, and cannot train itself, or `only_waits` for a child's end."""
    trainers = (other for other in others if other.has_a_framework)
    has_started_one = any(process.pid in other.ancestors for other in trainers)
    return has_started_one and not process.known and (only_waits or not process.has_a_framework)
