"""Each rank's computing, exposed collectives and bandwidths, and the slow rank and link, against msprof-analyze.

It takes a folder of ranks. `MSPROF_ANALYZE` is the path of that program, if it is not on the PATH. msprof-analyze only
copies CANN's totals, while ours come from the timeline where there is one. Its time is the CPU time of the command.
"""

import csv
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import fmean

import rankscope
from bench.formats.timing import worst_difference
from tests.fakes import ascend_profile
from tests.fakes.lockstep import timeline

PROGRAM = os.environ.get("MSPROF_ANALYZE", "msprof-analyze")
MOST_DIFFERENCE = 0.005
# Its advisor names the extreme rank once the ranks are 5% apart. It does so for any such gap, also between stages.
_APART = 0.05
_TABLE = "cluster_step_trace_time.csv"
_TIMES = """SELECT CAST("index" AS INTEGER), avg(computing), avg(communication_not_overlapped)
    FROM ClusterStepTraceTime WHERE type = 'rank' GROUP BY 1"""
_SPEEDS = """SELECT rank_id, band_type, sum(size) / sum(ms) FROM (
    SELECT DISTINCT step, rank_id, hccl_op_name, group_name, band_type, transit_size size, transit_time ms
    FROM ClusterCommunicationBandwidth WHERE band_type IN ('RDMA', 'SDMA') AND hccl_op_name NOT LIKE 'Total%'
) GROUP BY 1, 2 HAVING sum(ms) > 0"""


def own_files(folder: Path) -> Iterator[Path]:
    for name, faults, links in (
        ("healthy", {}, {}),
        ("slow-rank", {"backward": {2: 25}}, {}),
        ("slow-link", {}, {1: 25}),
    ):
        ascend_profile.write(folder / name, timeline(4, steps=10, **faults), slow_link=links, size=200)
        yield folder / name


def _theirs(path: Path, folder: Path) -> tuple[list[tuple], list[tuple], float]:
    shutil.rmtree(copy := folder / "copy", ignore_errors=True)
    shutil.copytree(path, copy, ignore=shutil.ignore_patterns("cluster_analysis_output"))
    command = [PROGRAM, "cluster", "-d", copy, "-m", "all", "--force"]
    began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began
    output = copy / "cluster_analysis_output"
    return *(_in_text if (output / _TABLE).exists() else _in_the_database)(output), seconds


def _in_the_database(output: Path) -> tuple[list[tuple], list[tuple]]:
    with closing(sqlite3.connect(output / "cluster_analysis.db")) as tables:
        has_speeds = tables.execute("PRAGMA table_info(ClusterCommunicationBandwidth)").fetchall()  # not at Level0
        return tables.execute(_TIMES).fetchall(), tables.execute(_SPEEDS).fetchall() if has_speeds else []


def _in_text(output: Path) -> tuple[list[tuple], list[tuple]]:
    steps, sizes, ms = defaultdict(list), Counter(), Counter()
    for row in csv.DictReader((output / _TABLE).read_text().splitlines()):
        if row["Type"] == "rank":
            steps[int(row["Index"])].append((float(row["Computing"]), float(row["Communication(Not Overlapped)"])))
    groups = json.loads(file.read_bytes()) if (file := output / "cluster_communication.json").exists() else {}
    calls = (call for group in groups.values() for step in group.values() for call in step.items())
    for rank, told in (of for name, ranks in calls if not name.startswith("Total") for of in ranks.items()):
        for name, moved in told["Communication Bandwidth Info"].items():
            sizes[int(rank), name] += moved["Transit Size(MB)"]
            ms[int(rank), name] += moved["Transit Time(ms)"]
    times = [(rank, *map(fmean, zip(*rows, strict=True))) for rank, rows in steps.items()]
    return times, [(*key, sizes[key] / ms[key]) for key in ms if ms[key] and key[1] in ("RDMA", "SDMA")]


def _extreme(by_rank: dict[int, float], pick=max) -> int | None:
    values = by_rank.values()
    is_apart = values and max(values) - min(values) >= _APART * sum(values) / len(values)
    return pick(by_rank, key=by_rank.__getitem__) if is_apart else None


def measure(path: Path, folder: Path) -> dict[str, object]:
    began = time.process_time()
    result = rankscope.analyze(path)
    own_seconds, (times, speeds, seconds) = time.process_time() - began, _theirs(path, folder)
    digests, pairs = {rank.number: rank.digest for rank in result.ranks}, {}
    for rank, computing, exposed in times:
        device, steps = digests[rank].device, digests[rank].steps
        pairs[f"{rank} computing"] = device.compute_us / steps, computing
        pairs[f"{rank} exposed"] = (device.comm_us - device.overlap_us) / steps, exposed
    for rank, name, speed in speeds:
        own = {transport.name: transport.bytes / transport.us / 1000 for transport in digests[rank].transports}
        pairs[f"{rank} {name}"] = own.get(name, 0), speed
    links = (_extreme({rank: speed for rank, name, speed in speeds if name == kind}, min) for kind in ("RDMA", "SDMA"))
    theirs = {
        "Straggler": _extreme({rank: computing for rank, computing, _ in times}),
        "SlowLink": next((rank for rank in links if rank is not None), None),
    }
    ours = {kind: next((found.rank for found in result.findings if found.type == kind), None) for kind in theirs}
    if any(found.type == "StageImbalance" for found in result.findings):
        del ours["Straggler"], theirs["Straggler"]
    worst = worst_difference(pairs)
    figures = {"figures": len(pairs), "worst": round(worst, 6), "ours": ours, "theirs": theirs}
    figures |= {"seconds": round(own_seconds, 3), "msprofSeconds": round(seconds, 3)}
    return {**figures, "isRight": worst <= MOST_DIFFERENCE and ours == theirs}
