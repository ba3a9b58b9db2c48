"""Trains on the main thread or on another, evaluates, saves, and fails once. It prints how long each part took."""

import os
import sys
import threading
import time
from pathlib import Path

import torch

STATE = Path("state.pt")


def first(model):
    with torch.no_grad():
        for _ in range(40):
            model(torch.ones(4))
            time.sleep(0.1)


def second(model, step):
    time.sleep(3)
    torch.save({"model": model.state_dict(), "step": step}, STATE)


def timed(part, work, *args):
    began = time.time()
    work(*args)
    print(part, time.time() - began, flush=True)


def train():
    model, done = torch.nn.Linear(4, 1), torch.load(STATE)["step"] if STATE.exists() else 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(done + 1, 81):
        timed("Redone" if step > 40 and not done else "Training", time.sleep, 0.1)
        model(torch.ones(4)).backward()
        optimizer.step()
        if step == 20:
            timed("Evaluating", first, model)
        if step == 40:
            timed("Checkpointing", second, model, step)
        if step == 55:
            torch.save({"predictions": torch.ones(4)}, "predictions.pt")
        if step == 75 and not done:
            os.kill(os.getpid(), 9)


if sys.argv[1] == "main":
    train()
else:
    (thread := threading.Thread(target=train)).start()
    thread.join()
