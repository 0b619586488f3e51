"""Weighted, centred moments that are accurate in float32 in any units."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import arrays, tuning
from jaxlin._core.programs import precise
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import batching, linalg, loop
from jaxlin._numerics.design import Design


class Moments(NamedTuple):
    """The first two moments of z = (x - centre) / unit, whose products neither cancel, overflow nor underflow.

    Only `offset` and `scatter` carry gradients.
    """

    centre: jax.Array  #: (d,) the mean, to rounding; exactly the value of a constant column
    unit: jax.Array  #: (d,) the standard deviation; 1 for a constant column
    offset: jax.Array  #: (d,) the mean of z: the little that rounding left
    scatter: jax.Array  #: the covariance of z, divided by n: (d, d), or its diagonal (d,)
    varies: jax.Array  #: (d,) false for a column that is exactly constant
    uneven: jax.Array  #: (d,) whether a small sample misjudges the column, as when few rows carry it
    finite: jax.Array  #: () whether every row that has weight is finite
    accurate: jax.Array  #: () false if one pass was not enough, which only happens without the fallback

    @property
    def mean(self) -> jax.Array:
        """The columns' means in the data's units, shape (d,)."""
        return self.centre + self.offset * self.unit

    @property
    def scale(self) -> jax.Array:
        """The columns' standard deviations in the data's units, with 1 for a constant column, shape (d,)."""
        xp = arrays.namespace(self.unit)
        variance = self.scatter if self.scatter.ndim == 1 else linalg.diagonal(self.scatter)
        return xp.sqrt(xp.where(self.varies, variance, 1)) * self.unit

    @property
    def common_unit(self) -> jax.Array:
        """The largest unit, repeated (d,): for methods that keep the columns' relative sizes."""
        xp = arrays.namespace(self.unit)
        largest = xp.where(self.varies, self.unit, 0).max()
        return xp.full_like(self.unit, xp.where(largest > 0, largest, 1))

    @property
    def size(self) -> jax.Array:
        """The root mean square of each column's values, shape (d,)."""
        xp = arrays.namespace(self.unit)
        return xp.hypot(xp.where(self.varies, self.unit, 0), self.centre)

    def noise(self, resolution: Array = 0.0) -> jax.Array:
        """Each column's rounding error in the data's units (d,), given the `resolution` of the user's own type.

        A constant column has none, so it gets that of the least spread, which makes its direction null.
        """
        xp = arrays.namespace(self.unit)
        least = xp.where(self.varies, self.unit, xp.inf).min()
        return xp.maximum(resolution, xp.finfo(self.unit.dtype).eps) * xp.where(self.varies, self.size, least)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def measure(design: Design, full: bool, fallback: bool) -> Moments:
    """The moments of a design's X, with the covariance if `full` and otherwise the variances.

    A few rows suggest a centre and a unit, and one pass measures from there. If that shows them to have been far
    off, the `fallback` repeats the pass from better ones.
    """
    workspace = 2 * min(design.shape[0] * design.shape[1], tuning.current().block)
    # Without the targets, lanes that differ only in those share one pass and one standardised X.
    return batching.few_at_once(functools.partial(_measure, full, fallback), workspace, design.replace(targets=None))


def is_uneven(deviation: Array, sampled: Array) -> Array:
    """Whether the mean deviation in a few `sampled` rows misjudges a column's standard deviation."""
    return (deviation > 6 * sampled) | (sampled > 1.5 * deviation)


def _measure(full: bool, fallback: bool, design: Design) -> Moments:
    tiny, d = jnp.finfo(design.dtype).tiny, design.shape[1]

    def remeasure(state: tuple[jax.Array, ...]) -> tuple[tuple[jax.Array, ...], jax.Array]:
        centre, unit = state[:2]
        first, second = design.replace(centre=centre, scale=unit).column_sums(full)
        square = linalg.diagonal(second) if full else second
        overflows, underflows = square > 1 / tiny**0.9, (square < tiny**0.8) & (first != 0)
        deviation = jnp.sqrt(jnp.maximum(square - first**2, 1e-6 * square))
        factor = jnp.where(underflows, jnp.abs(first), jnp.where(square > 0, deviation, 1))
        factor = jnp.where(overflows, tiny**-0.45, factor)
        shift = jnp.where(overflows, 0, first * unit)
        moved = centre + shift
        outer = jnp.outer if full else jnp.multiply
        scatter = (second - outer(first, first)) / outer(factor, factor)
        offset = (shift - (moved - centre)) / (unit * factor)
        # An outlier among the few sampled rows puts the centre off. A variance can spare four bits for that.
        far = overflows | underflows | ((first**2 > (1 / 2 if full else 15 / 16) * square) & (moved != centre))
        return (moved, jnp.maximum(unit * factor, tiny), offset, scatter, square), far.any().astype(jnp.int32)

    centre, spread = design.estimate_columns()
    unit = jnp.where(spread > 0, spread, jnp.where(centre != 0, jnp.abs(centre), tiny**0.3))
    start: tuple[jax.Array, ...] = centre, unit, centre, jnp.zeros((d, d) if full else d, design.dtype), centre
    state, far = (loop.iterate(remeasure, start, 1, 5)[0], jnp.int32(0)) if fallback else remeasure(start)
    centre, unit, offset, scatter, square = state
    varies = square > 0
    uneven = varies & is_uneven(unit, spread)
    finite = jnp.isfinite(square).all()
    return Moments(centre, jnp.where(varies, unit, 1), offset, scatter, varies, uneven, finite, far == 0)


@measure.defjvp
@precise
def _measure_jvp(full: bool, fallback: bool, primals: PyTree, tangents: PyTree) -> tuple[Moments, Moments]:
    found = measure(*primals, full, fallback)
    fixed = jax.lax.stop_gradient(found)

    def in_units(design: Design) -> Moments:
        first, second = design.replace(centre=fixed.centre, scale=fixed.unit).differentiable().column_sums(full)
        return fixed._replace(offset=first, scatter=second - (jnp.outer if full else jnp.multiply)(first, first))

    return found, jax.jvp(in_units, primals, tangents)[1]
