"""Refits of any model or pipeline to resamples of the rows."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _lanes, _rows, _status, pipeline
from jaxlin._compile import compiled
from jaxlin._convert import is_on_host
from jaxlin._errors import ConvergenceWarning, InputError
from jaxlin._status import Info
from jaxlin._types import Data


def bootstrap(
    model: Any,
    X: Data,
    y: Data | None = None,
    *,
    key: jax.Array,
    n_resamples: int = 1000,
    sample_weight: Data | None = None,
    batch_size: int = 32,
    **options: Any,
) -> tuple[Any, Info]:
    """Refit a model or a pipeline to resamples of the rows of X (n, d) and y (n, ...), as a `vmap` over weights.

    Returns the params and the info, each with a leading axis of `n_resamples`. A resample whose fit fails,
    as when it happens to be separable, has NaN params and brings a warning. `options` go to the model's fit.
    `sample_weight` holds whole counts, and each resample has as many rows as they sum to.
    Components of PCA or ICA that are close in size can swap places between resamples.
    """
    chain, arrays = pipeline.bind(model, X, y, sample_weight, options)
    if arrays[2] is not None and is_on_host(arrays[2]) and (np.asarray(arrays[2]) % 1 > 0).any():
        raise InputError("sample_weight counts the rows to resample from, so it must hold whole numbers.")
    sizes = {"count": _inputs.count(n_resamples, "n_resamples"), "batch_size": _inputs.count(batch_size, "batch_size")}
    params, info = _bootstrap(chain, *arrays, _inputs.key(key), **sizes)
    if not isinstance(info.ok, jax.core.Tracer) and not info.ok.all():
        if not info.ok.any():
            _status.report(info, {"X": X} if y is None else {"X": X, "y": y}, arrays[2])
        warnings.warn(
            f"Resamples that failed have NaN params. {_status.explain(info.status)}", ConvergenceWarning, stacklevel=2
        )
    return params if isinstance(model, pipeline.Pipeline) else params.popitem()[1], info


@compiled
def _bootstrap(
    model: pipeline.Pipeline, X: jax.Array, y: Any, weights: Any, key: jax.Array, *, count: int, batch_size: int
) -> tuple[Any, Info]:
    def refit(key: jax.Array) -> tuple[Any, Info]:
        if weights is None:
            drawn = jnp.zeros(len(X), X.dtype).at[jax.random.randint(key, (len(X),), 0, len(X), jnp.int32)].add(1)
        else:
            share, total, valid = _rows.shares(weights, X)
            drawn = jax.random.multinomial(key, total, share, dtype=X.dtype)
            drawn = _status.poison(drawn, valid & (weights == weights.round()).all())
        return model.fit(X, y, sample_weight=drawn)

    return _lanes.in_batches(refit, jax.random.split(key, count), batch_size)
