"""Two equal stages of linear layers, with the 1F1B schedule."""

import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.tuning import extras

WIDTH, MICROBATCHES, ROWS = 128, 8, 256


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(WIDTH, 384), nn.GELU(), nn.Linear(384, 384), nn.Linear(384, WIDTH))
        self.adapter = torch.randn(16384, WIDTH) / 1000

    def forward(self, rows):
        rows = self.layers(rows)
        if width := round(plant.amount("stage")):
            rows = rows + rows @ self.adapter[:width].T @ self.adapter[:width]
        return rows


def main():
    plant.join()
    model = Stage()
    stage = PipelineStage(model, plant.RANK, plant.WORLD, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batches = [torch.randn(MICROBATCHES * ROWS, WIDTH) for _ in range(8)]
    for rows in torch.utils.data.DataLoader(batches * 10_000, batch_size=None):
        with plant.step(model):
            if stage.is_first:
                schedule.step(rows)
            else:
                schedule.step(target=rows)
            optimizer.step()
            optimizer.zero_grad()
            extras.after_step()


if __name__ == "__main__":
    main()
