"""Rank 0 saves a checkpoint every 40 steps. Rank 1 collects garbage every fourth, with a callback of its own."""

import gc
import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
model.module.register_forward_hook(lambda *_: time.sleep(0.05))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
gc.collect()
gc.freeze()
index = [[number] for number in range(1_500_000 * dist.get_rank())]
gc.callbacks.append(lambda *_: time.sleep(0))


def save_checkpoint():
    torch.save(model.state_dict(), os.devnull)
    time.sleep(2)


def record_metrics():
    gc.collect()


for step in range(1, 10**6):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    if dist.get_rank() == 0 and step % 40 == 0:
        save_checkpoint()
    if dist.get_rank() == 1 and step % 4 == 0:
        record_metrics()
