"""Reading any source as checked batches on the host, with their columns in the order of the first."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxlin._core import arguments, arrays, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.progress import track
from jaxlin._core.tables import Table
from jaxlin._core.types import Data

#: An array or a tuple of them, an iterable of batches, or a function that returns one.
Source: TypeAlias = Data | Iterable[Data] | Callable[[], Iterable[Data]]

_SLICE = 1 << 22  # The elements in a batch that is cut from an array.


class Batch(NamedTuple):
    """Some rows, in the user's precision."""

    X: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray


class Reader:
    """Each iteration is one pass over the source. Only the first checks the values."""

    def __init__(self, source: Source, supervised: bool, weighted: bool, progress: bool | None) -> None:
        self.source, self.progress = source, progress
        self.parts = ["X"] + ["y"] * supervised + ["weights"] * arguments.flag(weighted, "weighted")
        self.check_targets: Callable[[Table, np.ndarray], None] = tables.require_finite
        self.passes = self.n_rows = 0
        self.width: int | None = None
        self.y_shape: tuple[int, ...] | None = None
        self.columns: Columns | None = None
        self.y_columns: Columns | None = None

    def __iter__(self) -> Iterator[Batch]:
        self.passes += 1
        seen = 0
        for number, raw in enumerate(track(self._raw(), self.progress, unit="batch", title=f"pass {self.passes}")):
            try:
                batch = self._convert(self._unpack(raw))
            except InputError as error:
                raise InputError(f"In batch {number}: {error}") from None
            if batch is not None:
                seen += len(batch.X)
                yield batch
        if self.passes > 1 and seen != self.n_rows:
            raise InputError(f"The source gave {self.n_rows} rows, then {seen}. It must give the same each time.")
        if not seen:
            raise InputError("The source is empty, or is an iterator that has been spent.")
        self.n_rows = seen

    def _raw(self) -> Iterable[Data]:
        source: Data = self.source() if callable(self.source) else self.source
        parts = source if isinstance(source, tuple) else (source,)
        parts = tuple(frames.collected(p) if frames.is_frame(p) and not hasattr(type(p), "shape") else p for p in parts)
        shapes: list[tuple[int, ...]] = [getattr(part, "shape", ()) for part in parts]
        several_tables = self.parts == ["X"] and len(shapes) > 1 and len(shapes[1]) == 2
        if not shapes or len(shapes[0]) != 2 or several_tables:
            if not hasattr(source, "__iter__"):
                raise InputError("The source must be an array, an iterable of batches, or a function that returns one.")
            return source
        if len({shape[0] if shape else len(part) for part, shape in zip(parts, shapes)}) > 1:
            raise InputError(f"The source's arrays must have the same rows, but have shapes {shapes}.")
        for name, part in zip(self.parts[1:], parts[1:]):
            tables.require_same_order(frames.row_index(parts[0]), frames.row_index(part), f"X and {name}")
        step = max(256, _SLICE // max(shapes[0][1], 1))
        return (tuple(part[start : start + step] for part in parts) for start in range(0, shapes[0][0], step))

    def _unpack(self, batch: Data) -> dict[str, Data]:
        packed = isinstance(batch, tuple) or (isinstance(batch, list) and batch and np.ndim(batch[0]) == 2)
        parts = list(batch) if packed else [batch]
        if len(parts) != len(self.parts):
            hint = " If the last holds the rows' weights, pass weighted=True." * (len(parts) == len(self.parts) + 1)
            raise InputError(f"a batch must be ({', '.join(self.parts)}), but this has {len(parts)} parts.{hint}")
        return dict(zip(self.parts, parts))

    def _convert(self, parts: dict[str, Data]) -> Batch | None:
        X, y = _on_host(tables.read(parts["X"], "X", self.columns)), None
        if len(X.shape) != 2 or not X.shape[1] or self.width not in (None, X.shape[1]):
            raise InputError(f"X has shape {X.shape}, but must have shape (rows, {self.width or 'columns'}).")
        if not X.shape[0]:
            return None
        self.width, self.columns = X.shape[1], self.columns or X.columns
        weights = arguments.weights(None, X)
        if "weights" in parts:
            weights = _on_host(arguments.vector(parts["weights"], "weights", X)).values
            if not arguments.NOT_NEGATIVE.holds(weights):
                raise InputError("the weights must be finite and not negative.")
        if "y" in parts:
            y = _on_host(arguments.targets(tables.read(parts["y"], "y", self.y_columns), "y", X, self.y_shape))
            self.y_shape, self.y_columns = y.shape[1:], self.y_columns or y.columns
        if self.passes == 1:
            tables.require_finite(X, weights)
            if y is not None:
                self.check_targets(y, weights)
        return Batch(X.values, None if y is None else y.values, weights)


def _on_host(table: Table) -> Table:
    if arrays.is_traced(table.values):
        raise InputError(f"{table.name} is traced, but a source is read on the host. Call this outside jit and vmap.")
    table.values = arrays.to_host(table.values)
    return table
