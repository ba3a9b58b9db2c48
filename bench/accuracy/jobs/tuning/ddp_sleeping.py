"""DDP on more ranks than cores. An operator sleeps in place of device time, in proportion to the batch's length."""

import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.device_time import on_device
from bench.accuracy.jobs.tuning import extras
from bench.accuracy.jobs.tuning.data import VOCABULARY, Documents


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, 16), nn.Linear(16, 2)

    def forward(self, tokens):
        extras.rebuild_position_table()
        return self.head(on_device(self.embedding(tokens), tokens.shape[1] * 1e-4).mean(1))


def main():
    plant.join()
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    optimizer.register_step_pre_hook(extras.update_moving_average)
    for tokens in Documents(4, 200).loader():
        with plant.step(model):
            nn.functional.cross_entropy(model(plant.trim(tokens, 200)), tokens[:, 0] % 2).backward()
            optimizer.step()
            optimizer.zero_grad()
            extras.after_step()


if __name__ == "__main__":
    main()
