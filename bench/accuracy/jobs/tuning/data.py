"""Random tokens for the tuning workloads that read text."""

import torch

from bench.accuracy.jobs.tuning import extras

VOCABULARY = 256


class Documents(torch.utils.data.Dataset):
    def __init__(self, batch_size, length):
        self.batch_size = batch_size
        self.tokens = torch.randint(VOCABULARY, (512, 6 * length))

    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        extras.decode_sample(self.batch_size)
        return self.tokens[index % len(self.tokens)]

    def loader(self):
        return torch.utils.data.DataLoader(self, self.batch_size)
