"""Rounds of descent, each under a fresh exact Hessian: the solver's fallback, for any problem."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array
from jaxlin._numerics import linalg
from jaxlin._numerics.design import Dense, Design
from jaxlin._solvers.glm import firth, hessian, lasso, separation, whitening
from jaxlin._solvers.glm.objective import Objective, Point, Preconditioner, evaluate
from jaxlin._solvers.glm.search import Limits, Solution, descend, unsolved
from jaxlin._solvers.glm.separation import SMALL_MOVE
from jaxlin._solvers.glm.whitening import Basis

_NEGLIGIBLE = 1e-5  # A decrement at which long moves are a sign of separation, whatever the tolerance.
_NEAR = 1e-3  # A decrement from which Newton's own steps are safe.
_CENTRING = 0.1  # The barrier, as a share of what is left to gain, as in an interior-point method.
_LONG_MOVE = 10.0  # After a margin has moved this far, the Hessian says little.
_PATIENCE = 8  # Rounds that may pass with nothing left to gain, and yet no proof that the optimum is finite.


class _Round(NamedTuple):
    solution: Solution
    #: It whitens the last Hessian, which keeps the next well conditioned even as outliers cease to count.
    basis: Basis | None
    damping: jax.Array
    barrier: jax.Array  #: for `hessian.factor`, once steps begin to run into rows that had no curvature
    stalls: jax.Array  #: rounds that found nothing to gain
    stale: jax.Array  #: whether the last round moved so far that its Hessian soon stopped helping
    drifted: jax.Array  #: whether some round has moved along a direction that nearly separates


class _Curvature(NamedTuple):
    """The Hessian of one round."""

    precondition: Preconditioner
    exact: Array  #: whether its step is Newton's, on which a proof can rest
    whole: bool  #: whether it covers every column, and not only a working set
    basis: Basis | None


def solve(
    design: Design,
    objective: Objective,
    theta: jax.Array,
    limits: Limits,
    resolution: jax.Array,
    firth_count: jax.Array | None = None,
    careful: bool = True,
) -> Solution:
    """Continue until the optimum is reached and provably finite, or the classes prove separated.

    A `firth_count` of rows adds Firth's penalty. If the precision gives out first, neither flag is set.
    Without `careful` it does not test for separation, so it serves only a lasso that penalises every column.
    """
    tol, max_iter, run = limits
    eps, usual = jnp.finfo(theta.dtype).eps, hessian.usual_damping(theta)
    by_rows = hessian.is_wide(design) and objective.lasso is None
    basis = None if by_rows or objective.lasso is not None else whitening.whiten(design, objective, resolution, run)
    by_tree = basis is not None and not hessian.is_coupled(theta)
    steps = min(max(min(theta.size, design.shape[0]) // 12, 3), 40)  # about the cost of one Hessian
    needs_proof = objective.may_separate & (firth_count is None)
    at: Callable[[jax.Array], Point] = functools.partial(evaluate, design, objective)
    if firth_count is not None:
        at = firth.penalised(at, design, firth.basis_for(design, objective, resolution), firth_count)

    def advance(state: _Round) -> tuple[_Round, jax.Array]:
        theta, n_iter = state.solution.theta, state.solution.n_iter
        curvature = _curvature(design, objective, state, careful)
        moves = jnp.where(state.stale, max(steps // 4, 2), steps + n_iter // 32)
        goal = jnp.where(needs_proof & by_tree, tol * 0.1 ** state.stalls.astype(tol.dtype), tol)
        own, memory = Limits(goal, jnp.minimum(2 * moves + 20, max_iter - n_iter)), min(steps + 3, 10)
        found, last, error = descend(
            design, objective, at, curvature.precondition, theta, own, memory=memory, moves=moves
        )
        settled, idle = error < tol, found.converged & (found.n_iter == 1)

        move, separated, drifted = found.theta - theta, jnp.asarray(False), state.drifted
        if careful:  # The move and the coefficients both tend to a separating direction, if there is one.
            unpenalised = jnp.where((objective.free & needs_proof)[None], jnp.stack([move, found.theta]), 0)
            rise, fall = separation.extremes(design, objective, jnp.concatenate([move[None], unpenalised]))
            separated = ((rise > 0) & (fall <= eps**0.7 * rise))[1:].any()
            drifted |= (rise[1] > 0.5) & (fall[1] < 0.01 * rise[1])

        # A short step proves the optimum finite only if the gradient's rounding errors could not have shortened it.
        noise = objective.project(linalg.fixed_normal(theta.shape, theta.dtype) * eps * last.loss)
        tried = (
            [move] if objective.lasso is not None else [move, objective.project(curvature.precondition(last, noise))]
        )
        travels = separation.margin_changes(design, objective, theta, jnp.stack(tried))
        travel = travels.sum()
        far = (jnp.maximum(rise[0], fall[0]) if careful else travel) > _LONG_MOVE
        proved = found.converged & curvature.exact & (travel < SMALL_MOVE)
        if by_tree:
            proved = design.otherwise(
                ~(settled & needs_proof), proved, lambda: separation.overlap_step(design, objective, last, basis, 1)[0]
            )
        creeping = settled | ((error < _NEGLIGIBLE) & (travel > SMALL_MOVE))
        stalls = jnp.where(needs_proof, state.stalls + creeping.astype(jnp.int32), jnp.where(idle, state.stalls + 1, 0))
        # A working set speaks for the columns outside it only at the point where it was chosen.
        reached = settled & ~separated & (state.barrier == 0) & (curvature.whole | idle)
        if theta.dtype == jnp.float64 and basis is not None and not by_tree:
            reached &= curvature.exact  # Otherwise outliers hide a direction, in which much may be left to gain.
        converged = reached & jnp.where(needs_proof, proved, (travels[0] < SMALL_MOVE) | (stalls >= 2 * _PATIENCE))
        exhausted = needs_proof & ~converged & (stalls >= _PATIENCE)
        separated |= exhausted & (drifted | (theta.dtype == jnp.float64))

        # An idle round's one step was never evaluated, and gains too little to risk a long one.
        theta, n_iter = jnp.where(idle & far, theta, found.theta), n_iter + found.n_iter
        damping = state.damping
        if by_rows:  # A slow solve has directions that are flatter than the damping.
            damping = jnp.maximum(damping / jnp.where(settled, 1e3, jnp.where(n_iter > 30, 8, 1)), 4 * usual**2)
        damping = jnp.where(jnp.isnan(error), 10 * state.damping, damping)
        blocked = ((found.n_iter > moves + 3) | (state.barrier > 0)) & (error > _NEAR)
        barrier = jnp.where(blocked, jnp.fmin(_CENTRING * error**2 * last.loss * design.shape[0], 1), 0)
        solution = Solution(theta, found.loss, n_iter, converged, separated)
        done = converged | separated | exhausted | (n_iter >= max_iter)
        return _Round(solution, curvature.basis, damping, barrier, stalls, far, drifted), jnp.where(done, 0, 1)

    no = jnp.asarray(False)
    start = _Round(
        unsolved(theta), basis, jnp.asarray(usual, theta.dtype), jnp.zeros((), theta.dtype), jnp.int32(0), no, no
    )
    return design.iterate(advance, start, 1, max_iter, run)[0].solution


def _curvature(design: Design, objective: Objective, state: _Round, careful: bool) -> _Curvature:
    theta, basis, damping = state.solution.theta, state.basis, state.damping
    if objective.lasso is not None:
        proximal, whole = lasso.on_working_set(design, objective, theta, damping, careful)
        return _Curvature(proximal, careful, whole, None)
    if basis is None:
        assert isinstance(design, Dense)
        factor = hessian.factor_by_rows(design, objective, theta, damping)
    else:
        factor = hessian.factor(design, objective, theta, basis, damping, state.barrier)
    return _Curvature(lambda _, grad: factor.solve(grad), factor.exact, True, factor.basis)
