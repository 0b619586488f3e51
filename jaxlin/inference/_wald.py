"""Wald statistics of the classifiers' coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _axes, _inputs, _linalg, _moments, _rows, _status
from jaxlin._compile import compiled
from jaxlin._errors import InputError
from jaxlin._glm import calls, firth, hessian, likelihood, programs
from jaxlin._glm.objective import Objective, append, build
from jaxlin._glm.problem import Arrays, pose
from jaxlin._status import Status
from jaxlin._types import Data, Params
from jaxlin.inference._summary import Summary


class Wald(NamedTuple):
    """Wald statistics. The dicts are shaped like the params, with NaN for what the data cannot identify."""

    coefficients: Params
    standard_errors: Params
    z: Params
    p_values: Params  #: two-sided
    odds_ratios: Params  #: exp(coefficient)
    lower: Params  #: of the odds ratio's confidence interval
    upper: Params
    deviance: jax.Array  #: -2 log-likelihood
    null_deviance: jax.Array  #: of the fit without any column
    aic: jax.Array  #: the deviance plus twice the number of identified coefficients
    n: jax.Array  #: the total weight


def wald(
    params: Params,
    X: Data,
    y: Data,
    *,
    kind: str = "classical",
    level: Data = 0.95,
    reference: int = 0,
    sample_weight: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> Wald:
    """Every Wald statistic of an unpenalised logistic or softmax fit.

    Params that are not the optimum of this data, as after a penalised fit, raise `InputError`, or give NaN
    when traced.

    Parameters
    ----------
    params : from `logistic.fit` or `softmax.fit`
    X : shape (n, d)
    y : shape (n,)
    kind : "classical" or "sandwich"
        The inverse of the Fisher information, or the HC0 form that stays valid if the model is wrong.
    level : scalar
        Of the confidence intervals.
    reference : int
        The class that softmax coefficients are contrasted with.
    sample_weight, fit_intercept, firth
        As they were in the fit.
    """
    model = "softmax" if isinstance(params, Mapping) and jnp.ndim(params.get("w", 0)) == 2 else "logistic"
    if firth and model == "softmax":
        raise InputError("firth applies to logistic regression only.")
    call = calls.convert(model, params, X, y, sample_weight, fit_intercept=fit_intercept, firth=firth)
    sandwich = _inputs.choice(kind, "kind", ("classical", "sandwich")) == "sandwich"
    reference = _inputs.count(reference, "reference", low=0, high=call.form.K - 1)
    level = _inputs.number(level, "level", call.arrays[0].dtype)
    return call.checked(_wald(call.params, call.arrays, level, form=call.form, sandwich=sandwich, reference=reference))


def standard_errors(params: Params, X: Data, y: Data, **options: Any) -> Params:
    """The standard errors, shaped like the params, for X (n, d) and y (n,). The options are those of `wald`.

    Examples
    --------
    >>> from jaxlin import inference, logistic
    >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [16, 16, 16, 16]
    >>> params, _ = logistic.fit(X, y, sample_weight=counts)
    >>> print(inference.standard_errors(params, X, y, sample_weight=counts)["w"].round(3))
    [0.5]
    """
    return wald(params, X, y, **options).standard_errors


def summary(
    params: Params,
    X: Data,
    y: Data,
    *,
    names: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    **options: Any,
) -> Summary:
    """The statistics of `wald`, with its options, as a table to print, for X (n, d) and y (n,).

    The columns' `names` (d,) default to those of a data frame. `classes` (K,) names softmax's classes.
    """
    statistics = wald(params, X, y, **options)
    if isinstance(statistics.n, jax.core.Tracer):
        raise InputError("summary makes a table, so it needs concrete values. Under jit, use inference.wald.")
    return Summary.of(statistics, getattr(X, "columns", None) if names is None else names, classes, options)


class _Basis(NamedTuple):
    """Coordinates in which the design is white, so that its collinearity costs no digits."""

    objective: Objective
    whitening: jax.Array  #: (d, d) for standardised rows
    to_raw: jax.Array  #: (d + 1, d + 1) from coefficients in this basis to (w, b)
    null: jax.Array  #: (d + 1,) directions in which the data does not vary
    unidentified: jax.Array  #: (d + 1,) the entries of (w, b) that have a part in those

    def design(self, share: jax.Array, X: jax.Array) -> jax.Array:
        return append(self.objective.standardized(share, X) @ self.whitening.T, ~self.null[-1])


def _identified_basis(share: jax.Array, X: jax.Array, frame: _moments.Frame, fit_intercept: bool) -> _Basis:
    d = X.shape[1]
    objective = build(frame, jnp.zeros((), X.dtype), None, fit_intercept)
    shifted = _moments.Moments(frame._replace(centre=objective.centre), jnp.zeros(d, X.dtype), jnp.ones(d, X.dtype))
    rows = _axes.Centred(*jax.lax.stop_gradient((share, X)), shifted, objective.unit)
    noise = jnp.finfo(X.dtype).eps * jnp.maximum(frame.size / objective.unit * frame.varies.astype(X.dtype), 1)
    covariance = _rows.total(lambda *block: _linalg.gram(rows.block(*block)), *rows[:2], rows=_linalg.GRAM_ROWS)
    vectors, deviations = _axes.resolve(covariance, None, rows.covariance_in, noise, d, frame.finite).axes
    null = deviations == 0
    whitening = vectors * jnp.where(null, 0, 1 / deviations)[:, None]
    last = jnp.zeros((1, d + 1), X.dtype).at[0, d].set(fit_intercept)
    w, b = objective.from_theta(jnp.concatenate([append(whitening, 0), last]))

    lost, rounding = jnp.where(null[:, None], vectors, 0), jnp.finfo(X.dtype).eps ** 0.45
    offsets = objective.centre / objective.unit
    hidden = (jnp.abs(lost @ offsets) > rounding * (jnp.abs(lost) @ jnp.abs(offsets) + 1)).any()
    unidentified = jnp.append(jnp.abs(lost).max(0) > rounding, hidden)
    return _Basis(objective, whitening, append(w, b[:, None]), jnp.append(null, not fit_intercept), unidentified)


@compiled
def _wald(
    params: Params, arrays: Arrays, level: jax.Array, *, form: programs.Form, sandwich: bool, reference: int
) -> tuple[Wald, jax.Array]:
    problem, classes, status = pose(arrays, form.K)
    share, X, n = problem.share, problem.X, problem.n
    w, b = programs.from_params(params)
    frame = _moments.frame(share, X)
    basis = _identified_basis(share, X, frame, form.fit_intercept)

    def sums(share: jax.Array, X: jax.Array, y: jax.Array) -> tuple[Any, ...]:
        """The loss, its gradient, the information, and for a sandwich the gradients' products."""
        design, z = basis.design(share, X), _linalg.contract(w, _rows.present(share, X), axis=1) + b[:, None]
        terms = likelihood.terms(z, y)
        residual = terms.residual
        if form.firth:
            slope = jax.grad(firth.penalty)(z[0], design, share, n, firth.span(design, share))
            residual += (slope / jnp.where(share > 0, share, 1))[None]
        scores = (residual.T[:, :, None] * design[:, None]).reshape(len(X), -1)
        grad = _linalg.contract(residual * share[None], design, axis=0).ravel()
        filling = (scores * share[:, None]).T @ scores if sandwich else None
        return terms.loss @ share, grad, hessian.dense(design, share, y, terms), filling

    rows = share, X, problem.y  # Firth's penalty is not a sum over rows.
    loss, grad, information, filling = sums(*rows) if form.firth else _rows.total(sums, *rows, rows=_linalg.GRAM_ROWS)
    estimated = (jnp.arange(form.K) != reference) | (form.K == 1)
    free = (estimated[:, None] & ~basis.null[None]).ravel()
    pairs, eye = free[:, None] & free[None], jnp.eye(len(free), dtype=loss.dtype)
    lower = jnp.linalg.cholesky(jnp.where(pairs, information, eye))
    inverse = jnp.where(pairs, jax.scipy.linalg.cho_solve((lower, True), eye), 0)
    covariance = inverse @ filling @ inverse if sandwich else inverse
    within = jnp.einsum("kikj->kij", covariance.reshape(form.K, len(basis.null), form.K, -1))
    size = _linalg.length(basis.to_raw.T)
    direction = basis.to_raw / jnp.where(size > 0, size, 1)[None]
    errors = size[None] * jnp.sqrt(jnp.einsum("ia,kij,ja->ka", direction, within, direction) / n)

    # A Newton step from an optimum gains nothing beyond the solver's tolerance and the rounding of the logits.
    step = inverse @ grad
    rounding = (
        jnp.finfo(loss.dtype).eps * (jnp.abs(w) @ jnp.hypot(frame.centre, jnp.where(frame.varies, frame.unit, 0))).max()
    )
    moved = (step.reshape(form.K, -1) ** 2).sum(1).max()  # In a white design, the mean square of a logit's move.
    optimal = (grad @ step <= 1e-4 / n + 2e-7 * loss + rounding**2) & (moved < 0.01 + rounding**2)
    status = _status.first_failure(
        status,
        (~(frame.finite & jnp.isfinite(loss)), Status.BAD_VALUES),
        (~((level > 0) & (level < 1)), Status.BAD_OPTION),
        (~optimal, Status.NOT_OPTIMUM),
    )

    theta = append(w, b[:, None])
    theta, errors = _status.poison(
        (theta - theta[reference][None] if form.K > 1 else theta, errors), ~basis.unidentified[None]
    )
    reach = jax.scipy.special.ndtri((1 + level) / 2) * errors
    p_values = jax.scipy.special.erfc(jnp.abs(theta / errors) / 2**0.5)
    tables = (theta, errors, theta / errors, p_values, jnp.exp(theta), jnp.exp(theta - reach), jnp.exp(theta + reach))
    null_loss = -classes @ jnp.log(classes) if form.fit_intercept else jnp.log(len(classes)).astype(loss.dtype)
    deviance = 2 * n * loss
    scalars = deviance, 2 * n * null_loss, deviance + 2 * free.sum().astype(loss.dtype), n
    statistics = Wald._make([*(programs.to_params(table[:, :-1], table[:, -1]) for table in tables), *scalars])
    return _status.poison(statistics, status == Status.OK), status
