"""Two processes, of which the second compiles a function anew in each step. They end once a file is there."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

address, sign, *index = sys.argv[1:]
nonzero = jax.jit(lambda tokens: (tokens > 0).sum())


@jax.jit
def update(weights, batch):
    return weights - 0.01 * jax.grad(lambda weights: ((batch @ weights) ** 2).mean())(weights), batch.max()


def count_tokens(length):
    return int(nonzero(np.ones(length, np.int32)))


def train(process):
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
    weights = np.ones((32, 1), np.float32)
    for step in itertools.count():
        count_tokens(8 + step * process)
        batch = np.full((16, 32), os.path.exists(sign), np.float32)
        weights, has_ended = update(weights, jax.make_array_from_process_local_data(rows, batch))
        if has_ended:
            return


if index:
    train(int(index[0]))
else:
    children = [subprocess.Popen([sys.executable, *sys.argv, str(process)]) for process in range(2)]
    sys.exit(max(abs(child.wait()) for child in children))
