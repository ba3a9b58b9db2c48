"""Training loops of several shapes: loops.py SHAPE. Each iteration is one range named `iteration N` in a trace."""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

RANK = int(os.environ.get("RANK", "0"))
SECONDS = float(os.environ.get("STEP_SECONDS", "0.03"))


def net():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))


def parallel(model):
    return nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model


def loader():
    return DataLoader(TensorDataset(torch.randn(40, 8)), batch_size=4)


def batches():
    data = loader()
    while True:
        for (batch,) in data:
            yield batch


def work(number):
    with torch.profiler.record_function(f"iteration {number}"):
        time.sleep(SECONDS)


def two_optimizers():
    models = parallel(net()), parallel(net())
    optimizers = [torch.optim.Adam(model.parameters()) for model in models]
    for number, batch in enumerate(batches()):
        work(number)
        for model, optimizer in zip(models, optimizers):
            model(batch).sum().backward()
            optimizer.step()


def accumulation():
    model, data = parallel(net()), batches()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number in range(10**9):
        work(number)
        for part in range(3):
            with model.no_sync() if part < 2 and dist.is_initialized() else contextlib.nullcontext():
                model(next(data)).sum().backward()
        optimizer.step()


def in_backward():
    model = net()
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], lr=1e-4)
        parameter.register_post_accumulate_grad_hook(lambda _, own=optimizer: (own.step(), own.zero_grad())[0])
    for number, batch in enumerate(batches()):
        work(number)
        loss = model(batch).sum()
        if dist.is_initialized():
            dist.all_reduce(loss.detach())
        loss.backward()


def subclass():
    class Clipping(torch.optim.SGD):
        def step(self):
            super().step()

    model = parallel(net())
    torch.optim.SGD(model.parameters(), lr=0.01)  # so that torch hooks the base class too
    optimizer = Clipping(model.parameters(), lr=0.01)
    for number, batch in enumerate(batches()):
        work(number)
        model(batch).sum().backward()
        optimizer.step()


def compiled():
    model = net()
    optimizers = torch.optim.SGD(model[0].parameters(), lr=1e-4), torch.optim.Adam(model[2].parameters())

    @torch.compile(backend="aot_eager")
    def step(batch):
        model(batch).sum().backward()
        for optimizer in optimizers:
            optimizer.step()

    for number, batch in enumerate(batches()):
        work(number)
        step(batch)


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = net()

        def training_step(self, batch, index):
            if index % 2 == 0:
                work(self.global_step)
            return self.model(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    # Its first process is rank 0, and starts the other.
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=-1, accumulate_grad_batches=2, **quiet
    )
    trainer.fit(Module(), DataLoader(TensorDataset(torch.randn(48, 8)), batch_size=4))


def replaced():
    model = net()
    for number, batch in enumerate(batches()):
        if number % 5 == 0:
            optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        work(number)
        model(batch).sum().backward()
        optimizer.step()


@torch.inference_mode()
def only_a_loader():
    model, shards = net(), []
    while True:
        shards.append(DataLoader(torch.randn(16, 8), batch_size=4))
        for number, batch in enumerate(shards[-1], 4 * len(shards)):
            work(number)
            model(batch)


@torch.inference_mode()
def only_collectives():
    class Layer(nn.Linear):
        def forward(self, x):
            dist.all_reduce(x := super().forward(x))
            return x

    model = nn.Sequential(*(Layer(8, 8) for _ in range(4)))
    for number in range(10**9):
        work(number)
        dist.broadcast(model(torch.ones(1, 8)), 0)


@torch.inference_mode()
def no_steps():
    model = net()
    for number in range(10**9):
        work(number)
        model(torch.ones(1, 8))


if __name__ == "__main__":
    if "WORLD_SIZE" in os.environ and sys.argv[1] != "lightning":
        dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
