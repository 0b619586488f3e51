"""Rounds of descent, each under a fresh exact Hessian: the stage of the solver that copes with anything."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._numerics.design import Dense, Design
from jaxlin._solvers.glm import firth, hessian, lasso, separation, whitening
from jaxlin._solvers.glm.objective import Objective, Point, evaluate, linear, pull_back, with_offset
from jaxlin._solvers.glm.search import Limits, Solution, descend, unsolved
from jaxlin._solvers.glm.separation import SMALL_MOVE

_LONG_MOVE = 10.0  # After a margin has moved this far, the Hessian says little.
_PATIENCE = 8  # Rounds that may pass with nothing left to gain, and yet no proof that the optimum is finite.


class _Round(NamedTuple):
    solution: Solution
    damping: jax.Array
    stalls: jax.Array  #: rounds in a row that found nothing to gain
    stale: jax.Array  #: whether the last round moved so far that its Hessian soon stopped helping
    drifted: jax.Array  #: whether some round has moved along a direction that nearly separates


def solve(
    design: Design,
    objective: Objective,
    theta: jax.Array,
    limits: Limits,
    resolution: jax.Array,
    firth_count: jax.Array | None = None,
    polish: bool = True,
) -> Solution:
    """Continue until the optimum is reached and provably finite, or the classes prove separated.

    A `firth_count` of rows adds Firth's penalty. If the precision gives out first, neither flag is set.
    """
    tol, max_iter, run = limits
    eps, wide, usual = jnp.finfo(theta.dtype).eps, hessian.is_wide(design), hessian.usual_damping(theta)
    steps = min(max(min(theta.size, design.shape[0]) // 12, 3), 40)  # about the cost of one Hessian
    needs_proof = objective.may_separate & (firth_count is None)
    basis = None if wide or objective.lasso is not None else whitening.whiten(design, objective, resolution, run)
    if firth_count is not None:
        jeffreys = firth.penalty(design, firth.basis_for(design, objective, resolution), firth_count)

    def at(theta: jax.Array) -> Point:
        point = evaluate(design, objective, theta)
        if firth_count is None:
            return point
        value, slope = jax.value_and_grad(jeffreys)(with_offset(linear(theta, design), design))
        return point._replace(loss=point.loss + value, grad=point.grad + pull_back(slope, design))

    def advance(state: _Round) -> tuple[_Round, jax.Array]:
        theta, _, n_iter, _, _ = state.solution
        if objective.lasso is not None:
            precondition, whole = lasso.on_working_set(design, objective, theta, state.damping, polish)
            exact = jnp.asarray(polish)
        else:
            if basis is None:
                assert isinstance(design, Dense)
                solve, exact = hessian.factor_by_rows(design, objective, theta, state.damping)
            else:
                solve, exact = hessian.factor(design, objective, theta, basis, state.damping)
            precondition, whole = lambda _, grad: solve(grad), True
        moves = jnp.where(state.stale, max(steps // 4, 2), steps + n_iter // 32)
        goal = jnp.where(needs_proof, tol * 0.1 ** state.stalls.astype(tol.dtype), tol)
        budget = Limits(goal, jnp.minimum(2 * moves + 20, max_iter - n_iter))
        memory = min(steps + 3, 10)
        found, last, error = descend(design, objective, at, precondition, theta, budget, memory=memory, moves=moves)

        move = found.theta - theta
        unpenalised = jnp.where((objective.free & needs_proof)[None], jnp.stack([move, found.theta]), 0)
        rise, fall = separation.extremes(design, objective, jnp.concatenate([move[None], unpenalised]))
        travel = jnp.maximum(rise[0], fall[0])
        separated = ((rise > 0) & (fall <= eps**0.7 * rise))[1:].any()
        drifted = state.drifted | ((rise[1] > 0.5) & (fall[1] < 0.01 * rise[1]))

        settled, idle = error < tol, found.converged & (found.n_iter == 1)
        stalls = jnp.where(settled & (idle | needs_proof), state.stalls + 1, 0)
        proved = exact & (travel < SMALL_MOVE)
        if basis is not None and not hessian.is_coupled(theta):
            proved = design.otherwise(
                ~(settled & needs_proof), proved, lambda: separation.overlap_step(design, objective, last, basis, 1)[0]
            )
        # A working set speaks for the columns outside it only at the point where it was chosen.
        reached = settled & ~separated & (whole | idle)
        converged = reached & jnp.where(needs_proof, proved, (travel < SMALL_MOVE) | (stalls >= 2))
        exhausted = needs_proof & ~converged & (stalls >= _PATIENCE)
        separated |= exhausted & (drifted | (theta.dtype == jnp.float64))

        # An idle round's one step was never evaluated, and gains too little to risk a long one.
        theta, n_iter = jnp.where(idle & (travel > _LONG_MOVE), theta, found.theta), n_iter + found.n_iter
        damping = state.damping
        if wide and objective.lasso is None:  # A slow solve has directions that are flatter than the damping.
            damping = jnp.maximum(damping / jnp.where(settled, 1e3, jnp.where(n_iter > 30, 8, 1)), 4 * usual**2)
        damping = jnp.where(jnp.isnan(error), 10 * state.damping, damping)
        solution = Solution(theta, found.loss, n_iter, converged, separated)
        done = converged | separated | exhausted | (n_iter >= max_iter)
        return _Round(solution, damping, stalls, travel > _LONG_MOVE, drifted), jnp.where(done, 0, 1)

    start = _Round(unsolved(theta), jnp.asarray(usual, theta.dtype), jnp.int32(0), *[jnp.asarray(False)] * 2)
    return design.iterate(advance, start, 1, max_iter, run)[0].solution
