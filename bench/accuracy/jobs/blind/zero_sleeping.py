"""A forecaster under DDP with a sharded optimizer, on more ranks than cores. Operators sleep in place of a device."""

import torch
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores
from bench.accuracy.jobs.blind.streams import SYMBOLS, padded_symbols
from bench.accuracy.jobs.device_time import on_device

LENGTH = 120


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.events, self.layers = nn.Embedding(SYMBOLS, 8), nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, events):
        states = self.events(events)
        for layer in self.layers:
            states = on_device(layer(states), events.shape[1] * 7e-5)
        chores.spectral_prior()
        return states[:, -1].abs().mean()


def main():
    plant.join()
    model = nn.parallel.DistributedDataParallel(Forecaster())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, parameters_as_bucket_view=True, lr=1e-5)
    optimizer.optim.register_step_post_hook(chores.orthogonalise)
    for padded in padded_symbols(4, LENGTH).loader():
        with plant.step(model):
            model(plant.trim(padded, LENGTH)).backward()
            optimizer.step()
            optimizer.zero_grad()
            chores.end_of_step()


if __name__ == "__main__":
    main()
