"""What the idle probe costs a trainer, in CPU time.

A step: the time that the training thread spends in the hooks of one optimizer step and one batch. They are timed in a
real training loop, where the step's own work has pushed them out of the caches, less the same for reading the clock.

The thread: the CPU time of the probe's own thread over a minute of that loop, connected to a sidecar and with none.
After a capture it includes Kineto's two threads, which stay.

The start: the CPU time of `python -c pass` with the probe less that without, with its bytecode and with none.
A Python that a shell has started also reads that shell's script.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.local import Site

TARGETS = {"stepMicros": 20, "percentOfACore": 0.05, "startMs": 10}
SHELL = ("sh", "-c", 'export PYTHONPATH=${PYTHONPATH:-/app}; "$@"; exit', "sh")
TRAINER = """
import statistics, sys, time, torch
from time import thread_time_ns as clock
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks, _global_optimizer_pre_hooks as pre_hooks
model = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), torch.randn(4, 64, 128)
batches = iter(torch.utils.data.DataLoader(range(10**9)))
[hook], [before] = hooks.values(), pre_hooks.values()
pre_hooks.clear()
hooks.clear()
costs, empty = [], []
for step in range(10**9):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    if step % 2:
        began = clock()
        batches._profile_name
        batches._num_yielded += 1
        before(optimizer, (), {})
        hook(optimizer, (), {})
        costs.append(clock() - began)
    else:
        began = clock()
        empty.append(clock() - began)
    if step == 2000:
        print("micros", (statistics.median(costs) - statistics.median(empty)) / 1000)
"""


def share_of_other_threads(pid, seconds):
    def used():
        others = (task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid))
        return sum(int((task / "schedstat").read_text().split()[0]) for task in others) / 1e9

    before = used()
    time.sleep(seconds)
    return round(100 * (used() - before) / seconds, 4)


def start_ms(site, shell=(), runs=300):
    def cpu_ms(variables):
        usage = os.wait4(subprocess.Popen([*shell, sys.executable, "-c", "pass"], env=variables).pid, 0)[2]
        return 1000 * (usage.ru_utime + usage.ru_stime)

    plain = {"PYTHONDONTWRITEBYTECODE": "1"}
    return round(statistics.median(cpu_ms(plain | site.variables()) - cpu_ms(plain) for _ in range(runs)), 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each share of a core")
    seconds = parser.parse_args().seconds
    with Site() as site:
        job = site.start("-c", TRAINER)
        job.await_text("micros")
        shares = {"connected": share_of_other_threads(job.process.pid, seconds)}
        site.stop_sidecar()
        shares["noSidecar"] = share_of_other_threads(job.process.pid, seconds)
        site.start_sidecar()
        site.await_trainers()
        assert not site.capture(duration="1s").outcomes
        time.sleep(3)  # the probe gives the trace's memory back, once
        shares["afterACapture"] = share_of_other_threads(job.process.pid, seconds)
        results = {"stepMicros": {"median": float(job.stdout.split()[1])}, "percentOfACore": shares}
    with Site() as site:
        results["startMs"] = {"withBytecode": start_ms(site), "byAShell": start_ms(site, SHELL)}
        shutil.rmtree(site.folder / "probe/__pycache__")
        results["startMs"]["without"] = start_ms(site)
    missed = [name for name, most in TARGETS.items() if max(results[name].values()) > most]
    print(json.dumps(results | {"missed": missed}, indent=1))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
