"""Weighted, centred moments that are accurate in float32 in any units."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _rows
from jaxlin._compile import precise

GRAM_ROWS = 2048  #: The fewest rows in a block for which a Gram product outweighs adding it up.


class Frame(NamedTuple):
    """A shift and a unit for each column, after which its products neither cancel, overflow nor underflow."""

    centre: jax.Array  #: (d,) the mean, to rounding; exactly the value of a constant column
    unit: jax.Array  #: (d,) the standard deviation, roughly; 1 for a constant column
    spread: jax.Array  #: (d,) the mean distance to one row, which is 0 only for a constant column

    @property
    def varies(self) -> jax.Array:
        """False for a column that is exactly constant, shape (d,)."""
        return self.spread > 0

    @property
    def finite(self) -> jax.Array:
        """Whether every row that has weight is finite."""
        return jnp.isfinite(self.spread).all()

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


def frame(share: jax.Array, X: jax.Array) -> Frame:
    """Find a frame in one pass, from the distances to one actual row. It carries no gradient."""
    share, X = jax.lax.stop_gradient((share, X))
    pivot = _rows.heaviest(share, X)

    def distances(share: jax.Array, X: jax.Array) -> tuple[jax.Array, ...]:
        gaps = _rows.present(share, X - pivot[None])
        lifted = share * lift
        return lifted @ gaps, lifted @ jnp.abs(gaps), lifted @ gaps**2

    lift = len(X) ** 0.5  # Halfway between a share of 1/n, which underflows, and a sum, which overflows.
    shift, spread, square = (sums / lift for sums in _rows.total(distances, share, X))
    deviation = jnp.sqrt(jnp.maximum(square - shift**2, 1e-6 * square))
    squares_fit = (spread > 1e-15) & jnp.isfinite(deviation)
    return Frame(pivot + shift, jnp.where(squares_fit, deviation, jnp.where(spread > 0, spread, 1)), spread)


def moments(share: jax.Array, X: jax.Array, *, full: bool) -> Moments:
    """The mean with the covariance (`full`) or the variances, in two passes. `share` sums to 1."""
    found = frame(share, X)
    offset, second = _raw_moments(full, found, share, X)
    return Moments(found, offset, second - (jnp.outer(offset, offset) if full else offset**2))


def is_null(deviation: jax.Array, directions: jax.Array, noise: jax.Array) -> jax.Array:
    """The rank rule: whether the data's `deviation` along each direction (..., d) is only rounding.

    `noise` (d,) is each column's own rounding error, so the rule does not depend on the columns' units.
    """
    return deviation <= 3 * length(directions * noise.reshape(*[1] * (directions.ndim - 1), -1))


def length(vectors: jax.Array) -> jax.Array:
    """The Euclidean norm along the last axis, whose squares neither overflow nor underflow."""
    top = jax.lax.stop_gradient(jnp.abs(vectors).max(-1, keepdims=True))
    squares = ((vectors / jnp.where(top > 0, top, 1)) ** 2).sum(-1)
    return top[..., 0] * jnp.sqrt(jnp.where(squares > 0, squares, 1))


def signs(vectors: jax.Array) -> jax.Array:
    """The sign rule: the factor (..., 1) that makes each vector's largest entry positive.

    Near ties go to the lowest index, so that rounding cannot flip a component.
    """
    size = jnp.abs(vectors)
    leader = (size >= 0.999 * size.max(-1, keepdims=True)).argmax(-1, keepdims=True)
    return jnp.where(jnp.take_along_axis(vectors, leader, -1) < 0, -1, 1).astype(vectors.dtype)


def row_gram(share: jax.Array, X: jax.Array, centre: jax.Array, size: jax.Array) -> jax.Array:
    """The products (n, n) of the rows (X - centre) / size with each other, zero where a row has no weight."""

    def columns(fresh: jax.Array, X: jax.Array, centre: jax.Array) -> jax.Array:
        return gram(jnp.where((share != 0)[:, None] & (fresh != 0)[None], (X - centre[None]) / size, 0).T)

    return _rows.total(columns, jnp.ones_like(centre), X, centre, rows=GRAM_ROWS, axis=-1)


def gram(Z: jax.Array) -> jax.Array:
    """ZᵀZ. XLA has no symmetric product, so a wide one is split and only its upper blocks are computed."""
    d = Z.shape[1]
    if d < 384:
        return Z.T @ Z
    left, right = Z[:, : d // 2], Z[:, d // 2 :]
    corner = left.T @ right
    return jnp.block([[gram(left), corner], [corner.T, gram(right)]])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _raw_moments(full: bool, frame: Frame, share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    def sums(share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
        root = jnp.sqrt(share)
        Z = _rows.present(share, frame.apply(X)) * root[:, None]
        return root @ Z, gram(Z) if full else jnp.ones_like(root) @ Z**2

    return _rows.total(sums, share, X, rows=GRAM_ROWS if full else 32)


@_raw_moments.defjvp
@precise
def _raw_moments_jvp(full: bool, primals: Any, tangents: Any) -> Any:
    def plain(share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
        Z = primals[0].apply(_rows.usable(share, X))
        return share @ Z, (Z * share[:, None]).T @ Z if full else share @ Z**2

    return _raw_moments(full, *primals), jax.jvp(plain, primals[1:], tangents[1:])[1]
