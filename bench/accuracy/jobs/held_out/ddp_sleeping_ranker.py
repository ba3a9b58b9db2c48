"""A ranking model with two optimizers, on more ranks than cores. Operators sleep in place of device time."""

import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.device_time import on_device
from bench.accuracy.jobs.held_out import housekeeping
from bench.accuracy.jobs.held_out.sources import WORDS, Corpus


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.tower = nn.Embedding(WORDS, 24), nn.Linear(24, 1)

    def forward(self, history):
        seen = on_device(self.items(history), history.shape[1] * 1e-4)
        housekeeping.refresh_codebook()
        return on_device(self.tower(seen), history.shape[1] * 5e-5).logsumexp(1).mean()


def main():
    plant.join()
    ranker, monitor = Ranker(), housekeeping.Monitor()
    model = nn.parallel.DistributedDataParallel(ranker)
    optimizers = [
        torch.optim.Adagrad(ranker.items.parameters(), 1e-5),
        torch.optim.Adam(ranker.tower.parameters(), 1e-5),
    ]
    optimizers[0].register_step_pre_hook(housekeeping.project_weights)
    for history in torch.utils.data.DataLoader(range(10**7), 8, collate_fn=Corpus(150)):
        with plant.step(model):
            model(plant.trim(history, 150)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            monitor()


if __name__ == "__main__":
    main()
