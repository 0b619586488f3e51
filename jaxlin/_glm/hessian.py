"""The exact Hessian at a point, in the form that the problem's shape allows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _moments
from jaxlin._glm import likelihood
from jaxlin._glm.objective import Objective, Rows, Source, append, logits, pull_back

MOST_COUPLED = 1100  #: Past this many softmax coefficients, the blocks between classes are left out.


class Factored(NamedTuple):
    """A Hessian ready for use, with two by-products of the pass that made it."""

    invert: Callable[[jax.Array], jax.Array]
    middle: jax.Array  #: (d,) the mean row, weighted by curvature
    spread: jax.Array  #: (K, d + 1) the Gram matrix times theta


def is_wide(n: int, d: int) -> bool:
    """Whether a matrix of size d × d is to be avoided."""
    return d > max(2 * n, 128)


def factor(source: Source, objective: Objective, theta: jax.Array, damping: jax.Array) -> Factored:
    """Factor the Hessian plus `damping` times its diagonal, which absorbs rounding and collinearity."""
    K, p = theta.shape
    active = jnp.broadcast_to(objective.active, theta.shape)
    if isinstance(source, Rows) and is_wide(*source.X.shape):
        return _factor_wide(source, objective, theta, active, damping)
    blocks, middle, spread = source.total(_block, objective, theta, rows=_moments.GRAM_ROWS // K + 256)
    shape = blocks.shape[:2]
    ridge, active = jnp.broadcast_to(objective.ridge, (K, p)).reshape(shape), active.reshape(shape)
    diagonal = jnp.diagonal(blocks, axis1=1, axis2=2) + ridge
    scale = jnp.where(active & (diagonal > 0), jax.lax.rsqrt(diagonal), 0)
    root = _inverse_root(blocks * scale[:, :, None] * scale[:, None], 1 + damping) * scale[:, None]

    def invert(grad: jax.Array) -> jax.Array:
        return jnp.einsum("bij,bi->bj", root, jnp.einsum("bij,bj->bi", root, grad.reshape(shape))).reshape(
            K, p
        )

    return Factored(invert, middle[:-1] / middle[-1], spread)


def dense(design: jax.Array, share: jax.Array, y: jax.Array, terms: likelihood.Terms) -> jax.Array:
    """The Hessian of the mean cross-entropy in the columns of `design` (n, p), shape (Kp, Kp)."""
    (n, p), K = design.shape, len(terms.curvature)
    within = _within_classes(design, terms.curvature * share[None])
    if K == 1:
        return within[0]
    chance = (terms.residual + likelihood.is_label(y, K).astype(y.dtype)) * jnp.sqrt(share)[None]
    between = _moments.gram((chance.T[:, :, None] * design[:, None]).reshape(n, K * p)).reshape(K, p, K, p)
    return jnp.where(jnp.eye(K, dtype=bool)[:, None, :, None], within[:, :, None], -between).reshape(
        K * p, -1
    )


def least_damping(theta: jax.Array) -> jax.Array:
    """A damping just above the rounding errors of the Hessian."""
    return jnp.asarray(4 * jnp.finfo(theta.dtype).eps * theta.size**0.5, theta.dtype)


def _block(objective: Objective, theta: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array) -> tuple:
    design = objective.design(share, X)
    z = jnp.einsum("kp,np->kn", theta, design)
    terms = likelihood.terms(z, y)
    weights = terms.curvature * share[None]
    coupled = theta.size <= MOST_COUPLED
    blocks = dense(design, share, y, terms)[None] if coupled else _within_classes(design, weights)
    return blocks, (weights @ design).sum(0), (z * share[None]) @ design


def _within_classes(design: jax.Array, weights: jax.Array) -> jax.Array:
    def block(weights: jax.Array) -> jax.Array:
        return _moments.gram(design * jnp.sqrt(weights)[:, None])

    return block(weights[0])[None] if len(weights) == 1 else jax.lax.map(block, weights)


def _inverse_root(matrices: jax.Array, diagonal: jax.Array) -> jax.Array:
    """L⁻¹, where LLᵀ is each of `matrices` with its diagonal replaced."""
    eye = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    lower = jax.lax.linalg.cholesky(jnp.where(eye == 1, diagonal, matrices), symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)


def _factor_wide(
    rows: Rows, objective: Objective, theta: jax.Array, active: jax.Array, damping: jax.Array
) -> Factored:
    """Invert each class's block by the Woodbury identity, through a matrix of size n × n."""
    Z = objective.standardized(rows.share, rows.X)
    z = logits(theta, Z)
    weights = likelihood.terms(z, rows.y).curvature * rows.share[None]
    # The identity subtracts, so the damping has to cover rounding relative to the largest eigenvalue.
    floor = objective.ridge + damping * theta.shape[1] ** 0.5 * pull_back(weights, Z**2)
    scale = jnp.where(active & (floor > 0), jax.lax.rsqrt(floor), 0)
    roots = jnp.sqrt(weights)

    def kernel(of: tuple[jax.Array, jax.Array]) -> jax.Array:
        return _moments.gram((append(Z, 1) * of[0][:, None] * of[1][None]).T)

    kernels = jax.lax.map(kernel, (roots, scale))
    diagonal = 1 + jnp.diagonal(kernels, axis1=1, axis2=2)
    root = _inverse_root(kernels, diagonal[:, None]) * roots[:, None]

    def invert(grad: jax.Array) -> jax.Array:
        plain = grad * scale * scale
        dual = jnp.einsum("kij,ki->kj", root, jnp.einsum("kij,kj->ki", root, logits(plain, Z)))
        return plain - pull_back(dual, Z) * scale * scale

    return Factored(invert, weights.sum(0) @ Z / weights.sum(), pull_back(z * rows.share[None], Z))
