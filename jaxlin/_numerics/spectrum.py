"""The eigenvectors of a covariance, accurate down to the rounding of the data itself.

A covariance matrix holds only the directions whose variance is well above its own rounding errors. The rest are
measured again from the rows, with the larger ones taken out, as often as it takes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array
from jaxlin._numerics import linalg, loop
from jaxlin._numerics.design import Design

#: Takes directions (r, d), and returns the covariance (r, r) of the rows' scores on them.
Remeasure = Callable[[jax.Array], jax.Array]


class Axes(NamedTuple):
    """Principal axes, in falling order of variance."""

    vectors: jax.Array  #: (k, d) orthonormal
    deviations: jax.Array  #: (k,) the standard deviation along each, and exactly 0 past the rank


class _Deflation(NamedTuple):
    vectors: jax.Array
    deviations: jax.Array
    settled: jax.Array  #: which axes are accurate, or known to be null
    level: jax.Array  #: a bound on the deviations of the others


def least_share(dtype: jnp.dtype) -> float:
    """The least variance, relative to the largest, that one eigendecomposition gets accurately."""
    return 5e-4 if dtype == jnp.float32 else 1e-7


def stand_apart(values: jax.Array, k: int) -> jax.Array:
    """Which of the k leading axes are safe from the rounding of a dominant eigenvalue, which mixes close ones."""
    top, following = values[:k], jnp.pad(values, (0, 1))[1 : k + 1]
    return (top - following > 500 * jnp.finfo(values.dtype).eps * values[0]) | (30 * top > values[0])


def covariance_along(design: Design, directions: jax.Array) -> jax.Array:
    """A `Remeasure`. It centres the scores again, or the rounding of the design's centre would count as spread."""
    means, products = design.moments_along(directions)
    return products - jnp.outer(means, means)


def diagonalise(
    covariance: jax.Array,
    remeasure: Remeasure,
    noise: jax.Array,
    k: int,
    run: Array = True,
    basis: jax.Array | None = None,
    iterate: Callable = loop.iterate,
    rank: Array | None = None,
) -> tuple[Axes, jax.Array]:
    """The k leading axes of a `covariance` (r, r) that is stated in `basis` (r, d), and the passes that it took.

    `noise` (d,) is each column's rounding error, by which `linalg.is_null` judges the rank. A known bound on that
    `rank` saves the passes that would prove the other axes null.
    """
    floor, place = least_share(covariance.dtype), jnp.arange(len(covariance), dtype=covariance.dtype)
    wanted = k if rank is None else jnp.minimum(rank, k)

    def unfinished(state: _Deflation) -> jax.Array:
        real = state.settled & ~linalg.is_null(state.deviations, state.vectors, noise)
        return ~state.settled.all() & (real.sum(dtype=jnp.int32) < wanted)

    def refine(state: _Deflation) -> tuple[_Deflation, jax.Array]:
        vectors, deviations, settled, level = state
        scale = jnp.where(settled & (deviations > 0), deviations, level)
        found = remeasure(vectors / scale[:, None])
        variance, rest = jnp.diagonal(found), ~settled
        null = linalg.is_null(jnp.sqrt(jnp.abs(variance)) * scale, vectors, noise)
        # Regress the remaining axes on the settled ones, to take out what rounding left in them of those.
        slopes = jnp.where(rest[:, None] & (settled & ~null)[None], found / variance[None], 0)
        vectors -= (slopes * (level / scale)[None]) @ vectors
        top = jnp.where(rest, variance, 0).max()
        left = jnp.where(rest[:, None] & rest[None], (found - slopes @ found) / jnp.where(top > 0, top, 1), 0)
        # The settled axes lead, and distinct larger values on their diagonal keep them in place.
        lead = jnp.where(settled, jnp.trace(left) + 2 - place / len(place), 0)
        values, turn = linalg.eigh(left + jnp.diag(lead))
        vectors = jnp.where(settled[:, None], vectors, jnp.where(rest[None], turn, 0) @ vectors)
        level *= jnp.sqrt(top)
        deviations = jnp.where(settled, deviations, level * jnp.sqrt(jnp.maximum(values, 0)))
        limit = floor * jnp.maximum(jnp.where(rest, values, 0).max(), 1)
        only_noise = (settled | linalg.is_null(deviations + level * floor, vectors, noise)).all()
        settled |= (values > limit) | only_noise | (level < jnp.finfo(level.dtype).tiny ** 0.9)
        state = _Deflation(vectors, deviations, settled, level * floor**0.5)
        return state, unfinished(state).astype(jnp.int32)

    values, vectors = linalg.eigh(covariance)
    deviations = jnp.sqrt(jnp.maximum(values, 0))
    vectors = vectors if basis is None else vectors @ basis
    start = _Deflation(vectors, deviations, values > floor * values[0], deviations[0] * floor**0.5)
    (vectors, deviations, settled, _), passes, _ = iterate(refine, start, 1, 100, run & unfinished(start))
    deviations = jnp.where(settled & ~linalg.is_null(deviations, vectors, noise), deviations, 0)
    deviations, order = jax.lax.top_k(deviations, k)
    return Axes(vectors[order], jnp.where(jnp.arange(k, dtype=jnp.int32) < wanted, deviations, 0)), passes + 1
