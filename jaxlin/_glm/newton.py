"""Rounds of descent under the exact Hessian: the part of the solver that copes with anything."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._glm import firth, hessian, lasso, separation
from jaxlin._glm.objective import Objective, Point, Source, evaluate
from jaxlin._glm.search import search

STILL = 0.2  # While no logit moves further than this, the Hessian holds and the optimum is finite.
_FAR = 10.0  # After a move this long, the Hessian says little.
_PATIENCE = 8  # Rounds that may move logits without lowering the loss before precision counts as spent.


class Limits(NamedTuple):
    """When a solve stops, and whether it starts."""

    tol: jax.Array
    max_iter: jax.Array
    run: jax.Array  #: false for bad input, so that its lane holds up no other


class Progress(NamedTuple):
    """How far a solve has come."""

    theta: jax.Array
    centre: jax.Array  #: the centre that `theta` refers to
    loss: jax.Array
    n_iter: jax.Array
    converged: jax.Array
    separated: jax.Array


def begin(objective: Objective, theta: jax.Array) -> Progress:
    """No progress yet."""
    no = jnp.asarray(False)
    return Progress(theta, objective.centre, jnp.asarray(jnp.inf, theta.dtype), jnp.int32(0), no, no)


class _Round(NamedTuple):
    progress: Progress
    damping: jax.Array
    idle: jax.Array  #: rounds in a row that found nothing to gain
    stale: jax.Array  #: whether the last round moved so far that its Hessian soon stopped helping


def refine(
    source: Source, objective: Objective, progress: Progress, limits: Limits, count: jax.Array | None = None
) -> Progress:
    """Continue until the fit converges or proves separated. A `count` of rows adds Firth's penalty."""
    tol, max_iter, run = limits
    usual, least = hessian.dampings(source, progress.theta)
    steps = min(max(min(progress.theta.size, source.n_rows) // 12, 3), 40)  # about the cost of one Hessian
    free = objective.free & objective.free[:, :-1].any() & (count is None)
    jeffreys = None if count is None else firth.penalised(source, objective, count)

    def advance(state: _Round) -> tuple[_Round, jax.Array]:
        theta, centre, _, n_iter, _, _ = state.progress
        local = objective._replace(centre=centre)

        def at(theta: jax.Array) -> Point:
            point = evaluate(source, local, theta)
            return point if jeffreys is None else jeffreys(local, point)

        if objective.lasso is None:
            factored = hessian.factor(source, local, theta, state.damping)
            model, middle, whole = lambda _, grad: factored.invert(grad), factored.middle, True
            flattest = separation.flattest(local, factored)
        else:
            (model, middle, whole), flattest = lasso.working_model(source, local, theta, state.damping), []
        moves = jnp.where(state.stale, max(steps // 4, 2), steps + n_iter // 32)
        budget, memory = jnp.minimum(2 * moves + 20, max_iter - n_iter), min(steps + 3, 10)
        found = search(source, local, at, model, theta, memory=memory, tol=tol, max_iter=budget, moves=moves)

        idle = jnp.where(found.converged & (found.n_iter == 1), state.idle + 1, 0)
        spent = idle >= jnp.where(free.any(), _PATIENCE, 2)
        travel, separated = separation.examine(source, local, free, theta, found.theta, flattest, spent)
        # A working set speaks for the columns outside it only at the point where it was chosen.
        converged = found.converged & ~separated & ((travel < STILL) | spent) & (whole | (idle > 0))
        # An idle round's one step was never evaluated, and gains too little to risk a long one.
        theta = jnp.where((idle > 0) & (travel > _FAR), theta, found.theta)

        # Centring on the rows that still matter keeps outliers and rare events within float32's reach.
        moved = centre + jnp.where(objective.active[0, -1] & jnp.isfinite(middle), middle, 0) * objective.unit
        theta, n_iter = local._replace(centre=moved).recentre(theta, centre), n_iter + found.n_iter
        # A slow solve has directions that are flatter than the damping. By now its gradient is small enough for less.
        eased = jnp.where((n_iter > 30) & (least < usual), jnp.maximum(state.damping / 8, least), state.damping)
        damping = jnp.where(jnp.isnan(found.error), 10 * state.damping, eased)
        state = _Round(Progress(theta, moved, found.loss, n_iter, converged, separated), damping, idle, travel > _FAR)
        return state, jnp.where(converged | separated | (n_iter >= max_iter), 0, 1)

    start = _Round(progress, jnp.asarray(usual, progress.theta.dtype), jnp.int32(0), jnp.asarray(False))
    run &= ~progress.converged & (progress.n_iter < max_iter)
    return source.iterate(advance, start, 1, max_iter, run)[0].progress
