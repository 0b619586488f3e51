"""Standardisation: z = (x - mean) / scale, column by column.

Params are ``{"mean": (d,), "scale": (d,)}``. A constant column has scale 1, and so becomes exactly 0.
"""

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _moments, _rows, _status
from jaxlin._compile import compiled, compiled_rowwise
from jaxlin._status import Info, Status
from jaxlin._types import Data, Params

_SHAPES = {"mean": "d", "scale": "d"}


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
    data = _inputs.matrix(X)
    weights = _inputs.weights(sample_weight, data)
    params, info = _fit(data, weights)
    _status.report(info, {"X": X}, weights)
    return params, info


def transform(params: Params, X: Data) -> jax.Array:
    """Standardise the rows of X, shape (n, d) to (n, d)."""
    return _apply(params, X, "X", inverse=False)


def inverse_transform(params: Params, Z: Data) -> jax.Array:
    """Return standardised rows to the data's units, shape (n, d) to (n, d)."""
    return _apply(params, Z, "Z", inverse=True)


def _apply(params: Params, X: Data, name: str, inverse: bool) -> jax.Array:
    params = _inputs.params(params, "standardize", _SHAPES)
    data = _inputs.matrix(X, name, width=len(params["mean"]))
    return _status.checked(_map(params, data, inverse=inverse), params, {name: X})


@compiled
def _fit(X: jax.Array, weights: jax.Array | None) -> tuple[Params, Info]:
    share, _, valid = _rows.shares(weights, X)
    found = _moments.moments(share, X)
    status = _status.first_failure((~valid, Status.BAD_WEIGHTS), (~found.frame.finite, Status.BAD_VALUES))
    return _status.finish({"mean": found.mean, "scale": found.scale}, status, 0, jnp.zeros((), X.dtype))


@compiled_rowwise
def _map(params: Params, X: jax.Array, *, inverse: bool) -> tuple[jax.Array, jax.Array]:
    mean, scale = params["mean"][None], params["scale"][None]
    return _status.judge(X * scale + mean if inverse else (X - mean) / scale)
