"""Prints all that the probe could change in a JAX job, and then fails."""

import gc
import sys
import traceback
import weakref

import jax
import jax.numpy as jnp
from jax._src import xla_bridge

compiles = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiles.append(event))
print("backends:", xla_bridge.backends_are_initialized(), "torch:", "torch" in sys.modules)


@jax.tree_util.register_pytree_node_class
class State:
    def __init__(self, weights):
        self.weights = weights

    def tree_flatten(self):
        files.update(frame.filename for frame in traceback.extract_stack())
        return [self.weights], None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


def update(state, scale):
    return State(state.weights - 0.1 * jax.grad(lambda weights: jnp.sum(jnp.sqrt(weights * scale)))(state.weights))


files, state, step = set(), State(jnp.ones(3)), jax.jit(update, donate_argnums=0)
for _ in range(5):
    state = step(state, 1.0)
print(state.weights, type(step), sorted(vars(step)), step._cache_size())
print(step.lower(state, 1.0).compile()(state, 1.0).weights)
print(step.lower(State(jnp.ones(3)), 1.0).as_text(debug_info=True))

passing = jax.jit(lambda state: update(state, 1.0))
references = [weakref.ref(passing(State(jnp.ones(3))).weights) for _ in range(3)] + [weakref.ref(passing._fun)]
del passing
gc.collect()
print("freed:", [reference() is None for reference in references])

checked = jax.jit(update)
with jax.debug_nans(True):
    try:
        for scale in (1.0, 1.0, -1.0):
            checked(State(jnp.ones(3)), scale)
    except FloatingPointError:
        traceback.print_exc()
print(checked(State(jnp.ones(3)), -1.0).weights, sorted(compiles), sorted(files))
step(State(jnp.ones(3)), jnp.ones(2))
