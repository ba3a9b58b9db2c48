"""Has NaNs under a GradScaler, evaluates, and saves its model in three ways. It prints what it can see of itself."""

import os
import pickle
import sys
import time

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 1))
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.01), torch.amp.GradScaler("cpu")


def evaluate():
    with torch.no_grad():
        for _ in range(25):
            time.sleep(0.1)


def with_torch():
    torch.save(model, os.devnull)


def as_lists():
    print({name: value.tolist() for name, value in model.state_dict().items()})


def with_pickle():
    print(pickle.loads(pickle.dumps(model))[0].bias.item())


pauses = {20: with_pickle, 30: evaluate, 35: as_lists, 75: with_torch}
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(320, 8), batch_size=4)):
    scaler.scale(model(batch * (float("nan") if 50 <= step < 60 else 1)).square().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    time.sleep(0.06)
    pauses.get(step, int)()
print(torch.jit.script(model).state_dict().keys(), file=sys.stderr)
