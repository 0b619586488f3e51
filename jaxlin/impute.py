"""Imputation: each gap (NaN) is filled with its column's weighted mean or median.

Params are ``{"fill": (d,)}``. They also remember which columns get an indicator of their gaps.
"""

import dataclasses

import jax
import numpy as np

from jaxlin._core import arguments, arrays, names, status, tables
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.names import Named
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics import design

TRAITS = Traits(keeps_columns=True, takes_gaps=True)
AXES = {"fill": "d"}


def fit(
    X: Data, *, strategy: str = "mean", indicators: bool = False, sample_weight: Data | None = None
) -> tuple[Params, Info]:
    """Find the value that fills each column's gaps.

    Parameters
    ----------
    X : shape (n, d)
        With NaN, None or masked entries in the gaps.
    strategy : "mean" or "median"
    indicators : bool
        Have `transform` append a column of 0 and 1 for each column that has a gap here. If X is traced, its gaps are
        not known yet, and every column gets one.
    sample_weight : shape (n,), optional
        Frequencies: weight 2 equals a repeated row, and weight 0 a deleted one.

    Returns
    -------
    params : {"fill": (d,)}
    info : Info

    Examples
    --------
    >>> from jaxlin import impute
    >>> params, _ = impute.fit([[1, 7], [None, 8], [5, 9]], indicators=True)
    >>> impute.transform(params, [[None, None], [2, 1]]).tolist()
    [[3.0, 8.0, 1.0], [2.0, 1.0, 0.0]]
    """
    table = arguments.matrix(X)
    weights = arguments.weights(sample_weight, table)
    strategy = arguments.choice(strategy, "strategy", ("mean", "median"))
    has_gaps: Array = np.ones(table.shape[1], bool)
    if isinstance(table.values, np.ndarray):
        _require_no_infinity(table, weights)
        counted = isinstance(weights, np.ndarray) and not weights.all()
        gaps = np.isnan(table.values)[weights != 0 if counted else slice(None)]
        if (empty := gaps.all(0)).any():
            raise InputError(f"{table.where(int(empty.argmax()))} has no value to fill its gaps from. Drop the column.")
        has_gaps = gaps.any(0)
    elif arrays.is_readable(table.values):
        has_gaps = np.asarray(jax.numpy.isnan(table.values).any(0))
    params, info = _fit(table.values, weights, strategy=strategy)
    if arguments.flag(indicators, "indicators") and has_gaps.any():
        return Named(params, table.columns, tuple(np.flatnonzero(has_gaps).tolist())), info
    return names.with_columns(params, table.columns), info


def transform(params: Params, X: Data) -> jax.Array:
    """X (n, d) with its gaps filled, followed by the indicators if there are any.

    No value is rounded: with x64 off, float64 input gives a NumPy array.
    """
    found, table = arguments.fitted(params, X, "impute", AXES)
    _require_no_infinity(table, None)
    return _transform(table.values, found, indicated=names.notes_of(params))


def columns(params: Params) -> Columns | None:
    """The names of the columns that `transform` gives, if those of X had names. Indicators end in "_missing"."""
    found = names.columns_of(params)
    return found and (*found, *(f"{found[place]}_missing" for place in names.notes_of(params)))


@program(AXES | {"X": "nd", "weights": "n"}, numpy=True)
def _fit(X: Array, weights: Array, *, strategy: str) -> Outcome[tuple[Params, Info]]:
    xp = arrays.namespace(X, weights)
    mass = xp.where(xp.isnan(X), 0, weights[:, None].astype(np.float64 if xp is np else X.dtype))
    seen = mass != 0
    top, bottom = xp.where(seen, X, -np.inf).max(0), xp.where(seen, X, np.inf).min(0)
    fill = (_mean(X, mass, top) if strategy == "mean" else _median(X, mass)).astype(X.dtype)
    code = status.first_failure(
        (~design.shares(weights)[2], Status.BAD_WEIGHTS), (~xp.isfinite(top - bottom).all(), Status.BAD_VALUES)
    )
    # A rounded fill would make a constant column vary.
    error = arrays.constant(abs(fill - fill.astype(np.float32).astype(X.dtype)))
    rounding = (error > status.EAGER_ROUNDING * (top - bottom) / 10).any().astype(np.float32)
    ok = code == Status.OK
    params, loss = status.poison(({"fill": fill}, xp.zeros((), X.dtype)), ok)
    return Outcome((params, Info(xp.asarray(ok), xp.asarray(code), xp.zeros((), np.int32), loss)), code, rounding)


def _mean(X: Array, mass: Array, centre: Array) -> Array:
    """Measured from one of the values, so that a constant column's is exact, and then again from the result."""
    xp = arrays.namespace(X, mass)
    for _ in range(2):
        centre = arrays.constant(centre)
        centre = centre + (mass * xp.where(xp.isfinite(X), X - centre[None], 0)).sum(0) / mass.sum(0)
    return centre


def _median(X: Array, mass: Array) -> Array:
    """Midway between the first value with half of the weight at or below it, and the last with half at or above."""
    xp = arrays.namespace(X, mass)
    order = xp.argsort(X, axis=0)
    values, mass = xp.take_along_axis(X, order, 0), xp.take_along_axis(mass, order, 0)
    up_to, down_to = mass.cumsum(0), mass[::-1].cumsum(0)[::-1]
    lower = (up_to[:-1] < down_to[1:]).sum(0, keepdims=True)
    upper = (up_to[:-1] <= down_to[1:]).sum(0, keepdims=True)
    return (xp.take_along_axis(values, lower, 0) / 2 + xp.take_along_axis(values, upper, 0) / 2)[0]


@program({"X": "n", "value": "n"}, numpy=True)
def _transform(X: Array, params: Params, *, indicated: tuple[int, ...]) -> Outcome[jax.Array]:
    xp = arrays.namespace(X, params["fill"])
    gaps = xp.isnan(X)
    filled = xp.where(gaps, params["fill"][None], X)
    if indicated:
        filled = xp.concatenate([filled, gaps[:, np.array(indicated)].astype(filled.dtype)], axis=1)
    return status.finite(filled, rounding=float(xp is np))


def _require_no_infinity(table: Table, weights: Array | None) -> None:
    if isinstance(table.values, np.ndarray) and (infinite := np.isinf(table.values)).any():
        tables.require_finite(dataclasses.replace(table, values=np.where(infinite, np.inf, 0)), weights)
