"""The classifiers' compiled programs. `K` is the number of logits: 1 for logistic regression."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop, _moments, _rows, _status
from jaxlin._compile import compiled
from jaxlin._glm import firth, implicit, likelihood, solve
from jaxlin._glm.newton import Limits, Progress
from jaxlin._glm.objective import Objective, Rows, append, build, evaluate
from jaxlin._glm.problem import Arrays, Problem, is_size, pose
from jaxlin._haste import compiled_fit
from jaxlin._moments import Frame
from jaxlin._status import Info, Status
from jaxlin._types import Optimizer, OptState, Params


class Form(NamedTuple):
    """The static choices that define the objective."""

    K: int
    balanced: bool
    fit_intercept: bool
    firth: bool


@compiled
def loss(params: Params, arrays: Arrays, *, form: Form) -> tuple[jax.Array, jax.Array]:
    """The objective, and the status of its inputs."""
    problem, _, status = pose(arrays, form.K, form.balanced)
    return _status.judge(_objective(problem, form)(params), status)


@compiled
def grad_step(params: Params, opt_state: OptState, arrays: Arrays, *, form: Form, optimizer: Optimizer) -> Any:
    """One optimizer step: the params, the state and the loss, and the status of the inputs."""
    problem, _, status = pose(arrays, form.K, form.balanced)
    params, opt_state, value, _ = _loop.descend(_objective(problem, form), params, opt_state, optimizer)
    value, status = _status.judge(value, status)
    return (_status.poison(params, status == Status.OK), opt_state, value), status


@compiled_fit
def fit(
    arrays: Arrays, start: Params | None, tol: jax.Array, max_iter: jax.Array, *, form: Form, allow_unconverged: bool
) -> tuple[Params, Info]:
    """The tuned solve."""

    def tuned(problem: Problem, frame: Frame, classes: jax.Array, start: Any, tol: jax.Array, run: jax.Array) -> Any:
        objective = build(frame, problem.l2, problem.l1, form.fit_intercept)
        rows, count = Rows(problem.share, problem.X, problem.y), problem.n if form.firth else None
        theta = initial(objective, classes, start, form.K)
        progress = solve.solve(rows, frame, objective, theta, Limits(tol, max_iter, run), l2=problem.l2, count=count)
        return conclude(objective, progress)

    return _fit_by(tuned, arrays, start, tol, form, allow_unconverged)


@compiled
def textbook_fit(
    arrays: Arrays, start: Params | None, tol: jax.Array, max_iter: jax.Array, *, form: Form, optimizer: Optimizer
) -> tuple[Params, Info]:
    """Compute dw and db, update, and stop once both are below `tol`."""

    def textbook(problem: Problem, _: Frame, classes: jax.Array, start: Any, tol: jax.Array, run: jax.Array) -> Any:
        objective = _objective(problem, form)
        zeros = jnp.zeros((form.K, problem.X.shape[1]), problem.X.dtype)
        params = to_params(zeros, zeros[:, 0]) if start is None else start

        def step(state: tuple[Params, OptState]) -> tuple[tuple[Params, OptState], jax.Array]:
            params, opt_state, _, grad = _loop.descend(objective, *state, optimizer)
            return (params, opt_state), jnp.maximum(*(jnp.linalg.norm(g.ravel()) for g in grad.values()))

        (params, _), n_iter, converged = _loop.iterate(step, (params, optimizer.init(params)), tol, max_iter, run)
        value = objective(params)
        status = _status.first_failure((~jnp.isfinite(value), Status.DIVERGED), (~converged, Status.NO_CONVERGENCE))
        w, b = from_params(params)
        return (w, b if form.fit_intercept else 0 * b, value), n_iter, status

    return _fit_by(textbook, arrays, start, tol, form, allow_unconverged=True)


@compiled
def critical_l1(arrays: Arrays, *, form: Form) -> tuple[jax.Array, jax.Array]:
    """The least l1 at which every weight is zero, and the status of the inputs."""
    problem, classes, status = pose(arrays, form.K, form.balanced)
    objective = build(_moments.frame(problem.share, problem.X), problem.l2, None, form.fit_intercept)
    rows = Rows(problem.share, problem.X, problem.y)
    grad = evaluate(rows, objective, initial(objective, classes, None, form.K)).grad
    status = _status.first_failure(status, (~(classes > 0).all(), Status.MISSING_CLASS))
    return _status.judge(jnp.abs(grad[:, :-1] * objective.unit[None]).max() * problem.n, status)


def screen(status: jax.Array, frame: Frame, classes: jax.Array, tol: jax.Array, start: Any) -> jax.Array:
    """Add to the status of a problem what else can stop a fit before it starts."""
    return _status.first_failure(
        status,
        (~frame.finite, Status.BAD_VALUES),
        (~(classes > 0).all(), Status.MISSING_CLASS),
        (~is_size(tol, *map(jnp.abs, jax.tree.leaves(start))), Status.BAD_OPTION),
    )


def initial(objective: Objective, classes: jax.Array, start: Params | None, K: int) -> jax.Array:
    """The caller's start, or else the best fit that has only an intercept."""
    if start is not None:
        return objective.project(objective.to_theta(*from_params(start)))
    prior = jnp.log(classes)
    intercept = prior[1:] - prior[:1] if K == 1 else prior
    return objective.project(append(jnp.zeros((K, len(objective.unit)), prior.dtype), intercept[:, None]))


def conclude(objective: Objective, progress: Progress) -> tuple[tuple, jax.Array, jax.Array]:
    """(w, b, loss) in the data's units, the number of passes, and the status."""
    w, b = objective._replace(centre=progress.centre).from_theta(progress.theta)
    # Weights so large that rounding x · w would move the logits are no answer, however well they solve the problem.
    sound = progress.converged & (jnp.finfo(w.dtype).eps * jnp.abs(w * progress.centre[None]).max() < 0.1)
    status = _status.first_failure((progress.separated, Status.SEPARATION), (~sound, Status.NO_CONVERGENCE))
    return (w, b, progress.loss), progress.n_iter, status


def to_params(w: jax.Array, b: jax.Array) -> Params:
    """Params from w (K, d) and b (K,)."""
    return {"w": w[0], "b": b[0]} if len(w) == 1 else {"w": w.T, "b": b}


def from_params(params: Params) -> tuple[jax.Array, jax.Array]:
    """The inverse of `to_params`."""
    return params["w"].reshape(len(params["w"]), -1).T, params["b"].reshape(-1)


def _objective(problem: Problem, form: Form) -> Any:
    X = _rows.usable(problem.share, problem.X)
    if form.firth:
        frame = _moments.frame(problem.share, X)
        objective = build(frame, jnp.zeros((), X.dtype), None, form.fit_intercept)
        design = objective.design(problem.share, X) * objective.active.astype(X.dtype)
        span = firth.span(design, problem.share)

    def value(params: Params) -> jax.Array:
        w, b = from_params(params)
        z = _linalg.contract(w, X, axis=1) + (b[:, None] if form.fit_intercept else 0)
        total = likelihood.cross_entropy(z, problem.y) @ problem.share + problem.penalty(w)
        return total + firth.penalty(z[0], design, problem.share, problem.n, span) if form.firth else total

    return value


def _fit_by(
    method: Callable[..., Any], arrays: Arrays, start: Any, tol: jax.Array, form: Form, allow_unconverged: bool
) -> tuple[Params, Info]:
    """Check the values, solve without gradients, then attach the optimum's own derivatives."""
    problem, classes, status = pose(arrays, form.K, form.balanced)
    fixed, classes, start, tol = jax.lax.stop_gradient((problem, classes, start, tol))
    frame = _moments.frame(fixed.share, fixed.X)
    status = screen(status, frame, classes, tol, start)
    found, n_iter, ending = method(fixed, frame, classes, start, tol, status == Status.OK)
    status = _status.first_failure(status, ending)
    w, b, value = implicit.at_optimum(form.fit_intercept, form.firth, problem, found, status == Status.OK)
    return _status.finish(to_params(w, b), status, n_iter, value, allow_unconverged)
