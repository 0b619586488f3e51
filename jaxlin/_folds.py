"""Fold numbers, as users pass them and as compiled code needs them."""

import jax
import numpy as np

from jaxlin._core import categories
from jaxlin._errors import InputError
from jaxlin._types import Data


def numbered(folds: Data, n: int, name: str = "folds") -> tuple[np.ndarray, int]:
    """Each row's fold from 0, and how many there are."""
    if isinstance(folds, jax.core.Tracer):
        raise InputError(f"{name} sets shapes, so it cannot be traced. Make the folds outside jit and vmap.")
    if np.shape(folds) != (n,):
        raise InputError(f"{name} must give a fold for each of {n} rows. model_selection.kfold makes them.")
    numbers, names = categories.number(folds, name)
    if len(names) < 2:
        raise InputError(f"{name} must hold at least two different folds.")
    return numbers, len(names)


def members(folds: Data, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's rows, padded with n to shape (folds, h), and each row's place in that table, flattened."""
    numbers, count = numbered(folds, n)
    sizes, order = np.bincount(numbers), np.argsort(numbers, kind="stable")
    places = np.empty(n, np.int32)
    places[order] = numbers[order] * sizes.max() + np.arange(n) - np.repeat(sizes.cumsum() - sizes, sizes)
    table = np.full(count * sizes.max(), n, np.int32)
    table[places] = np.arange(n)
    return table.reshape(count, -1), places
