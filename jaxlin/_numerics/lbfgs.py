"""The L-BFGS correction to a preconditioner, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class History(NamedTuple):
    """The last few steps and the changes of gradient over them, in a ring. Empty slots are zero."""

    steps: jax.Array  #: (m, p)
    changes: jax.Array  #: (m, p)
    inverse: jax.Array  #: (m, m) the inverse of stepsᵢ · changesⱼ, kept where i is no later than j
    products: jax.Array  #: (m,) stepsᵢ · changesᵢ
    stored: jax.Array  #: ()


def empty(size: int, like: jax.Array) -> History:
    """A history of `size` slots for arrays shaped as `like`."""
    slots = jnp.zeros((size, like.size), like.dtype)
    return History(slots, slots, jnp.zeros((size, size), like.dtype), jnp.zeros(size, like.dtype), jnp.int32(0))


def remember(history: History, step: jax.Array, change: jax.Array, trusted: jax.Array) -> History:
    """Replace the oldest pair, if the new one is trusted and shows positive curvature."""
    step, change = step.ravel(), change.ravel()
    product = (step * change).sum()
    trusted &= product > jnp.finfo(step.dtype).tiny ** 0.8
    slot = trusted & (jnp.arange(len(history.steps), dtype=jnp.int32) == history.stored % len(history.steps))
    rows, columns = slot[:, None], slot[None]
    inverse = jnp.where(rows | columns, 0, history.inverse)
    column = jnp.where(slot, 1, -inverse @ (history.steps @ change)) / product
    return History(
        jnp.where(rows, step[None], history.steps),
        jnp.where(rows, change[None], history.changes),
        jnp.where(columns, column[:, None], inverse),
        jnp.where(slot, product, history.products),
        history.stored + trusted.astype(jnp.int32),
    )


def solve(history: History, precondition: Callable[[jax.Array], jax.Array], grad: jax.Array) -> jax.Array:
    """Apply the corrected inverse Hessian to `grad`."""
    alpha = history.inverse @ (history.steps @ grad.ravel())
    base = precondition(grad - (alpha @ history.changes).reshape(grad.shape))
    beta = (history.products * alpha - history.changes @ base.ravel()) @ history.inverse
    return base + (beta @ history.steps).reshape(grad.shape)
