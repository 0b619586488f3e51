"""The covariance of the classifiers' coefficients, and the Wald statistics that follow from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.arguments import FRACTION
from jaxlin._core.call import program
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics import normal
from jaxlin._solvers.glm.problem import Inputs
from jaxlin.inference import _fitted, _likelihood
from jaxlin.inference._estimate import estimate, root
from jaxlin.inference._fitted import Fitted, Method


class Wald(NamedTuple):
    """Wald statistics. The dicts are shaped like the params, with NaN for what the data cannot identify."""

    coefficients: Params
    standard_errors: Params
    z: Params
    p_values: Params  #: two-sided
    odds_ratios: Params  #: exp(coefficient)
    lower: Params  #: of the odds ratio's confidence interval
    upper: Params
    deviance: jax.Array  #: twice the log-likelihood by which a saturated model is better
    null_deviance: jax.Array  #: of the fit that has only the intercept, if any, and the offset
    aic: jax.Array  #: -2 log-likelihood, plus twice the number of identified coefficients
    n: jax.Array  #: the total weight


def wald(
    params: Params,
    X: Data,
    y: Data,
    *,
    kind: str | None = None,
    level: Data = 0.95,
    reference: int = 0,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> Wald:
    """Every Wald statistic of an unpenalised logistic or softmax fit.

    Params that are not the optimum of this data, as after a penalised fit, raise `InputError`, or give NaN
    when traced.

    Parameters
    ----------
    params : from `logistic.fit` or `softmax.fit`
        Or from a pipeline whose other steps only code, fill or scale columns. The results are then its last step's.
    X : shape (n, d)
    y : shape (n,), or (n, K) for soft labels
    kind : "classical" or "sandwich", optional
        The inverse of the Fisher information, or the HC0 form that stays valid if the model is wrong. The default is
        classical, unless there are `groups` or probability weights.
    level : scalar
        Of the confidence intervals. Those of a Firth fit with classical errors come from the profile likelihood.
    reference : int
        The class that softmax coefficients are contrasted with.
    weighting : "frequency" or "probability", optional
        What `sample_weight` is: numbers of rows, or inverse probabilities of sampling. Fractional weights need it.
    groups : shape (n,), optional
        Labels for rows that are not independent, such as one speaker's recordings. Errors are then cluster-robust.
    sample_weight, offset, fit_intercept, firth
        As they were in the fit.
    """
    fitted = _fitted.convert(
        params, X, y, kind, reference, sample_weight, weighting, groups, offset, fit_intercept, firth
    )
    return statistics(fitted, level)[0]


def standard_errors(
    params: Params,
    X: Data,
    y: Data,
    *,
    kind: str | None = None,
    reference: int = 0,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> Params:
    """The standard errors, shaped like the params, for X (n, d) and y (n,). The options are those of `wald`.

    Examples
    --------
    >>> from jaxlin import inference, logistic
    >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [16, 16, 16, 16]
    >>> params, _ = logistic.fit(X, y, sample_weight=counts)
    >>> print(inference.standard_errors(params, X, y, sample_weight=counts)["w"].round(3))
    [0.5]
    """
    fitted = _fitted.convert(
        params, X, y, kind, reference, sample_weight, weighting, groups, offset, fit_intercept, firth
    )
    return names.with_columns(_errors(*fitted[:4], **fitted.static)[1], fitted.columns)


def covariance(
    params: Params,
    X: Data,
    y: Data,
    *,
    kind: str | None = None,
    reference: int = 0,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> jax.Array:
    """The covariance of the coefficients, for X (n, d) and y (n,). The options are those of `wald`.

    Its shape is (p, p), or (p, K, p, K) for softmax. p counts the d columns, and then the intercept if one was fitted.
    """
    fitted = _fitted.convert(
        params, X, y, kind, reference, sample_weight, weighting, groups, offset, fit_intercept, firth
    )
    return _covariance(*fitted[:4], **fitted.static)


def statistics(fitted: Fitted, level: Data) -> tuple[Wald, tuple[Params, Params]]:
    """The statistics, and the bounds of the coefficients themselves, which cannot overflow."""
    level, bounds = arguments.number(level, "level", FRACTION), None
    coefficients, errors, scalars = _errors(*fitted[:4], **fitted.static)
    if fitted.method.form.firth and not fitted.method.sandwich:
        bounds = _likelihood.profile_bounds(*fitted[:3], level, method=fitted.method)
    *tables, lower, upper = _tests(coefficients, errors, bounds, level)
    named = [names.with_columns(table, fitted.columns) for table in (coefficients, errors, *tables)]
    return Wald._make([*named, *scalars]), (lower, upper)


@program(_fitted.ROWS_AND_COLUMNS, cost=_fitted.cost)
def _errors(
    params: Params, inputs: Inputs, weights: jax.Array, groups: jax.Array | None, *, method: Method, fallback: bool
) -> Outcome[tuple[Params, Params, tuple[jax.Array, ...]]]:
    found, family, d = (
        estimate(params, inputs, weights, groups, method, fallback),
        method.form.family,
        inputs.X.shape[1],
    )
    within, turn = jnp.einsum("kikj->kij", found.covariance), found.to_coefficients
    spread = root((within @ turn * turn[None]).sum(1)) / found.units[None]
    tables = map(found.where_identified, (found.coefficients, spread))
    coefficients, errors = (family.to_params(table[:, :d], table[:, -1]) for table in tables)
    value = coefficients, errors, (*_likelihood.deviances(found, method, fallback), found.problem.n)
    return Outcome(status.poison(value, found.status == Status.OK), found.status, found.rounding)


@program(_fitted.ROWS, cost=_fitted.cost)
def _covariance(
    params: Params, inputs: Inputs, weights: jax.Array, groups: jax.Array | None, *, method: Method, fallback: bool
) -> Outcome[jax.Array]:
    found = estimate(params, inputs, weights, groups, method, fallback)
    kept = np.array([*range(inputs.X.shape[1]), *[-1] * method.form.fit_intercept], int)
    turn, known = (found.to_coefficients / found.units[None])[:, kept], found.identified[kept]
    matrix = jnp.einsum("ia,kilj,jb->akbl", turn, found.covariance, turn)
    # In extreme units, a variance can lie outside float32 although its standard error does not.
    sizes = jnp.where(known, jnp.einsum("akak->ak", matrix).max(1), 1)
    extreme = ~((sizes > 1e-30) & (sizes < 1e30)).all()
    code = status.first_failure(found.status, (matrix.dtype == jnp.float32 and extreme, Status.NEEDS_X64))
    matrix = jnp.where(known[:, None, None, None] & known[None, None, :, None], matrix, jnp.nan)
    matrix = status.poison(matrix if method.form.family.is_redundant else matrix[:, 0, :, 0], code == Status.OK)
    return Outcome(matrix, code, jnp.where(extreme, 1, found.rounding))


@program({"w": "d"}, numpy=True, float64=True)
def _tests(params: Params, errors: Params, bounds: tuple[Params, Params] | None, level: Array) -> Outcome[list[Params]]:
    """z, p, the odds ratios and their bounds, and then the bounds of the coefficients."""
    xp, reach, tables = arrays.namespace(level), normal.reach(level), {}
    for key, error in errors.items():
        theta = params[key].astype(np.float64) if xp is np else params[key]
        z = xp.where(error == 0, np.nan, theta / xp.where(error == 0, 1, error))
        ends = [theta - reach * error, theta + reach * error] if bounds is None else [bound[key] for bound in bounds]
        tables[key] = [z, normal.p_value(z), *(xp.exp(value.astype(z.dtype)) for value in (theta, *ends)), *ends]
    code = status.first_failure((~FRACTION.holds(level), Status.BAD_OPTION))
    return Outcome(status.poison([dict(zip(tables, row)) for row in zip(*tables.values())], code == 0), code)
