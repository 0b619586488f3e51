"""Folds in every form that users pass them, as lists of rows or as fold numbers."""

from collections.abc import Iterator
from numbers import Integral
from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, categories
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data


class Split(NamedTuple):
    """The rows that one fit is scored on, and those that it does not learn from. Both are sorted."""

    test: np.ndarray
    excluded: np.ndarray  #: the test rows, and any others that are left out


def repeats(
    folds: Data, n: int, name: str = "folds", y: Data | None = None, groups: Data | None = None
) -> list[list[Split]]:
    """The splits of each repeat. Within a repeat, no row is held out twice.

    `folds` is a count, a fold for each row, several rows of such folds, a scikit-learn splitter, or its splits.
    As in scikit-learn, rows in fold -1 are never held out. Only a splitter looks at `y` and `groups`.
    """
    if any(isinstance(part, jax.core.Tracer) for part in (folds if isinstance(folds, list | tuple) else [folds])):
        raise InputError(f"{name} sets shapes, so it cannot be traced. Make the folds outside jit and vmap.")
    if isinstance(folds, Integral):
        folds = np.arange(n) % arguments.count(folds, name, low=2, high=n)
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(np.empty((n, 0)), y, groups)
    folds = list(folds) if isinstance(folds, Iterator) else folds
    first = folds[0] if isinstance(folds, list | tuple) and folds else None
    if isinstance(first, list | tuple) and len(first) == 2 and np.ndim(first[0]) == 1:
        return _from_pairs(folds, n, name)
    several = np.ndim(first) == 1 if first is not None else np.shape(folds)[1:] == (n,) and len(folds) > 0
    return [_from_numbers(each, n, name) for each in (np.asarray(folds) if several else [folds])]


def numbered(folds: Data, n: int, name: str = "folds", y: Data | None = None) -> tuple[np.ndarray, int]:
    """Each row's fold from 0, and how many there are, for folds that hold every row out exactly once."""
    splits, *others = repeats(folds, n, name, y)
    if others or sum(len(split.test) for split in splits) < n or sum(len(split.excluded) for split in splits) > n:
        raise InputError(
            f"{name} must hold every row out exactly once here, and train on all the others. "
            "model_selection.cross_validate takes repeats, other splits, and the fold -1 that is never held out."
        )
    numbers = np.empty(n, np.int32)
    for fold, split in enumerate(splits):
        numbers[split.test] = fold
    return numbers, len(splits)


def _from_numbers(folds: Data, n: int, name: str) -> list[Split]:
    if np.shape(folds) != (n,):
        raise InputError(
            f"{name} must be a number of folds, a scikit-learn splitter, or a fold for each of {n} rows as from "
            f"model_selection.kfold, but has shape {np.shape(folds)}."
        )
    numbers, labels = categories.number(folds, name)
    if len(labels) < 2:
        raise InputError(f"{name} must hold at least two different folds.")
    order, ends = np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum().tolist()
    tests = [order[start:end] for start, end, label in zip([0, *ends], ends, labels.tolist()) if label != -1]
    return [Split(test, test) for test in tests]


def _from_pairs(pairs: list, n: int, name: str) -> list[list[Split]]:
    found: list[list[Split]] = []
    held = np.ones(n, bool)
    for place, pair in enumerate(pairs):
        train, test = (_rows(part, n, f"{name}[{place}]") for part in pair)
        seen = np.bincount(train, minlength=n)
        if seen[test].any():
            raise InputError(f"{name}[{place}] trains on row {test[seen[test] > 0][0]}, which it also holds out.")
        if seen.max() > 1:
            raise InputError(f"{name}[{place}] trains on row {seen.argmax()} twice. Repeat rows with sample_weight.")
        if held[test].any():
            found.append([])
            held[:] = False
        held[test] = True
        found[-1].append(Split(np.sort(test), np.flatnonzero(seen == 0)))
    return found


def _rows(part: Data, n: int, name: str) -> np.ndarray:
    rows = np.asarray(part)
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n,) else rows
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n:
        raise InputError(f"{name} must be a pair (train, test), each of at least one row number from 0 to {n - 1}.")
    return rows
