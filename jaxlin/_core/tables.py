"""The one conversion from what users hold to floating-point arrays, and what can be wrong with their values."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays, frames, names, sparse
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.types import Array, Data

_FEWEST_LEVELS = 64  # float32 flattens a column whose range spans fewer of its steps than this.
_SINGLE = np.finfo(FLOAT32)


@dataclasses.dataclass(slots=True)
class Table:
    """An argument as floating-point values, with what a message needs in order to point into it."""

    values: Array  #: in the precision that the user holds them in, and not copied if they are floats already
    name: str  #: of the argument
    columns: Columns | None = None
    index: Data | None = None  #: pandas' index of the rows
    learned: bool = False  #: whether a fit learns from it, so that the variation of every column counts
    rounding: float = 0.0  #: the relative error of values that were computed from coarser ones

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, sparse.Sparse)

    @property
    def resolution(self) -> np.ndarray:
        """The relative rounding error of the values as the user holds them, which is at most float32's."""
        own = np.finfo(FLOAT64 if self.values.dtype.itemsize > 4 else FLOAT32).eps
        return np.asarray(max(own, self.rounding), FLOAT64)

    def where(self, column: int) -> str:
        """How a message refers to a column."""
        if len(self.shape) < 2:
            return self.name
        return f"{self.name} column {column if self.columns is None else repr(self.columns[column])}"


def read(data: Data, name: str, wanted: Columns | None = None) -> Table:
    """`data` as a `Table`. If it has named columns and some are `wanted`, those are taken, in that order."""
    if isinstance(data, Table):  # One public function, or one step of a pipeline, hands it to the next.
        if data.columns is None or wanted in (None, data.columns):
            return Table(data.values, name, data.columns, data.index, rounding=data.rounding)
        assert wanted is not None
        return Table(data.values[:, np.array(names.positions(wanted, data.columns, name))], name, wanted, data.index)
    if type(data).__name__ == "DesignMatrix" and hasattr(data, "design_info"):  # patsy's array has named columns.
        return read(Table(to_float(data, name), name, tuple(data.design_info.column_names)), name, wanted)
    if isinstance(data, np.ndarray | jax.Array) or not frames.is_frame(data):
        return Table(to_float(data, name), name, index=frames.row_index(data))
    frame = frames.collected(data)
    columns = frames.names(frame)
    if columns is None and wanted is not None:  # pandas' positions are names too, if the fit had such numbers.
        numbers = tuple(map(str, range(frame.shape[1])))
        columns = numbers if set(wanted) <= set(numbers) else None
    if columns is not None and wanted not in (None, columns):
        frame, columns = frames.select(frame, names.positions(wanted, columns, name)), wanted
    return Table(frames.to_matrix(frame, name), name, columns, frames.row_index(data))


def repeatable(data: Data) -> Data:
    """`data`, collected if it is a lazy table or a stream of batches, which could be read only once."""
    return frames.collected(data) if frames.is_frame(data) and not isinstance(data, Table) else data


def to_float(data: Data, name: str) -> Array:
    """`data` as floats, with NaN in the gaps. Floats keep their width, and whole numbers stay exact on the host."""
    array = data if type(data) is np.ndarray and data.dtype.kind == "f" else to_numeric(data, name)
    if not isinstance(array, np.ndarray) and arrays.is_host_data(array):
        array = np.asarray(array)
    if array.dtype in (FLOAT32, FLOAT64):
        return array
    if arrays.is_float(array):
        return array.astype(FLOAT32 if array.dtype.itemsize <= 4 else FLOAT64)
    exact = isinstance(array, np.ndarray) and array.dtype.itemsize > 2
    return array.astype(FLOAT64 if exact else arrays.default_float())


def to_numeric(data: Data, name: str) -> Array:
    """`data` as a real or boolean array of its own type, or an error that says why it is not one."""
    if isinstance(data, jax.Array) or type(data) is np.ndarray:
        array = data
    elif sparse.is_sparse(data):
        raise InputError(
            f"{name} is sparse, but this call would make every entry count. Pass {name}.toarray(), or reduce it first "
            "with pca or pls. Those and the classifiers take sparse X, and centre it implicitly."
        )
    elif frames.is_frame(data):
        array = frames.to_matrix(frames.collected(data), name)
    elif isinstance(data, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(data), np.nan, to_numeric(data.data, name))
    else:
        array = _from_sequence(data, name)
    if array.dtype.kind in "OUST":
        objects = np.asarray(array if array.dtype.kind == "O" else data, object)  # NumPy made every entry text.
        if objects.ndim == 2:
            return frames.from_objects(objects, name)
        return frames.from_objects(objects, name, "Encode text labels with jaxlin.labels.encode." * objects.ndim)
    if array.dtype.kind not in "biu" and not arrays.is_float(array):
        raise InputError(f"{name} must hold real numbers or booleans, but has type {array.dtype}.")
    return array


def require_same_order(first: Data | None, second: Data | None, arguments: str) -> None:
    """Refuse two pandas indexes that hold the same labels in different orders."""
    if first is None or second is None or len(first) != len(second) or first.equals(second):
        return
    if first.isin(second).all() and second.isin(first).all():
        raise InputError(
            f"{arguments} have the same pandas index in different orders, but rows are paired by position. "
            "Align them with .loc[X.index], or pass .to_numpy() if the positions are right."
        )


def require_finite(table: Table, weights: Array = None) -> None:
    """Name the first NaN or infinity in a row that has weight."""
    values = table.values.entries if table.is_sparse else table.values
    if not arrays.is_readable(values) or values.ndim not in (1, 2) or np.isfinite(np.asarray(values)).all():
        return
    if weights is not None and not arrays.is_readable(weights):
        return
    if table.is_sparse:
        entries = table.values.to_scipy().tocoo()
        (rows, columns), bad = entries.coords, ~np.isfinite(entries.data)
        rows, columns, found = rows[bad], columns[bad], entries.data[bad]
    else:
        matrix = np.asarray(values).reshape(len(values), -1)
        rows, columns = np.nonzero(~np.isfinite(matrix))
        found = matrix[rows, columns]
    counted = np.asarray(weights)[rows] != 0 if np.shape(weights) == table.shape[:1] else np.ones(len(rows), bool)
    if not counted.any():
        return
    row, where, value = rows[counted][0], table.where(columns[counted][0]), found[counted][0]
    if np.isinf(value):
        raise InputError(f"{where} is infinite in row {row}. Drop that row, or replace the value.")
    remedy = "or fill the gaps with jaxlin.impute" if table.name == "X" else "or fill the value in"
    raise InputError(f"{where} has a missing value (NaN) in row {row}. Drop that row, {remedy}.")


def flattened_column(values: Array, weights: Array = None) -> int | None:
    """A column of host data whose variation float32 would round away, if there is one. Only rows with weight count."""
    if isinstance(values, sparse.Sparse) and isinstance(values.entries, np.ndarray):
        # A column with a zero in it spans its whole size.
        full = np.flatnonzero(
            values.column_sizes >= (np.count_nonzero(weights) if isinstance(weights, np.ndarray) else len(values))
        )
        place = flattened_column(values.to_scipy()[:, full].toarray(), weights) if len(full) else None
        return None if place is None else int(full[place])
    if not isinstance(values, np.ndarray) or values.dtype != FLOAT64 or values.ndim not in (1, 2) or not values.size:
        return None
    table = values.reshape(len(values), -1)
    masked = isinstance(weights, np.ndarray) and weights.shape == table.shape[:1] and weights.strides != (0,)
    rows = np.flatnonzero(weights) if masked and weights.any() else None
    # A few rows clear nearly every column, so only the suspects are read in full.
    sample = table[:: max(1, len(table) // 8)] if rows is None else table[rows[:: max(1, len(rows) // 8)]]
    suspects = _is_narrow(sample)
    if not suspects.any():
        return None
    suspects &= (sample.astype(FLOAT32) != sample).any(0) | (np.abs(sample[0]) > 1 / _SINGLE.eps)
    for place in np.flatnonzero(suspects).tolist():
        column = table[:, place] if rows is None else table[rows, place]
        column = column[~np.isnan(column)]
        varies = np.ptp(column) > _FEWEST_LEVELS * np.finfo(FLOAT64).eps * np.abs(column).max()
        if varies and _is_narrow(column):
            return place
    return None


def require_unflattened(table: Table, weights: Array = None) -> None:
    """Refuse, in a traced float32 call, a table with a `flattened_column`."""
    if (column := flattened_column(table.values, weights)) is not None:
        raise InputError(
            f"{table.where(column)} varies by less than float32 can hold, and a traced call cannot change precision. "
            'Call it outside jit and grad, shift the column, or turn on x64: jax.config.update("jax_enable_x64", True).'
        )


def overflows(table: Table) -> bool:
    """Whether finite values on the host lie near or beyond the end of float32's range."""
    values = table.values.entries if table.is_sparse else table.values
    return isinstance(values, np.ndarray) and bool(np.abs(values).max(where=np.isfinite(values), initial=0) > 1e30)


def _is_narrow(table: np.ndarray) -> np.ndarray:
    """Whether each column's range covers only a few float32 values."""
    low, high = np.fmin.reduce(table), np.fmax.reduce(table)
    return high - low < np.abs(high) * (_FEWEST_LEVELS * float(_SINGLE.eps)) + _FEWEST_LEVELS * float(_SINGLE.tiny)


def _from_sequence(data: Data, name: str) -> Array:
    if isinstance(data, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, data))):
        data = [to_numeric(row, name) for row in data]  # NumPy would drop the masks.
    try:
        return np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is ragged: its rows must all have the same length.") from error
