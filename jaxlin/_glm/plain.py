"""Newton's method with no safeguard but halving, for small problems. It vouches for its answer or declines.

If a full Newton step moves no logit by as much as 1, the probabilities that it predicts to first order lie in
(0, 1) and zero the gradient, which proves that the optimum is finite. That needs an accurate step, so the
Hessian has to stand clear of its rounding errors in every direction.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop
from jaxlin._glm import hessian, likelihood
from jaxlin._glm.newton import STILL, Limits, Progress, begin
from jaxlin._glm.objective import Objective, Rows, blur

_MOST_STEPS = 25
_forward = functools.partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)


class _Iterate(NamedTuple):
    theta: jax.Array
    move: jax.Array  #: the next step to try
    loss: jax.Array
    gain: jax.Array  #: the squared Newton decrement
    lower: jax.Array  #: the Cholesky factor of the Hessian


def solve(rows: Rows, objective: Objective, theta: jax.Array, limits: Limits) -> Progress:
    """The optimum of a smooth objective, or else no progress from `theta`."""
    (share, X, y), (K, p), zero = rows, theta.shape, jnp.zeros((), theta.dtype)
    design = jax.lax.optimization_barrier(objective.design(share, X).T).T  # Products are quicker by columns.
    active, ridge = (jnp.broadcast_to(row, (K, p)).ravel() for row in (objective.active, objective.ridge))
    identity = jnp.eye(K * p, dtype=theta.dtype)

    def step(old: _Iterate) -> tuple[_Iterate, jax.Array]:
        theta = old.theta + old.move
        terms = likelihood.at(theta, design, y)
        penalty, pull = objective.penalty(theta)
        loss, grad = terms.loss @ share + penalty, _linalg.contract(terms.residual * share[None], design, axis=0) + pull
        matrix = hessian.dense(design, share, y, terms) + identity * ridge[None]
        if K > 1:  # A shift of every class alike has no gradient, so any curvature will do for it.
            matrix += jnp.tile(jnp.diag(jnp.diagonal(matrix).reshape(K, p).mean(0) / K), (K, K))
        matrix = jnp.where(active[:, None] & active[None], matrix, identity)
        lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        half = _forward(lower, jnp.where(active, grad.ravel(), 0)[:, None])
        move, gain = -_forward(lower, half, transpose_a=True).reshape(K, p), (half**2).sum()
        move *= jnp.where(jnp.isinf(old.loss), likelihood.stretch(gain, K), 1)
        better = loss < old.loss * (1 + 100 * jnp.finfo(zero.dtype).eps + blur(theta))
        state = _Iterate(
            jnp.where(better, theta, old.theta),
            jnp.where(better, move, old.move / 2),
            jnp.where(better, loss, old.loss),
            gain,
            lower,
        )
        return state, jnp.where(better, jnp.sqrt(gain / loss) - blur(theta), jnp.inf)

    start = _Iterate(theta, jnp.zeros_like(theta), zero + jnp.inf, zero, identity)
    end, n_iter, converged = _loop.iterate(
        step, start, limits.tol, jnp.minimum(limits.max_iter, _MOST_STEPS), limits.run
    )
    # Random vectors of the size of the rounding errors measure those against the curvature.
    rounding = jnp.broadcast_to(100 * jnp.finfo(zero.dtype).eps + hessian.noise(objective), (K, p)).ravel()
    probes = _linalg.normal(None, (K * p, 4), zero.dtype) * (jnp.sqrt((end.lower**2).sum(1) * rounding))[:, None]
    clear = (_forward(end.lower, probes) ** 2).sum() < 4
    sure = converged & clear & (jnp.abs(_linalg.contract(end.move, design, axis=1)).max() < STILL / min(K, 2))
    found = objective.project(jnp.where(sure, end.theta + end.move, theta))
    return begin(objective, found)._replace(
        loss=end.loss - end.gain / 2, n_iter=jnp.where(sure, n_iter, 0), converged=sure
    )
