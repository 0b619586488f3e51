"""Running steps one after another, without losing between them the digits or the names that a later one needs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlin._core import arguments, arrays, names, tables
from jaxlin._core.status import Info
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, PyTree
from jaxlin._workflow import memory, precision
from jaxlin._workflow.steps import Step, combine


def fit(
    steps: Mapping[str, Step],
    X: Data,
    y: Data | None,
    weights: Data | None,
    adjust: Mapping[str, Callable[[PyTree], PyTree]],
) -> tuple[dict[str, Any], Info]:
    """Fit each step in turn. Those named in `adjust` have their params changed before the next step is fed."""
    params, infos, wide = {}, [], None
    reads_text = next(iter(steps.values())).traits.reads_text
    X = tables.repeatable(X) if reads_text else arguments.matrix(X, least_columns=0, sparse=True)
    columns = X.columns if isinstance(X, Table) else None
    for place, (name, part) in enumerate(steps.items(), 1):
        feeds = place < len(steps)
        if wide is None and isinstance(X, Table):
            wide = feeds and precision.needs_float64(X.values)
        with precision.scope(bool(wide and feeds)):
            found, info = part.fit(X, y, weights)
            params[name] = adjust[name](found) if name in adjust else found
            X = _fed(part.after_fit(), params[name], X, weights) if feeds else X
        if wide and feeds:
            params[name] = jax.tree.map(lambda a: arrays.to_host(a) if _is_wide(a) else a, params[name])
        infos.append(info)
    return memory.remember(steps, params, columns), arrays.to_device(combine(infos))


def last_input(steps: Mapping[str, Step], params: Mapping[str, Any], X: Data, weights: Data | None) -> Data:
    """X through every step but the last."""
    *earlier, _ = steps
    if not next(iter(steps.values())).traits.reads_text:
        X = arguments.rows(X, None, names.columns_of(params), sparse=True)
    # Steps without params cannot show whether they were fitted in float64, so they keep whatever X has.
    leaves = jax.tree.leaves([params[name] for name in earlier])
    with precision.scope(precision.can_widen() and (not leaves or any(map(_is_wide, leaves)))):
        for name in earlier:
            X = _fed(steps[name], params[name], X, weights)
    return X


def blank_unusable(table: Table, weights: Array) -> tuple[Table, Array | None]:
    """A table with zeros for NaN and infinity in the rows without weight, and which rows those are, if any."""
    X = table.values
    if table.is_sparse and not arrays.is_traced((X, weights)) and not np.isfinite(np.asarray(X.entries)).all():
        rows = np.repeat(np.arange(len(X)), X.row_sizes)
        bad = ~np.isfinite(np.asarray(X.entries)) & (np.asarray(weights)[rows] == 0)
        blank = X.with_entries(np.where(bad, 0, X.entries))
        return dataclasses.replace(table, values=blank), np.bincount(rows[bad], minlength=len(X)) > 0
    if table.is_sparse or (isinstance(X, np.ndarray) and np.isfinite(X).all()):
        return table, None
    xp = arrays.namespace(X, weights)
    unusable = ~xp.isfinite(X) & (weights == 0)[:, None]
    return dataclasses.replace(table, values=xp.where(unusable, 0, X)), unusable.any(1)


def _fed(part: Step, params: PyTree, X: Data, weights: Data | None) -> Table:
    """The next step's input. A row without weight is a deleted one, so it may hold anything."""
    if weights is not None and not part.traits.takes_gaps:
        X = blank_unusable(X, arguments.weights(weights, X))[0]
    return part.feed(params, X, weights)


def _is_wide(leaf: object) -> bool:
    return getattr(leaf, "dtype", None) == arrays.FLOAT64
