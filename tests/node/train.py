"""A small DDP job. A rank does what /tmp/order names, once a step."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist


def tokenise():
    time.sleep(0.7)


def hang():
    time.sleep(3600)


def take_all_memory():
    kept = []
    while True:
        kept.append(b"x" * (32 << 20))


def fill_the_disk():
    if not (log := Path("/tmp/log")).exists():
        log.write_bytes(b"x" * (200 << 20))


def many_operators():
    small = torch.ones(1)
    for _ in range(20_000):
        small.add_(1)


def order():
    if Path("/tmp/order").exists():
        return Path("/tmp/order").read_text().strip()
    return os.environ.get("ORDER") if os.environ["RANK"] == os.environ.get("ORDERED_RANK", "0") else None


class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            if order() == "worker_takes_all_memory":
                take_all_memory()
            yield torch.randn(16)


os.umask(0o077)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=int(os.environ.get("WORKERS", "0")))
for step, batch in enumerate(loader):
    if (ordered := order()) in globals():
        globals()[ordered]()
    time.sleep(0.5)
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    dist.all_reduce(stopping := torch.tensor(int(ordered == "stop")))
    print("step", step, flush=True)
    if stopping:
        break
time.sleep(0.5)  # gloo's thread still holds the last tensor, and aborts if Python ends first
dist.destroy_process_group()
