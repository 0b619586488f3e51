"""What the reducers' public functions have in common."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _status
from jaxlin._convert import to_host
from jaxlin._moments import Frame
from jaxlin._status import Status
from jaxlin._types import Converted, Data, Params


def component_count(n_components: Any, shape: tuple[int, ...]) -> int:
    """`n_components`, which is at most the smaller side of X and defaults to it."""
    most = min(shape)
    return most if n_components is None else _inputs.count(n_components, "n_components", high=most)


def key_or_default(key: Any) -> jax.Array | None:
    """A checked key. None stays None, and `_linalg.normal` then draws the same numbers every time."""
    return None if key is None else _inputs.key(key)


def screen(valid_weights: jax.Array, frame: Frame, *more: tuple[Any, Status], final: Any = True) -> jax.Array:
    """The status of a reducer's input, and of a hasty result that may not be `final`."""
    return _status.first_failure(
        (~valid_weights, Status.BAD_WEIGHTS),
        (~frame.finite, Status.BAD_VALUES),
        *more,
        (~frame.varies.any(), Status.NO_VARIANCE),
        (jnp.logical_not(final), Status.NO_CONVERGENCE),
    )


def rows(params: Params, X: Data, sample_weight: Data | None) -> tuple[Converted, Converted | None]:
    """X and its weights, for params that have a mean."""
    data = _inputs.matrix(X, width=len(params["mean"]))
    return data, _inputs.weights(sample_weight, data)


def trim(params: Params, count: jax.Array, axes: Mapping[str, str]) -> Params:
    """Cut every axis named k down to `count`, if that is concrete. Traced, the rest stays as zeros."""
    if isinstance(count, jax.core.Tracer):
        return params
    k = int(to_host(count))
    shapes = tuple(
        (name, tuple(k if a == "k" else size for a, size in zip(axes[name], value.shape)))
        for name, value in params.items()
    )
    return params if all(params[name].shape == shape for name, shape in shapes) else _cut(params, shapes)


@functools.partial(jax.jit, static_argnums=1)
def _cut(params: Params, shapes: tuple) -> Params:
    return {name: params[name][tuple(map(slice, shape))] for name, shape in shapes}


def truncate(params: Params, n_components: Data, axes: Mapping[str, str]) -> Params:
    """Zero all but the first `n_components` along every leading axis named k. The count may be traced."""
    counted = {name: value for name, value in params.items() if axes[name].startswith("k")}
    if not isinstance(n_components, jax.core.Tracer):
        most = len(next(iter(counted.values())))
        n_components = np.int32(_inputs.count(n_components, "n_components", high=most))
    return params | _zero_past(counted, n_components)


@jax.jit
def _zero_past(arrays: Params, count: jax.Array) -> Params:
    def cut(array: jax.Array) -> jax.Array:
        place = jax.lax.broadcasted_iota(count.dtype, array.shape, 0)
        valid = (count >= 1) & (count <= len(array)) & (count == jnp.round(count))
        return _status.poison(array * (place < count).astype(array.dtype), valid)

    return jax.tree.map(cut, arrays)
