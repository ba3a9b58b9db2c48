"""It queues 24 steps at once, and then reads a loss, which waits for all of them."""

import jax
import jax.numpy as jnp


def loss_of(weights):
    return jax.lax.fori_loop(0, 8, lambda _, values: jnp.sin(values @ values), weights).sum()


update, weights = jax.jit(lambda weights: weights - 0.01 * jax.grad(loss_of)(weights)), jnp.ones((384, 384))
while True:
    for _ in range(24):
        weights = update(weights)
    float(weights[0, 0])
