"""Random data for the held-out workloads."""

import torch

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out.housekeeping import clean_text, download_clip

WORDS = 400


class Corpus:
    """A collate function over row numbers, which is called `calls` times in a step."""

    def __init__(self, length, calls=1):
        self.calls = calls
        self.words = torch.randint(WORDS, (256, 6 * length))

    def __call__(self, rows):
        clean_text(self.calls)
        return self.words[torch.tensor(rows) % len(self.words)]


class Clips:
    """A collate function that fetches a batch of about `count` clips."""

    def __init__(self, count, *shape):
        self.count, self.clips = count, torch.randn(128, *shape)

    def __call__(self, _):
        download_clip()
        return self.clips[torch.randint(len(self.clips), (plant.batch_length(self.count),))]

    def loader(self):
        return torch.utils.data.DataLoader(range(10**6), collate_fn=self, num_workers=1)
