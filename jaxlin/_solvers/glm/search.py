"""Preconditioned L-BFGS with Armijo's line search, at one pass over the rows for each iteration."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array
from jaxlin._numerics import lbfgs, loop
from jaxlin._numerics.design import Design
from jaxlin._solvers.glm.objective import (
    Objective,
    Point,
    Preconditioner,
    distances_from_zero,
    first_step_length,
    logit_error,
)


class Limits(NamedTuple):
    """When a solve stops, and whether it starts."""

    tol: jax.Array
    max_iter: Array
    run: Array = True  #: false for bad input, so that its lane holds up no other


class Solution(NamedTuple):
    """Where a stage of the solver ended."""

    theta: jax.Array
    loss: jax.Array
    n_iter: jax.Array
    converged: jax.Array
    separated: jax.Array  #: whether the classes were found to be separable


def unsolved(theta: jax.Array) -> Solution:
    """A start at `theta`."""
    return Solution(theta, jnp.asarray(jnp.inf, theta.dtype), jnp.int32(0), jnp.asarray(False), jnp.asarray(False))


class _State(NamedTuple):
    point: Point
    direction: jax.Array
    length: jax.Array
    gain: jax.Array  #: what a full step promises to first order: the squared Newton decrement
    history: lbfgs.History
    moves: jax.Array  #: how many more steps may be accepted
    error: jax.Array


def descend(
    design: Design,
    objective: Objective,
    evaluate: Callable[[jax.Array], Point],
    precondition: Preconditioner,
    theta: jax.Array,
    limits: Limits,
    *,
    memory: int,
    moves: Array = 2**30,
    adaptive: bool = False,
) -> tuple[Solution, Point, jax.Array]:
    """Descend until the Newton decrement is below `tol`, relative to the root of the objective.

    It also stops once `moves` steps have been accepted. An `adaptive` preconditioner measures the curvature at each
    point: L-BFGS then skips the steps over which that changed, and the last decrement is extrapolated.

    Returns the solution, the last point that was evaluated, and its decrement, which is NaN after a breakdown.
    """
    zero, eps, smooth = jnp.zeros((), theta.dtype), jnp.finfo(theta.dtype).eps, objective.lasso is None
    # Sparse rows are centred after each product, which loses the digits by which a centre exceeds its scale.
    noise = jnp.minimum(4 * eps * distances_from_zero(design, objective).max(), 1e-4) if design.is_sparse else 0

    def step(state: _State) -> tuple[_State, jax.Array]:
        old, move = state.point, state.length * state.direction
        new, first, rounding = evaluate(old.theta + move), jnp.isinf(old.loss), logit_error(old.theta) + noise
        rise, slope = new.loss - old.loss, ((old.grad + new.grad) * move).sum() / 2
        # Near the optimum rounding swamps the difference of the losses, but not the trapezoid rule.
        rise = jnp.where(jnp.abs(rise) < (100 * eps + rounding) * jnp.abs(old.loss), slope, rise)
        rise += objective.lasso_change(old.theta, move)
        promised = state.length * state.gain
        accept = first | (rise <= -1e-4 * promised)
        point = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)

        history = state.history
        if smooth:
            steady = jnp.abs(new.curvature[0] - old.curvature[0]) < 0.1 * old.curvature[0] if adaptive else True
            history = lbfgs.remember(history, move, new.grad - old.grad, accept & ~first & steady)
            proposal = -lbfgs.solve(history, lambda grad: precondition(point, grad), objective.project(point.grad))
        else:
            proposal = precondition(point, point.grad)
        if design.targets.offset is None:  # Far worse than all zeros, every row is saturated and curvature misleads.
            proposal = jnp.where(point.loss > 2 * math.log(objective.family.n_classes), -point.theta, proposal)
        direction = jnp.where(accept, objective.project(proposal), state.direction)
        gain = -(point.grad * direction).sum() - objective.lasso_change(point.theta, direction)
        shrink = jnp.fmin(jnp.fmax(promised / (2 * (rise + promised)), 0.1), 0.5)  # to a parabola's lowest point
        full = jnp.where(first & smooth, first_step_length(gain, len(theta)), 1)
        length = jnp.where(accept, full, state.length * shrink)
        scale = jnp.abs(point.loss) + objective.lasso_change(0 * theta, point.theta)
        error, moves = jnp.sqrt(jnp.abs(gain) / scale) - rounding, state.moves - accept.astype(jnp.int32)
        left = loop.forecast(error, state.error, 0.25) if adaptive else error
        stop = (moves < 0) & (left >= limits.tol)
        return _State(point, direction, length, gain, history, moves, error), jnp.where(stop, jnp.nan, left)

    unknown = Point(theta, zero + jnp.inf, jnp.zeros_like(theta), jnp.zeros_like(theta[:, 0]), jnp.stack([zero, zero]))
    start = _State(unknown, unknown.grad, zero + 1, zero, lbfgs.empty(memory, theta), jnp.int32(moves), zero)
    end, n_iter, converged = design.iterate(step, start, *limits)
    # The last step is too small to need a pass of its own.
    loss = end.point.loss + objective.lasso_change(0 * theta, end.point.theta) - jnp.where(converged, end.gain / 2, 0)
    theta = end.point.theta + jnp.where(converged, end.direction, 0)
    return Solution(theta, loss, n_iter, converged, jnp.asarray(False)), end.point, end.error
