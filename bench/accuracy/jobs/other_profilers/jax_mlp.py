"""Data-parallel JAX over gloo. It reads its loss in each step."""

import gc
import itertools
import json
import os
import pickle
import time
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bench.accuracy.jobs import plant

_PACKED = zlib.compress(bytes(range(256)) * 200)
_HISTORY = [{"step": step, "loss": 1 / (step + 1)} for step in range(100)]
_STATE = np.ones(1 << 20, np.float32)
_new_lengths = itertools.count(9)
_squared = jax.jit(lambda table: jnp.tanh(table @ table))
_penalty = jax.jit(lambda scores: jnp.square(jax.nn.softmax(scores)).sum())


def decode_sample():
    until = plant.deadline("loader")
    while time.perf_counter() < until:
        zlib.decompress(_PACKED)


class Batches:
    def __init__(self):
        self.batch = np.random.default_rng(plant.RANK).standard_normal((1024, 256), np.float32)

    def __next__(self):
        decode_sample()
        return self.batch


def rebuild_position_table(table):
    until = plant.deadline("forward")
    while time.perf_counter() < until:
        _squared(table).block_until_ready()


def balance_penalty():
    for _ in range(plant.times("recompile")):
        _penalty(np.ones(next(_new_lengths), np.float32))


def log_metrics():
    until = plant.deadline("host")
    while time.perf_counter() < until:
        json.dumps(_HISTORY)


def release_memory():
    if plant.amount("gc"):
        gc.collect()


def save_checkpoint():
    until = plant.deadline("checkpoint")
    while time.perf_counter() < until:
        (plant.FOLDER / f"checkpoint-{plant.RANK}").write_bytes(pickle.dumps(_STATE))


def loss_of(weights, batch):
    hidden = batch
    for _ in range(20):
        hidden = jnp.tanh(hidden @ weights)
    return jnp.mean((hidden - batch) ** 2)


def update(weights, batch):
    """Left to itself, XLA on CPUs spends 40% of this step in its all-reduce, which is no healthy job."""
    loss, gradient = jax.lax.pmean(jax.value_and_grad(loss_of)(weights, batch), "data")
    return weights - 1e-3 * gradient, loss


def main():
    plant.announce()
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[plant.RANK % len(cores)]})  # XLA would take every core for each process
    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        address, plant.WORLD, plant.RANK, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
    whole = PartitionSpec()
    step = jax.jit(jax.shard_map(update, mesh=rows.mesh, in_specs=(whole, rows.spec), out_specs=whole, check_vma=False))
    weights, batches, table = np.eye(256, dtype=np.float32), Batches(), _squared(np.eye(384, dtype=np.float32))
    while True:
        plant.begin_step()
        batch = jax.make_array_from_process_local_data(rows, next(batches))
        rebuild_position_table(table)
        balance_penalty()
        weights, loss = step(weights, batch)
        float(loss)
        log_metrics()
        release_memory()
        save_checkpoint()


if __name__ == "__main__":
    main()
