"""A vision transformer under FSDP2, which reshards after the forward pass, with a loader that has a worker."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores
from bench.accuracy.jobs.blind.streams import Objects

WIDTH = 112


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, WIDTH, 4, 4), nn.Linear(WIDTH, 10)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 3 * WIDTH, 0, "gelu", batch_first=True) for _ in range(2)
        )

    def forward(self, images):
        chores.spectral_prior()
        tokens = self.patches(images).flatten(2).mT
        for layer in self.layers:
            tokens = layer(tokens)
        return self.head(tokens.amax(1)).logsumexp(1).mean()


def main():
    plant.join()
    model, mesh = Vit(), init_device_mesh("cpu", (plant.WORLD,))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, weight_decay=0.1)
    optimizer.register_step_pre_hook(chores.orthogonalise)
    for images in Objects(28, 3, 32, 32).loader():
        with plant.step(model):
            optimizer.zero_grad()
            model(images).backward()
            optimizer.step()
            chores.end_of_step()


if __name__ == "__main__":
    main()
