"""A trainer whose steps are all small operators, which is the most that a profiler can be given to keep.

    dense_job.py KIND FOLDER

It runs $PROLOGUE first, and prints each step's seconds. Once FOLDER/late exists, rank 1 is late in every step.
"""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

KIND, FOLDER = sys.argv[1], Path(sys.argv[2])
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.25"))


def call(value):
    return value


def compute(model, layer):
    value = torch.ones(4)
    if KIND == "operators":
        for _ in range(7500):
            value = value * 0.5 + value
    elif KIND == "layers":  # most of the events come in the backward pass
        for _ in range(1500):
            value = layer(value)
    elif KIND == "rollouts":  # its events come while its own memory is low
        with torch.no_grad():
            for _ in range(10_000):
                torch.relu(layer(value))
        activations = torch.ones(300 << 18)
        time.sleep(0.1)
        del activations
    elif KIND == "calls":
        for _ in range(100_000):
            call(value)
    return model(value).sum()


def write_metrics():
    time.sleep(STEP_SECONDS)


def train():
    model, layer = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    model = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    while True:
        began = time.monotonic()
        if os.environ.get("RANK") == "1" and (FOLDER / "late").exists():
            write_metrics()
        compute(model, layer).backward()
        optimizer.step()
        time.sleep(max(0, began + STEP_SECONDS - time.monotonic()))
        os.write(1, b"%.3f\n" % (time.monotonic() - began))  # in one piece, since the ranks share the file


if "WORLD_SIZE" in os.environ:
    dist.init_process_group("gloo")
exec(os.environ.get("PROLOGUE", ""))
threading.Thread(target=train).start() if os.environ.get("ON_A_THREAD") else train()
