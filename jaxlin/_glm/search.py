"""Descent under a fixed model of the Hessian, at one pass over the rows for each iteration."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _loop
from jaxlin._glm import lasso, likelihood
from jaxlin._glm.objective import Model, Objective, Point, Source, blur
from jaxlin._numerics import lbfgs as _lbfgs


class Outcome(NamedTuple):
    """Where a search ended. If it converged, its last, tiny step is taken without another pass."""

    theta: jax.Array
    loss: jax.Array
    curvature: jax.Array
    n_iter: jax.Array
    converged: jax.Array
    error: jax.Array  #: what was compared with `tol`; NaN if the model broke down


class _State(NamedTuple):
    point: Point
    direction: jax.Array
    length: jax.Array
    gain: jax.Array  #: what a full step promises to first order: the squared Newton decrement
    history: _lbfgs.History
    moves: jax.Array  #: how many more steps may be accepted
    error: jax.Array


def search(
    source: Source,
    objective: Objective,
    evaluate: Callable[[jax.Array], Point],
    model: Model,
    theta: jax.Array,
    *,
    memory: int,
    tol: jax.Array,
    max_iter: Any,
    moves: Any = 2**30,
    run: Any = True,
    current: bool = False,
) -> Outcome:
    """Descend until the Newton decrement is below `tol`, relative to the root of the objective.

    It also stops after `max_iter` passes, or once `moves` steps have been accepted. A `current` model
    measures the curvature at each point: steps over which that changed teach it nothing, and it converges steadily
    enough to forecast the last step.
    """
    zero, eps = jnp.zeros((), theta.dtype), jnp.finfo(theta.dtype).eps

    def step(state: _State) -> tuple[_State, jax.Array]:
        old, move = state.point, state.length * state.direction
        new = evaluate(old.theta + move)
        first = jnp.isinf(old.loss)
        rise, slope = new.loss - old.loss, ((old.grad + new.grad) * move).sum() / 2
        rounding = blur(old.theta)
        # Near the optimum rounding swamps the difference of the losses, but not the trapezoid rule.
        rise = jnp.where(jnp.abs(rise) < (100 * eps + rounding) * jnp.abs(old.loss), slope, rise)
        rise += lasso.change(objective, old.theta, move)
        promised = state.length * state.gain
        accept = first | (rise <= -1e-4 * promised)
        point = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)

        history = state.history
        steady = jnp.abs(new.curvature[0] - old.curvature[0]) < 0.1 * old.curvature[0] if current else True
        if objective.lasso is None:
            history = _lbfgs.remember(history, move, new.grad - old.grad, accept & ~first & steady)
            proposal = -_lbfgs.solve(history, lambda grad: model(point, grad), objective.project(point.grad))
        else:
            proposal = model(point, point.grad)
        # Far worse than all zeros, as after a bad warm start, every row is saturated and the model is no guide.
        proposal = jnp.where(point.loss > 2 * math.log(max(len(theta), 2)), -point.theta, proposal)
        direction = jnp.where(accept, objective.project(proposal), state.direction)
        gain = -(point.grad * direction).sum() - lasso.change(objective, point.theta, direction)
        shrink = jnp.fmin(jnp.fmax(promised / (2 * (rise + promised)), 0.1), 0.5)  # to a parabola's lowest point
        full = jnp.where(first & (objective.lasso is None), likelihood.stretch(gain, len(theta)), 1)
        length = jnp.where(accept, full, state.length * shrink)
        scale = jnp.abs(point.loss) + lasso.change(objective, 0 * theta, point.theta)
        error, moves = jnp.sqrt(jnp.abs(gain) / scale) - rounding, state.moves - accept.astype(jnp.int32)
        left = _loop.after_last_step(error, state.error, 0.25) if current else error
        spent = (moves < 0) & (left >= tol)
        return _State(point, direction, length, gain, history, moves, error), jnp.where(spent, jnp.nan, left)

    unknown = Point(
        theta, zero + jnp.inf, jnp.zeros_like(theta), jnp.zeros(len(theta), theta.dtype), jnp.zeros(2, theta.dtype)
    )
    start = _State(unknown, jnp.zeros_like(theta), zero + 1, zero, _lbfgs.empty(memory, theta), jnp.int32(moves), zero)
    end, n_iter, converged = source.iterate(step, start, tol, max_iter, run)
    loss = end.point.loss + lasso.change(objective, 0 * theta, end.point.theta)
    return Outcome(
        end.point.theta + jnp.where(converged, end.direction, 0),
        loss - jnp.where(converged, end.gain / 2, 0),
        end.point.curvature,
        n_iter,
        converged,
        end.error,
    )
