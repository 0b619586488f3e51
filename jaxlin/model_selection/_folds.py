"""Assigning rows to folds, on the host."""

from numbers import Integral

import jax
import numpy as np

from jaxlin import _inputs, labels
from jaxlin._core import categories
from jaxlin._errors import InputError
from jaxlin._types import Data


def kfold(y: Data, n_folds: int, *, key: jax.Array | None = None, groups: Data | None = None) -> np.ndarray:
    """A fold number (n,) for each row, in folds of nearly equal size.

    Parameters
    ----------
    y : int, or anything with n rows
    n_folds : int
    key : random key, optional
        Shuffles. Without one, the rows are dealt to the folds in turn.
    groups : shape (n,), optional
        Any labels, such as speakers. A group's rows share a fold.

    Examples
    --------
    >>> from jaxlin import model_selection
    >>> print(model_selection.kfold(6, 2, groups=["a", "a", "b", "c", "c", "d"]))
    [0 0 0 1 1 1]
    """
    n = _inputs.count(y, "y") if isinstance(y, Integral) else len(y)
    return stratified_kfold(np.zeros(n, bool), n_folds, key=key, groups=groups)


def stratified_kfold(y: Data, n_folds: int, *, key: jax.Array | None = None, groups: Data | None = None) -> np.ndarray:
    """Like `kfold`, with each class of the labels y (n,) spread over the folds as evenly as groups allow."""
    codes, classes = labels.encode(y)
    members = np.arange(len(codes)) if groups is None else categories.number(groups, "groups")[0]
    if len(members) != len(codes):
        raise InputError(f"groups has {len(members)} entries, but there are {len(codes)} rows.")
    size = int(members.max()) + 1
    if _inputs.count(n_folds, "n_folds", low=2) > size:
        raise InputError(f"n_folds is {n_folds}, but there are only {size} {'rows' if groups is None else 'groups'}.")
    order = np.arange(size) if key is None else _inputs.host_generator(key).permutation(size)
    folds = np.empty(size, np.int32)
    if groups is None:
        folds[order[np.argsort(codes[order], kind="stable")]] = np.arange(size) % n_folds
        return folds

    shares = np.zeros((size, len(classes)))
    np.add.at(shares, (members, codes), 1 / np.bincount(codes)[codes])
    filled = np.zeros((n_folds, len(classes)))
    # The largest groups go first, each to the fold that has least of its classes, and then least in all.
    for group in order[np.argsort(-shares[order].sum(1).round(12), kind="stable")]:
        folds[group] = np.lexsort((filled.sum(1).round(12), (filled @ shares[group]).round(15)))[0]
        filled[folds[group]] += shares[group]
    return folds[members]
