"""L-BFGS under a shared preconditioner, for large problems: on the columns, or if they are many, on the rows."""

import functools

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._numerics import linalg
from jaxlin._numerics.design import Dense, Design, dense
from jaxlin._numerics.linalg import append
from jaxlin._numerics.moments import Moments
from jaxlin._solvers.glm import lasso, preconditioners, separation
from jaxlin._solvers.glm.objective import Objective, Point, evaluate, is_readable
from jaxlin._solvers.glm.search import Limits, Solution, descend


def on_columns(design: Design, objective: Objective, theta: jax.Array, limits: Limits, moments: Moments) -> Solution:
    """The optimum, with converged=False unless no direction can have escaped the preconditioner.

    A direction escapes if it is far flatter than the preconditioner assumes: between nearly collinear columns, along
    an uneven column whose few rows have saturated, or between separated classes. Either the correlations and the
    penalty bound the curvature from below, or a Hessian on a sample of the rows has to confirm the answer.
    """
    d, L = design.shape[1], len(theta)
    if design.has_dense_rows and d >= max(tuning.current().in_place_from, 6 * L):
        design = design.replace(in_place=True)
    active, least = objective.active[0, :-1], jnp.zeros((), theta.dtype)
    if design.has_small_gram and (not design.is_sparse or d < tuning.current().probe_from):
        spectrum = preconditioners.correlations(design, moments.varies)
        precondition, least = preconditioners.spectral(objective, spectrum), spectrum.least
    elif objective.lasso is None:
        precondition = preconditioners.diagonal(objective)
    else:
        precondition = lasso.by_products(design, objective)

    # Relative to a curvature of at most 1/4. A direction flatter than its L1 penalty stays at zero.
    floor = 4 * (objective.ridge if objective.lasso is None else objective.ridge + objective.lasso**2)[0, :-1]
    weakest = jnp.where(active, floor, jnp.inf).min()
    bounded = (least + weakest > objective.least_curvature.max()) & ~objective.may_separate
    # Unmeasured correlations can make the decrement understate what is left, by up to the inverse of the floor.
    caution = jnp.where(bounded, jnp.where(least > 0, 1, jnp.sqrt(jnp.minimum(100 * weakest, 1))), 0.25)
    # A rare column's weight hardly moves the objective, so it takes a tighter tolerance to settle.
    caution = jnp.where((moments.uneven & active & (floor < 1e-3)).any(), jnp.minimum(caution, 0.01), caution)
    budget = jnp.minimum(limits.max_iter, min(30 + theta.size // 10, 150)) if design.has_small_gram else limits.max_iter
    own = Limits(limits.tol * caution, budget, limits.run & is_readable(design, objective))
    at = functools.partial(evaluate, design, objective)
    found, last, _ = descend(design, objective, at, precondition, theta, own, memory=8, adaptive=L == 1)
    bounded &= ~(moments.uneven & active & (least > 0) & (floor < 0.04 * last.curvature.min())).any()
    if not design.has_small_gram:
        return found._replace(converged=found.converged & bounded)

    needed = found.converged & ~bounded
    confirmed = design.in_turn(_confirm, needed, L * d * d, objective, last, limits.tol, needed)
    return found._replace(converged=found.converged & (bounded | confirmed))


def _confirm(_: object, design: Design, objective: Objective, at: Point, tol: jax.Array, run: jax.Array) -> jax.Array:
    (n, d), L = design.shape, len(at.theta)
    stride = max(1, n // ((5 * d + 1000) * L))

    def check() -> jax.Array:
        finite, gain = separation.overlap_step(design, objective, at, None, stride)
        return finite & (gain < 100 * L * stride * tol**2 * at.loss)

    return design.otherwise(~run, jnp.asarray(False), check)


def on_rows(
    design: Dense, objective: Objective, theta: jax.Array, limits: Limits, l2: jax.Array, varies: jax.Array
) -> Solution:
    """The optimum, found on the rows' principal scores: a ridge that is equal on all columns keeps w in their span.

    `l2` is the ridge in the data's units. The lanes of a sweep over one number share the scores.
    """
    share, eps, active = design.share, jnp.finfo(theta.dtype).eps, objective.active[0, :-1]
    metric = jnp.where(active, jnp.sqrt(l2 / l2.max()), 1) if l2.ndim else jnp.ones_like(design.scale)
    top = (design.scale / metric).max(where=varies, initial=jnp.finfo(theta.dtype).tiny ** 0.25)
    even, ridge = design.replace(scale=metric * top), l2.max() / top / top  # Every column now has this same ridge.
    values, vectors = linalg.eigh(even.row_gram())
    kept = values > 30 * eps * values[0]
    complete = (kept.sum() >= (share != 0).sum() - 1) | (3e3 * eps * values[0] * share.max() < ridge)
    inverse = jnp.where(kept, jax.lax.rsqrt(values), 0)
    scores = vectors.T * (values * inverse)[None]
    spread = jnp.where(kept, jnp.sqrt(share @ scores**2), 1)
    relative, even = (design.scale / even.scale)[None], even.replace(in_place=True)

    def to_columns(w: jax.Array) -> jax.Array:
        """From weights (L, n) on the scores to coefficients (L, d) on the standardised columns."""
        return even.rmatmul(jnp.where(share[None] != 0, (w * inverse[None]) @ vectors, 0)) * relative

    reduced = dense(scores, share, design.targets).replace(scale=spread, in_place=True)
    used = append(kept[None], objective.active[:, -1:])
    penalty = append((ridge / spread**2)[None], 0)
    smaller = Objective(penalty, None, used, jnp.zeros_like(used), jnp.zeros_like(penalty), objective.family)
    start = append(jnp.zeros((len(theta), len(values)), theta.dtype), theta[:, -1:])
    own = Limits(limits.tol, jnp.minimum(limits.max_iter, 150), limits.run & complete & ~objective.may_separate)
    at, jacobi = functools.partial(evaluate, reduced, smaller), preconditioners.diagonal(smaller)
    found, _, _ = descend(reduced, smaller, at, jacobi, start, own, memory=8, adaptive=len(theta) == 1)

    def precondition(point: Point, grad: jax.Array) -> jax.Array:
        on_scores = jnp.where(share[None] != 0, even.matmul(grad[:, :-1] * relative), 0) @ vectors.T * inverse[None]
        curvature = point.curvature[:, None]
        return append(to_columns(on_scores / (curvature * spread[None] ** 2 + ridge)), grad[:, -1:] / curvature)

    # The products of the rows were rounded, and X was read uncentred, so the answer is checked on centred rows.
    mapped = objective.project(append(to_columns(found.theta[:, :-1] / spread[None]), found.theta[:, -1:]))
    own = Limits(limits.tol, jnp.minimum(limits.max_iter - found.n_iter, 6), found.converged)
    final, _, _ = descend(
        design, objective, functools.partial(evaluate, design, objective), precondition, mapped, own, memory=1
    )
    return final._replace(n_iter=found.n_iter + final.n_iter)
