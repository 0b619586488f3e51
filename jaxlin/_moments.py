"""Weighted, centred moments that are accurate in float32 in any units."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _haste, _lanes, _linalg, _loop, _rows
from jaxlin._compile import precise


class Frame(NamedTuple):
    """A shift and a unit for each column, after which its products neither cancel, overflow nor underflow."""

    centre: jax.Array  #: (d,) the mean, to rounding; exactly the value of a constant column
    unit: jax.Array  #: (d,) the standard deviation; 1 for a constant column
    varies: jax.Array  #: (d,) false for a column that is exactly constant
    erratic: jax.Array  #: (d,) whether a small sample misjudges the column, as when few rows carry it
    finite: jax.Array  #: () whether every row that has weight is finite and, in haste, the first guess was close

    @property
    def common_unit(self) -> jax.Array:
        """The largest unit, repeated (d,): for methods that keep the columns' relative sizes."""
        largest = jnp.where(self.varies, self.unit, 0).max()
        return jnp.full_like(self.unit, jnp.where(largest > 0, largest, 1))

    @property
    def size(self) -> jax.Array:
        """The size of each column's values, to which their rounding errors are proportional, shape (d,)."""
        least = jnp.where(self.varies, self.unit, jnp.inf).min()
        return jnp.where(self.varies, jnp.hypot(self.unit, self.centre), least)

    def apply(self, X: jax.Array) -> jax.Array:
        """Rows (n, d) in this frame."""
        return (X - self.centre[None]) * (1 / self.unit)[None]


class Moments(NamedTuple):
    """The first two moments of the rows, in a frame."""

    frame: Frame
    offset: jax.Array  #: (d,) the mean in the frame: the little that rounding left
    scatter: jax.Array  #: the covariance in the frame, divided by n: (d, d), or its diagonal (d,)

    @property
    def mean(self) -> jax.Array:
        """The columns' means in the data's units, shape (d,)."""
        return self.frame.centre + self.offset * self.frame.unit

    @property
    def scale(self) -> jax.Array:
        """The columns' standard deviations in the data's units, with 1 for a constant column, shape (d,)."""
        variance = self.scatter if self.scatter.ndim == 1 else jnp.diagonal(self.scatter)
        return jnp.sqrt(jnp.where(self.frame.varies, variance, 1)) * self.frame.unit


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def moments(share: jax.Array, X: jax.Array, full: bool = False) -> Moments:
    """The mean with the variances, or if `full` the covariance. `share` sums to 1.

    A few rows suggest a frame, and one pass measures in it. Only if that shows the frame to have been far off
    is the pass made again, in a better one. Lanes run a few at a time, so that their blocks stay in cache too.
    """
    if _rows.is_on_mesh(share, X):
        return _measured(full, share, X)
    return _lanes.few_at_once(functools.partial(_measured, full), max(1, _rows.BLOCK_ELEMENTS // X.size), share, X)


def _measured(full: bool, share: jax.Array, X: jax.Array) -> Moments:
    tiny, d = jnp.finfo(X.dtype).tiny, X.shape[1]

    def squares(Z: jax.Array) -> jax.Array:  # XLA's CPU sums down a few long rows are slow.
        return (Z**2).sum(0) if d < 4096 else jnp.ones(len(Z), Z.dtype) @ Z**2

    def measure(state: Any) -> tuple[Any, jax.Array]:
        centre, unit = state[:2]

        def sums(share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
            root = jnp.sqrt(share)
            Z = _rows.present(share, (X - centre[None]) * (1 / unit)[None]) * root[:, None]
            return _linalg.contract(root[None], Z, axis=0)[0], _linalg.gram(Z) if full else squares(Z)

        first, second = _rows.total(sums, share, X, rows=_linalg.GRAM_ROWS if full else 32)
        square = jnp.diagonal(second) if full else second
        overflows, underflows = square > 1 / tiny**0.9, (square < tiny**0.8) & (first != 0)
        deviation = jnp.sqrt(jnp.maximum(square - first**2, 1e-6 * square))
        factor = jnp.where(
            overflows, tiny**-0.45, jnp.where(underflows, jnp.abs(first), jnp.where(square > 0, deviation, 1))
        )
        shift = jnp.where(overflows, 0, first * unit)
        moved = centre + shift
        scatter = (
            (second - jnp.outer(first, first)) / jnp.outer(factor, factor) if full else (square - first**2) / factor**2
        )
        offset = (shift - (moved - centre)) / (unit * factor)
        far = overflows | underflows | ((2 * first**2 > square) & (moved != centre))
        return (moved, jnp.maximum(unit * factor, tiny), offset, scatter, square), far.any().astype(int)

    centre, spread = _guess(share, X)
    unit = jnp.where(spread > 0, spread, jnp.where(centre != 0, jnp.abs(centre), tiny**0.3))
    start = centre, unit, centre, jnp.zeros((d, d) if full else d, X.dtype), centre
    state, far = measure(start) if _haste.is_hasty() else (_loop.iterate(measure, start, 1, 5)[0], 0)
    centre, unit, offset, scatter, square = state
    finite = jnp.isfinite(square).all() & (far == 0)
    erratic = (square > 0) & ((unit > 6 * spread) | (spread > 1.5 * unit))
    return Moments(Frame(centre, jnp.where(square > 0, unit, 1), square > 0, erratic, finite), offset, scatter)


@moments.defjvp
@precise
def _moments_jvp(full: bool, primals: Any, tangents: Any) -> Any:
    found = moments(*primals, full)
    fixed = jax.lax.stop_gradient(found.frame)

    def in_frame(share: jax.Array, X: jax.Array) -> Moments:
        Z = fixed.apply(_rows.usable(share, X))
        offset = share @ Z
        Z -= offset[None]
        return Moments(fixed, offset, (Z * share[:, None]).T @ Z if full else share @ Z**2)

    return found, jax.jvp(in_frame, primals, tangents)[1]


def frame(share: jax.Array, X: jax.Array) -> Frame:
    """The frame alone, which carries no gradient."""
    return moments(*jax.lax.stop_gradient((share, X))).frame


def _guess(share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A sample's mean and mean deviation, reckoned from an actual row so that a constant column is exact."""
    pivot = _rows.heaviest(share, X)
    share, X = _rows.sample(max(1, len(X) // 48), share, X)
    share /= jnp.maximum(share.sum(), jnp.finfo(X.dtype).tiny)
    gaps = _rows.present(share, X - pivot[None])
    shift = share @ gaps
    return pivot + shift, share @ jnp.abs(gaps - shift[None])


def row_gram(share: jax.Array, X: jax.Array, centre: jax.Array, size: jax.Array) -> jax.Array:
    """The products (n, n) of the rows (X - centre) / size with each other, zero where a row has no weight."""

    def columns(fresh: jax.Array, X: jax.Array, centre: jax.Array) -> jax.Array:
        return _linalg.gram(jnp.where((share != 0)[:, None] & (fresh != 0)[None], (X - centre[None]) / size, 0), axis=1)

    return _rows.total(columns, jnp.ones_like(centre), X, centre, rows=_linalg.GRAM_ROWS, axis=-1)
