"""A job whose host does little but call the probe's hooks. After each step it prints its CPU time, and its loop's."""

import runpy
import sys
import time

import torch

names = runpy.run_path(sys.argv[1])  # the doctor's job, or the same on the pretend GPU
gpu = names.get("Pretend", names.get("Gpu"))(1.0)
model = torch.nn.Linear(4, 4, device=gpu.device)
optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(4, device=gpu.device)
for _ in torch.utils.data.DataLoader(range(10**9), batch_size=None):
    model(inputs).sum().backward()
    optimizer.step()
    time.sleep(float(sys.argv[2]))  # A wait for the GPU would spin, and hide the cost.
    print(time.process_time(), time.thread_time())
