"""The tests' training job: alone, or as a DDP rank under torchrun. It knows nothing of Rankscope.

A test steers it with files in CONTROL: `stop` ends it with code 0, `hang-<rank>` parks that rank, `next-epoch`
ends the epoch, and `profile` makes it run its own torch.profiler. Each rank writes its step to `step-<rank>`.
"""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CONTROL = Path(os.environ["CONTROL"])
RANK = int(os.environ.get("RANK", "0"))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**8

    def __getitem__(self, index):
        time.sleep(0.02 if os.environ.get("SLOW_RANK") == str(RANK) else 0.005)
        return torch.randn(32), index % 4


def wait_for_a_lock():
    while (CONTROL / f"hang-{RANK}").exists():
        time.sleep(0.05)


def epochs(loader):
    while True:
        for batch in loader:
            yield batch
            if (CONTROL / "next-epoch").exists():
                (CONTROL / "next-epoch").unlink()
                break


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    workers = int(os.environ.get("SPAWNED_WORKERS", "0"))
    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=8, num_workers=workers, multiprocessing_context="spawn" if workers else None
    )
    profiler = None
    for step, (inputs, labels) in enumerate(epochs(loader)):
        wait_for_a_lock()
        if profiler is None and (CONTROL / "profile").exists():
            profiler = torch.profiler.profile()
            profiler.start()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        with open(CONTROL / f"step-{RANK}", "a") as steps:
            print(step, file=steps)
        stop = torch.tensor(int((CONTROL / "stop").exists()))
        if dist.is_initialized():
            dist.all_reduce(stop)
        if stop:
            break
    if dist.is_initialized():
        time.sleep(0.5)  # torch hangs or aborts at exit if gloo's thread has not freed the last tensor
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
