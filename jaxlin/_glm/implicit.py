"""Derivatives of a fit, from the condition that the objective's gradient stays zero at the optimum."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _moments, _rows
from jaxlin._compile import precise
from jaxlin._glm import firth, hessian, likelihood
from jaxlin._glm.objective import Rows, append, build, logits
from jaxlin._glm.problem import Problem
from jaxlin._numerics import implicit as _implicit
from jaxlin._status import poison


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def at_optimum(fit_intercept: bool, use_firth: bool, problem: Problem, found: Any, ok: jax.Array) -> Any:
    """Return `found`, which is (w, b, loss), as a differentiable function of the problem that it solves."""
    return found


@at_optimum.defjvp
@precise
def _at_optimum_jvp(fit_intercept: bool, use_firth: bool, primals: Any, tangents: Any) -> Any:
    problem, _, ok = primals
    w, b, _ = found = at_optimum(fit_intercept, use_firth, *primals)
    fixed = jax.lax.stop_gradient(problem)
    frame = _moments.frame(fixed.share, fixed.X)
    # A penalised constant column has weight zero, but would gain one if it began to vary.
    objective = build(frame._replace(varies=frame.varies | (fixed.l2 > 0)), fixed.l2, fixed.l1, fit_intercept)
    theta = objective.to_theta(w, b)
    if objective.lasso is not None:
        objective = objective._replace(active=objective.active & ((theta != 0) | (objective.lasso == 0)))

    def loss(theta: jax.Array, problem: Problem) -> jax.Array:
        Z = (_rows.usable(problem.share, problem.X) - objective.centre[None]) / objective.unit[None]
        z = logits(theta, Z)
        value = likelihood.cross_entropy(z, problem.y) @ problem.share
        if use_firth:
            design = append(Z, 1) * objective.active.astype(Z.dtype)
            value += firth.penalty(z[0], design, problem.share, problem.n, firth.span(design, problem.share))
        return value + problem.penalty(jnp.where(objective.active, theta, 0)[:, :-1] / objective.unit[None])

    _, (d_loss, d_grad) = jax.jvp(lambda p: jax.value_and_grad(loss)(theta, p), (problem,), (poison(tangents[0], ok),))
    _, curve = jax.linearize(lambda theta: jax.grad(loss)(theta, problem), theta)
    rows, still = Rows(fixed.share, fixed.X, fixed.y), jax.lax.stop_gradient(theta)
    invert = hessian.factor(
        rows, objective, still, jnp.asarray(10 * hessian.dampings(rows, theta)[0], theta.dtype)
    ).invert
    project = objective.project
    scale = jax.lax.stop_gradient(found[2])  # A tiny loss has tiny curvature, which is no singularity.
    d_theta = _implicit.solve(
        lambda x: project(curve(project(x))) / scale, -project(d_grad) / scale, lambda r: project(invert(project(r)))
    )
    return found, poison((*objective.from_theta(project(d_theta)), d_loss), ok)
