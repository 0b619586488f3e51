"""The L1 penalty, and the proximal Newton step that puts exact zeros in the coefficients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop
from jaxlin._glm import hessian, likelihood
from jaxlin._glm.objective import Model, Objective, Point, Source, evaluate


def change(objective: Objective, theta: jax.Array, move: jax.Array) -> Any:
    """How much the penalty rises from `theta` to `theta + move`, without subtracting close numbers."""
    if objective.lasso is None:
        return 0
    moved = theta + move
    rise = jnp.where(moved * theta > 0, jnp.sign(theta) * move, jnp.abs(moved) - jnp.abs(theta))
    return (objective.lasso * rise).sum()


def coordinate_step(theta: jax.Array, grad: jax.Array, lasso: jax.Array, curvature: jax.Array) -> jax.Array:
    """The step that minimises the penalised quadratic along each coordinate alone: soft thresholding."""
    return jnp.clip(-theta, -(grad + lasso) / curvature, -(grad - lasso) / curvature)


def working_model(
    source: Source, objective: Objective, theta: jax.Array, damping: jax.Array
) -> tuple[Model, jax.Array, bool]:
    """The proximal step under the exact Hessian of a set of columns, which need not outnumber the rows.

    It also returns the mean row, weighted by curvature, and whether the set holds every column.
    """
    assert objective.lasso is not None
    K, p = theta.shape
    size = min(p, max(hessian.MOST_COUPLED // K, 32), source.n_rows + 32)
    columns = jnp.arange(p) if size == p else _working_set(objective, evaluate(source, objective, theta), size)
    matrix, middle = source.total(_working_block, objective, theta, columns, rows=512)
    penalty, ridge, active = objective.lasso[:, columns], objective.ridge[:, columns], objective.active[:, columns]
    own = jnp.diagonal(matrix).reshape(K, size)
    extra = ridge + damping * own + jnp.finfo(theta.dtype).tiny ** 0.5

    def product(step: jax.Array) -> jax.Array:
        return _linalg.contract(step.reshape(1, -1), matrix, axis=0).reshape(K, size) + extra * step

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        step = newton_step(product, own + extra, point.theta[:, columns], grad[:, columns], penalty, active)
        return jnp.zeros_like(theta).at[:, columns].set(step)

    return proximal, middle[:-1] / middle[-1], size == p


def _working_block(
    objective: Objective, theta: jax.Array, columns: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array
) -> Any:
    design = objective.design(share, X)
    terms = likelihood.at(theta, design, y)
    chosen = design if len(columns) == design.shape[1] else design[:, columns]
    middle = _linalg.contract((terms.curvature.sum(0) * share)[None], design, axis=0)[0]
    return hessian.dense(chosen, share, y, terms), middle


def _working_set(objective: Objective, point: Point, size: int) -> jax.Array:
    """The `size` columns to move next: those in use, then those that are furthest from optimal."""
    assert objective.lasso is not None
    curvature = point.curvature[:, None] + objective.ridge
    need = jnp.abs(coordinate_step(point.theta, point.grad, objective.lasso, curvature)) * jnp.sqrt(curvature)
    need = jnp.where(objective.active, need, 0).max(0)
    used = (point.theta != 0).any(0)
    keep = (used & (used.sum() < 0.9 * size)).at[-1].set(True)
    return jax.lax.top_k(jnp.where(keep, jnp.inf, need).astype(jnp.float32), size)[1]


class _Iterate(NamedTuple):
    step: jax.Array
    product: jax.Array  #: the Hessian times `step`
    ahead: jax.Array  #: `step` with momentum
    ahead_product: jax.Array
    age: jax.Array  #: iterations since the momentum restarted
    bound: jax.Array  #: on the curvature, relative to the diagonal


def newton_step(
    times_hessian: Callable[[jax.Array], jax.Array],
    diagonal: jax.Array,
    theta: jax.Array,
    grad: jax.Array,
    lasso: jax.Array,
    active: jax.Array,
) -> jax.Array:
    """Minimise grad · s + ½ s · times_hessian(s) + Σ lasso |theta + s|, by FISTA with adaptive restarts."""

    def descend(at: jax.Array, product: jax.Array, bound: Any) -> jax.Array:
        curvature = bound * diagonal
        return jnp.where(active, coordinate_step(theta, grad + product - curvature * at, lasso, curvature), 0)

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
    return _loop.iterate(advance, start, 1e-3 * initial, 400, initial > 0)[0].step
