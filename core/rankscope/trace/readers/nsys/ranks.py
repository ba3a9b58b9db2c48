"""Which rank each process of an export is. A report that was made around a launcher holds all ranks of its node."""

import re
from collections.abc import Sequence

from rankscope.trace.readers.nsys.tables import Tables, process_of

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_VARIABLE = re.compile(r'(?:^|\0)([A-Z_]+)="?(\d{1,7})"?(?=\0|$)')
_NODE = re.compile(r"--(?:node|machine)[-_]rank[= ](\d{1,7})\b")
_ALONE = re.compile(r"--standalone\b|--nnodes[= ]1(?![\d:])")


def _numbers(environment: str) -> dict[str, int]:
    return {name: int(value) for name, value in _VARIABLE.findall(environment)}


def _first(variables: dict[str, int], names: Sequence[str]) -> int | None:
    return next((variables[name] for name in names if name in variables), None)


def of(export: Tables, processes: Sequence[int]) -> tuple[list[int | None], int | None]:
    """The ranks of the processes, which are in the order of their devices, and the size of their world."""
    by_mpi = dict(export.rows("MPI_RANKS", f"{process_of('globalTid')}, CAST(rank AS INTEGER)", "rank >= 0"))
    if all(process in by_mpi for process in processes):
        return [by_mpi[process] for process in processes], None
    # Unless it is told not to, nsys keeps the environment of each process, though not which process has which.
    kept = export.rows("StringIds", "CAST(value AS TEXT)", "instr(CAST(value AS BLOB), CAST('LOCAL_RANK=' AS BLOB))")
    workers = [variables for (text,) in kept if "RANK" in (variables := _numbers(text))]
    if len(ranks := sorted({variables["RANK"] for variables in workers})) == len(processes):
        return list(ranks), workers[0].get("WORLD_SIZE")

    def launched_with(part: str, between: str) -> str:
        return between.join(
            text
            for (text,) in export.rows(
                "META_DATA_CAPTURE", "CAST(value AS TEXT)", "name LIKE ? AND value IS NOT NULL", part
            )
        )

    variables, command = _numbers(launched_with("%ENVIRONMENT_VARIABLE", "\0")), launched_with("%:ARGUMENT%", " ")
    if len(processes) == 1:
        return [_first(variables, _RANKS)], _first(variables, _SIZES)
    if _ALONE.search(command):
        return list(range(len(processes))), len(processes)
    node = int(found[1]) if (found := _NODE.search(command)) else _first(variables, ("NODE_RANK", "PET_NODE_RANK"))
    return [None if node is None else node * len(processes) + local for local in range(len(processes))], None
