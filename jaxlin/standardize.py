"""Standardisation: z = (x - mean) / scale, column by column.

Params are ``{"mean": (d,), "scale": (d,)}``. A constant column has scale 1, and so becomes exactly 0.
"""

import jax
import jax.numpy as jnp

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.call import program
from jaxlin._core.status import FLOAT32_EPS, Info, Outcome, Status
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics import design, moments
from jaxlin._solvers.reduction import held_rounding

TRAITS = Traits(keeps_columns=True)
AXES = {"mean": "d", "scale": "d"}


def fit(X: Data, *, sample_weight: Data | None = None) -> tuple[Params, Info]:
    """Find each column's mean and standard deviation (dividing by n).

    Parameters
    ----------
    X : shape (n, d)
    sample_weight : shape (n,), optional
        Frequencies: weight 2 equals a repeated row, and weight 0 a deleted one.

    Returns
    -------
    params : {"mean": (d,), "scale": (d,)}
    info : Info

    Examples
    --------
    >>> from jaxlin import standardize
    >>> params, _ = standardize.fit([[1, 7], [5, 7]])
    >>> standardize.transform(params, [[1, 7], [5, 7]]).round().tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """
    table = arguments.matrix(X)
    params, info = _fit(table, arguments.weights(sample_weight, table))
    return names.with_columns(params, table.columns), info


def transform(params: Params, X: Data) -> jax.Array:
    """Standardise the rows of X, shape (n, d) to (n, d)."""
    return _transform(*arguments.fitted(params, X, "standardize", AXES))


def inverse_transform(params: Params, Z: Data) -> jax.Array:
    """Return standardised rows to the data's units, shape (n, d) to (n, d)."""
    found = arguments.params(params, "standardize", AXES)
    return _inverse_transform(found, arguments.rows(Z, len(found["mean"]), names.columns_of(params), "Z"))


@program(AXES | {"X": "nd", "weights": "n"})
def _fit(X: jax.Array, weights: jax.Array, *, fallback: bool) -> Outcome[tuple[Params, Info]]:
    share, _, valid = design.shares(weights)
    found = moments.measure(design.dense(X, share), False, fallback)
    code = status.first_failure(
        (~valid, Status.BAD_WEIGHTS), (~found.finite, Status.BAD_VALUES), (~found.accurate, Status.NEEDS_X64)
    )
    rounding = FLOAT32_EPS * jnp.where(found.varies, found.size / found.unit, 0).max()
    return status.conclude({"mean": found.mean, "scale": found.scale}, code, 0, jnp.zeros((), X.dtype), rounding)


@program({"X": "n", "value": "n"}, numpy=True)
def _transform(params: Params, X: Array) -> Outcome[jax.Array]:
    mean, scale = params["mean"][None], params["scale"][None]
    Z = arrays.by_rows(lambda X: (X - mean) / scale, X, mean)
    return status.finite(Z, status.of_rounding(Z, _rounding(params)))


@program({"Z": "n", "value": "n"}, numpy=True)
def _inverse_transform(params: Params, Z: Array) -> Outcome[jax.Array]:
    mean, scale = params["mean"][None], params["scale"][None]
    X, rounding = arrays.by_rows(lambda Z: Z * scale + mean, Z, mean), _rounding(params)
    return status.finite(X, status.of_rounding(X, rounding), held_rounding(params))


def _rounding(params: Params) -> Array:
    """float32's rounding of the means, in standard deviations. A constant column's does not count."""
    mean, scale = params["mean"], params["scale"]
    return FLOAT32_EPS * arrays.namespace(scale).where(scale == 1, 0, abs(mean) / scale).max()
