"""Prints each loss and scale exactly, and what torch.compile made of a step with a GradScaler. Some batches are NaN."""

import copy
import pickle
import time

import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.01), torch.amp.GradScaler("cpu")


@torch.compile(backend="aot_eager")
def train(batch):
    loss = model(batch).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    return loss


for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(320, 8), batch_size=4)):
    print(train(batch * (float("nan") if 50 <= step < 60 else 1)).item().hex(), scaler.get_scale())
    time.sleep(0.06)
print(torch.compile(lambda: model.state_dict()["bias"] + 1, backend="eager")().item().hex())
print(b"rankscope" in pickle.dumps(copy.deepcopy(scaler)))
print(dict(counters["stats"]), sum(counters["graph_break"].values()))
