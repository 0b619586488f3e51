"""Each kind of argument, converted and checked for what is known before any value is read."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import jax
import numpy as np

from jaxlin._convert import is_on_host, to_float, to_host
from jaxlin._errors import InputError
from jaxlin._types import Converted, Data


def matrix(X: Data, name: str = "X", *, width: int | None = None) -> Converted:
    """Data of shape (n, d). `width` is d when the data meets fitted params, and None when it is learned from."""
    array = to_float(X, name, keep_spread=width is None)
    if array.ndim != 2:
        fix = f" Use {name}[:, None] for one column, or {name}[None] for one row." if array.ndim == 1 else ""
        raise InputError(f"{name} must have shape (rows, columns), but has shape {array.shape}.{fix}")
    if width is None and 0 in array.shape:
        raise InputError(f"{name} is empty: it has shape {array.shape}.")
    if width is not None and array.shape[1] != width:
        raise InputError(f"{name} has {array.shape[1]} columns, but the params expect {width}.")
    return array


def targets(
    values: Data,
    name: str,
    n: int | None,
    dtype: Any,
    *,
    trailing: tuple[int, ...] | None = None,
    keep_spread: bool = False,
) -> Converted:
    """One value or one row of values for each of n rows. `trailing` fixes which: () or (m,)."""
    array = to_float(values, name, dtype, keep_spread=keep_spread)
    if trailing in ((), (1,)) and array.shape[1:] in ((), (1,)) and array.ndim and array.shape[1:] != trailing:
        array = array.reshape(-1, *trailing)
    if array.ndim not in (1, 2) or n not in (None, len(array)) or trailing not in (None, array.shape[1:]):
        wanted = (
            f"({n or 'n'},) or ({n or 'n'}, m)" if trailing is None else str((n or "n", *trailing)).replace("'", "")
        )
        raise InputError(f"{name} must have shape {wanted}, with an entry for each row, but has shape {array.shape}.")
    if array.size == 0:
        raise InputError(f"{name} is empty: it has shape {array.shape}.")
    return array


def vector(values: Data, name: str, n: int | None = None, dtype: Any = None) -> Converted:
    """One number for each of n rows. A single column counts as a vector."""
    return targets(values, name, n, dtype, trailing=())


def is_label(y: Converted, n_classes: int) -> Converted:
    """Which entries of y are among the labels 0 to K-1. It works in compiled code too."""
    return (y == y.round()) & (y >= 0) & (y < n_classes)


def class_count(n_classes: int | None, y: Converted, weights: Converted | None, most: int | None = None) -> int:
    """`n_classes` if given, and otherwise one more than the largest label that has weight."""
    if n_classes is not None:
        return count(n_classes, "n_classes", low=2)
    if isinstance(y, jax.core.Tracer):
        raise InputError("Pass n_classes: it sets a shape, so it cannot be read from labels that are traced.")
    labels = to_host(y)
    if weights is not None and not isinstance(weights, jax.core.Tracer):
        labels = labels[to_host(weights) != 0]
    top = np.max(labels, initial=1, where=np.isfinite(labels))
    if top >= (most or max(len(y), 2)):
        raise InputError(f"y holds {top:.0f} but has only {len(y)} rows. Number the classes with jaxlin.labels.encode.")
    return int(top) + 1


def weights(sample_weight: Data | None, X: Converted) -> Converted | None:
    """`sample_weight` in the precision of X. None stays None, and `_rows.shares` fills it in."""
    return None if sample_weight is None else vector(sample_weight, "sample_weight", len(X), X.dtype)


def number(value: Data, name: str, dtype: Any, *, each: int | None = None) -> Converted:
    """A traced option: a scalar or, where `each` is given, also that many values.

    Python, NumPy and JAX numbers all come out as one type, so that none of them retraces.
    """
    dtype = dtype or jax.dtypes.canonicalize_dtype(np.float64)
    if type(value) in (int, float) and abs(value) < 1e38:
        return np.asarray(value, dtype)
    array = to_float(np.asarray(value) if isinstance(value, jax.Array) and is_on_host(value) else value, name, dtype)
    if array.shape not in ((), (each,)):
        wanted = "one number" if each is None else f"one number or {each} of them"
        raise InputError(f"{name} must be {wanted}, but has shape {array.shape}. To sweep it, use jax.vmap.")
    return array


def count(value: Any, name: str, *, low: int = 1, high: int | None = None) -> int:
    """A static whole number, such as one that sets a shape."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape, so it cannot be traced. Pass a Python int.")
    if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0:
        value = value.item()
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {bounds}, but is {value!r}.")
    return int(value)


def limit(value: Any, name: str = "max_iter") -> Converted:
    """A traced bound on a number of iterations."""
    return value if isinstance(value, jax.core.Tracer) else np.int32(count(value, name, high=2**31 - 1))


def choice(value: Any, name: str, options: Collection[Any]) -> Any:
    """A static option that is one of a few values."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
    return value


def flag(value: Any, name: str) -> bool:
    """A static True or False."""
    return bool(choice(value, name, (True, False)))


def key(value: Any) -> jax.Array:
    """One random key, typed or raw."""
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    if shape == () and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return value
    if shape == (2,) and dtype == np.uint32:
        return jax.random.wrap_key_data(value)
    raise InputError(
        "key must be one random key, such as jax.random.key(0). For several, use jax.random.split and jax.vmap."
    )


def host_generator(value: Any) -> np.random.Generator:
    """A NumPy generator seeded by a concrete key, for results whose shapes depend on the draw."""
    if isinstance(value, jax.core.Tracer):
        raise InputError("key must be concrete here, since the draw sets shapes. Call this outside jit and vmap.")
    return np.random.default_rng(np.asarray(jax.random.key_data(key(value))))


def params(values: Any, model: str, shapes: Mapping[str, str], name: str = "params") -> dict[str, Converted]:
    """A model's params, checked against `shapes`, which spells each entry's axes: {"w": "dK", "b": "K"}."""
    if not isinstance(values, Mapping):
        fix = " fit returns (params, info): pass the first." if isinstance(values, tuple) else ""
        raise InputError(f"{name} must be a dict from {model}.fit or {model}.init.{fix}")
    if values.keys() != shapes.keys():
        raise InputError(f"{name} has keys {list(values)}, but those of {model} are {list(shapes)}.")
    arrays = {entry: to_float(values[entry], f"{name}[{entry!r}]") for entry in shapes}
    sizes: dict[str, int] = {}
    for entry, axes in shapes.items():
        shape = arrays[entry].shape
        if len(shape) != len(axes) or any(sizes.setdefault(a, size) != size for a, size in zip(axes, shape)):
            raise InputError(
                f"{name}[{entry!r}] has shape {shape}, but {model} expects ({', '.join(axes)}). Params belong "
                "to the model that made them, and the stacked params of a sweep need jax.vmap."
            )
    return arrays
