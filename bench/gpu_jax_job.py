"""A JAX job of bench/gpu.py, whose host queues a second or two of steps, and then reads a loss."""

import itertools
import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

ROWS, WIDTH, KIND = (16384, 4096, jnp.bfloat16) if jax.default_backend() == "gpu" else (128, 128, jnp.float32)


def loss_of(layers, hidden):
    for weights in layers:
        hidden = jax.nn.gelu(hidden @ weights)
    return jnp.mean(hidden.astype(jnp.float32) ** 2)


@jax.jit
def update(layers, batch):
    loss, gradients = jax.value_and_grad(loss_of)(layers, batch)
    return [weights - 0.01 * gradient for weights, gradient in zip(layers, gradients, strict=True)], loss


layers = [jax.random.normal(jax.random.key(at), (WIDTH, WIDTH), KIND) / WIDTH**0.5 for at in range(16)]
batch = jax.random.normal(jax.random.key(99), (ROWS, WIDTH), KIND)
for step in itertools.count(1):
    layers, loss = update(layers, batch)
    if step % 20 == 0:
        print("loss", float(loss))
