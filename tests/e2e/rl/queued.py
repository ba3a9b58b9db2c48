"""A learner whose two actors hand it their rollouts through a queue. The argument is how they are started."""

import itertools
import multiprocessing
import sys
import time

import torch
from torch import nn


def await_a_tool():
    time.sleep(600)


def play(policy, stops):
    state = torch.randn(8, 32)
    with torch.no_grad():
        for _ in range(40):
            state = policy(state).tanh()
            time.sleep(0.02)
        if stops:
            await_a_tool()
    return state.tolist()


def act(rollouts, episodes):
    policy = nn.Linear(32, 32)
    for episode in itertools.count():
        rollouts.put(play(policy, episode == episodes))


if __name__ == "__main__":
    context, model = multiprocessing.get_context(sys.argv[1]), nn.Linear(32, 32)
    optimizer, rollouts = torch.optim.SGD(model.parameters(), lr=0.01), context.Queue(4)
    for _ in range(2):
        context.Process(target=act, args=(rollouts, 45), daemon=True).start()
    while True:
        model(torch.tensor(rollouts.get() + rollouts.get())).square().mean().backward()
        time.sleep(0.2)
        optimizer.step()
