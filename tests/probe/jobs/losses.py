"""Prints each loss exactly, and what torch.compile made of the step. It trains until its argument is a file."""

import os
import random
import sys
import threading
import time

import torch
from torch import nn
from torch._dynamo.utils import counters

torch.manual_seed(0)
random.seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(torch.randn(64, 8), batch_size=4, shuffle=True)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}.{os.getpid()}", rank=0, world_size=1)


@torch.compile(backend="aot_eager", fullgraph=True)
def forward(batch):
    torch.distributed.all_reduce(batch)
    return model(batch).square().mean()


@torch.compile(backend="aot_eager")
def update():
    optimizer.step()
    optimizer.zero_grad()


while not os.path.exists(sys.argv[1]):
    for batch in loader:
        (loss := forward(batch)).backward()
        update()
        print(loss.item().hex(), random.random())
        time.sleep(0.01)
print(dict(counters["stats"]), sum(counters["graph_break"].values()), threading.active_count())
