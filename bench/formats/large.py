"""A file of 4 GB in each format, summarised by the sidecar's own child under the cap that a limit of 512 MiB gives it.

The files repeat the same few steps. A child that passes the cap fails.
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bench.summary import DENSE, lengthen
from tests.fakes import ascend_profile, nsys_export, xspace
from tests.fakes.lockstep import timeline
from tests.shared import TRACES

BYTES, CAP = 4e9, 384 << 20


def _xla(path: Path, device: str) -> None:
    """Each line's events are distinct for longer than they are read, and then repeat."""
    [steps] = timeline(1, steps=400)
    threads = xspace.host(steps)
    plane = xspace.tpu(steps, size=1000) if device == "tpu" else xspace.gpu(steps, threads, size=1000)
    repeats = round(BYTES / sum(map(len, [*plane.parts(), *threads.parts()])))
    with path.open("wb") as file:
        file.writelines([*plane.parts(repeats), *threads.parts(repeats)])


def _nsys(path: Path) -> None:
    nsys_export.write(path, timeline(8, steps=10), "torch", size=300)
    with closing(sqlite3.connect(path)) as export:
        export.execute("PRAGMA journal_mode = OFF")
        first = {
            name: export.execute(f"SELECT max(rowid) FROM {name}").fetchone()[0] for name in nsys_export.EVENT_TABLES
        }
        for copy in range(1, round(BYTES / path.stat().st_size / 1.1)):
            later = {"start": f"+ {copy}000000000", "end": f"+ {copy}000000000", "correlationId": f"+ {copy}0000"}
            for name, rows in first.items():
                columns = (f"{row[1]} {later.get(row[1], '')}" for row in export.execute(f"PRAGMA table_info({name})"))
                export.execute(f"INSERT INTO {name} SELECT {', '.join(columns)} FROM {name} WHERE rowid <= {rows}")
        export.commit()


def _ascend_text(path: Path) -> None:
    """As torch_npu orders it: all of the host's events, then the device's, then the arrows."""
    [steps] = timeline(1, steps=2)
    period = round(steps[-1]["optimizer"][1] - steps[0]["input"][0])
    sections = [json.dumps(section)[1:-1] for section in ascend_profile.sections(steps, size=1000)]
    copies = round(BYTES / sum(map(len, sections)))
    with path.open("w") as file:
        for at, section in enumerate(sections):
            parts = re.split(r'(?<="ts": ")(\d+)', section)
            times = list(map(int, parts[1::2]))
            for copy in range(copies):
                parts[1::2] = [str(time + copy * period) for time in times]
                file.write((", " if at or copy else "[") + "".join(parts).replace("Step#", f"Step#{copy}"))
        file.write("]")


def _ascend_database(path: Path) -> None:
    ascend_profile.write_database(path, timeline(1, steps=10)[0], size=1000)
    with closing(sqlite3.connect(path)) as export:
        export.execute("PRAGMA journal_mode = OFF")
        first = {
            name: export.execute(f"SELECT max(rowid) FROM {name}").fetchone()[0] for name in ascend_profile.EVENT_TABLES
        }
        for copy in range(1, round(BYTES / path.stat().st_size / 1.1)):
            later = dict.fromkeys(("startNs", "endNs"), f"+ {copy}000000000")
            later |= dict.fromkeys(("connectionId", "globalTaskId", "id"), f"+ {copy}00000")
            for name, rows in first.items():
                columns = (f"{row[1]} {later.get(row[1], '')}" for row in export.execute(f"PRAGMA table_info({name})"))
                export.execute(f"INSERT INTO {name} SELECT {', '.join(columns)} FROM {name} WHERE rowid <= {rows}")
        export.commit()


def own_files(folder: Path) -> Iterator[Path]:
    builders = {
        "tpu.xplane.pb": lambda path: _xla(path, "tpu"),
        "gpu.xplane.pb": lambda path: _xla(path, "gpu"),
        "nsys.sqlite": _nsys,
        "trace_view.json": _ascend_text,
        "ascend_pytorch_profiler_0.db": _ascend_database,
    }
    if TRACES.is_dir():
        builders["kineto.json"] = lambda path: lengthen(TRACES / DENSE["kernels"], path, BYTES)
    for name, build in builders.items():
        build(folder / name)
        yield folder / name
        (folder / name).unlink()


def measure(path: Path, folder: Path) -> dict[str, object]:
    command, began = [sys.executable, "-m", "rankscope_sidecar.summary.worker", str(CAP)], time.monotonic()
    with path.open("rb") as file, (folder / "out").open("wb") as output:
        child = subprocess.Popen(command, stdin=file, stdout=output, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        _, status, usage = os.wait4(child.pid, 0)
    summaries = list(map(json.loads, (folder / "out").read_bytes().splitlines()[1::2]))
    steps = min((len(summary["steps"]) for summary in summaries), default=0)
    figures = {"cpuSeconds": round(usage.ru_utime + usage.ru_stime, 1), "seconds": round(time.monotonic() - began, 1)}
    return {**figures, "steps": steps, "isRight": not status and steps > 1}
