"""The one conversion from what users hold to floating-point arrays.

It runs on the host and calls no `jnp` function on host data, since each would compile its own program.
"""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._errors import InputError
from jaxlin._types import Converted, Data

_ALIGNMENT = 64  # XLA's CPU client reads a buffer aligned like this in place, and copies others slowly.
_TILE = 1 << 16  # Elements that stay in cache while a copy changes their order.
_FEWEST_LEVELS = 64  # A column whose range spans fewer float32 steps than this counts as flattened.
_NUMERIC_COLUMN = re.compile(r"u?int\d|float|double|bool|decimal|object")
_FLOAT32, _FLOAT64 = np.dtype("float32"), np.dtype("float64")


def to_float(data: Data, name: str, dtype: Any = None, *, keep_spread: bool = False) -> Converted:
    """Convert `data` to an array of `dtype`, with missing values as NaN.

    Without a `dtype`, floats of up to 32 bits become float32 and everything else JAX's default float.
    `keep_spread` refuses a column whose variation float32 would round away: use it on data to learn from.
    """
    array = to_numeric(data, name)
    if dtype is None:
        narrow = array.dtype.itemsize <= 4 and array.dtype.kind not in "biu"
        dtype = _FLOAT32 if narrow else jax.dtypes.canonicalize_dtype(_FLOAT64)
    if keep_spread and dtype == _FLOAT32 != array.dtype and isinstance(array, np.ndarray):
        refuse_flattened(array, data, name)
    if isinstance(array, np.ndarray):
        return _aligned(array, np.dtype(dtype))
    return array if array.dtype == dtype and not array.weak_type else jnp.asarray(array, dtype)


def to_numeric(data: Data, name: str) -> Converted:
    """Return `data` as a real or boolean array of its own width, or say why it is not one."""
    array: Converted
    if isinstance(data, jax.Array) or type(data) is np.ndarray:
        array = data
    elif hasattr(data, "tocsr") or hasattr(data, "todense"):
        raise InputError(f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray().")
    elif hasattr(data, "columns") and (dtypes := getattr(data, "dtypes", None)) is not None:
        array = _from_table(data, list(dtypes), name)
    elif isinstance(data, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(data), np.nan, to_numeric(data.data, name))
    else:
        array = _from_sequence(data, name)
    if array.dtype.kind in "OUST":
        return _from_objects(np.asarray(array), data, name)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise InputError(f"{name} must hold real numbers or booleans, but has type {array.dtype}.")
    return array


def column_name(data: Data, index: int) -> str:
    """How a message refers to a column: by its name in a table, and otherwise by its position."""
    columns = getattr(data, "columns", None)
    return f"column {index}" if columns is None else f"column {list(columns)[index]!r}"


def describe_nonfinite(data: Data, name: str, weights: Converted | None = None) -> str | None:
    """Say where `data` first holds NaN or infinity in a row that has weight, if it does."""
    array = to_numeric(data, name)
    if not (is_on_host(array) and (weights is None or is_on_host(weights))) or array.ndim not in (1, 2):
        return None
    table = np.asarray(to_float(array, name)).reshape(len(array), -1)
    bad = ~np.isfinite(table)
    if weights is not None:
        bad &= np.asarray(weights)[:, None] != 0
    if not bad.any():
        return None
    row, column = np.argwhere(bad)[0]
    where = f"{name} {column_name(data, column)}" if array.ndim == 2 else name
    what = (
        "a missing value (NaN)" if np.isnan(table[row, column]) else f"a value too large for {table.dtype} (infinity)"
    )
    return f"{where} has {what} in row {row}."


def is_on_host(array: Converted) -> bool:
    """Whether this process can read all of the array's values now."""
    if isinstance(array, jax.core.Tracer):
        return False
    return not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated


def to_host(array: Any) -> np.ndarray:
    """A concrete array's values, collected from the other processes if they hold some."""
    if is_on_host(array):
        return np.asarray(array)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array, tiled=True)


def _from_sequence(data: Data, name: str) -> Converted:
    try:
        return np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is ragged: its rows must all have the same length.") from error


def _from_table(table: Data, dtypes: list[Any], name: str) -> np.ndarray:
    kinds = {kind: str(kind).lower() for kind in set(dtypes)}
    if refused := [kind for kind, text in kinds.items() if not _NUMERIC_COLUMN.match(text)]:
        index = next(i for i, kind in enumerate(dtypes) if kind in refused)
        raise InputError(
            f"{name} {column_name(table, index)} has type {dtypes[index]}, not numbers. Drop it or convert "
            "it: text and categories to indicator columns (get_dummies), dates to elapsed time."
        )
    narrow = set(kinds.values()) <= {"float32", "float16", "bool", "boolean"}
    narrow &= any("float" in text for text in kinds.values())
    if not hasattr(table, "iloc") or any(text.startswith(("object", "decimal")) for text in kinds.values()):
        return table.to_numpy()
    missing = {} if all(isinstance(kind, np.dtype) for kind in kinds) else {"na_value": np.nan}
    return table.to_numpy(dtype=_FLOAT32 if narrow else _FLOAT64, **missing)


def _from_objects(array: np.ndarray, data: Data, name: str) -> np.ndarray:
    if array.dtype.kind != "O":  # NumPy turns every entry of a list into text if one is.
        array = np.asarray(data, dtype=object)
    numbers = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        if isinstance(value, Real | Decimal | np.bool_):
            numbers[index] = float(value)
        elif array.ndim and (value is None or type(value).__name__ == "NAType"):
            numbers[index] = np.nan
        else:
            where = f"{name} {column_name(data, index[1])}" if array.ndim == 2 else name
            remedy = " Encode text labels with jaxlin.labels.encode." if array.ndim == 1 else ""
            raise InputError(f"{where} must hold numbers, but holds {value!r}.{remedy}")
    return numbers


def refuse_flattened(array: np.ndarray, data: Data, name: str) -> None:
    """Raise if float32 would round away the variation of a column of `array`, which came from `data`."""
    if array.ndim not in (1, 2) or array.size == 0 or array.dtype.itemsize < 4:
        return
    table = array.reshape(len(array), -1)
    # A few rows clear nearly every column, so only the suspects are read in full.
    sample = table[:: max(1, len(table) // 8)]
    for index in np.flatnonzero(_is_narrow(sample) & sample.any(0)).tolist():
        column = table[:, index].astype(_FLOAT64)
        varies = np.ptp(column) > _FEWEST_LEVELS * np.finfo(_FLOAT64).eps * np.abs(column).max()
        if varies and _is_narrow(column) and (column.astype(_FLOAT32) != column).any():
            where = f"{name} {column_name(data, index)}" if array.ndim == 2 else name
            raise InputError(
                f"{where} runs from {column.min():.17g} to {column.max():.17g}, and float32 would round that "
                "variation away. Shift or rescale it, or turn on x64: "
                'jax.config.update("jax_enable_x64", True).'
            )


def _is_narrow(table: np.ndarray) -> np.ndarray:
    """Whether each column's range covers only a few float32 values."""
    low, high = table.min(0).astype(_FLOAT64), table.max(0).astype(_FLOAT64)
    step = np.maximum(high, -low) * np.finfo(_FLOAT32).eps + np.finfo(_FLOAT32).tiny
    return high < low + _FEWEST_LEVELS * step


def _aligned(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    small = array.size < _TILE
    if array.dtype == dtype and array.flags.c_contiguous and (small or array.ctypes.data % _ALIGNMENT == 0):
        return array
    with np.errstate(over="ignore"):  # The infinity is reported later, with its column.
        if small:
            return array.astype(dtype, order="C")
        size = array.size * dtype.itemsize
        buffer = np.empty(size + _ALIGNMENT, np.uint8)
        start = -buffer.ctypes.data % _ALIGNMENT
        copy = buffer[start : start + size].view(dtype).reshape(array.shape)
        rows = len(array) if array.flags.c_contiguous else max(64, _TILE * len(array) // array.size)
        for row in range(0, len(array), rows):
            copy[row : row + rows] = array[row : row + rows]
        return copy
