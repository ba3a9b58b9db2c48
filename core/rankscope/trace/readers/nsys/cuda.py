"""The GPUs' kernels and copies in an export, and the hosts' calls of CUDA."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind, kind_of, kind_of_kernel
from rankscope.trace.readers.nsys import tables
from rankscope.trace.readers.nsys.tables import Numbers, Tables, process_of, taken_apart
from rankscope.trace.siblings import Load

GRAPH = "CUDA graph"

# CUPTI's numbers for the direction of a copy and for the kinds of memory, which nsys counts from 0.
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORIES = {0: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed"}
_VERSION = re.compile(r"(_v\d+|_ptsz|_ptds)+$")


@dataclass(frozen=True)
class Rows:
    """Events of all processes, by columns. Times are microseconds."""

    known: list[tuple[Kind, str]]
    which: Numbers  # places in `known`
    starts: Floats
    ends: Floats
    processes: NDArray[np.integer]
    places: NDArray[np.integer]  # the device, or on the host the thread
    correlations: Numbers
    amounts: Numbers

    @cached_property
    def kinds(self) -> np.ndarray:
        return np.array([kind for kind, _ in self.known], np.int8)[self.which]

    def at(self, own: np.ndarray) -> "Rows":
        columns = self.which, self.starts, self.ends, self.processes, self.places, self.correlations, self.amounts
        return Rows(self.known, *(column[own] for column in columns))

    @property
    def load(self) -> Load:
        computes = self.kinds == Kind.KERNEL
        us = Intervals.of(self.starts[computes], self.ends[computes]).length
        return Load(int(computes.sum()), us, bool((self.kinds == Kind.COLLECTIVE_KERNEL).any()))


def _copy(code: int) -> str:
    direction, source, target = code >> 16, _MEMORIES.get(code >> 8 & 255), _MEMORIES.get(code & 255)
    return f"Memcpy {_DIRECTIONS.get(direction, 'other')}" + (f" ({source} -> {target})" if source and target else "")


def on_devices(export: Tables) -> Rows:
    known, parts = list[tuple[Kind, str]](), []
    kinds = (export.first_of(tables.COPIES, name) for name in ("copyKind", "srcKind", "dstKind"))
    keys = {
        tables.KERNELS: export.first_of(tables.KERNELS, "demangledName", "shortName"),
        tables.COPIES: "(coalesce({}, 0) << 16) + (coalesce({}, 255) << 8) + coalesce({}, 255)".format(*kinds),
        tables.FILLS: "NULL",
        tables.GRAPHS: export.first_of(tables.GRAPHS, "graphId"),
    }
    for table, key in keys.items():
        process, *others = (
            export.first_of(table, name) for name in ("globalPid", "deviceId", "correlationId", "bytes")
        )
        starts, ends, names, *columns = export.numbers(table, [key, process_of(process), *others])
        used, which = np.unique(names, return_inverse=True)
        parts.append([which + len(known), starts / 1e3, ends / 1e3, *columns])
        if table == tables.KERNELS:
            texts = export.strings(used)
            known += [(kind_of_kernel(name), name) for id in used.tolist() for name in [texts.get(id, "unnamed")]]
        elif table == tables.GRAPHS:
            known += [(Kind.KERNEL, f"{GRAPH} {id}") for id in used.tolist()]
        else:
            known += [
                (Kind.COPY, _copy(code) if table == tables.COPIES else "Memset (Device)") for code in used.tolist()
            ]
    return Rows(known, *map(np.concatenate, zip(*parts, strict=True)))


def on_hosts(export: Tables) -> Rows:
    """Only the calls that launch something, or that block."""
    starts, ends, names, threads, correlations = export.numbers(
        tables.CALLS, ["nameId", export.first_of(tables.CALLS, "globalTid"), "correlationId"]
    )
    used, which = np.unique(names, return_inverse=True)
    texts = export.strings(used)
    labels = [_VERSION.sub("", texts.get(id, "")) for id in used.tolist()]
    known = [(kind_of("cuda_runtime", name), name) for name in labels]
    calls = Rows(
        known, which, starts / 1e3, ends / 1e3, *taken_apart(threads), correlations, np.broadcast_to(0, len(which))
    )
    return calls.at(calls.kinds != Kind.IGNORED)
