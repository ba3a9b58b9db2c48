"""What a step trains on, from the shapes of a few batches."""

from collections import UserDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from rankscope_probe import hooks
from rankscope_probe.batch_shapes import Shapes, sampling_of
from rankscope_probe.steps import LOADER, OPTIMIZER, Source
from rankscope_probe.work import Work

IMAGES, IDS = torch.ones(4, 3, 8, 8), torch.ones(4, 10, dtype=torch.long)


@dataclass
class Batch:
    pixels: torch.Tensor


class Touchy(dict):
    def __getattribute__(self, name):
        raise AssertionError("the job's code ran")


@pytest.mark.parametrize(
    ("batch", "batch_size", "size"),
    [
        ([IMAGES, IDS[:, 0]], 4, (4, 0)),
        (IMAGES, 16, (4, 0)),  # an epoch's last
        (["a text"] * 128, 128, (128, 0)),
        (UserDict(labels=IDS[:, 0], input_ids=IDS), None, (4, 40)),
        (namedtuple("Pair", "x y")(IDS, IDS), None, (4, 40)),
        (IDS.T, 4, (4, 40)),
        ({"input_ids": IDS.view(1, 40)}, 4, (1, 40)),  # packed
        ([{"input_ids": [1, 2, 3]}, {"input_ids": [1]}], 2, (2, 4)),
        (([IMAGES[0]] * 4, [{}] * 4), 4, (4, 0)),
        (Batch(IMAGES), None, (4, 0)),
        (np.ones((4, 10), dtype=np.int32), None, (4, 40)),
        (Touchy(x=IMAGES), None, (4, 0)),
        (object(), 4, (4, 0)),
        (None, None, (0, 0)),
        ([], None, (0, 0)),
    ],
    ids=lambda _: "",
)
def test_shapes(batch, batch_size, size):
    assert Shapes(torch).of(batch, batch_size) == size


def test_a_loader_s_batch_size_and_replicas():
    data = range(64)
    assert sampling_of(vars(iter(DataLoader(data, 8, sampler=DistributedSampler(data, 4, 0))))) == (8, 4)
    assert sampling_of(vars(iter(DataLoader(data, None)))) == (None, 0)


def test_accumulated_batches_count_and_an_evaluation_s_do_not(monkeypatch):
    for name in "batches_wanted", "look_at_a_batch":
        monkeypatch.setattr(hooks, name, set())
    sources = {1: Source(OPTIMIZER, 0, 0), -1: Source(LOADER, 1, 0), -2: Source(LOADER, 2, 0)}
    work, clock, seen = Work(torch, sources), iter(range(1, 10**6)), set()

    def call(key, batch=None):
        if key in hooks.batches_wanted:
            work.look_at_a_batch(key, {}, SimpleNamespace(f_locals={"data": batch}))
        sources[key].calls += 1
        sources[key].times.append(next(clock))

    for step in range(60):
        for micro_batch in range(3):
            call(-1, IDS)
            if micro_batch == 1:
                work.follow(sources[1] if step else None, True, True)
                seen.add(work.latest and work.latest[1:])
        call(1)
        for _ in range(50 * (step % 10 == 9)):
            call(-2, IMAGES)
    assert seen == {None, (12, 120, 0)} and work.since(0)[1:] == (12, 120, 0)
