"""The exact Hessian at a point, in the form that the problem's shape allows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg
from jaxlin._glm import likelihood
from jaxlin._glm.objective import Objective, Rows, Source, append

MOST_COUPLED = 1100  #: Past this many softmax coefficients, the blocks between classes are left out.


class Factored(NamedTuple):
    """A Hessian ready for use, with by-products of the pass that made it."""

    invert: Callable[[jax.Array], jax.Array]
    middle: jax.Array  #: (d,) the mean row, weighted by curvature
    spread: jax.Array  #: (K, d + 1) the Gram matrix times theta
    damping: jax.Array  #: (K, d + 1) what was added to the diagonal


def is_wide(n: int, d: int) -> bool:
    """Whether a matrix of size d × d is to be avoided."""
    return d > max(2 * n, 128)


def factor(source: Source, objective: Objective, theta: jax.Array, damping: jax.Array) -> Factored:
    """Factor the Hessian plus `damping` times its diagonal, which absorbs rounding and collinearity."""
    K, p = theta.shape
    active = jnp.broadcast_to(objective.active, theta.shape)
    if isinstance(source, Rows) and _goes_by_rows(source, theta):
        return _factor_by_rows(source, objective, theta, active, damping)
    blocks, middle, spread = source.total(_block, objective, theta, rows=_linalg.GRAM_ROWS // K + 256)
    shape = blocks.shape[:2]
    ridge, active = jnp.broadcast_to(objective.ridge, (K, p)).reshape(shape), active.reshape(shape)
    diagonal = jnp.diagonal(blocks, axis1=1, axis2=2) + ridge
    scale = jnp.where(active & (diagonal > 0), jax.lax.rsqrt(diagonal), 0)
    damped = damping + jnp.broadcast_to(noise(objective), (K, p))
    root = (
        _inverse_root(blocks * scale[:, :, None] * scale[:, None], 1 + damped.reshape(shape)[:, None]) * scale[:, None]
    )

    def invert(grad: jax.Array) -> jax.Array:
        return jnp.einsum("bij,bi->bj", root, jnp.einsum("bij,bj->bi", root, grad.reshape(shape))).reshape(K, p)

    return Factored(invert, middle[:-1] / middle[-1], spread, damped * diagonal.reshape(K, p))


def noise(objective: Objective) -> jax.Array:
    """The relative curvature (1, d + 1) below which collinear columns would be fitted to their rounding errors.

    Those grow with a column's mean.
    """
    eps = jnp.finfo(objective.unit.dtype).eps
    return append(jnp.minimum((1e3 * eps * objective.centre / objective.unit)[None] ** 2, 1e-3), 0)


def dense(design: jax.Array, share: jax.Array, y: jax.Array, terms: likelihood.Terms) -> jax.Array:
    """The Hessian of the mean cross-entropy in the columns of `design` (n, p), shape (Kp, Kp)."""
    (n, p), K = design.shape, len(terms.curvature)
    within = _within_classes(design, terms.curvature * share[None])
    if K == 1:
        return within[0]
    chance = (terms.residual + likelihood.one_hot(y, K).astype(y.dtype)) * jnp.sqrt(share)[None]
    between = _linalg.gram((chance.T[:, :, None] * design[:, None]).reshape(n, K * p)).reshape(K, p, K, p)
    return jnp.where(jnp.eye(K, dtype=bool)[:, None, :, None], within[:, :, None], -between).reshape(K * p, -1)


def dampings(source: Source, theta: jax.Array) -> tuple[float, float]:
    """The damping to start with, just above a Gram matrix's rounding errors, and the least that `factor` takes."""
    usual = 4 * float(jnp.finfo(theta.dtype).eps) * theta.size**0.5
    return usual, 4 * usual**2 if isinstance(source, Rows) and _goes_by_rows(source, theta) else usual


def _goes_by_rows(rows: Rows, theta: jax.Array) -> bool:
    n, d = rows.X.shape
    return is_wide(n, d) or (n <= min(2 * d, 500) and (len(theta) == 1 or theta.size > MOST_COUPLED))


def _block(objective: Objective, theta: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array) -> tuple:
    design = objective.design(share, X)
    z = _linalg.contract(theta, design, axis=1)
    terms = likelihood.terms(z, y)
    weights = terms.curvature * share[None]
    coupled = theta.size <= MOST_COUPLED
    blocks = dense(design, share, y, terms)[None] if coupled else _within_classes(design, weights)
    return blocks, (weights @ design).sum(0), (z * share[None]) @ design


def _within_classes(design: jax.Array, weights: jax.Array) -> jax.Array:
    def block(weights: jax.Array) -> jax.Array:
        if design.shape[1] < _linalg.SPLIT_FROM:  # In this form, the lanes of a sweep share one product.
            return jnp.einsum("in,jn->ij", design.T * weights[None], design.T)
        return _linalg.gram(design * jnp.sqrt(weights)[:, None])

    return block(weights[0])[None] if len(weights) == 1 else jax.lax.map(block, weights)


def _inverse_root(matrices: jax.Array, diagonal: jax.Array) -> jax.Array:
    """L⁻¹, where LLᵀ is each of `matrices` with its diagonal replaced."""
    eye = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    lower = jax.lax.linalg.cholesky(jnp.where(eye == 1, diagonal, matrices), symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)


def _factor_by_rows(
    rows: Rows, objective: Objective, theta: jax.Array, active: jax.Array, damping: jax.Array
) -> Factored:
    """Invert each class's block through a factor that has only n columns.

    With the penalty scaled to the identity, the block is I + AᵀA, and its inverse is a corner of the projection
    away from the columns of [Aᵀ; I]. QR finds that without squaring A, so the damping can be far smaller.
    """
    design = objective.design(rows.share, rows.X)
    (n, p), z = design.shape, _linalg.contract(theta, design, axis=1)
    weights = likelihood.terms(z, rows.y).curvature * rows.share[None]
    diagonal = weights @ design**2
    floor = objective.ridge + damping * diagonal
    scale = jnp.where(active & (floor > 0), jax.lax.rsqrt(floor), 0)

    def span(of: tuple[jax.Array, jax.Array]) -> jax.Array:
        scaled = design.T * jnp.sqrt(of[0])[None] * of[1][:, None]
        return jnp.linalg.qr(jnp.concatenate([scaled, jnp.eye(n, dtype=theta.dtype)]))[0]

    spans = jax.lax.map(span, (weights, scale))

    def away(vectors: jax.Array) -> jax.Array:
        return vectors - jnp.einsum("kij,kj->ki", spans, jnp.einsum("kij,ki->kj", spans, vectors))

    def invert(grad: jax.Array) -> jax.Array:
        return away(away(jnp.pad(grad * scale, [(0, 0), (0, n)])))[:, :p] * scale  # Twice, for the rounding.

    middle = weights.sum(0) @ design
    return Factored(invert, middle[:-1] / middle[-1], (z * rows.share[None]) @ design, damping * diagonal)
