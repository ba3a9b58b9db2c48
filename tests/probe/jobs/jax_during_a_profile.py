"""Trains until the file that its second argument names is there. Then it does what the first says."""

import os
import sys
import time
import warnings

import jax
import jax.numpy as jnp

action, sign = sys.argv[1:]


def loss_of(weights):
    rounds = 2000 if action == "is_dense" else 2
    return jax.lax.fori_loop(0, rounds, lambda _, values: jnp.sin(values @ values), weights).sum()


update, weights = jax.jit(lambda weights: weights - 0.01 * jax.grad(loss_of)(weights)), jnp.ones((40, 40))
if action == "has_begun":
    jax.profiler.start_trace(f"{sign}-own")
while not os.path.exists(sign):
    weights = update(weights).block_until_ready()
    time.sleep(0.02)

if action == "has_begun":
    jax.profiler.stop_trace()
elif action == "profiles":
    with jax.profiler.trace(f"{sign}-own"):
        update(weights).block_until_ready()
elif action == "forks":
    warnings.simplefilter("ignore")  # JAX warns of every fork
    if (child := os.fork()) == 0:
        os._exit(0)
    sys.exit(os.waitpid(child, 0)[1])
elif action == "exits":
    sys.exit(3)
elif action == "raises":
    update(jnp.ones((2, 3)))
