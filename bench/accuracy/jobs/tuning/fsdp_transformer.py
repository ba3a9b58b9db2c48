"""A transformer that predicts tokens under FSDP2, with AdamW and one compiled function."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.tuning import extras
from bench.accuracy.jobs.tuning.data import VOCABULARY, Documents


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, 96), nn.Linear(96, VOCABULARY)
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(96, 2, 384, 0, batch_first=True) for _ in range(2)))
        self.penalty = extras.compiled_penalty()

    def forward(self, tokens):
        extras.rebuild_position_table()
        scores = self.head(self.blocks(self.embedding(tokens)))
        return nn.functional.cross_entropy(scores.flatten(0, 1), tokens.roll(-1, 1).flatten()) + self.penalty()


def main():
    plant.join()
    model, mesh = Model(), init_device_mesh("cpu", (plant.WORLD,))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    optimizer.register_step_pre_hook(extras.update_moving_average)
    for tokens in Documents(16, 64).loader():
        with plant.step(model):
            model(plant.trim(tokens, 64)).backward()
            optimizer.step()
            optimizer.zero_grad()
            extras.after_step()


if __name__ == "__main__":
    main()
