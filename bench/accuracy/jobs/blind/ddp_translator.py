"""An encoder and a decoder of GRUs with attention between them, under DDP, with Adamax and one compiled function."""

import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores
from bench.accuracy.jobs.blind.streams import SYMBOLS, padded_symbols

LENGTH, WIDTH = 40, 128


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols, self.out = nn.Embedding(SYMBOLS, WIDTH), nn.Linear(WIDTH, SYMBOLS)
        self.encoder, self.decoder = (nn.GRU(WIDTH, WIDTH, batch_first=True) for _ in range(2))

    def forward(self, symbols):
        memory, state = self.encoder(inputs := self.symbols(symbols))
        chores.spectral_prior()
        states = self.decoder(inputs, state)[0]
        return self.out(states + (states @ memory.mT).softmax(-1) @ memory)


def main():
    plant.join()
    model, temperature = nn.parallel.DistributedDataParallel(Translator()), chores.Temperature()
    optimizer = torch.optim.Adamax(model.parameters(), lr=1e-5)
    optimizer.register_step_post_hook(chores.orthogonalise)
    for padded in padded_symbols(48, LENGTH).loader():
        with plant.step(model):
            symbols = plant.trim(padded, LENGTH)
            logits = model(symbols) * temperature.scale_logits()
            nn.functional.cross_entropy(logits.flatten(0, 1), symbols.flatten(), label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            chores.end_of_step()


if __name__ == "__main__":
    main()
