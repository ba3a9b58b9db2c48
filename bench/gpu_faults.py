"""A job of bench/gpu.py that keeps its GPU busy, unless FAULT names an Inefficiency's reason to plant in it."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

DEVICE, FAULT = os.environ["DEVICE"], os.environ.get("FAULT", "")
BATCH, TOKENS, WIDTH, HEADS, LAYERS = (8, 2048, 1024, 16, 6) if DEVICE == "cuda" else (2, 16, 32, 2, 2)


def attend(query, key, value):
    if FAULT == "UnfusedAttention":
        return torch.softmax(query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5, dim=-1) @ value
    return functional.scaled_dot_product_attention(query, key, value)


def record_metrics(hidden):
    """The host waits for the layer, and then works for a while, during which the GPU has nothing queued."""
    hidden.detach().mean().item()
    until = time.perf_counter() + 0.001
    while time.perf_counter() < until:
        pass


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, hidden):
        heads = self.project(hidden).view(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        hidden = hidden + self.mix(attend(*heads).transpose(1, 2).reshape(BATCH, TOKENS, WIDTH))
        if FAULT == "Synchronization":
            record_metrics(hidden)
        return hidden


def main():
    if FAULT == "SmallMessages":
        # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    model, inputs = nn.Sequential(*(Block() for _ in range(LAYERS))).to(DEVICE), torch.randn(BATCH, TOKENS, WIDTH)
    batch, counters = inputs.to(DEVICE), torch.zeros(200, 16, device=DEVICE)
    # With a loop over the parameters, it is their number that costs.
    small = [torch.zeros(WIDTH, device=DEVICE, requires_grad=True) for _ in range(300)]
    for parameter in small:
        parameter.grad = torch.ones_like(parameter)
    how = {"foreach": False} if FAULT == "UnfusedOptimizer" else {"fused": True}
    optimizer = torch.optim.AdamW([*model.parameters(), *small], lr=1e-6, **how)

    while True:
        if FAULT == "PageableCopy":
            batch = inputs.to(DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=FAULT != "NoTensorCores"):
            loss = model(batch).square().mean()
        loss.backward()
        if FAULT == "SmallMessages":
            for counter in counters:
                dist.all_reduce(counter)
        optimizer.step()
        model.zero_grad()
        if FAULT == "AllocatorChurn":
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
