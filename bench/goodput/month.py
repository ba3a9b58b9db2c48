"""python -m bench.goodput.month

A simulated job of 30 days with 200 restarts, through the sidecar's and the controller's own code. Its steps take 30 s,
and it is sampled only every 15 s, so that this takes minutes. It exits with 1 if a goal is missed.
"""

import gc
import json
import random
import sys
from types import FunctionType, ModuleType

from rankscope_sidecar.probes.status import Goodbye
from tests.unit.core.watch.lives import COMPILES, LOOKS, SETS_UP, START, Life

DAYS, RESTARTS, STEP_SECONDS = 30, 200, 30
GOAL_STATUS_BYTES = 4096
GOAL_GROWTH = 1.1  # of the watch's memory in the last ten days. Before that, its lists of incidents still fill.


def bytes_of(root: object) -> int:
    seen, waiting = {}, [root]
    while waiting:
        if id(thing := waiting.pop()) not in seen and not isinstance(thing, type | ModuleType | FunctionType):
            seen[id(thing)] = thing
            waiting += gc.get_referents(thing)
    return sum(map(sys.getsizeof, seen.values()))


life, dice, sizes, status_bytes = Life(every=15), random.Random(0), {}, 0
life.does("Queued", 3600).runs(gpus=1024)
for attempt in range(RESTARTS + 1):
    life.does("Starting", 240, SETS_UP).does("Compiling", 120, COMPILES)
    end = START + DAYS * 86400 * min(1, (attempt + 1 + dice.uniform(-0.4, 0.4) * (attempt < RESTARTS)) / (RESTARTS + 1))
    steps = 0
    while life.now < end:
        steps += 1
        life.trains(1, STEP_SECONDS)
        if steps % 60 == 0:
            life.does("Evaluating", 200, LOOKS, no_grad=True).saves(90).trains(1, STEP_SECONDS)
    status_bytes = max(status_bytes, len(json.dumps(life.listed.as_json(), separators=(",", ":"))))
    sizes[int((life.now - START) / 86400)] = bytes_of(life.watcher)
    if attempt < RESTARTS:
        life.ends(Goodbye(exception=f"Error{dice.randrange(20)}", exit_code=1)).does("Restarting", 180).starts_a_rank()
report = life.finishes()
whole = sum(life.truth.values())
error = max(abs(report["time"].get(part, 0) - life.truth[part]) for part in (*report["time"], *life.truth)) / whole
print(
    f"{report['restartCount']} restarts; goodput {report['goodput']}; the worst part is off by {100 * error:.2f} points"
)
print("The watch's memory:", ", ".join(f"day {day}: {sizes[day] >> 10} KiB" for day in (1, 10, 20, max(sizes))))
print(f"Its status: {status_bytes:,} bytes at most. job.json: {len(json.dumps(report)) >> 10} KiB")
is_constant = sizes[max(sizes)] < GOAL_GROWTH * sizes[20]
sys.exit(not (is_constant and status_bytes < GOAL_STATUS_BYTES and report["restartCount"] == RESTARTS))
