"""The driver: which stages a problem goes through, and what their result means.

| The problem is | The first stage is |
|---|---|
| small and smooth | `newton` |
| large, or sparse or streamed | `quasi_newton.on_columns` |
| wide, with a ridge | `quasi_newton.on_rows` |
| a small or wide lasso | `damped_newton`, without its safeguards |

Whatever that does not provably solve goes on to `damped_newton`, which is the fallback.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import status, tuning
from jaxlin._core.status import EAGER_ROUNDING, FLOAT32_EPS, Status
from jaxlin._core.types import Params
from jaxlin._numerics import batching
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._numerics.moments import Moments
from jaxlin._solvers.glm import damped_newton, hessian, newton, quasi_newton
from jaxlin._solvers.glm.objective import Objective, from_theta, is_readable, standardized, to_theta
from jaxlin._solvers.glm.problem import Form, Problem
from jaxlin._solvers.glm.search import Limits, Solution, unsolved


class Fit(NamedTuple):
    """A solution in the data's units."""

    w: jax.Array  #: (L, d)
    b: jax.Array  #: (L,)
    loss: jax.Array
    n_iter: jax.Array
    status: jax.Array
    rounding: jax.Array  #: the error of a logit that is computed in float32


def default_tol(design: Design, n_logits: int) -> jax.Array:
    """The objective ends within about tol² of its optimum, relatively. Where passes are cheap, so are digits."""
    single, double = (1e-4, 1e-8) if _hessian_work(design, n_logits) < 1e8 else (4e-4, 1e-5)
    return jnp.asarray(single if design.dtype == jnp.float32 else double, design.dtype)


def solve(problem: Problem, moments: Moments, start: Params | None, limits: Limits, form: Form, fallback: bool) -> Fit:
    """Minimise the objective. Nothing here may carry a gradient: `derivatives` supplies those."""
    design, objective = standardized(problem, moments, form)
    theta = initial(design, objective, problem.classes, start)
    n, d = design.shape
    workspace = (n + d) * min(n, d) * len(theta)
    small = design.has_dense_rows and _hessian_work(design, len(theta)) < tuning.current().exact_hessian
    wide, smooth = hessian.is_wide(design), objective.lasso is None

    if form.firth or (fallback and not smooth and (small or wide)):
        found = unsolved(theta)
    elif not smooth and (small or wide):
        found = design.in_turn(_fista_lasso, unsolved(theta), workspace, objective, theta, limits, problem.resolution)
    elif wide:
        assert isinstance(design, Dense)
        found = quasi_newton.on_rows(design, objective, theta, limits, problem.l2, moments.size > 0)
    elif small:
        found = batching.few_at_once(newton.solve, n * (d + 8) * len(theta), design, objective, theta, limits)
    else:
        found = design.few_at_once(quasi_newton.on_columns, objective, theta, limits, moments)

    if fallback and (design.has_dense_rows or design.has_small_gram):
        count = problem.n if form.firth else None
        finish = functools.partial(design.in_turn, _finish, found, workspace, objective, theta, found, limits)
        found = design.otherwise(found.converged | ~limits.run, found, lambda: finish(problem.resolution, count))

    w, b = from_theta(design, found.theta)
    b = b - b.mean() if form.family.is_redundant else b  # A lasso leaves the classes' mean weight apart from 0.
    rounding = FLOAT32_EPS * jnp.maximum(jnp.abs(w) @ moments.size, jnp.abs(b)).max()  # b may cancel an offset.
    rounding = jnp.where(moments.size.max() > 1e32, 1, rounding)  # Its weight could underflow.
    ran_out = fallback & (found.n_iter >= limits.max_iter)
    coarse = (theta.dtype == jnp.float32) & (~ran_out | (rounding > EAGER_ROUNDING))
    code = status.first_failure(
        (found.separated & fallback, Status.SEPARATION),
        (~found.converged & (coarse | (not fallback)), Status.NEEDS_X64),
        (~found.converged, Status.NO_CONVERGENCE),
    )
    return Fit(w, b, found.loss, found.n_iter, code, rounding)


def initial(design: Design, objective: Objective, classes: jax.Array, start: Params | None) -> jax.Array:
    """The caller's start, or else the best fit that has only an intercept."""
    family = objective.family
    if start is not None:
        return objective.project(to_theta(design, *family.from_params(start)))
    intercept = jnp.log(classes[-family.n_logits :] / classes[0])
    if (offset := design.targets.offset) is not None:
        intercept -= design.share @ offset.reshape(len(offset), -1)
    return objective.project(append(jnp.zeros((family.n_logits, design.shape[1]), design.dtype), intercept[:, None]))


def _hessian_work(design: Design, n_logits: int) -> int:
    return design.shape[0] * (n_logits * design.shape[1] + 16) ** 2


def _fista_lasso(
    previous: Solution, design: Design, objective: Objective, theta: jax.Array, limits: Limits, resolution: jax.Array
) -> Solution:
    """A lasso by FISTA's steps alone, which serve as long as no column's penalty is slight beside its spread."""
    assert objective.lasso is not None
    slight = (objective.active & (objective.lasso**2 + objective.ridge < 1e-9))[:, :-1].any()
    design = design.replace(in_place=hessian.is_wide(design))
    limits = limits._replace(run=limits.run & ~slight & is_readable(design, objective))
    return damped_newton.solve(
        design, objective, _on_path(previous, objective, theta), limits, resolution, careful=False
    )


def _finish(
    previous: Solution,
    design: Design,
    objective: Objective,
    theta: jax.Array,
    found: Solution,
    limits: Limits,
    resolution: jax.Array,
    firth_count: jax.Array | None,
) -> Solution:
    """The fallback, from where the first stage ended unless that diverged."""
    sound = (found.loss < jnp.log(objective.family.n_classes)) & (jnp.abs(found.theta).max() < 1e3)
    theta = jnp.where(sound, found.theta, theta if objective.lasso is None else _on_path(previous, objective, theta))
    return design.otherwise(
        found.converged | ~limits.run,
        found,
        lambda: damped_newton.solve(design, objective, theta, limits, resolution, firth_count),
    )


def _on_path(previous: Solution, objective: Objective, theta: jax.Array) -> jax.Array:
    """The lane before on a lasso path has nearly the right columns in use already."""
    return jnp.where(previous.converged, objective.project(previous.theta), theta)
