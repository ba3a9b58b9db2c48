"""A plain PyTorch loop with NVTX ranges around its parts, as people mark a job for nsys."""

import ctypes
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.device_time import on_device
from bench.accuracy.jobs.tuning import extras
from bench.accuracy.jobs.tuning.data import VOCABULARY, Documents

_nvtx = ctypes.PyDLL(plant.FOLDER / "ranges.so")


@contextmanager
def named(name):
    _nvtx.push(name.encode())
    yield
    _nvtx.pop()


def main():
    plant.join()
    embedding, head = nn.Embedding(VOCABULARY, 16), nn.Linear(16, 2)
    parameters = [*embedding.parameters(), *head.parameters()]
    optimizer, batches = torch.optim.AdamW(parameters, lr=1e-4), iter(Documents(4, 200).loader())
    while True:
        plant.begin_step()
        with named(f"iteration {plant.number}"):
            with named("data loading"):
                tokens = plant.trim(next(batches), 200)
            with named("forward"):
                extras.rebuild_position_table()
                scores = head(on_device(embedding(tokens), tokens.shape[1] * 1e-4).mean(1))
            with named("backward"):
                nn.functional.cross_entropy(scores, tokens[:, 0] % 2).backward()
            with named("allreduce"):
                dist.all_reduce(torch.cat([parameter.grad.flatten() for parameter in parameters]))
                extras.sync_statistics()
            with named("opt.step()"):
                extras.update_moving_average()
                optimizer.step()
                optimizer.zero_grad()
            extras.log_metrics()
            extras.release_memory()
            extras.save_checkpoint()


if __name__ == "__main__":
    main()
