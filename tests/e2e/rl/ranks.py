"""Jobs for torchrun, by their names. The last rank generates, except among the experts."""

import itertools
import random
import sys
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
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


def fed_by_recv(job):
    """Rank 2 makes both trainers' input, after long and short answers. Rank 1 is slow, or only gets its input later."""
    rank, trainers, batch, lengths = dist.get_rank(), dist.new_group([0, 1]), torch.randn(8, 32), random.Random(0)
    policy = nn.Linear(32, 32)
    while rank == 2:
        for trainer in range(2):
            with torch.no_grad():
                kernel(0.1 if trainer and job == "fed_late" else 0 if trainer else lengths.uniform(0, 0.3))
            dist.send(batch, trainer)
        dist.recv(policy.weight.data, 0)
    model = nn.parallel.DistributedDataParallel(policy, process_group=trainers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    while True:
        dist.recv(batch, 2)
        kernel(0.15 if rank and job == "fed_slow" else 0.05)
        model(batch).square().mean().backward()
        optimizer.step()
        if rank == 0:
            dist.send(policy.weight.data, 2)


def by_c10d(tokens, receive, send):
    dist.all_to_all_single(received := torch.empty(sum(receive), 32), tokens, receive, send)
    return received


def by_an_operator(tokens, receive, send):
    return functional.all_to_all_single_autograd(tokens, receive, send, dist.group.WORLD) + 0


def with_experts(job):
    exchange = by_c10d if job == "experts" else by_an_operator
    if job == "experts_compiled":
        torch._dynamo.config.error_on_recompile = True
        dispatch = torch.compile(exchange, backend="aot_eager", fullgraph=True)
    else:
        dispatch = exchange
    model = nn.parallel.DistributedDataParallel(nn.Linear(32, 32))
    optimizer, send = torch.optim.SGD(model.parameters(), lr=0.01), [10, 90]
    receive = [send[dist.get_rank()]] * 2
    while True:
        tokens = dispatch(torch.randn(100, 32), receive, send)
        kernel(len(tokens) / 1000)
        model(exchange(tokens, send, receive)).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    {"experts": with_experts, "fed": fed_by_recv}.get(sys.argv[1].partition("_")[0], with_rollouts)(sys.argv[1])
