"""Assigning rows to folds, on the host."""

from numbers import Integral

import jax
import numpy as np

from jaxlin._core import arguments, arrays, categories, folds, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.folds import Split
from jaxlin._core.types import Data
from jaxlin._workflow.problem import Problem


def kfold(
    y: Data, n_folds: int, *, key: jax.Array | None = None, groups: Data | None = None, repeats: int | None = None
) -> np.ndarray:
    """A fold number (n,) for each row, in folds of nearly equal size.

    Parameters
    ----------
    y : int, or anything with n rows
    n_folds : int
    key : random key, optional
        Shuffles. Without one, the rows are dealt to the folds in turn.
    groups : shape (n,), optional
        Any labels, such as speakers. A group's rows share a fold.
    repeats : int, optional
        Draw that many different assignments, shape (repeats, n), for repeated cross-validation. It needs a key.

    Examples
    --------
    >>> from jaxlin import model_selection
    >>> print(model_selection.kfold(6, 2, groups=["a", "a", "b", "c", "c", "d"]))
    [0 0 0 1 1 1]
    """
    n = arguments.count(y, "y") if isinstance(y, Integral) else y.shape[0] if hasattr(y, "shape") else len(y)
    return stratified_kfold(np.zeros(n, bool), n_folds, key=key, groups=groups, repeats=repeats)


def stratified_kfold(
    y: Data, n_folds: int, *, key: jax.Array | None = None, groups: Data | None = None, repeats: int | None = None
) -> np.ndarray:
    """Like `kfold`, with each class of the labels y (n,) spread over the folds as evenly as groups allow."""
    codes = categories.classes(y, "y", "Use kfold, or bin the values.")[0]
    tables.require_same_order(frames.row_index(y), frames.row_index(groups), "y and groups")
    members = np.arange(len(codes)) if groups is None else categories.number(groups, "groups")[0]
    if len(members) != len(codes):
        raise InputError(f"groups has {len(members)} entries, but there are {len(codes)} rows.")
    size = int(members.max()) + 1
    if arguments.count(n_folds, "n_folds", low=2) > size:
        raise InputError(f"n_folds is {n_folds}, but there are only {size} {'rows' if groups is None else 'groups'}.")
    if repeats is not None and key is None:
        raise InputError("repeats needs a key, such as jax.random.key(0). Without one, they would all be the same.")
    generator = None if key is None else arguments.host_generator(key)

    def draw() -> np.ndarray:
        order = np.arange(size) if generator is None else generator.permutation(size)
        if groups is not None:
            return _pack_groups(codes, members, order, n_folds, generator)[members]
        found = np.empty(size, np.int32)
        found[order[np.argsort(codes[order], kind="stable")]] = np.arange(size) % n_folds
        return found

    return draw() if repeats is None else np.stack([draw() for _ in range(arguments.count(repeats, "repeats"))])


def splits_for(problem: Problem, given: Data, groups: Data | None, name: str = "folds") -> list[list[Split]]:
    """The splits of each repeat. A number of folds is stratified if the model learns labels."""
    n, y = problem.X.shape[0], problem.y
    y = None if y is None or arrays.is_traced(y) else arrays.to_host(y)
    tables.require_same_order(problem.X.index, frames.row_index(given), f"X and {name}")
    if isinstance(given, Integral):
        arguments.count(given, name, low=2)
        labels = np.zeros(n)
        if problem.chain.last.traits.target == "labels" and problem.y is not None:
            if y is None:
                raise InputError(f"{name}={given} stratifies by y, which is traced. Make the folds outside jit.")
            # Rows without weight form a stratum of their own, and so do proportions.
            counted = True if arrays.is_traced(problem.weights) else arrays.to_host(problem.weights) != 0
            y = y.reshape(n, -1)
            labels = np.where(counted & (y == y.round()).all(1), y.argmax(1) if y.shape[1] > 1 else y[:, 0], -1)
        given = stratified_kfold(labels, int(given), groups=groups)
    return folds.repeats(given, n, name, y, groups)


def require_whole_groups(problem: Problem, repeats: list[list[Split]], groups: Data, name: str) -> None:
    """Refuse folds that would train on some of a group's rows and score others."""
    members, labels = problem.members(groups)
    sizes = np.bincount(members)
    for split in (split for repeat in repeats for split in repeat):
        trained = (np.bincount(members[split.excluded], minlength=len(sizes)) < sizes)[members[split.test]]
        if trained.any():
            group = labels.tolist()[members[split.test][trained][0]]
            raise InputError(
                f"{name} both trains on and holds out rows of the group {group!r}. "
                "Pass a number of folds, or make them with stratified_kfold(..., groups=groups)."
            )


def _pack_groups(
    codes: np.ndarray, members: np.ndarray, order: np.ndarray, n_folds: int, generator: np.random.Generator | None
) -> np.ndarray:
    """Each group's fold. The largest go first, each to the fold that has least of its classes, then least in all."""
    shares = np.zeros((len(order), codes.max() + 1))
    np.add.at(shares, (members, codes), 1 / np.bincount(codes)[codes])
    sizes = shares[order].sum(1).round(12)
    if generator is not None:  # Groups of all different sizes would otherwise be packed alike under every key.
        sizes = sizes * 2 ** generator.uniform(-1, 1, len(order))
    found, filled = np.empty(len(order), np.int32), np.zeros((n_folds, shares.shape[1]))
    for group in order[np.argsort(-sizes, kind="stable")]:
        found[group] = np.lexsort((filled.sum(1).round(12), (filled @ shares[group]).round(15)))[0]
        filled[found[group]] += shares[group]
    return found
