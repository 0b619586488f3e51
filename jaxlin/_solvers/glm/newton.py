"""Newton's method with no safeguard but halving, for small problems.

It returns converged=False unless the optimum is provably finite. If a full Newton step moves no margin by as much as
1, the probabilities that it predicts to first order lie in (0, 1) and zero the gradient, which no separable data
allows. That needs an accurate step, so the Hessian has to stand clear of its rounding errors in every direction.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._numerics import linalg, loop
from jaxlin._numerics.design import Dense
from jaxlin._solvers.glm import hessian
from jaxlin._solvers.glm.objective import Objective, first_step_length, logit_error, with_offset
from jaxlin._solvers.glm.search import Limits, Solution
from jaxlin._solvers.glm.separation import SMALL_MOVE

_MOST_STEPS = 25
_PROBES = 4


class _Iterate(NamedTuple):
    theta: jax.Array
    move: jax.Array  #: the next step to try
    loss: jax.Array
    gain: jax.Array  #: the squared Newton decrement
    doubt: jax.Array  #: the size of the rounding errors, relative to the curvature along them


def solve(design: Dense, objective: Objective, theta: jax.Array, limits: Limits) -> Solution:
    """The optimum of a smooth objective, or else `theta` unchanged."""
    family, share, zero = objective.family, design.share, jnp.zeros((), theta.dtype)
    rows = jax.lax.optimization_barrier(linalg.append(design.rows(), 1).T).T  # Products are quicker by columns.
    eye = jnp.eye(rows.shape[1], dtype=theta.dtype)
    probes = linalg.fixed_normal((theta.size, _PROBES), theta.dtype)

    def step(old: _Iterate) -> tuple[_Iterate, jax.Array]:
        theta = old.theta + old.move
        terms = family.terms(with_offset(linalg.times_transposed(theta, rows), design), design.targets.y)
        loss = terms.loss @ share + (objective.ridge * theta**2).sum() / 2
        grad = linalg.times(terms.residual * share[None], rows) + objective.ridge * theta
        matrix = hessian.of_rows(family, rows, design, terms)
        matrix = hessian.completed(matrix, eye * objective.ridge, objective.active[0])
        # Random vectors of the size of the rounding errors measure those against the curvature.
        errors = jnp.sqrt(linalg.diagonal(matrix).reshape(theta.shape) * objective.least_curvature).reshape(-1, 1)
        right = linalg.append(probes * errors, jnp.where(objective.active, grad, 0).reshape(-1, 1))
        solved = linalg.solve_positive(matrix, right)
        squares = jnp.abs((solved * right).sum(0))
        move, gain = -solved[:, -1].reshape(theta.shape), squares[-1]
        move *= jnp.where(jnp.isinf(old.loss), first_step_length(gain, len(theta)), 1)
        rounding = logit_error(theta)
        better = loss < old.loss * (1 + 100 * jnp.finfo(zero.dtype).eps + rounding)
        state = _Iterate(
            jnp.where(better, theta, old.theta),
            jnp.where(better, move, old.move / 2),
            jnp.where(better, loss, old.loss),
            gain,
            squares[:-1].mean(),
        )
        return state, jnp.where(better, jnp.sqrt(gain / loss) - rounding, jnp.inf)

    start = _Iterate(theta, jnp.zeros_like(theta), zero + jnp.inf, zero, zero)
    budget = jnp.minimum(limits.max_iter, _MOST_STEPS)
    end, n_iter, converged = loop.iterate(step, start, limits.tol, budget, limits.run)
    proved = converged & (end.doubt < 1) & (jnp.abs(linalg.times_transposed(end.move, rows)).max() < SMALL_MOVE / 2)
    found = objective.project(jnp.where(proved, end.theta + end.move, theta))
    return Solution(found, jnp.where(proved, end.loss - end.gain / 2, jnp.inf), n_iter, proved, jnp.asarray(False))
