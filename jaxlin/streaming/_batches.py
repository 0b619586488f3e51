"""Reading any source as blocks of one shape, so that nothing recompiles."""

from collections.abc import Iterator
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

    def __init__(self, source: Any, supervised: bool, progress: bool) -> None:
        self.source, self.supervised, self.progress = source, supervised, _inputs.flag(progress, "progress")
        self.passes = self.n_rows = self.length = 0
        self.dtype: Any = None
        self.width: int | None = None
        self.trailing: tuple[int, ...] | None = None
        self.columns: list[Any] | None = None

    def __iter__(self) -> Iterator[tuple[Converted, Converted | None, Converted]]:
        self.passes += 1
        seen, extremes = 0, None
        description = f"pass {self.passes}"
        with tqdm(
            desc=description,
            total=self.n_rows or None,
            unit="row",
            unit_scale=True,
            delay=2,
            leave=False,
            disable=not self.progress,
        ) as bar:
            for number, batch in enumerate(self._raw()):
                try:
                    table, X, y, weights = self._convert(batch)
                except InputError as error:
                    raise InputError(f"In batch {number}: {error}") from None
                if self.passes == 1 and table.dtype != X.dtype == np.float32 and len(X):
                    both = np.asarray(table) if extremes is None else np.vstack([extremes, table.min(0), table.max(0)])
                    extremes, named = (
                        np.stack([both.min(0), both.max(0)]),
                        batch[0] if isinstance(batch, tuple) else batch,
                    )
                for start in range(0, len(X), self.length):
                    yield (
                        self._block(X, start),
                        None if y is None else self._block(y, start),
                        self._block(weights, start),
                    )
                seen += len(X)
                bar.update(len(X))
        if self.passes > 1 and seen != self.n_rows:
            raise InputError(
                f"The source gave {self.n_rows} rows at first, but {seen} in {description}. "
                "It must give the same each time."
            )
        if not seen:
            raise InputError("The source is empty, or is an iterator that has been spent.")
        if extremes is not None:  # One batch of sorted times may be narrow, so only their whole range counts.
            refuse_flattened(extremes, named, "X")
        self.n_rows = seen

    def _raw(self) -> Iterator[Any]:
        source = self.source() if callable(self.source) else self.source
        arrays: tuple[Any, ...] = source if isinstance(source, tuple) else (source,)
        shapes: list[Any] = [getattr(array, "shape", ()) for array in arrays]
        if not shapes or len(shapes[0]) != 2 or (not self.supervised and len(shapes) > 1 and len(shapes[1]) == 2):
            if not hasattr(source, "__iter__"):
                raise InputError("The source must be an array, an iterable of batches, or a function that returns one.")
            return iter(source)
        if len({len(array) for array in arrays}) > 1:
            raise InputError(f"The source's arrays must have the same rows, but have shapes {shapes}.")
        step = max(_FEWEST_ROWS, _SLICE_ELEMENTS // max(shapes[0][1], 1))
        return (tuple(array[start : start + step] for array in arrays) for start in range(0, len(arrays[0]), step))

    def _convert(self, batch: Data) -> tuple[Converted, ...]:
        parts = list(batch) if isinstance(batch, tuple) else [batch]
        if len(parts) - self.supervised not in (1, 2):
            raise InputError(
                f"a batch must be {'(X, y) or (X, y, weights)' if self.supervised else 'X or (X, weights)'}."
            )
        table = to_numeric(parts[0], "X")
        columns = list(parts[0].columns) if hasattr(parts[0], "columns") else self.columns
        if table.ndim != 2 or not table.shape[1] or self.width not in (None, table.shape[1]):
            raise InputError(
                f"X has shape {table.shape}, but every batch must have shape (rows, {self.width or 'columns'})."
            )
        if self.columns not in (None, columns):
            raise InputError(f"X has the columns {columns}, but earlier batches had {self.columns}.")
        X = to_float(table, "X", self.dtype)
        if not len(X):
            return table, X, None, None
        self.dtype, self.width, self.columns = X.dtype, X.shape[1], columns
        self.length = self.length or max(len(X), _FEWEST_ROWS)
        weights: Any = _inputs.weights(parts[-1], X) if len(parts) - self.supervised == 2 else np.ones(len(X), X.dtype)
        if not np.all((weights >= 0) & (weights < np.inf)):
            raise InputError("the weights must be finite and not negative.")
        y = _inputs.targets(parts[1], "y", len(X), X.dtype, trailing=self.trailing) if self.supervised else None
        self.trailing = None if y is None else y.shape[1:]
        if self.passes == 1:
            for name, original, values in [("X", parts[0], X), ("y", parts[self.supervised], y)]:
                if (
                    values is not None
                    and not np.isfinite(values).all()
                    and (where := describe_nonfinite(original, name, weights))
                ):
                    raise InputError(where)
        return table, X, y, weights

    def _block(self, array: Converted, start: int) -> Converted:
        if len(array) == self.length:
            return array
        block = np.asarray(array)[start : start + self.length]
        return np.pad(block, [(0, self.length - len(block))] + [(0, 0)] * (block.ndim - 1))
