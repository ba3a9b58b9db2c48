"""The step time, the device's idle time and each operation's total, against the xprof package on the same file.

xprof finds steps only where the job or a TPU marks them, and lists no operation on a CPU. Its totals are over all of a
file's devices and ours are of one, so it gets a copy with only that device. Its time is the CPU time of its overview
page, from a fresh folder, since it keeps a cache beside the file.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp

from bench.formats.timing import REPEATS, ours, worst_difference
from rankscope.trace.readers.protobuf import fields
from rankscope.trace.readers.xla.xspace import Plane
from tests.fakes import xspace
from tests.fakes.lockstep import timeline

MOST_DIFFERENCE = 0.01
_JOB = """
import sys, time, jax, jax.numpy as jnp
loss = lambda weights: jax.lax.fori_loop(0, 20, lambda _, values: jnp.tanh(values @ weights), weights).sum()
update = jax.jit(lambda weights: weights - 0.01 * jax.grad(loss)(weights))
weights = update(jnp.eye(200)).block_until_ready()
with jax.profiler.trace(sys.argv[1]):
    for number in range(200):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            time.sleep(0.005)
            weights = update(weights).block_until_ready()
"""


def own_files(folder: Path) -> Iterator[Path]:
    subprocess.run([sys.executable, "-c", _JOB, folder / "recorded"], check=True)
    yield next(folder.rglob("*.xplane.pb")).rename(folder / "jax-on-cpus.xplane.pb")
    by_chip = timeline(4, steps=40, input={0: 7}, backward={2: 9})
    chips = (xspace.tpu(steps, chip, with_steps=True, size=1000) for chip, steps in enumerate(by_chip))
    (path := folder / "built-tpu.xplane.pb").write_bytes(xspace.space(*chips, xspace.host(by_chip[0])))
    yield path
    threads = xspace.host(by_chip[0])
    gpus = [xspace.gpu(steps, threads, number, size=300) for number, steps in enumerate(by_chip)]
    (path := folder / "built-gpu.xplane.pb").write_bytes(xspace.space(*gpus, threads))
    yield path


def _ask(profile: bytes, folder: Path, *tools: str) -> tuple[list[object], float]:
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    (path := Path(mkdtemp(dir=folder), "host.xplane.pb")).write_bytes(profile)
    began = time.process_time()
    answers = [json.loads(xspace_to_tool_data([str(path)], tool, {})[0]) for tool in tools]
    return answers, time.process_time() - began


def _with_only(device: str, profile: bytes) -> bytes:
    planes = [(start, end) for number, start, end in fields(profile, 0, len(profile)) if number == 1]
    names = [Plane(profile, *place).name for place in planes]
    kept = (place for place, name in zip(planes, names, strict=True) if "/device:" not in name or device in name)
    return xspace.message(*((1, profile[start:end]) for start, end in kept))


def _totals(table: dict, name: str, total: str) -> Counter[str]:
    found, columns = Counter(), [column["id"] for column in table["cols"]]
    for row in table["rows"]:
        cells = {column: cell["v"] for column, cell in zip(columns, row["c"], strict=False)}
        found[cells[name].removesuffix(".kd")[:300]] += cells[total]
    return found


def measure(path: Path, folder: Path) -> dict[str, object]:
    [summary], own_seconds = ours(path)
    profile = path.read_bytes()
    seconds = min(_ask(profile, folder, "overview_page")[1] for _ in range(REPEATS))
    one_device = _with_only(summary.platform.busiest, profile)
    (overview, kernels, operations), _ = _ask(one_device, folder, "overview_page", "kernel_stats", "hlo_stats")
    told, pairs = {key: value for part in overview for key, value in part.get("p", {}).items()}, {}
    if step_ms := float(told.get("steptime_ms_average", 0)):
        pairs["step"] = fmean(step.phases.total for step in summary.steps) / 1000, step_ms
    if "tc_idle_ms_average" in told:
        pairs["idle"] = summary.breakdown.idle.total / 1000, float(told["tc_idle_ms_average"])
    totals = _totals(kernels, "kernel_name", "total_duration_us") or _totals(
        operations, "hlo_op_name", "total_self_time"
    )
    own = Counter()
    for kernel in summary.kernels:
        own[kernel.name] += kernel.us
    pairs |= {name: (own[name], us) for name, us in totals.items() if us >= 1 and name != "IDLE"}
    worst = worst_difference(pairs)
    compared = {name: [round(value, 2) for value in pairs[name]] for name in ("step", "idle") if name in pairs}
    times = {"seconds": round(own_seconds, 3), "xprofSeconds": round(seconds, 3)}
    return {**compared, "figures": len(pairs), "worst": round(worst, 5), **times, "isRight": worst <= MOST_DIFFERENCE}
