"""The mean and the covariance of any number of rows, in a form that merges in any order.

They are kept on the host in float64, whatever the data and the device. The covariance is held as a square root:
its own entries would square the condition number, and there is no second pass to make up for that.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxlin._core import names
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.tables import Table
from jaxlin.streaming._source import Batch, Reader

_CHUNK = 1 << 18  # The elements that are centred at once, so that they stay in cache.
_OWN_ROUNDING = 128 * float(np.finfo(np.float64).eps)  # What many merges leave in a direction that has no variance.


class Totals(NamedTuple):
    """All that the reducers need to know of some rows. It can stand in for their source."""

    weight: float  #: the total
    mean: np.ndarray  #: (d + m,) of X's columns, then Y's
    root: np.ndarray  #: (r, d + m) whose Gram matrix is the covariance
    n_rows: int = 0
    y_shape: tuple[int, ...] | None = None  #: () for a target (n,), (m,) for (n, m), and None without one
    dtype: np.dtype = np.dtype(np.float64)  #: of X, or the narrowest among its batches
    columns: Columns | None = None
    y_columns: Columns | None = None

    @property
    def covariance(self) -> np.ndarray:
        """(d + m, d + m), divided by the weight."""
        return self.root.T @ self.root

    @property
    def width(self) -> int:
        """d, the number of X's columns."""
        return len(self.mean) - (0 if self.y_shape is None else math.prod(self.y_shape))


def merge(*parts: Totals) -> Totals:
    """The totals of the rows of all parts together, by Chan's update. Named columns are matched by name."""
    if not all(isinstance(p, Totals) for p in parts) or len({(len(p.mean), p.y_shape) for p in parts}) != 1:
        raise InputError("merge needs one or more totals, all with the same columns and the same shape of target.")
    columns, y_columns = (next(filter(None, each), None) for each in zip(*((p.columns, p.y_columns) for p in parts)))

    def in_order(part: Totals) -> Totals:
        order, d = np.arange(len(part.mean)), part.width
        for places, wanted, own in [(order[:d], columns, part.columns), (order[d:], y_columns, part.y_columns)]:
            if wanted and own:
                places[:] = places[names.positions(wanted, own, "One of the totals")]
        return part._replace(mean=part.mean[order], root=part.root[:, order])

    weight, mean, root = functools.reduce(_pooled, map(in_order, parts))[:3]
    dtype, n_rows = min(part.dtype for part in parts), sum(part.n_rows for part in parts)
    return Totals(weight, mean, _compressed(root), n_rows, parts[0].y_shape, dtype, columns, y_columns)


def accumulate(reader: Reader, batches: Iterable[Batch], full: bool = True) -> Totals:
    """The totals of one pass. Unless they are `full`, the root is a single row that gives only the variances."""
    found, origin, dtype, y_shape = None, None, np.dtype(np.float64), None
    for X, Y, weights in batches:
        dtype, y_shape = min(dtype, X.dtype), None if Y is None else Y.shape[1:]
        step = max(_CHUNK // X.shape[1], 4 * X.shape[1] * full, 1)
        for start in range(0, len(X), step):
            own = weights[start : start + step].astype(np.float64)
            parts = [part[start : start + step].reshape(len(own), -1) for part in (X, Y) if part is not None]
            rows = np.concatenate(parts, axis=1, dtype=np.float64)
            rows, own = (rows, own) if own.all() else (rows[own > 0], own[own > 0])
            if not len(rows):
                continue
            # Distances are taken from the first row, so that those of a constant column are exactly zero.
            origin = rows[0].copy() if origin is None else origin
            rows -= origin
            part = _of_rows(rows, own, full)
            found = part if found is None else _pooled(found, part)
            if len(found.root) > 4 * len(origin) * full:
                found = found._replace(root=_compressed(found.root, full))
    if found is None:
        raise InputError("Every row of the source has weight 0.")
    mean, root, y_columns = found.mean + origin, _compressed(found.root, full), y_shape and reader.y_columns
    return Totals(found.weight, mean, root, reader.n_rows, y_shape, dtype, reader.columns, y_columns or None)


def stand_in(totals: Totals, least_rows: int = 0) -> tuple[Table, np.ndarray | None, np.ndarray]:
    """A few rows with the same weight, mean and covariance, for an in-memory fit: X, Y and their weights."""
    d, root = totals.width, np.pad(totals.root, [(0, max(least_rows - len(totals.root), 0)), (0, 0)])
    rows = totals.mean + np.concatenate([root, -root]) * len(root) ** 0.5
    X = Table(rows[:, :d], "X", totals.columns, rounding=max(float(np.finfo(totals.dtype).eps), _OWN_ROUNDING))
    Y = None if totals.y_shape is None else rows[:, d:].reshape(-1, *totals.y_shape)
    return X, Y, np.full(len(rows), totals.weight / len(rows))


def _of_rows(rows: np.ndarray, weights: np.ndarray, full: bool) -> Totals:
    share = weights / weights.sum()
    mean = share @ rows
    rows -= mean
    rows *= np.sqrt(share)[:, None] if np.ptp(share) else share[0] ** 0.5
    return Totals(float(weights.sum()), mean, _compressed(rows, full) if len(rows) > 4 * len(mean) * full else rows)


def _pooled(a: Totals, b: Totals) -> Totals:
    weight, gap = a.weight + b.weight, b.mean - a.mean
    first, second = (a.weight / weight) ** 0.5, (b.weight / weight) ** 0.5
    root = np.concatenate([first * a.root, second * b.root, first * second * gap[None]])
    return Totals(weight, a.mean + second**2 * gap, root)


def _compressed(rows: np.ndarray, full: bool = True) -> np.ndarray:
    """At most d rows with the same Gram matrix: its Cholesky factor if that is accurate, or else the R of QR."""
    if not full:
        return np.sqrt(np.einsum("nd,nd->d", rows, rows))[None]
    if len(rows) <= rows.shape[1]:
        return rows
    with np.errstate(all="ignore"):
        gram = rows.T @ rows
        length = np.sqrt(np.diagonal(gram))
        correlation = gram / np.outer(*[np.where(length > 0, length, 1)] * 2) + np.diag(length == 0)
    try:
        root = np.linalg.cholesky(correlation).T
        if np.diagonal(root).min() > 1e-3 and not rows[:, length < 1e-150].any():
            return root * length
    except np.linalg.LinAlgError:
        pass
    return np.asarray(np.linalg.qr(rows, mode="r"))
