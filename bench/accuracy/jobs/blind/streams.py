"""Endless random data for the blind workloads. Each dataset yields whole batches."""

import torch

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind.chores import parse_records, stream_object

SYMBOLS = 300


class Records(torch.utils.data.IterableDataset):
    def __init__(self, batch):
        self.batch = batch

    def __iter__(self):
        while True:
            parse_records()
            yield self.batch.roll(1, 0)

    def loader(self):
        return torch.utils.data.DataLoader(self, batch_size=None)


def padded_symbols(rows, length):
    return Records(torch.randint(SYMBOLS, (rows, 6 * length)))


class Objects(torch.utils.data.IterableDataset):
    def __init__(self, count, *shape):
        self.count, self.pool = count, torch.randn(2 * count, *shape)

    def __iter__(self):
        while True:
            stream_object()
            yield self.pool[: plant.batch_length(self.count)].clone()

    def loader(self):
        return torch.utils.data.DataLoader(self, batch_size=None, num_workers=1)
