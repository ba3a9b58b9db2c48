"""DDP with Inductor, an evaluation of several seconds, and checkpoints to slow storage. No name tells a phase."""

import clock  # isort: skip

import io
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

STATE = Path("state.pt")


def look(network, rows):
    with torch.inference_mode():
        return sum(network(batch).square().mean().item() for batch in DataLoader(rows, batch_size=256))


def keep(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    buffer.seek(0)
    with STATE.open("wb") as file:
        while chunk := buffer.read(1 << 20):
            file.write(chunk)
            time.sleep(0.1)  # 10 MB a second


def main():
    clock.join()
    network = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512))
    optimizer, done = torch.optim.AdamW(network.parameters()), 0
    if STATE.exists():
        weights, moments, done = torch.load(STATE)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    model, rows = nn.parallel.DistributedDataParallel(network), torch.randn(50_000, 512)
    loss_of = torch.compile(lambda output: output.tanh().square().mean())
    for step in range(done + 1, 601):
        clock.turns_to("Compiling" if step == done + 1 else "Training", step)
        loss_of(model(rows[torch.randint(len(rows), (256,))])).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 110 == 0:
            clock.turns_to("Evaluating")
            look(network, rows)
        if step % 150 == 0:
            clock.turns_to("Checkpointing", step)
            if torch.distributed.get_rank() == 0:
                keep((network.state_dict(), optimizer.state_dict(), step))
            torch.distributed.barrier()
        clock.fail_once(step, at=420)
    clock.turns_to("Other")


main()
