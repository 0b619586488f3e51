"""The objective as a differentiable function, and the derivatives of its optimum, where the gradient stays zero."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxlin._core.programs import precise
from jaxlin._core.status import poison
from jaxlin._core.types import PyTree
from jaxlin._numerics import implicit, moments
from jaxlin._numerics.design import Dense, Design
from jaxlin._solvers.glm import firth, hessian, whitening
from jaxlin._solvers.glm.objective import Objective, from_theta, linear, standardized, to_theta, with_offset
from jaxlin._solvers.glm.problem import Form, Problem

Optimum = tuple[jax.Array, jax.Array, jax.Array]  #: w, b and the loss


def loss(problem: Problem, form: Form, theta: jax.Array, design: Design) -> jax.Array:
    """The objective J at the coefficients `theta` of `design`, which is the problem's in any centre and scale."""
    z = with_offset(linear(theta, design.differentiable()), design)
    value = form.family.terms(z, design.targets.y).loss @ design.share + problem.penalty(from_theta(design, theta)[0])
    if not form.firth:
        return value
    fixed = jax.lax.stop_gradient(problem)
    unit, objective = standardized(fixed, moments.measure(fixed.design, False, True), form)
    basis = firth.basis_for(unit, objective, fixed.resolution)
    return value + firth.penalty(design.replace(centre=unit.centre, scale=unit.scale), basis, problem.n)(z)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach(form: Form, problem: Problem, found: Optimum, ok: jax.Array) -> Optimum:
    """Return `found` as a differentiable function of the problem that it solves."""
    return found


@attach.defjvp
@precise
def _attach_jvp(form: Form, primals: PyTree, tangents: PyTree) -> tuple[Optimum, Optimum]:
    problem, _, ok = primals
    w, b, value = found = attach(form, *primals)
    fixed = jax.lax.stop_gradient(problem)
    measured = moments.measure(fixed.design, False, True)
    # A penalised constant column has weight zero, but would gain one if it began to vary.
    design, objective = standardized(fixed, measured._replace(varies=measured.varies | (fixed.l2 > 0)), form)
    theta = to_theta(design, w, b)
    if objective.lasso is not None:
        objective = dataclasses.replace(objective, active=objective.active & ((theta != 0) | (objective.lasso == 0)))
    project = objective.project

    def at(theta: jax.Array, problem: Problem) -> jax.Array:
        moved = problem.design.replace(centre=design.centre, scale=design.scale)
        return loss(problem, form, jnp.where(objective.active, theta, 0), moved)

    _, (d_loss, d_grad) = jax.jvp(lambda p: jax.value_and_grad(at)(theta, p), (problem,), (poison(tangents[0], ok),))
    _, times_hessian = jax.linearize(lambda theta: jax.grad(at)(theta, problem), theta)
    precondition = _preconditioner(design, objective, jax.lax.stop_gradient(theta))
    scale = jax.lax.stop_gradient(value)  # A tiny loss has tiny curvature, which is no singularity.
    d_theta = implicit.solve(
        lambda x: project(times_hessian(project(x))) / scale,
        -project(d_grad) / scale,
        lambda residual: project(precondition(project(residual))),
    )
    d_w, d_b = from_theta(design, project(d_theta))
    return found, poison((d_w, d_b - d_b.mean() if form.family.is_redundant else d_b, d_loss), ok)


def _preconditioner(design: Design, objective: Objective, theta: jax.Array) -> implicit.Linear:
    objective = dataclasses.replace(objective, active=objective.active.any(0, keepdims=True))
    damping = jnp.asarray(10 * hessian.usual_damping(theta), theta.dtype)
    if isinstance(design, Dense) and hessian.is_wide(design):
        return hessian.factor_by_rows(design, objective, theta, damping).solve
    if design.has_small_gram:
        return hessian.factor(design, objective, theta, whitening.identity(objective), damping).solve
    return lambda residual: residual / (0.25 + objective.ridge)
