"""A rank's side of the benchmark: it logs when each step begins, and says how much of a fault is due.

The faulty work itself is in the workloads, since the diagnosis must name the innermost function of the job's own code.
"""

import contextlib
import gc
import os
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist

from bench.accuracy.jobs.order import ON_THE_DEVICE, Order
from bench.accuracy.jobs.pretend_device import PretendDevice
from tests.fakes.gpu.native import native

FOLDER = Path(os.environ["ACCURACY_FOLDER"])
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
UNDER_TRACEML = "ACCURACY_TRACEML" in os.environ
WARM_STEPS = 3

device: PretendDevice | None = None  # if the job runs on the pretend GPU
number = -1  # of the current step
_order = Order()
_heap: list[list[object]] = []
_owed = 0.0
_log = os.open(FOLDER / f"steps-{RANK}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
_noise = random.Random(RANK)


def announce() -> None:
    (FOLDER / f"pid-{RANK}").write_text(str(os.getpid()))


def join(has_trainer: bool = False) -> None:
    """TraceML sets itself up in Lightning's and Hugging Face's trainers, and must be told to in a plain loop."""
    global device
    announce()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # or else a step's cost would change as the model learns
    dist.init_process_group("gloo", f"file://{FOLDER}/store", rank=RANK, world_size=WORLD)
    if "ACCURACY_PRETEND" in os.environ:
        device = PretendDevice(FOLDER)
    if UNDER_TRACEML and not has_trainer:
        import traceml_ai

        traceml_ai.init(mode="auto")


def begin_step() -> None:
    global number, _order
    number += 1
    os.write(_log, f"{time.monotonic()}\n".encode())
    if number == WARM_STEPS:
        gc.collect()
        gc.freeze()  # A healthy job does not walk all of torch's objects now and then.
    before, _order = _order, Order.read_for(number, FOLDER)
    if device:
        device.begin_step(number, _order)
    if (before.site, before.first) != (_order.site, _order.first):
        _prepare(before)


def _prepare(before: Order) -> None:
    _heap.clear()
    if _order.site == "gc" and RANK in _order.ranks:
        gc.disable()
        row = [[]] * 32
        _heap.extend(row.copy() for _ in range(round(_order.amount * _order.every)))
        gc.enable()
        gc.collect()
    if before.site == "recompile":
        torch.compiler.reset()


def step(model: torch.nn.Module) -> contextlib.AbstractContextManager[object]:
    """For a plain loop, around all that follows the loading of a batch. TraceML needs that marked."""
    begin_step()
    if not UNDER_TRACEML:
        return contextlib.nullcontext()
    import traceml_ai

    return traceml_ai.trace_step(model)


def read_loss() -> None:
    if device:
        device.read_loss()


def amount(site: str) -> float:
    return _order.amount_for(RANK, number) if site == _order.site else 0


@native  # so that a stack shows its caller as the one that launches
def deadline(site: str, calls: int = 1) -> float:
    """Until when a function should work, if it is called `calls` times in a step. A GPU does the tensors' work."""
    seconds = amount(site)
    if seconds and device and site in ON_THE_DEVICE:
        device.launch(seconds / calls)
        return 0
    return time.perf_counter() + seconds / calls if seconds else 0


def times(site: str) -> int:
    """For work that comes in whole pieces. The fractions add up over the steps."""
    global _owed
    whole, _owed = divmod(_owed + amount(site), 1)
    return int(whole)


def seconds_in_worker() -> float:
    """A loader's worker runs ahead of the steps, so it follows the file alone."""
    order = Order.read(FOLDER)
    return order.amount if order.site == "worker" and RANK in order.ranks else 0


def batch_length(usual: int) -> int:
    """Healthy batches differ by up to 4% either way, on each rank by itself."""
    return round(usual * (_noise.uniform(0.96, 1.04) + amount("length")))


def trim(tokens: torch.Tensor, usual: int) -> torch.Tensor:
    """Cut off a batch's padding. This is done in the step, since a loader may run ahead of it."""
    return tokens[:, : batch_length(usual)].contiguous()
