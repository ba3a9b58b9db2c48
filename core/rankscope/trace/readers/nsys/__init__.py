"""Nsight Systems: its SQLite export, and the report that nsys makes one from. A file may hold several processes."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np

from rankscope.messages.wording import clip
from rankscope.records.summary import NSYS, Platform
from rankscope.trace import siblings
from rankscope.trace.kinds import Kind
from rankscope.trace.readers import sqlite
from rankscope.trace.readers.format import RankEvents, TraceError, TraceFormat, on_disk, only_the_start
from rankscope.trace.readers.nsys import cuda, process, ranks, tables
from rankscope.trace.readers.nsys.cuda import Rows
from rankscope.trace.readers.nsys.nvtx import Ranges
from rankscope.trace.readers.nsys.tables import Tables

REPORT = ".nsys-rep"
_MAX_PROCESSES = 128
_HIDDEN_BY_GRAPHS = (
    "its CUDA graphs hide their kernels and collectives, which nsys records with --cuda-graph-trace=node"
)


class NsysExport(TraceFormat):
    suffixes: tuple[str, ...] = (".sqlite", ".sqlite3")

    def matches(self, head: bytes) -> bool:
        return head.startswith(sqlite.MAGIC)

    def stands_for(self, path: Path) -> Iterable[Path]:
        return [path.with_suffix(REPORT)] if path.suffix in self.suffixes else []

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        return _read_export(file)


class NsysReport(TraceFormat):
    """Only nsys itself can read this format."""

    suffixes: tuple[str, ...] = (REPORT,)

    def matches(self, head: bytes) -> bool:
        return head.startswith(b"NVIDIA Tegra Profiler Report")

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        if not (nsys := shutil.which("nsys")):
            raise TraceError(
                "is a report of Nsight Systems, which only nsys can read, and there is none on the PATH. Run "
                "`nsys export --type=sqlite --include-blobs=true` on it where there is one, and name that file."
            )
        with on_disk(file) as path, TemporaryDirectory(prefix="rankscope-") as folder:
            # nsys goes by the file's suffix, and would take some names for options or patterns.
            Path(folder, f"report{REPORT}").symlink_to(path.resolve())
            environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "TMPDIR": folder}
            for payloads in (["--include-blobs=true"], []):  # an older nsys lacks that option
                command = [nsys, "export", "--type=sqlite", "--quiet=true", "--force-overwrite=true", *payloads]
                done = subprocess.run(
                    [*command, "--output=report.sqlite", f"report{REPORT}"],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                )
                if not done.returncode and Path(folder, "report.sqlite").exists():
                    with Path(folder, "report.sqlite").open("rb") as export:
                        yield from _read_export(export)
                    return
        said = clip(" ".join(f"{done.stdout} {done.stderr}".split()), 300)
        raise TraceError(f"could not be exported by nsys, which may be older than the one that made it: {said}")


def _read_export(file: BinaryIO) -> Iterator[RankEvents]:
    with sqlite.opened(file) as database:
        yield from _processes(Tables(database))


def _processes(export: Tables) -> Iterator[RankEvents]:
    if not any(table in export for table in (tables.KERNELS, tables.GRAPHS, tables.CALLS, tables.RANGES)):
        if "TARGET_INFO_SYSTEM_ENV" in export:
            raise TraceError(
                "is an export of Nsight Systems with no kernels and no NVTX ranges. Use --trace=cuda,nvtx."
            )
        raise TraceError("is not a timeline: it is an SQLite database, but no export of Nsight Systems.")
    work, calls, nvtx = cuda.on_devices(export), cuda.on_hosts(export), Ranges(export)
    found = _those_that_train(work, nvtx.rows)
    numbers, world_size = ranks.of(export, found) if found else ([], None)
    began_ns = next(export.rows("TARGET_INFO_SESSION_START_TIME", "CAST(utcEpochNs AS INTEGER)"), [0])[0] or 0
    host = next(export.rows("TARGET_INFO_SYSTEM_ENV", "CAST(value AS TEXT)", "name = 'Hostname'"), [None])[0]
    gpus = {name for (name,) in export.rows("TARGET_INFO_GPU", "CAST(name AS TEXT)", "name IS NOT NULL")}
    first_us = min(rows.starts.min(initial=np.inf) for rows in (work, calls, nvtx.rows))
    damage = [only_the_start((export.horizon_ns / 1e3 - first_us) / 1e6)] if export.horizon_ns < tables.NEVER else []
    for pid, rank in zip(found, numbers, strict=True):
        own = work.at(work.processes == pid)
        # A minimal export may not say whose its kernels are.
        launches, marked = (rows.at((rows.processes == pid) | (pid < 0)) for rows in (calls, nvtx.rows))
        loads = {
            device: own.at(own.places == device).load for device in np.unique(own.places)[:_MAX_PROCESSES].tolist()
        }
        device, ahead = siblings.busiest(loads) if loads else (0, 0)
        several = sum(load.operations > 0 for load in loads.values()) > 1
        if len(loads) > 1:
            launches = launches.at(~np.isin(launches.correlations, own.correlations[own.places != device]))
            own = own.at(own.places == device)
        events, has_phases = process.gather(own, launches, marked, nvtx)
        events.process = pid if pid >= 0 else None
        has_graphs = any(own.known[at][1].startswith(cuda.GRAPH) for at in np.unique(own.which).tolist())
        yield RankEvents(
            events,
            rank,
            world_size,
            ascii(host)[1:-1][:253] if host else None,
            base_us=began_ns / 1000,
            has_a_gpu=bool(len(work.starts)),
            gpu=ascii(min(gpus))[1:-1][:60] if len(gpus) == 1 else "",
            damage=[*damage, *([_HIDDEN_BY_GRAPHS] if has_graphs else [])],
            platform=Platform(NSYS, "GPU", has_phases, f"GPU {device}" if several else "", ahead),
        )


def _those_that_train(work: Rows, marked: Rows) -> list[int]:
    """In the order of their devices. A launcher, a loader's worker or a monitor has next to none of the events."""
    rows = work.at(work.kinds != Kind.COPY) if (work.kinds != Kind.COPY).any() else marked.at(marked.kinds != Kind.DATA)
    processes, places, counts = np.unique(rows.processes, return_inverse=True, return_counts=True)
    busy = (counts * 100 >= counts.max(initial=0)).nonzero()[0][:_MAX_PROCESSES].tolist()
    devices = {at: np.median(rows.places[places == at]) if rows.known is work.known else 0 for at in busy}
    return [int(processes[at]) for at in sorted(busy, key=devices.__getitem__)]
