"""An MLP-Mixer under FSDP2, with a schedule for the learning rate and a loader that has a worker."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out import housekeeping
from bench.accuracy.jobs.held_out.sources import Clips

PATCHES, CHANNELS = 96, 96


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.across = nn.LayerNorm(CHANNELS), nn.Linear(PATCHES, PATCHES)
        self.within = nn.Sequential(nn.Linear(CHANNELS, 256), nn.SiLU(), nn.Linear(256, CHANNELS))

    def forward(self, patches):
        return patches + self.within(self.across(self.norm(patches).mT).mT)


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.out = nn.ModuleList([Block(), Block()]), nn.Linear(CHANNELS, 8)

    def forward(self, patches):
        for block in self.blocks:
            patches = block(patches)
        housekeeping.refresh_codebook()
        return self.out(patches.mean(1)).square().mean()


def main():
    plant.join()
    model, mesh = Mixer(), init_device_mesh("cpu", (plant.WORLD,))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9, nesterov=True)
    optimizer.register_step_post_hook(housekeeping.project_weights)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10**6)
    batches, monitor = iter(Clips(27, PATCHES, CHANNELS).loader()), housekeeping.Monitor()
    while True:
        patches = next(batches)
        with plant.step(model):
            optimizer.zero_grad()
            model(patches).backward()
            optimizer.step()
            schedule.step()
            monitor()


if __name__ == "__main__":
    main()
