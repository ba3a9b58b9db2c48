"""Jobs for torchrun, by their names. The last rank generates, except among the experts."""

import itertools
import sys
import time

import torch
import torch.distributed as dist
from torch import nn


@torch.library.custom_op("job::kernel", mutates_args=())
def kernel(seconds: float) -> None:
    time.sleep(seconds)


def ask_a_tool():
    time.sleep(600)


def answer(policy, stops=False):
    tokens = torch.randn(8, 32)
    with torch.no_grad():
        for _ in range(40):
            tokens = policy(tokens).tanh()
            kernel(0.015)
        if stops:
            ask_a_tool()
    return tokens


def hand_over(stops):
    time.sleep(600 * stops)


def learn(model, optimizer, batch):
    model(batch).square().mean().backward()
    kernel(0.1)
    optimizer.step()
    optimizer.zero_grad()


def with_rollouts(job):
    rank, last, policy = dist.get_rank(), dist.get_world_size() - 1, nn.Linear(32, 32)
    trainers, batch = dist.new_group(list(range(last))), torch.randn(8, 32)
    if rank < last:
        model = nn.parallel.DistributedDataParallel(policy, process_group=trainers)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for iteration in itertools.count():
        if rank == last:
            batch = answer(policy, job == "stuck_worker" and iteration == 25)
        if job != "stuck_trainer":
            dist.broadcast(batch, src=last)
        if rank < last:
            for half in batch.chunk(2):
                learn(model, optimizer, half)
            hand_over(job == "stuck_trainer" and iteration == 100 and rank == 1)
        if job != "stuck_trainer":
            for parameter in policy.parameters():
                dist.broadcast(parameter.data, src=0)


def with_experts():
    model = nn.parallel.DistributedDataParallel(nn.Linear(32, 32))
    optimizer, send = torch.optim.SGD(model.parameters(), lr=0.01), [10, 90]
    receive = [send[dist.get_rank()]] * 2
    while True:
        tokens, results = torch.empty(sum(receive), 32), torch.empty(100, 32)
        dist.all_to_all_single(tokens, torch.randn(100, 32), receive, send)
        kernel(len(tokens) / 1000)
        dist.all_to_all_single(results, tokens, send, receive)
        model(results).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with_experts() if sys.argv[1] == "experts" else with_rollouts(sys.argv[1])
