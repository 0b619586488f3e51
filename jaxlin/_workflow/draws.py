"""Random numbers for resamples and permutations, which are the same in an eager call and under `jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments
from jaxlin._core.call import program
from jaxlin._core.status import Outcome
from jaxlin._core.types import Array
from jaxlin._workflow.lanes import local


def bits(seed: Array, numbers: Array, n: int) -> Array:
    """n random 32-bit words for each of the draws with these `numbers`, shape (len(numbers), n)."""
    return local(jax.vmap(lambda number: _bits(np.zeros(n, np.float32), seed, number))(numbers))


@program({"rows": "n", "value": "n"})
def _bits(rows: jax.Array, seed: jax.Array, number: jax.Array) -> Outcome[jax.Array]:
    # Each word depends only on its own place, so padding changes none.
    key = jax.random.fold_in(arguments.key_of(seed), number)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(rows), dtype=jnp.uint32))
    return Outcome(jax.random.key_data(keys)[:, 0])
