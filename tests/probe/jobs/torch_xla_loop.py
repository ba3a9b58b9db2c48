"""Trains under PyTorch/XLA until the file that its argument names is there. Then it profiles a step by itself."""

import os
import sys
import time

import torch
import torch_xla
import torch_xla.debug.metrics
import torch_xla.debug.profiler


def get_batch():
    time.sleep(0.06)
    return torch.ones(256, 256)


def step():
    model(get_batch().to(device)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()


device = torch_xla.device()
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 256)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(3):
    step()
compiles = torch_xla.debug.metrics.metric_data("CompileTime")[0]
while not os.path.exists(sys.argv[1]):
    step()
torch_xla.debug.profiler.start_trace(f"{sys.argv[1]}-own")
step()
torch_xla.debug.profiler.stop_trace()
print("further compiles:", torch_xla.debug.metrics.metric_data("CompileTime")[0] - compiles)
