"""Telling separated classes, which have no finite optimum, from classes that only come close.

A row's margins are by how much its own class's logit leads each other's. The data is separated if some direction
raises a margin and lowers none.
"""

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._numerics import linalg, loop
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._solvers.glm import hessian
from jaxlin._solvers.glm.objective import Objective, Point, distances_from_zero, linear, terms_at, with_offset
from jaxlin._solvers.glm.whitening import Basis

#: While no margin moves further than this the Hessian holds, and a Newton step that short proves the optimum finite.
SMALL_MOVE = 0.4


def extremes(design: Design, objective: Objective, directions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The largest rise and the largest fall (m,) of any margin, along each of the `directions` (m, L, d + 1)."""
    return design.sum_products(_extremes, objective, directions, largest=True)


def margin_changes(design: Design, objective: Objective, theta: jax.Array, moves: jax.Array) -> jax.Array:
    """The largest change (m,) of any margin that counts at `theta`, under each of the `moves` (m, L, d + 1).

    An outlier's margins may be so vast that it adds nothing to the gradient, however they change.
    """
    return design.sum_products(_margin_changes, objective, theta, moves, largest=True)


def overlap_step(
    design: Design, objective: Objective, point: Point, basis: Basis | None, stride: int
) -> tuple[jax.Array, jax.Array]:
    """Whether the optimum is provably near, without the whole Hessian, and a bound on the squared Newton decrement.

    The Hessian is a sum of positive terms, one for each row and each pair of classes. This keeps one row in `stride`,
    and the pairs in a spanning tree of the classes that overlap most. Newton's system for what is kept falls apart
    into one for each pair, and the proof in `newton` holds for its step as for the true one.
    """
    family, eye = objective.family, jnp.eye(point.theta.shape[1], dtype=point.theta.dtype)
    grad, floor = point.grad, objective.ridge
    if objective.lasso is not None:
        shrunk = grad - jnp.clip(grad, -objective.lasso, objective.lasso)
        grad = jnp.where(point.theta == 0, shrunk, grad + objective.lasso * jnp.sign(point.theta))
        floor += objective.lasso**2
    if family.is_redundant:
        pairs, beyond = _spanning_tree(design.sum_blocks(_overlaps, objective, point.theta, stride=stride))
        grad = beyond @ grad
    else:
        pairs = jnp.array([[1], [0]], jnp.int32)
    # A short step is a proof only if the gradient's rounding errors could not have shortened it.
    size = 1 + distances_from_zero(design, objective) if design.in_place else 1
    noise = jnp.sign(linalg.fixed_normal(grad.shape, eye.dtype)) * size * jnp.finfo(eye.dtype).eps * point.loss
    right, rows = jnp.stack([grad, noise], axis=1), tuning.current().gram_rows
    grams = design.sum_blocks(_pair_grams, objective, point.theta, basis, pairs, rows=rows, stride=stride)
    if basis is None:
        used, penalty, margin = objective.active[0], eye * floor, objective.least_curvature
    else:
        used, penalty = basis.used, (basis.vectors * floor) @ basis.vectors.T
        right, margin = right @ basis.vectors.T, 100 * jnp.finfo(eye.dtype).eps
    matrices = jnp.where(
        (used[:, None] & used[None])[None], grams * (1 - eye * margin)[None] + penalty[None], eye[None]
    )
    lower = linalg.cholesky(matrices)
    half = linalg.solve_lower(lower, jnp.where(used[None, None], right, 0).mT)
    steps = linalg.solve_lower(lower, half, transposed=True).mT.reshape(-1, len(eye))
    steps = steps if basis is None else steps @ basis.vectors
    longest = design.sum_products(_longest_moves, steps, largest=True).reshape(-1, 2).sum(1).max()
    return jnp.isfinite(steps).all() & (longest < SMALL_MOVE), (half[..., 0] ** 2).sum()


def _spanning_tree(overlaps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Prim's tree of most overlap: each edge's new and old class (2, K - 1), and the classes beyond it (K - 1, K)."""
    K = len(overlaps)

    def grow(paths: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        inside = paths[:, 0]  # Row k of `paths` marks the classes between k and the root, class 0.
        new, old = jnp.divmod(jnp.where(~inside[:, None] & inside[None], overlaps, -1).argmax().astype(jnp.int32), K)
        return paths.at[new].set(paths[old].at[new].set(True)), jnp.stack([new, old])

    paths, edges = loop.scan(grow, jnp.zeros((K, K), bool).at[0, 0].set(True), jnp.arange(K - 1))
    return edges.T, paths.T[edges[:, 0]].astype(overlaps.dtype)


def _probabilities(objective: Objective, theta: jax.Array, block: Design) -> jax.Array:
    return jax.nn.softmax(objective.family.class_logits(with_offset(linear(theta, block), block)), axis=0)


def _overlaps(objective: Objective, theta: jax.Array, block: Dense) -> jax.Array:
    return linalg.gram(_probabilities(objective, theta, block) * jnp.sqrt(block.share)[None], axis=1)


def _pair_grams(
    objective: Objective, theta: jax.Array, basis: Basis | None, pairs: jax.Array, block: Dense
) -> jax.Array:
    if objective.family.is_redundant:
        chance = _probabilities(objective, theta, block)
        weights = chance[pairs[0]] * chance[pairs[1]]
    else:
        weights = terms_at(objective.family, theta, block).curvature
    rows = append(block.rows(), 1) if basis is None else basis.rows(block)
    return hessian.weighted_grams(rows, weights * block.share[None])


def _longest_moves(steps: jax.Array, block: Design) -> jax.Array:
    return jnp.where(block.share[None] != 0, jnp.abs(linear(steps, block)), 0).max(1)


def _class_moves(objective: Objective, directions: jax.Array, block: Design) -> tuple[jax.Array, jax.Array]:
    """How each class's logit changes (m, K, n), and which classes (1, K, n) each row with weight belongs to."""
    family, (m, L, p) = objective.family, directions.shape
    moves = jax.vmap(family.class_logits)(linear(directions.reshape(-1, p), block).reshape(m, L, -1))
    return moves, ((family.membership(block.targets.y, family.n_classes) > 0) & (block.share != 0)[None])[None]


def _extremes(objective: Objective, directions: jax.Array, block: Design) -> tuple[jax.Array, jax.Array]:
    moves, own = _class_moves(objective, directions, block)
    rise = jnp.where(own, moves - moves.min(1, keepdims=True), 0)
    fall = jnp.where(own, moves.max(1, keepdims=True) - moves, 0)
    return rise.max((1, 2)), fall.max((1, 2))


def _margin_changes(objective: Objective, theta: jax.Array, directions: jax.Array, block: Design) -> jax.Array:
    moves, own = _class_moves(objective, directions, block)
    counts = own | (_probabilities(objective, theta, block) > jnp.finfo(theta.dtype).eps ** 3)[None]
    spread = jnp.where(counts, moves, -jnp.inf).max(1) - jnp.where(counts, moves, jnp.inf).min(1)
    return jnp.where((block.share != 0)[None], spread, 0).max(1)
