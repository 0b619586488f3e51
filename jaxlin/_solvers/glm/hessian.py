"""The exact Hessian at a point, in the form that the problem's shape allows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._core.types import Array
from jaxlin._numerics import linalg
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._solvers.glm.family import Family, Terms
from jaxlin._solvers.glm.objective import Objective, linear, terms_at, with_offset
from jaxlin._solvers.glm.whitening import Basis

MOST_COUPLED = 1100  #: Past this many coefficients, the blocks between classes are left out.


class Factor(NamedTuple):
    """A damped Hessian, ready for use."""

    solve: Callable[[jax.Array], jax.Array]
    exact: jax.Array  #: whether it has every block, and the damping hides no direction
    basis: Basis | None = None  #: one that whitens this Hessian, on average over the classes


def is_wide(design: Design) -> bool:
    """Whether the rows' n × n products are to stand in for any matrix of size d × d."""
    n, d = design.shape
    return design.has_dense_rows and d > max(2 * n, 128)


def is_coupled(theta: jax.Array) -> bool:
    """Whether the Hessian is small enough to be formed whole."""
    return len(theta) == 1 or theta.size <= MOST_COUPLED


def of_rows(family: Family, rows: jax.Array, block: Design, terms: Terms) -> jax.Array:
    """The Hessian (Lp, Lp) of a block's cross-entropy, in the columns of its `rows` (n, p)."""
    (n, p), L = rows.shape, family.n_logits
    within = weighted_grams(rows, terms.curvature * block.share[None])
    if L == 1:
        return within[0]
    chance = (terms.residual + family.membership(block.targets.y, L)) * jnp.sqrt(block.share)[None]
    between = linalg.gram((chance.T[:, :, None] * rows[:, None]).reshape(n, L * p)).reshape(L, p, L, p)
    return jnp.where(jnp.eye(L, dtype=bool)[:, None, :, None], within[:, :, None], -between).reshape(L * p, -1)


def weighted_grams(rows: jax.Array, weights: jax.Array) -> jax.Array:
    """Σ weight x xᵀ over the `rows` (n, p), for each row of `weights` (m, n): shape (m, p, p)."""

    def gram(weights: jax.Array) -> jax.Array:
        if rows.shape[1] < tuning.CPU.split_gram_from:  # In this form, the lanes of a sweep share one product.
            return jnp.einsum("in,jn->ij", rows.T * weights[None], rows.T)
        return linalg.gram(rows * jnp.sqrt(weights)[:, None])

    return gram(weights[0])[None] if len(weights) == 1 else jax.lax.map(gram, weights)


def completed(matrix: jax.Array, penalty: jax.Array, used: jax.Array) -> jax.Array:
    """A Hessian (Lp, Lp) plus each logit's `penalty` (p, p), with any curvature where the gradient is always zero.

    That is in the directions that are not `used` (p,), and along a shift of every class alike.
    """
    L, eye = len(matrix) // len(used), jnp.eye(len(matrix), dtype=matrix.dtype)
    if L == 1:
        return jnp.where(used[:, None] & used[None], matrix + penalty, eye)
    matrix += jnp.kron(eye[:L, :L], penalty)
    matrix += jnp.tile(jnp.diag(jnp.diagonal(matrix).reshape(L, -1).mean(0) / L), (L, L))
    return jnp.where(jnp.tile(used[:, None] & used[None], (L, L)), matrix, eye)


def usual_damping(theta: jax.Array) -> float:
    """A damping, relative to the diagonal, just above the rounding errors of a Gram matrix."""
    return 4 * float(jnp.finfo(theta.dtype).eps) * theta.size**0.5


def factor(
    design: Design, objective: Objective, theta: jax.Array, basis: Basis, damping: jax.Array, barrier: Array = 0.0
) -> Factor:
    """Factor the Hessian in a basis, plus `damping` times its diagonal.

    A row with a vast margin has no curvature, yet it is a wall that a step must not cross. With a `barrier`, it gets
    the curvature barrier / margin² of an interior-point method.
    """
    barrier = jnp.asarray(barrier, theta.dtype)
    blocks = design.sum_blocks(
        _blocks, objective, theta, basis, barrier, rows=tuning.current().gram_rows // len(theta) + 256
    )
    penalty = (basis.vectors * objective.ridge) @ basis.vectors.T
    blocks = jax.vmap(completed, (0, None, None))(blocks, penalty, basis.used)
    root, clear = _inverse_root(blocks, damping)

    def solve(grad: jax.Array) -> jax.Array:
        half = jnp.einsum("bij,bj->bi", root, (grad @ basis.vectors.T).reshape(root.shape[:2]))
        return jnp.einsum("bij,bi->bj", root, half).reshape(theta.shape) @ basis.vectors

    L, p = theta.shape
    within = jnp.einsum("kikj->kij", blocks.reshape(L, p, L, p)) if is_coupled(theta) else blocks
    whitened = (root if L == 1 else _inverse_root(within.mean(0, keepdims=True), damping)[0])[0] @ basis.vectors
    usable = jnp.isfinite(whitened).all() & ((whitened != 0).any(1) == basis.used).all()
    return Factor(
        solve,
        clear & is_coupled(theta) & (barrier == 0),
        basis._replace(vectors=jnp.where(usable, whitened, basis.vectors)),
    )


def factor_by_rows(design: Dense, objective: Objective, theta: jax.Array, damping: jax.Array) -> Factor:
    """Invert each class's block through a factor that has only n columns.

    With the penalty scaled to the identity, the block is I + AᵀA, and its inverse is a corner of the projection
    away from the columns of [Aᵀ; I]. QR finds that without squaring A, so the damping can be far smaller.
    """
    rows = append(design.rows(), 1)
    n, p = rows.shape
    weights = terms_at(objective.family, theta, design).curvature * design.share[None]
    floor = objective.ridge + (damping + jnp.where(objective.free, 3 * objective.noise, 0) ** 2) * (weights @ rows**2)
    scale = jnp.where(objective.active & (floor > 0), jax.lax.rsqrt(floor), 0)

    def span(of: tuple[jax.Array, jax.Array]) -> jax.Array:
        scaled = rows.T * jnp.sqrt(of[0])[None] * of[1][:, None]
        return jnp.linalg.qr(jnp.concatenate([scaled, jnp.eye(n, dtype=theta.dtype)]))[0]

    spans = jax.lax.map(span, (weights, scale))

    def away(vectors: jax.Array) -> jax.Array:
        return vectors - jnp.einsum("kij,kj->ki", spans, jnp.einsum("kij,ki->kj", spans, vectors))

    def solve(grad: jax.Array) -> jax.Array:
        return away(away(jnp.pad(grad * scale, [(0, 0), (0, n)])))[:, :p] * scale  # Twice, for the rounding.

    return Factor(solve, damping < 100 * usual_damping(theta) ** 2)


def _inverse_root(matrices: jax.Array, damping: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L⁻¹, where LLᵀ is each of the damped `matrices`, and whether they all stand clear of the damping."""
    diagonal = jnp.diagonal(matrices, axis1=1, axis2=2)
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)
    eye = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    scaled = jnp.where(eye == 1, 1 + damping, matrices * scale[:, :, None] * scale[:, None])
    root = linalg.solve_lower(linalg.cholesky(scaled), eye)
    return root * scale[:, None], (damping * (root**2).sum() < 0.5) & (diagonal > 0).all()


def _blocks(objective: Objective, theta: jax.Array, basis: Basis, barrier: jax.Array, block: Dense) -> jax.Array:
    z = objective.family.class_logits(with_offset(linear(theta, block), block))
    gaps = z.max(0, keepdims=True) - z
    z = -jnp.minimum(gaps, jnp.log((1 + gaps**2) / barrier))
    rows, terms = basis.rows(block), objective.family.terms(z[-len(theta) :] - z[:1], block.targets.y)
    if is_coupled(theta):
        return of_rows(objective.family, rows, block, terms)[None]
    return weighted_grams(rows, terms.curvature * block.share[None])
