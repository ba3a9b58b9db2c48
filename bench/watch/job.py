"""A DDP job that goes wrong when told to. It knows nothing of Rankscope.

The file `fault` in CONTROL names a function of this module and a rank, and `stop` ends the job. The rank notes in
`onset` when its fault first acted. It sleeps in place of device time, so that several jobs fit on a small machine.
"""

import ctypes
import io
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CONTROL = Path(os.environ["CONTROL"])
RANK = int(os.environ["RANK"])
STEP = float(os.environ.get("STEP", "0.1"))
UNEVEN = float(os.environ.get("UNEVEN", "0"))  # a batch's length varies by up to this share, on each rank apart
SAVE_EVERY, EVALUATE_EVERY = (int(os.environ.get(name, "0")) for name in ("SAVE_EVERY", "EVALUATE_EVERY"))
LOSS = float(os.environ.get("LOSS", "0.5"))  # of a slowdown, as a share of STEP


@torch.library.custom_op("job::attention", mutates_args=())
def attention(inputs: torch.Tensor, seconds: float) -> torch.Tensor:
    time.sleep(seconds)
    return inputs.clone()


attention.register_autograd(lambda _, gradient: (gradient, None))


def decode_slowly():
    time.sleep(LOSS * STEP)


def log_slowly():
    time.sleep(LOSS * STEP)


def flush_every_40th(steps=iter(range(10**9))):  # noqa: B008
    if next(steps) % 40 == 0:
        time.sleep(40 * LOSS * STEP)


def wait_for_a_file():
    while (CONTROL / "fault").exists():
        time.sleep(0.05)


def take_a_lock_twice(lock=threading.Lock()):  # noqa: B008
    with lock, lock:
        pass


def read_a_silent_pipe():
    os.read(os.pipe()[0], 1)


def read_from_dead_storage():
    threading.Event().wait()


def hold_the_gil():
    ctypes.PyDLL(None).sleep(3600)


def be_stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def leave_with_open_sockets():
    """The child keeps the connections open, so the peers get no error, as when a node has gone."""
    launcher = os.getppid()
    if os.fork() == 0:
        while Path(f"/proc/{launcher}").exists():
            time.sleep(0.5)
    os._exit(0)


def call_a_barrier_alone():
    dist.barrier()


def receive_what_nobody_sends():
    dist.recv(torch.zeros(1), (RANK + 1) % dist.get_world_size())


def use_another_group():
    dist.all_reduce(torch.zeros(1), group=PAIR)


def raise_an_error():
    raise RuntimeError("CUDA out of memory. <b>Tried</b> to allocate 2 GiB")


def raise_beside_a_thread():
    threading.Thread(target=threading.Event().wait).start()
    raise KeyError("labels")


def parse_a_bad_sample():
    int("n/a")


def multiply_wrong_shapes():
    torch.ones(2, 3) @ torch.ones(2, 3)


def read_address_zero():
    ctypes.string_at(0)


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def give_up():
    sys.exit(3)


IN_THE_LOADER = {"decode_slowly", "read_from_dead_storage", "parse_a_bad_sample"}


def go_wrong(is_loading):
    with suppress(FileNotFoundError):
        name, rank = (CONTROL / "fault").read_text().split()
        if rank in (str(RANK), "all") and is_loading == (name in IN_THE_LOADER):
            with suppress(FileExistsError), open(CONTROL / "onset", "x") as onset:
                onset.write(str(time.time()))
            globals()[name]()


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            go_wrong(is_loading=True)
            yield torch.randn(8, 32)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(32, 32), nn.Linear(32, 4)

    def forward(self, inputs):
        return self.last(attention(self.first(inputs), STEP * (1 + random.uniform(-UNEVEN, UNEVEN))))


def save(model):
    if RANK == 0:
        torch.save(model.state_dict(), io.BytesIO())
        time.sleep(float(os.environ.get("SAVE_SECONDS", "3")))
    dist.barrier()


@torch.no_grad()
def evaluate(model):
    for inputs in torch.utils.data.DataLoader(torch.randn(40 * 8, 32), batch_size=8):
        model(inputs)


def dump_when_asked():
    """As NCCL's watchdog does at a timeout."""
    while not (CONTROL / "dumps").exists():
        time.sleep(1)
    (CONTROL / f"dumps/_dump_{RANK}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())


def train():
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=int(os.environ.get("WORKERS", "0")))
    for step, inputs in enumerate(loader, 1):
        go_wrong(is_loading=False)
        if PAIR is not None and "PAIRS" in os.environ:
            dist.all_reduce(inputs, group=PAIR)
        model(inputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if SAVE_EVERY and step % SAVE_EVERY == 0:
            save(model)
        if EVALUATE_EVERY and step % EVALUATE_EVERY == 0:
            evaluate(model.module)
        with open(CONTROL / f"step-{RANK}", "a") as steps:
            print(step, file=steps)
        stop = torch.tensor(int((CONTROL / "stop").exists()))
        dist.all_reduce(stop)
        if stop:
            break
    time.sleep(0.5)  # torch hangs or aborts at exit if gloo's thread has not freed the last tensor


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    PAIR = dist.new_subgroups(2)[0] if dist.get_world_size() % 2 == 0 else None
    threading.Thread(target=dump_when_asked, daemon=True).start()
    train()
    dist.destroy_process_group()
