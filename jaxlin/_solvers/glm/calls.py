"""The programs behind the classifiers' public functions."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.arguments import FINITE, FRACTION, NOT_NEGATIVE
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import FLOAT32_EPS, TRACED_ROUNDING, Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._numerics import counting, loop, moments, optimizers
from jaxlin._numerics.linalg import append
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.sparse import MOST_GRAM_COLUMNS
from jaxlin._solvers.glm import derivatives, solve
from jaxlin._solvers.glm.family import Family
from jaxlin._solvers.glm.objective import evaluate, standardized
from jaxlin._solvers.glm.problem import AXES, Form, Inputs, Problem, prepare
from jaxlin._solvers.glm.search import Limits
from jaxlin._solvers.glm.solve import Fit


def zeros(X: Data, trailing: tuple[int, ...]) -> Params:
    """Params of all zeros for X (n, d): w (d, *trailing) and b."""
    table = arguments.rows(X, None, sparse=True)
    dtype = arrays.default_float() if table.values.dtype == np.float64 else np.float32
    params = {"w": np.zeros((table.shape[1], *trailing), dtype), "b": np.zeros(trailing, dtype)}
    return names.with_columns(arrays.to_device(params), table.columns)


def warm_start(start: Params | None, X: Table, family: Family, axes: Mapping[str, str]) -> Params | None:
    """A start, checked against the data's shape, with its weights in the order of the data's columns."""
    if start is None:
        return None
    found, columns = arguments.params(start, family.name, axes, "start"), names.columns_of(start)
    if columns is not None and X.columns is not None:
        found["w"] = found["w"][np.array(names.positions(X.columns, columns, "start"), int)]
    if (len(found["w"]), found["b"].size) != (X.shape[1], family.n_logits):
        raise InputError(f"start has w of shape {found['w'].shape}, which does not fit this data.")
    if not arrays.is_traced(found) and not FINITE.holds(*map(arrays.to_host, found.values())):
        raise InputError("start must be finite. The params of a fit that failed are NaN.")
    return found


def fit(
    inputs: Inputs,
    weights: Array,
    form: Form,
    start: Params | None,
    optimizer: Optimizer | None,
    tol: Data | None,
    max_iter: int,
    allow_unconverged: bool,
) -> tuple[Params, Info]:
    """Fit by the solver, or with an `optimizer` by the textbook loop."""
    limits = None if tol is None else arguments.number(tol, "tol", NOT_NEGATIVE), arguments.limit(max_iter)
    lenient = arguments.flag(allow_unconverged, "allow_unconverged")
    if optimizer is None:
        _require_penalty_if_vast(inputs)
        is_hard = form.firth or _is_nearly_one(inputs.y.values, form.family)
        static = {"form": form, "allow_unconverged": lenient} | ({"fallback": True} if is_hard else {})
        params, info = _fit(inputs, weights, start, *limits, **static)
    elif inputs.l1 is None:
        static = {"form": form, "optimizer": arguments.optimizer(optimizer), "allow_unconverged": True}
        params, info = _textbook_fit(inputs, weights, start, *limits, **static)
    else:
        raise InputError("l1 cannot be combined with optimizer: gradient steps never reach exact zeros.")
    return names.with_columns(params, inputs.X.columns), info


def grad_step(
    params: Params, opt_state: OptState, inputs: Inputs, weights: Array, form: Form, optimizer: Optimizer
) -> tuple[Params, OptState, jax.Array]:
    """One step of the optimizer."""
    static = {"form": form, "optimizer": arguments.optimizer(optimizer), "every_row": counting.is_unweighted(weights)}
    return optimizers.keeping_names(_grad_step, params, opt_state, inputs, weights, **static)


def l1_grid(inputs: Inputs, weights: Array, form: Form, size: int, ratio: float) -> jax.Array:
    """Multiples of the penalty factors `inputs.l1`, from the least that makes every penalised weight zero."""
    ratio = arguments.number(ratio, "ratio", FRACTION)
    steps = np.linspace(0, 1, arguments.count(size, "size"))
    factors: Array = inputs.l1
    base = None
    if not arrays.is_traced(factors) and not np.any(factors):
        raise InputError("l1 holds the penalty factors here, so at least one of them must be positive.")
    if inputs.offset is not None or arrays.is_traced(factors) or not np.all(factors):
        # The path starts from the fit that has everything but the penalised columns.
        barrier = arrays.namespace(factors).where(factors > 0, 1e30, 0.0)
        base = dict(fit(inputs._replace(l1=barrier), weights, form, None, None, None, 1000, False)[0])
    return _l1_grid(base, inputs, weights, ratio, steps, form=form)


def logits(params: Params, X: Array, offset: Array | None) -> Outcome[Array]:
    """X @ w + b + offset, shape (n,) or (n, K). Traced in float32, a row is NaN if its terms cancel beyond that."""
    w, b = params["w"], params["b"][None]
    z = X @ w + b if offset is None else X @ w + b + offset
    if isinstance(z, np.ndarray):
        return status.finite(z if jax.enable_x64.value else z.astype(w.dtype, copy=False))
    if z.dtype != jnp.float32:
        return status.finite(z)
    largest = jax.lax.stop_gradient(jnp.abs(w).reshape(len(w), -1).max(1, initial=0))
    terms = abs(X) @ largest if isinstance(X, Sparse) else (jnp.abs(X) * largest[None]).sum(1)
    size = jnp.abs(z) if z.ndim == 1 else z.max(1) - z.min(1)
    lost = FLOAT32_EPS * terms > TRACED_ROUNDING * jnp.maximum(size, 1)
    code = status.first_failure(status.finite(z).status, (lost.any(), Status.NEEDS_X64))
    return Outcome(status.poison(z, ~lost if z.ndim == 1 else ~lost[:, None]), code)


def screen(code: jax.Array, problem: Problem, measured: Moments, start: Params | None, tol: Array) -> jax.Array:
    """Add to the status of a problem what else can stop a fit before it starts."""
    return status.first_failure(
        code,
        (~measured.finite, Status.BAD_VALUES),
        (~(problem.classes > 0).all(), Status.MISSING_CLASS),
        (~(NOT_NEGATIVE.holds(tol) & FINITE.holds(*jax.tree.leaves(start))), Status.BAD_OPTION),
        (~measured.accurate, Status.NEEDS_X64),
    )


def _cost(form: Form, **_: object) -> int:
    return form.family.n_logits**2


@program(AXES, cost=_cost)
def _fit(
    inputs: Inputs,
    weights: jax.Array,
    start: Params | None,
    tol: jax.Array | None,
    max_iter: jax.Array,
    *,
    form: Form,
    allow_unconverged: bool,
    fallback: bool,
) -> Outcome[tuple[Params, Info]]:
    def by_solver(problem: Problem, measured: Moments, start: Params | None, limits: Limits) -> Fit:
        if limits.tol is None:
            limits = limits._replace(tol=solve.default_tol(problem.design, form.family.n_logits))
        return solve.solve(problem, measured, start, limits, form, fallback)

    return _fit_by(by_solver, inputs, weights, start, tol, max_iter, form, allow_unconverged, fallback)


@program({"X": "n", "y": "n", "offset": "n", "weights": "n"}, cost=_cost)
def _textbook_fit(
    inputs: Inputs,
    weights: jax.Array,
    start: Params | None,
    tol: jax.Array | None,
    max_iter: jax.Array,
    *,
    form: Form,
    optimizer: Optimizer,
    allow_unconverged: bool,
) -> Outcome[tuple[Params, Info]]:
    def by_textbook(problem: Problem, _: Moments, start: Params | None, limits: Limits) -> Fit:
        """Compute dw and db, update, and stop once both are below `tol`."""
        objective, family = _objective(problem, form), form.family
        w = jnp.zeros((family.n_logits, problem.design.shape[1]), weights.dtype)
        params = family.to_params(w, w[:, 0]) if start is None else start

        def step(state: tuple[Params, OptState]) -> tuple[tuple[Params, OptState], jax.Array]:
            params, opt_state, _, grad = optimizers.descend(objective, *state, optimizer)
            return (params, opt_state), jnp.maximum(*(jnp.linalg.norm(g.ravel()) for g in grad.values()))

        limits = limits._replace(tol=1e-4) if limits.tol is None else limits
        (params, _), n_iter, converged = loop.iterate(step, (params, optimizer.init(params)), *limits)
        (w, b), value = family.from_params(params), objective(params)
        code = status.first_failure((~jnp.isfinite(value), Status.DIVERGED), (~converged, Status.NO_CONVERGENCE))
        return Fit(w, b if form.fit_intercept else 0 * b, value, n_iter, code, jnp.zeros_like(value))

    return _fit_by(by_textbook, inputs, weights, start, tol, max_iter, form, allow_unconverged, True)


def _fit_by(
    method: Callable[[Problem, Moments, Params | None, Limits], Fit],
    inputs: Inputs,
    weights: jax.Array,
    start: Params | None,
    tol: Array,
    max_iter: jax.Array,
    form: Form,
    allow_unconverged: bool,
    fallback: bool,
) -> Outcome[tuple[Params, Info]]:
    """Check the values, solve without gradients, then attach the optimum's own derivatives."""
    d = inputs.X.shape[1]
    if d == 0:  # A constant column stands in for none.
        inputs = inputs._replace(X=append(inputs.X, 0), l2=inputs.l2.sum(), l1=None)
        start = start and start | {"w": start["b"][None] * 0}
    problem, code = prepare(inputs, weights, form)
    fixed, start, tol = jax.lax.stop_gradient((problem, start, tol))
    measured = moments.measure(fixed.design, False, fallback)
    code = screen(code, fixed, measured, start, tol)
    found = method(fixed, measured, start, Limits(tol, max_iter, code == Status.OK))
    code = status.first_failure(code, found.status)
    w, b, value = derivatives.attach(form, problem, found[:3], code == Status.OK)
    params = form.family.to_params(w[:, :d], b)
    return status.conclude(params, code, found.n_iter, value, found.rounding, allow_unconverged)


@program(AXES)
def loss(params: Params, inputs: Inputs, weights: jax.Array, *, form: Form) -> Outcome[jax.Array]:
    """The objective J."""
    problem, code = prepare(inputs, weights, form)
    value = _objective(problem, form)(params)
    centre, spread = jax.lax.stop_gradient(problem.design).estimate_columns()
    rounding = FLOAT32_EPS * (jnp.abs(form.family.from_params(params)[0]) @ (jnp.abs(centre) + spread)).max()
    return status.finite(value, status.first_failure(code, status.of_rounding(value, rounding / jnp.maximum(value, 1))))


@program()
def _grad_step(
    params: Params,
    opt_state: OptState,
    inputs: Inputs,
    weights: jax.Array,
    *,
    form: Form,
    optimizer: Optimizer,
    every_row: bool,
) -> Outcome[tuple[Params, OptState, jax.Array]]:
    problem, code = prepare(inputs, weights, form)
    if every_row and inputs.class_weight is None and not form.firth:  # No row hides a NaN: X needs no masked copy.
        problem = problem._replace(design=problem.design.replace(in_place=True))
    params, opt_state, value, _ = optimizers.descend(_objective(problem, form), params, opt_state, optimizer)
    value, code, _ = status.finite(value, code)
    return Outcome((status.poison(params, code == Status.OK), opt_state, value), code)


@program(AXES)
def _l1_grid(
    params: Params | None,
    inputs: Inputs,
    weights: jax.Array,
    ratio: jax.Array,
    steps: jax.Array,
    *,
    form: Form,
    fallback: bool,
) -> Outcome[jax.Array]:
    problem, code = prepare(inputs, weights, form)
    measured = moments.measure(jax.lax.stop_gradient(problem.design), False, fallback)
    design, objective = standardized(problem, measured, form)
    grad = evaluate(design, objective, solve.initial(design, objective, problem.classes, params)).grad
    assert objective.lasso is not None
    top = jnp.where(objective.active & (objective.lasso > 0), jnp.abs(grad) / objective.lasso, 0).max()
    code = status.first_failure(
        screen(code, problem, measured, None, None), (~FRACTION.holds(ratio), Status.BAD_OPTION)
    )
    # A hair above the critical value, so that rounding leaves no weight in the first fit.
    return status.finite(top * 1.0001 ** (1 - steps) * ratio**steps, code)


def _objective(problem: Problem, form: Form) -> Callable[[Params], jax.Array]:
    def value(params: Params) -> jax.Array:
        w, b = form.family.from_params(params)
        return derivatives.loss(problem, form, append(w, b[:, None] if form.fit_intercept else 0), problem.design)

    return value


def _is_nearly_one(y: Array, family: Family) -> bool:
    """Whether float32 would round away what these proportions lack of 1."""
    return family.n_logits == 1 and isinstance(y, np.ndarray) and y.dtype == np.float64 and 1 - 1e-4 < y.mean() < 1


def _require_penalty_if_vast(inputs: Inputs) -> None:
    penalty = inputs.l2 if inputs.l1 is None else inputs.l2 + inputs.l1
    is_vast = inputs.X.is_sparse and inputs.X.shape[1] > MOST_GRAM_COLUMNS
    if is_vast and not arrays.is_traced(penalty) and not np.all(penalty):
        raise InputError(
            f"Sparse X with more than {MOST_GRAM_COLUMNS} columns needs a penalty on each, such as l2=1.0. "
            "Without one, ruling out separation would take a matrix of size d × d."
        )
