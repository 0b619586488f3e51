"""The proximal Newton step, which puts exact zeros in the coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array
from jaxlin._numerics import linalg, loop
from jaxlin._numerics.design import Dense, Design
from jaxlin._solvers.glm import hessian
from jaxlin._solvers.glm.objective import Objective, Point, Preconditioner, evaluate, linear, pull_back, terms_at


class _Iterate(NamedTuple):
    step: jax.Array
    product: jax.Array  #: the Hessian times `step`
    ahead: jax.Array  #: `step` with momentum
    ahead_product: jax.Array
    age: jax.Array  #: iterations since the momentum restarted
    bound: jax.Array  #: on the curvature, relative to the diagonal


def fista(
    times_hessian: Callable[[jax.Array], jax.Array],
    diagonal: jax.Array,
    theta: jax.Array,
    grad: jax.Array,
    objective: Objective,
    reduction: Array = 1e-3,
    max_iter: int = 400,
) -> jax.Array:
    """Minimise grad · s + ½ s · times_hessian(s) + Σ lasso |theta + s|, by FISTA with adaptive restarts.

    It stops once the square of the proximal gradient has fallen to `reduction` times its first value.
    """

    def descend(at: jax.Array, product: jax.Array, bound: Array) -> jax.Array:
        return _soft_threshold(theta, grad + product - bound * diagonal * at, objective, bound * diagonal)

    def advance(old: _Iterate) -> tuple[_Iterate, jax.Array]:
        step = descend(old.ahead, old.ahead_product, old.bound)
        product = times_hessian(step)
        move = step - old.ahead
        length = (diagonal * move**2).sum()
        curvature = (move * (product - old.ahead_product)).sum()
        overshot = curvature > old.bound * length
        restart = overshot | ((diagonal * move * (step - old.step)).sum() < 0)
        age = jnp.where(restart, 0, old.age + 1)
        momentum = age / (age + 3)
        step, product = jnp.where(overshot, old.step, step), jnp.where(overshot, old.product, product)
        ahead = step + momentum * (step - old.step), product + momentum * (product - old.product)
        bound = jnp.where(overshot, jnp.minimum(1.25 * curvature / length, 8 * old.bound), old.bound)
        return _Iterate(step, product, *ahead, age, bound), jnp.where(overshot, jnp.inf, bound**2 * length)

    zeros, zero = jnp.zeros_like(theta), jnp.zeros((), theta.dtype)
    initial = (diagonal * descend(zeros, zeros, 1) ** 2).sum()
    start = _Iterate(zeros, zeros, zeros, zeros, zero, zero + 1)
    return loop.iterate(advance, start, reduction * initial, max_iter, initial > 0)[0].step


def on_working_set(
    design: Design, objective: Objective, theta: jax.Array, damping: jax.Array, polish: bool
) -> tuple[Preconditioner, bool]:
    """The step under the exact Hessian of a set of columns, and whether that set holds every column.

    The set need not outnumber the rows. FISTA crawls along nearly collinear columns, unless a `polish` follows it.
    """
    L, p = theta.shape
    size = min(p, max(hessian.MOST_COUPLED // L, 32), design.shape[0] + 32)
    columns = jnp.arange(p) if size == p else _working_set(objective, evaluate(design, objective, theta), size)
    matrix = design.sum_blocks(_hessian, objective, theta, columns, rows=512)
    part: Objective = jax.tree.map(lambda row: row[:, columns], objective)
    own = jnp.diagonal(matrix).reshape(L, size)
    extra = part.ridge + damping * own + jnp.finfo(theta.dtype).tiny ** 0.5

    def product(step: jax.Array) -> jax.Array:
        return (step.ravel() @ matrix).reshape(L, size) + extra * step

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        at, grad = point.theta[:, columns], grad[:, columns]
        step = fista(product, own + extra, at, grad, part)
        if polish:
            step += _on_support(matrix + jnp.diag(extra.ravel()), at + step, grad + product(step), part)
        return jnp.zeros_like(theta).at[:, columns].set(step)

    return proximal, size == p


def by_products(design: Design, objective: Objective) -> Preconditioner:
    """The step under the exact Hessian of all columns, at a pass over the rows for each of FISTA's iterations."""

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        family = objective.family
        terms = terms_at(family, point.theta, design)

        def product(step: jax.Array) -> jax.Array:
            moves = linear(step, design)
            if family.is_redundant:
                chance = terms.residual + family.membership(design.targets.y, family.n_classes)
                moves = chance * (moves - (chance * moves).sum(0, keepdims=True))
            else:
                moves *= terms.curvature
            return pull_back(moves * design.share[None], design) + objective.ridge * step

        return fista(product, point.curvature[:, None] + objective.ridge, point.theta, grad, objective, 1e-2)

    return proximal


def _soft_threshold(theta: jax.Array, grad: jax.Array, objective: Objective, curvature: jax.Array) -> jax.Array:
    """The step that minimises the penalised quadratic along each coordinate alone."""
    assert objective.lasso is not None
    step = jnp.clip(-theta, -(grad + objective.lasso) / curvature, -(grad - objective.lasso) / curvature)
    return jnp.where(objective.active, step, 0)


def _on_support(matrix: jax.Array, theta: jax.Array, grad: jax.Array, objective: Objective) -> jax.Array:
    """Newton's step in the coefficients that are not zero: whole, or up to the first that reaches zero if better."""
    assert objective.lasso is not None
    support = (objective.active & ((theta != 0) | (objective.lasso == 0))).ravel()
    slope = jnp.where(support, (grad + objective.lasso * jnp.sign(theta)).ravel(), 0)
    within = jnp.where(support[:, None] & support[None], matrix, jnp.eye(len(matrix), dtype=grad.dtype))
    whole = -linalg.solve_positive(within, slope[:, None]).reshape(theta.shape)
    reach = jnp.where((objective.lasso > 0) & (theta * whole < 0), -theta / whole, jnp.inf)
    length = jnp.minimum(reach.min(), 1)
    cut = jnp.where(reach == length, -theta, length * whole)

    def change(step: jax.Array) -> jax.Array:
        return (grad * step).sum() + step.ravel() @ matrix @ step.ravel() / 2 + objective.lasso_change(theta, step)

    best = jnp.where(change(whole) < change(cut), whole, cut)
    return jnp.where(change(best) < 0, best, 0)


def _hessian(objective: Objective, theta: jax.Array, columns: jax.Array, block: Dense) -> jax.Array:
    rows = linalg.append(block.rows(), 1)
    chosen = rows if len(columns) == rows.shape[1] else rows[:, columns]
    return hessian.of_rows(objective.family, chosen, block, terms_at(objective.family, theta, block))


def _working_set(objective: Objective, point: Point, size: int) -> jax.Array:
    """The `size` columns to move next: those in use, then those that are furthest from optimal."""
    curvature = point.curvature[:, None] + objective.ridge
    need = (jnp.abs(_soft_threshold(point.theta, point.grad, objective, curvature)) * jnp.sqrt(curvature)).max(0)
    used = (point.theta != 0).any(0)
    keep = (used & (used.sum() < 9 * size // 10)).at[-1].set(True)
    return jax.lax.top_k(jnp.where(keep, jnp.inf, need).astype(jnp.float32), size)[1]
