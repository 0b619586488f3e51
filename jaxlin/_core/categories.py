"""Labels, groups and folds as users hold them, numbered on the host, where text and 64-bit ids stay exact."""

import jax
import numpy as np

from jaxlin._core import frames
from jaxlin._core.errors import InputError
from jaxlin._core.types import Array, Data

_MOST_FRACTIONS = 20  # More distinct fractional values than this are measurements, not labels such as doses.


def number(y: Data, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number (n,) from 0, and the labels that occur: in a Categorical's own order, or else sorted."""
    values = as_labels(y, name)
    if (order := declared_order(y)) is None:
        return _sorted(values, name)
    places = {label: place for place, label in enumerate(order)}
    codes, occurring = _sorted(np.fromiter(map(places.get, values.tolist()), np.int32, len(values)), name)
    labels = np.empty(len(occurring), values.dtype)
    labels[codes] = values
    return codes, labels


def classes(y: Data, name: str, remedy: str) -> tuple[np.ndarray, np.ndarray]:
    """`number` for the labels of classes, which continuous values are not."""
    codes, labels = number(y, name)
    if are_continuous(y, labels, len(codes)):
        raise InputError(f"{name} holds continuous values, not labels: {len(labels)} different ones. {remedy}")
    return codes, labels


def are_continuous(y: Data, labels: np.ndarray, rows: int) -> bool:
    """Whether the distinct `labels` of y are measurements."""
    if labels.dtype.kind not in "fO" or not are_many(len(labels), rows) or declared_order(y) is not None:
        return False
    return any(isinstance(label, float) and not label.is_integer() for label in labels.tolist())


def are_many(distinct: Array, rows: Array) -> Array:
    """Whether that many distinct fractional values are continuous. It serves compiled code too."""
    return (distinct > _MOST_FRACTIONS) | ((distinct > 4) & (2 * distinct > rows))


def declared_order(y: Data) -> list | None:
    """The categories of a pandas Categorical, a polars Enum or an ordered Arrow dictionary, alone or in a table."""
    if frames.is_frame(y) and not hasattr(y, "dtype"):
        y = frames.to_narwhals(y)[:, 0].to_native()
    if getattr(getattr(y, "type", None), "ordered", False):
        return (y.combine_chunks() if hasattr(y, "combine_chunks") else y).dictionary.to_pylist()
    kind: Data = getattr(y, "dtype", object)
    return np.asarray(kind.categories).tolist() if type(kind).__name__ in ("CategoricalDtype", "Enum") else None


def _sorted(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype.kind == "i" and values.min() >= 0 and values.max() < 4 * len(values):  # Counting beats sorting.
        occurs = np.bincount(values) > 0
        return (occurs.cumsum(dtype=np.int32) - 1)[values], np.flatnonzero(occurs).astype(values.dtype)
    if values.dtype != object:
        labels, codes = np.unique(values, return_inverse=True)
        return codes.astype(np.int32), labels
    try:  # Hashing is far quicker than sorting n Python objects.
        numbers = {label: place for place, label in enumerate(sorted(set(values)))}
    except TypeError as error:
        raise InputError(f"{name} mixes kinds of labels that cannot be sorted together.") from error
    return np.fromiter(map(numbers.get, values), np.int32, len(values)), np.array(list(numbers), object)


def as_labels(y: Data, name: str) -> np.ndarray:
    """One label for each row (n,), with none missing."""
    gap = f"{name} has a missing label. Drop that row or fill the label in."
    in_list = isinstance(y, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, y)))
    if any(map(np.ma.is_masked, y if in_list else [y])):
        raise InputError(gap)
    values = np.asarray(concrete(y, name))
    if isinstance(y, list | tuple) and values.tolist() != list(y):  # NumPy would merge 1 with "1", or large ids.
        values = np.array(y, object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must have one label for each row, but has shape {values.shape}.")
    if values.dtype == object:
        missing = [v for v in set(values) if v is None or type(v).__name__ == "NAType" or v != v]
    else:
        missing = values[values != values].tolist()
    if missing:
        raise InputError(gap)
    return values


def concrete(values: Data, name: str) -> Data:
    """Refuse a tracer."""
    if isinstance(values, jax.core.Tracer):
        raise InputError(f"{name} is traced, but labels are handled on the host. Call this outside jit and vmap.")
    return values
