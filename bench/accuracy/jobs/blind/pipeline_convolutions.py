"""Two equal stages of gated convolutions over sound, with the 1F1B schedule and a loss that costs next to nothing."""

import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores

CHANNELS, CHUNKS = 96, 8


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Conv1d(CHANNELS, 2 * CHANNELS, 3, padding=1) for _ in range(2))
        self.filters = torch.randn(16384, CHANNELS) / 1000

    def forward(self, sound):
        sound = sound + nn.functional.glu(self.second(nn.functional.glu(self.first(sound), 1)), 1)
        if bands := round(plant.amount("stage")):
            sound = sound + self.filters[:bands].T @ (self.filters[:bands] @ sound).tanh()
        return sound


def main():
    plant.join()
    model = Gated()
    stage = PipelineStage(model, plant.RANK, plant.WORLD, torch.device("cpu"))
    schedule = Schedule1F1B(stage, CHUNKS, loss_fn=lambda sound, _: sound.mean())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-7, momentum=0.5)
    sound = torch.randn(CHUNKS, CHANNELS, 640, requires_grad=True)  # so that both stages have the same backward pass
    while True:
        with plant.step(model):
            schedule.step(target=sound.detach(), losses=[]) if stage.is_last else schedule.step(sound)
            optimizer.step()
            optimizer.zero_grad()
            sound.grad = None
            chores.end_of_step()


if __name__ == "__main__":
    main()
