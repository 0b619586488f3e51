"""Weighted counts and ranks, for NumPy and JAX arrays alike."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays
from jaxlin._core.types import Array


def is_unweighted(weights: Array) -> bool:
    """Whether these are the default weights, all 1, which host code need not read."""
    return isinstance(weights, np.ndarray) and weights.strides == (0,) and weights[0] == 1


def tally(weights: Array, cells: Array, size: int) -> Array:
    """The weight (size,) in each of the cells 0 to size - 1."""
    if arrays.namespace(weights, cells) is np:
        return np.bincount(cells, None if is_unweighted(weights) else weights, size).astype(np.float64)
    # It is added up in blocks, since a float32 counter stops at 2²⁴.
    n, length = cells.shape[0], jax.core.max_dim(size, 1024)
    blocks = jnp.arange(n, dtype=jnp.int32) // length
    return jnp.zeros((-(-n // length), size), weights.dtype).at[blocks, cells].add(weights).sum(0)


def running_total(weights: Array) -> Array:
    """The sums (..., n + 1) of the first 0 to n weights. On the host they are float64."""
    if isinstance(weights, jax.Array):
        return jnp.pad(weights.cumsum(-1), [(0, 0)] * (weights.ndim - 1) + [(1, 0)])
    totals = np.zeros((*weights.shape[:-1], weights.shape[-1] + 1))
    np.cumsum(weights, -1, np.float64, totals[..., 1:])
    return totals


def running_max(values: Array, reverse: bool = False) -> Array:
    """The largest of the values (n,) up to each one, or in `reverse` from it on."""
    if isinstance(values, jax.Array):
        return jax.lax.cummax(values, reverse=reverse)
    return np.maximum.accumulate(values[::-1])[::-1] if reverse else np.maximum.accumulate(values)


def ends_of_ties(ordered: Array) -> Array:
    """For each of the sorted values (n,), the place after the last one that equals it."""
    xp, n = arrays.namespace(ordered), ordered.shape[0]
    after = xp.arange(1, n + 1, dtype=np.int32)
    return -running_max(-xp.where(ordered == xp.roll(ordered, -1), n, after), reverse=True)


def midranks(values: Array, weights: Array) -> Array:
    """For each of the values (n,), the weight (..., n) of the smaller ones, and half that of the equal ones."""
    order = arrays.namespace(values).argsort(values)
    ordered, totals = values[order], running_total(weights[..., order])
    starts = values.shape[0] - ends_of_ties(ordered[::-1])[::-1]
    return ((totals[..., starts] + totals[..., ends_of_ties(ordered)]) / 2)[..., _inverse(order)]


def equal_bins(values: Array, weights: Array, bins: int) -> Array:
    """Each value's bin (n,), among `bins` of equal weight. Ties go where their middle falls, so both ends are alike."""
    xp, total = arrays.namespace(values, weights), running_total(weights)[-1]
    return xp.clip((midranks(values, weights) * bins / total).astype(np.int32), 0, bins - 1)


def number_rows(*keys: Array) -> Array:
    """Numbers (n,) from 0 that are equal just where the rows agree in every key."""
    xp = arrays.namespace(*keys)
    order = xp.lexsort(keys)
    last = xp.stack([key[order] != xp.roll(key[order], -1) for key in keys]).any(0).astype(np.int32)
    return (last.cumsum(dtype=np.int32) - last)[_inverse(order)]


def _inverse(order: Array) -> Array:
    if isinstance(order, jax.Array):
        return jnp.zeros_like(order).at[order].set(jnp.arange(order.shape[0], dtype=order.dtype), unique_indices=True)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
