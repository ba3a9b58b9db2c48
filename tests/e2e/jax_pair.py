"""One of two JAX processes with no profiler server: jax_pair.py ADDRESS POD. The second pod is process 0, and slow."""

import os
import sys
import time
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

address, index = sys.argv[1], 1 - int(sys.argv[2])
jax.distributed.initialize(address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address)
rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
update = jax.jit(lambda weights, batch: weights - 0.01 * jax.grad(lambda old: ((batch @ old) ** 2).mean())(weights))
weights, batch = np.ones((32, 1), np.float32), np.ones((16, 32), np.float32)
with (Path(os.environ["CONTROL"]) / "step-0").open("a", buffering=1) as steps:
    while True:
        time.sleep(0.15 * (index == 0))
        weights = update(weights, jax.make_array_from_process_local_data(rows, batch))
        print("step", file=steps)
