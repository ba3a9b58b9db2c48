"""Two equal stages of attention, with the GPipe schedule and no DataLoader."""

import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out import housekeeping

WIDTH, CHUNKS = 96, 10


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.memory = torch.randn(16384, WIDTH) / 1000

    def forward(self, states):
        states = self.out(nn.functional.scaled_dot_product_attention(*self.project(states).chunk(3, -1)))
        if slots := round(plant.amount("stage")):
            states = states + (states @ self.memory[:slots].T).relu() @ self.memory[:slots]
        return states


def main():
    plant.join()
    model, monitor = Attention(), housekeeping.Monitor()
    stage = PipelineStage(model, plant.RANK, plant.WORLD, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, CHUNKS, loss_fn=nn.functional.smooth_l1_loss)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=1e-5)
    states = torch.randn(CHUNKS, 1, 352, WIDTH)
    while True:
        with plant.step(model):
            optimizer.zero_grad()
            if stage.is_last:
                schedule.step(target=states, losses=[])
            else:
                schedule.step(states)
            optimizer.step()
            monitor()


if __name__ == "__main__":
    main()
