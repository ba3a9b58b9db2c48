"""An LSTM tagger under DDP, with epochs, two batches a step, gradient clipping, RMSprop and one compiled function."""

import contextlib

import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out import housekeeping
from bench.accuracy.jobs.held_out.sources import WORDS, Corpus


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(WORDS, 64), nn.LSTM(64, 160, batch_first=True)
        self.tags = nn.Linear(160, 12)

    def forward(self, words):
        housekeeping.refresh_codebook(calls=2)
        return self.tags(self.lstm(self.words(words))[0]).transpose(1, 2)


def run_epoch(model, optimizer, loader, masks, monitor):
    batches = iter(loader)
    for pair in zip(batches, batches, strict=True):
        with plant.step(model):
            weight = masks.mask_statistics()
            for padded, syncing in zip(pair, (model.no_sync(), contextlib.nullcontext()), strict=True):
                words = plant.trim(padded, 56)
                with syncing:
                    (weight * nn.functional.cross_entropy(model(words), words % 12)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            model.zero_grad()
            monitor()


def main():
    plant.join()
    model = nn.parallel.DistributedDataParallel(Tagger())
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-5)
    optimizer.register_step_pre_hook(housekeeping.project_weights)
    loader = torch.utils.data.DataLoader(range(32 * 100), 32, shuffle=True, collate_fn=Corpus(56, calls=2))
    masks, monitor = housekeeping.Masks(), housekeeping.Monitor()
    while True:
        run_epoch(model, optimizer, loader, masks, monitor)


if __name__ == "__main__":
    main()
