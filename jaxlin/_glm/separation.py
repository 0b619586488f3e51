"""Telling separated classes, which have no finite optimum, from classes that only come close.

Data is separated if some direction raises a margin and lowers none. The solver supplies a few directions
that tend to such a one when it exists, and one pass tries them.
"""

import functools

import jax
import jax.numpy as jnp

from jaxlin import _linalg
from jaxlin._glm import likelihood
from jaxlin._glm.hessian import Factored
from jaxlin._glm.objective import Objective, Rows, Source, logits


def examine(
    source: Source,
    objective: Objective,
    free: jax.Array,
    before: jax.Array,
    after: jax.Array,
    flattest: list[jax.Array],
    spent: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """How far any margin moved from `before` to `after`, and whether the classes prove separated.

    The directions tried are that move, the coefficients themselves and the `flattest`, each within the `free`
    coefficients. Once precision is `spent`, a move that still goes on and nearly separates counts too.
    """
    move = after - before
    directions = jnp.concatenate([move[None], jnp.where(free[None], jnp.stack([move, after, *flattest]), 0)])
    rise, fall = source.total(_extremes_block, objective, directions, largest=True)
    rounding = jnp.finfo(rise.dtype).eps ** 0.7
    allowed = jnp.asarray([0, rounding, rounding, rounding, 1e-3][: len(directions)], rise.dtype)
    drifting = spent & (rise[1] > 0.5) & (fall[1] < 0.01 * rise[1])
    return jnp.maximum(rise[0], fall[0]), ((rise > 0) & (fall <= allowed * rise))[1:].any() | drifting


def flattest(objective: Objective, factored: Factored) -> list[jax.Array]:
    """Two directions of low curvature, by inverse iteration from the coefficients.

    The first is flat for how far it moves the logits. The second is zero unless there is a direction so flat
    that the damping hides it from Newton's method, and rounding then blurs it, so `examine` is more lenient.
    """

    def invert(vector: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        flatter = objective.project(factored.invert(objective.project(vector)))
        return flatter * factored.damping, flatter

    first, _, before, last = jax.lax.scan(invert, factored.spread, length=4)[1]
    return [first, jnp.where(jnp.abs(last).max() > 0.3 * jnp.abs(before).max(), last, 0)]


def is_ruled_out(rows: Rows, objective: Objective, theta: jax.Array) -> jax.Array:
    """At a point where the gradient is tiny, whether a sample of rows shows that the classes overlap.

    Every row that a separating direction moves would be saturated there. So it is enough that, for each
    class, the sample's curvature in every direction is a fair share of the sample's variance. A sample that
    misses a rare column fails this test, and the exact Hessian decides.
    """
    n, d = rows.X.shape
    stride = max(1, n // (5 * d + 1000))
    term = functools.partial(_excess_curvature, stride)
    excess, variance = rows.total(term, objective, theta, rows=min(n, 4 * _linalg.GRAM_ROWS))
    margin = 100 * jnp.finfo(theta.dtype).eps * jnp.diag(variance)
    free = objective.free.T & objective.free
    matrices = jnp.where(free[None], excess - margin[None], jnp.eye(d + 1, dtype=theta.dtype)[None])
    return jnp.isfinite(jax.lax.linalg.cholesky(matrices, symmetrize_input=False)).all()


def _extremes_block(
    objective: Objective, directions: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The largest rise and the largest fall of any margin, along each of the directions (m, K, d + 1)."""
    Z = objective.standardized(share, X)
    m, K, p = directions.shape
    margins = jax.vmap(likelihood.margins, (0, None))(logits(directions.reshape(-1, p), Z).reshape(m, K, -1), y)
    margins = jnp.where((share != 0)[None, None], margins, 0)
    return margins.max((1, 2), initial=0), (-margins).max((1, 2), initial=0)


def _excess_curvature(
    stride: int, objective: Objective, theta: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    share, y = share[::stride], y[::stride]
    design = objective.design(share, X[::stride])
    curvature = likelihood.at(theta, design, y).curvature
    weights = (curvature - 0.1 * curvature.mean(1, keepdims=True)) * share[None]
    return jax.lax.map(lambda w: (design * w[:, None]).T @ design, weights), share @ design**2
