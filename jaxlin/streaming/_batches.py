"""Reading any source as blocks of one shape, so that nothing recompiles."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxlin import _inputs
from jaxlin._convert import describe_nonfinite, refuse_flattened, to_float, to_numeric
from jaxlin._errors import InputError
from jaxlin._types import Converted, Data

_SLICE_ELEMENTS = 1 << 22
_FEWEST_ROWS = 256


class Batches:
    """Iterating gives blocks (X, y or None, weights), padded with rows of zero weight. Each is one pass."""

    def __init__(self, source: Any, supervised: bool, weighted: bool, progress: bool) -> None:
        self.source, self.progress = source, _inputs.flag(progress, "progress")
        self.names = ["X"] + ["y"] * supervised + ["weights"] * _inputs.flag(weighted, "weighted")
        self.passes = self.n_rows = self.length = 0
        self.dtype: Any = None
        self.width: int | None = None
        self.trailing: tuple[int, ...] | None = None
        self.columns: list[Any] | None = None
        self.ranges: dict[str, np.ndarray] = {}  #: of the columns that float32 narrows

    def __iter__(self) -> Iterator[tuple[Converted, Converted | None, Converted]]:
        self.passes += 1
        seen, title = 0, f"pass {self.passes}"
        style: Any = {"unit": "row", "unit_scale": True, "delay": 2, "leave": False, "disable": not self.progress}
        with tqdm(desc=title, total=self.n_rows or None, **style) as bar:
            for number, batch in enumerate(self._raw()):
                try:
                    X, y, weights = self._convert(self._parts(batch))
                except InputError as error:
                    raise InputError(f"In batch {number}: {error}") from None
                for start in range(0, len(X), self.length or 1):
                    yield self._block(X, start), self._block(y, start), self._block(weights, start)
                seen += len(X)
                bar.update(len(X))
        if self.passes > 1 and seen != self.n_rows:
            raise InputError(f"The source gave {self.n_rows} rows, then {seen}. It must give the same each time.")
        if not seen:
            raise InputError("The source is empty, or is an iterator that has been spent.")
        for name, extremes in self.ranges.items():  # One batch of sorted times may be narrow: only the whole counts.
            refuse_flattened(extremes, SimpleNamespace(columns=self.columns if name == "X" else None), name)
        self.n_rows = seen

    def _raw(self) -> Iterator[Any]:
        source = self.source() if callable(self.source) else self.source
        arrays: Any = source if isinstance(source, tuple) else (source,)
        shapes: Any = [getattr(array, "shape", ()) for array in arrays]
        several_tables = self.names == ["X"] and len(shapes) > 1 and len(shapes[1]) == 2
        if not shapes or len(shapes[0]) != 2 or several_tables:
            if not hasattr(source, "__iter__"):
                raise InputError("The source must be an array, an iterable of batches, or a function that returns one.")
            return iter(source)
        if len({len(array) for array in arrays}) > 1:
            raise InputError(f"The source's arrays must have the same rows, but have shapes {shapes}.")
        step = max(_FEWEST_ROWS, _SLICE_ELEMENTS // max(shapes[0][1], 1))
        return (tuple(array[start : start + step] for array in arrays) for start in range(0, len(arrays[0]), step))

    def _parts(self, batch: Data) -> dict[str, Data]:
        packed = isinstance(batch, tuple) or (isinstance(batch, list) and batch and np.ndim(batch[0]) == 2)
        parts = list(batch) if packed else [batch]
        if len(parts) != len(self.names):
            hint = " If the last holds the rows' weights, pass weighted=True." * (len(parts) == len(self.names) + 1)
            raise InputError(f"a batch must be ({', '.join(self.names)}), but this has {len(parts)} parts.{hint}")
        return dict(zip(self.names, parts))

    def _convert(self, parts: dict[str, Data]) -> tuple[Converted, Converted | None, Converted]:
        table = to_numeric(parts["X"], "X")
        columns = list(parts["X"].columns) if hasattr(parts["X"], "columns") else self.columns
        if table.ndim != 2 or not table.shape[1] or self.width not in (None, table.shape[1]):
            raise InputError(f"X has shape {table.shape}, but must have shape (rows, {self.width or 'columns'}).")
        if self.columns not in (None, columns):
            raise InputError(f"X has the columns {columns}, but earlier batches had {self.columns}.")
        X, y = to_float(table, "X", self.dtype), None
        if not len(X):
            return X, None, None
        self.dtype, self.width, self.columns = X.dtype, X.shape[1], columns
        self.length = self.length or max(len(X), _FEWEST_ROWS)
        weights = _inputs.vector(parts.get("weights", np.ones(len(X), X.dtype)), "weights", len(X), X.dtype)
        if not np.all((weights >= 0) & (weights < np.inf)):
            raise InputError("the weights must be finite and not negative.")
        self._survey("X", parts["X"], X, weights)
        if "y" in parts:
            y = _inputs.targets(parts["y"], "y", len(X), X.dtype, trailing=self.trailing)
            self.trailing = y.shape[1:]
            self._survey("y", parts["y"], y, weights)
        return X, y, weights

    def _survey(self, name: str, original: Data, values: Converted, weights: Converted) -> None:
        """In the first pass, refuse what is not finite, and note the range of what float32 narrows."""
        if self.passes > 1:
            return
        if not np.isfinite(values).all() and (where := describe_nonfinite(original, name, weights)):
            raise InputError(where)
        exact = to_numeric(original, name)
        if exact.dtype != values.dtype == np.float32:
            ends = np.asarray(exact).reshape(values.shape)
            ends = np.stack([np.fmin.reduce(ends), np.fmax.reduce(ends)])
            self.ranges[name] = np.sort(np.concatenate([self.ranges.get(name, ends), ends]), axis=0)[[0, -1]]

    def _block(self, array: Converted | None, start: int) -> Converted:
        if array is None or len(array) == self.length:
            return array
        block = np.asarray(array)[start : start + self.length]
        return np.pad(block, [(0, self.length - len(block))] + [(0, 0)] * (block.ndim - 1))
