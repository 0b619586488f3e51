"""Labels, groups and folds as users hold them, numbered on the host, where text and 64-bit ids stay exact."""

import jax
import numpy as np

from jaxlin._core.errors import InputError
from jaxlin._core.types import Data


def number(y: Data, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number (n,) from 0, and the distinct labels in sorted order."""
    values = as_labels(y, name)
    if values.dtype != object:
        classes, codes = np.unique(values, return_inverse=True)
        return codes.astype(np.int32), classes
    try:  # Hashing is far quicker than sorting n Python objects.
        numbers = {label: place for place, label in enumerate(sorted(set(values)))}
    except TypeError as error:
        raise InputError(f"{name} mixes kinds of labels that cannot be sorted together.") from error
    return np.fromiter(map(numbers.get, values), np.int32, len(values)), np.array(list(numbers), object)


def as_labels(y: Data, name: str) -> np.ndarray:
    """One label for each row (n,), with none missing."""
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
    if missing or np.ma.is_masked(y):
        raise InputError(f"{name} has a missing label. Drop that row or fill the label in.")
    return values


def concrete(values: Data, name: str) -> Data:
    """Refuse a tracer."""
    if isinstance(values, jax.core.Tracer):
        raise InputError(f"{name} is traced, but labels are handled on the host. Call this outside jit and vmap.")
    return values
