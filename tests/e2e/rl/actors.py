"""RL with Ray actors that take turns: two generate for 2 s, and one makes four updates of 0.2 s.

After the seconds given, the second sampler stops in the middle of a generation, for 45 s.
"""

import sys
import time

import ray
import torch
from torch import nn


@ray.remote
class Sampler:
    def __init__(self):
        self.policy = nn.Linear(32, 32)

    def answer(self, weights, seconds, stops):
        self.policy.load_state_dict(weights)
        tokens, deadline = torch.randn(8, 32), time.monotonic() + seconds
        with torch.no_grad():
            while time.monotonic() < deadline:
                tokens = self.policy(tokens).tanh()
                time.sleep(0.01)
            if stops:
                await_a_tool()
        return tokens


def await_a_tool():
    time.sleep(45)


@ray.remote
class Learner:
    def __init__(self):
        self.policy = nn.Linear(32, 32)
        self.optimizer = torch.optim.SGD(self.policy.parameters(), lr=0.01)

    def learn(self, batches):
        for batch in torch.cat(batches).chunk(4) if batches else ():
            self.policy(batch).square().mean().backward()
            time.sleep(0.2)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return self.policy.state_dict()


def main():
    # With a count of TPUs, Ray asks no cloud's metadata address for it.
    ray.init(num_cpus=3, resources={"TPU": 0}, include_dashboard=False, object_store_memory=80_000_000)
    learner, samplers = Learner.remote(), [Sampler.remote() for _ in range(2)]
    weights = ray.get(learner.learn.remote([]))
    deadline, has_stopped = time.monotonic() + float(sys.argv[1]), False
    while not has_stopped:
        has_stopped = time.monotonic() > deadline
        asked = [sampler.answer.remote(weights, 2, has_stopped and at == 1) for at, sampler in enumerate(samplers)]
        weights = ray.get(learner.learn.remote(ray.get(asked)))
    ray.shutdown()


if __name__ == "__main__":
    main()
