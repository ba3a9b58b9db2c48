"""The functions in which the blind workloads have their faults. In a healthy step they do next to nothing."""

import csv
import gc
import os
import textwrap
import threading
import time

import torch
import torch.distributed as dist

from bench.accuracy.jobs import plant

_ROWS = [f'{row},"a field, quoted",{row / 7}' for row in range(200)]
_NOTES = "loss falls, the rate is warm, and all shards are fine. " * 30
_SIGNAL, _MOMENTUM = torch.randn(96, 1024), torch.randn(160, 160)
_STATE = {f"layer{layer}": torch.randn(1 << 17) for layer in range(6)}
_COUNTS = torch.empty(1 << 27)  # Only the pages that are used take memory.


def parse_records(calls=1):
    until = plant.deadline("loader", calls)
    while time.perf_counter() < until:
        sum(float(row[2]) for row in csv.reader(_ROWS))


def stream_object():
    if seconds := plant.seconds_in_worker():
        threading.Event().wait(seconds)  # a slow bucket


def spectral_prior(*_):
    until = plant.deadline("forward")
    while time.perf_counter() < until:
        torch.fft.irfft(torch.fft.rfft(_SIGNAL)).sort(1)


def orthogonalise(*_):
    until = plant.deadline("optimizer")
    while time.perf_counter() < until:
        torch.addmm(_MOMENTUM, _MOMENTUM @ _MOMENTUM.T, _MOMENTUM, alpha=-0.5)


def render_progress():
    until = plant.deadline("host")
    while time.perf_counter() < until:
        textwrap.fill(_NOTES, 60)


def drop_cycles():
    if plant.amount("gc"):
        gc.collect()


def write_snapshot():
    until = plant.deadline("checkpoint")
    while time.perf_counter() < until:
        with open(partial := plant.FOLDER / f"snapshot-{plant.RANK}.partial", "wb") as file:
            torch.save(_STATE, file)
        os.replace(partial, partial.with_suffix(".pt"))


def merge_histograms():
    if elements := round(plant.amount("allreduce")):
        dist.all_reduce(_COUNTS[:elements])


def end_of_step():
    plant.read_loss()
    render_progress()
    write_snapshot()
    merge_histograms()
    drop_cycles()


class Temperature:
    def __init__(self):
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
        self.entropy = torch.compile(lambda odds: odds.log_softmax(-1).neg().mean(), backend="eager", dynamic=False)
        self.classes = 3

    def scale_logits(self):
        for _ in range(plant.times("recompile")):
            self.classes += 1
            self.entropy(torch.zeros(self.classes))
        return self.entropy(torch.zeros(3))
