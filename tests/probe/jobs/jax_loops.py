"""Training loops in JAX. The first argument names one. It runs for ever, or for as many steps as the second says."""

import itertools
import sys
import time

if sys.argv[1] == "torch_first":
    import torch

import jax
import jax.numpy as jnp
import numpy as np

shape = sys.argv[1]
BATCH = np.ones((8, 4), np.float32)


def loss_of(weights, batch):
    return jnp.mean((batch @ weights) ** 2)


def update(weights, batch):
    if shape == "effects":  # which keep jit off its C++ path
        jax.debug.callback(lambda: None)
    return weights - 0.01 * jax.grad(loss_of)(weights, batch)


gradient, apply, predict = jax.jit(jax.grad(loss_of)), jax.jit(lambda old, change: old - change / 100), jax.jit(loss_of)
step, weights, batches = jax.jit(update), jnp.ones(4), itertools.repeat(BATCH)
if shape == "several":

    def step(weights, batch):
        predict(weights, batch)
        return apply(weights, gradient(weights, batch))

elif shape == "ahead_of_time":
    step = step.lower(weights, BATCH).compile()
elif shape == "nan_checks":
    jax.config.update("jax_debug_nans", True)
elif shape == "inference":
    step = lambda weights, batch: weights + 0 * predict(weights, batch)  # noqa: E731
elif "torch" in shape:
    import torch

    batches = (batch.numpy() for batch in torch.utils.data.DataLoader(torch.ones(10**5, 4), batch_size=8))
    for _ in range(30 if shape == "torch_trains" else 0):
        step(weights, BATCH)
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)]) if shape == "torch_trains" else None

for batch in itertools.islice(batches, int(sys.argv[2]) if sys.argv[2:] else None):
    weights = step(weights, batch)
    if shape == "torch_trains":
        step(weights, batch)
        optimizer.step()
    time.sleep(0.02)
print("done", flush=True)
time.sleep(600)
