"""Rounds of descent under the exact Hessian: the part of the solver that copes with anything."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._glm import firth, hessian, lasso, likelihood, separation
from jaxlin._glm.objective import Objective, Point, Source, evaluate
from jaxlin._glm.search import Model, search

_STILL = 0.5  # While no logit moves further than this, the Hessian holds and the optimum is finite.
_FAR = 10.0
_PATIENCE = 8  # Rounds that may move logits without lowering the loss before precision counts as spent.


class Progress(NamedTuple):
    """How far a solve has come."""

    theta: jax.Array
    centre: jax.Array  #: the centre that `theta` refers to
    loss: jax.Array
    n_iter: jax.Array
    converged: jax.Array
    separated: jax.Array


class _Round(NamedTuple):
    progress: Progress
    damping: jax.Array
    idle: jax.Array  #: rounds in a row that found nothing to gain
    stale: jax.Array  #: whether the last round moved so far that its Hessian soon stopped helping


def refine(
    source: Source,
    objective: Objective,
    progress: Progress,
    tol: jax.Array,
    max_iter: jax.Array,
    run: jax.Array,
    count: jax.Array | None = None,
) -> Progress:
    """Continue until the fit converges or proves separated. A `count` of rows adds Firth's penalty."""
    size = progress.theta.size
    usual, least = hessian.dampings(source, progress.theta)
    steps = min(max(min(size, source.n_rows) // 12, 3), 40)  # about as many passes as one Hessian costs
    free = objective.free & objective.free[:, :-1].any() & (count is None)
    jeffreys = None if count is None else firth.penalised(source, objective, count)

    def advance(state: _Round) -> tuple[_Round, jax.Array]:
        theta, centre, _, n_iter, _, _ = state.progress
        local = objective._replace(centre=centre)

        def at(theta: jax.Array) -> Point:
            point = evaluate(source, local, theta)
            return point if jeffreys is None else jeffreys(local, point)

        model, middle, flattest = _model(source, local, at, theta, state.damping)
        moves = jnp.where(state.stale, max(steps // 4, 2), steps + n_iter // 32)
        limits = {"tol": tol, "max_iter": jnp.minimum(2 * moves + 20, max_iter - n_iter), "moves": moves}
        found = search(source, local, at, model, theta, memory=min(steps + 3, 10), **limits)

        move = found.theta - theta
        candidates = jnp.where(free[None], jnp.stack([move, found.theta, *flattest]), 0)
        rise, fall = separation.extremes(source, local, jnp.concatenate([move[None], candidates]))
        travel = jnp.maximum(rise[0], fall[0])
        idle = jnp.where(found.converged & (found.n_iter == 1), state.idle + 1, 0)
        spent = idle >= jnp.where(free.any(), _PATIENCE, 2)
        drifting = spent & (rise[1] > _STILL) & (fall[1] < 0.01 * rise[1])
        hidden = (rise[-1] > 0) & (fall[-1] < 1e-3 * rise[-1]) & bool(flattest)
        separated = separation.separates(rise[1:], fall[1:]).any() | drifting | hidden
        converged = found.converged & ~separated & ((travel < _STILL) | spent)
        if objective.lasso is not None and _working_size(source, theta) < theta.shape[1]:
            converged &= idle > 0  # Only a fresh working set speaks for the columns outside it.

        reckless = (idle > 0) & (fall[0] > _FAR)  # The one step was never evaluated, and gains next to nothing.

        # Centring on the rows that still matter keeps outliers and rare events within float32's reach.
        shift = jnp.where(objective.active[0, -1] & jnp.isfinite(middle), middle, 0)
        moved = centre + shift * objective.unit
        theta = local._replace(centre=moved).recentre(jnp.where(reckless, theta, found.theta), centre)
        broke_down = jnp.isnan(found.error)
        n_iter += found.n_iter
        progress = Progress(theta, moved, found.loss, n_iter, converged, separated)
        done = converged | separated | (n_iter >= max_iter)
        # A slow solve has directions that are flatter than the damping. By now its gradient is small enough for less.
        eased = jnp.where((n_iter > 30) & (least < usual), jnp.maximum(state.damping / 8, least), state.damping)
        return _Round(progress, jnp.where(broke_down, 10 * state.damping, eased), idle, travel > _FAR), jnp.where(
            done, 0, 1
        )

    start = _Round(progress, jnp.asarray(usual, progress.theta.dtype), jnp.int32(0), jnp.asarray(False))
    run &= ~progress.converged & (progress.n_iter < max_iter)
    return source.iterate(advance, start, 1, max_iter, run)[0].progress


def _model(
    source: Source, objective: Objective, at: Callable[[jax.Array], Point], theta: jax.Array, damping: jax.Array
) -> tuple[Model, jax.Array, list[jax.Array]]:
    """The model for one round, the row to centre on next, and directions of low curvature if known."""
    if objective.lasso is None:
        factored = hessian.factor(source, objective, theta, damping)
        return lambda _, grad: factored.invert(grad), factored.middle, separation.flattest(objective, factored, damping)

    K, p = theta.shape
    size = _working_size(source, theta)
    columns = jnp.arange(p) if size == p else lasso.working_set(objective, at(theta), size)
    matrix, middle = source.total(_working_block, objective, theta, columns, rows=512)
    penalty, ridge, active = objective.lasso, objective.ridge[:, columns], objective.active[:, columns]
    own = jnp.diagonal(matrix).reshape(K, size)
    extra = ridge + damping * own + jnp.finfo(theta.dtype).tiny ** 0.5

    def product(step: jax.Array) -> jax.Array:
        return (matrix @ step.ravel()).reshape(K, size) + extra * step

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        cut = point.theta[:, columns], grad[:, columns], penalty[:, columns]
        step = lasso.newton_step(product, own + extra, *cut, active)
        return jnp.zeros_like(theta).at[:, columns].set(step)

    return proximal, middle[:-1] / middle[-1], []


def _working_size(source: Source, theta: jax.Array) -> int:
    """How many columns a lasso moves at once. It never needs more than there are rows."""
    return min(theta.shape[1], max(hessian.MOST_COUPLED // len(theta), 32), source.n_rows + 32)


def _working_block(
    objective: Objective, theta: jax.Array, columns: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array
) -> Any:
    design = objective.design(share, X)
    terms = likelihood.terms(jnp.einsum("kp,np->kn", theta, design), y)
    chosen = design if len(columns) == design.shape[1] else design[:, columns]
    return hessian.dense(chosen, share, y, terms), (terms.curvature.sum(0) * share) @ design
