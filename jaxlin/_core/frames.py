"""Tables of pandas, polars and Arrow, read through narwhals."""

import re
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data

if TYPE_CHECKING:
    import narwhals as nw

#: The names of a table's columns.
Columns = tuple[str, ...]

_PANDAS_INDEX = r"__index_level_\d+__"  # Arrow keeps pandas' unnamed index as such a column.
_TEXT_REMEDY = "Turn text and categories into indicator columns with jaxlin.one_hot, or drop the column."


def is_frame(data: Data) -> bool:
    """Whether `data` is a table with columns, eager or lazy."""
    # formulaic's matrices are proxies, which only `__class__` sees through.
    return hasattr(data.__class__, "columns") or hasattr(data.__class__, "schema")


def to_narwhals(table: Data) -> "nw.DataFrame":
    """The table, collected if it is lazy."""
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else nw.from_arrow(table, backend="pyarrow")


def collected(table: Data) -> Data:
    """The table as one that can be read repeatedly. pandas' already is, and may have names that narwhals refuses."""
    if _is_pandas(table):
        return table
    frame = to_narwhals(table)
    return frame.drop([name for name in frame.columns if re.fullmatch(_PANDAS_INDEX, name)])


def names(table: Data) -> Columns | None:
    """The names of a `collected` table's columns, or None if they are only pandas' positions."""
    labels = table.columns.tolist() if _is_pandas(table) else table.columns
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def select(table: Data, positions: list[int]) -> Data:
    """Some columns of a `collected` table."""
    return table.iloc[:, positions] if _is_pandas(table) else table[:, positions]


def column(table: Data, position: int) -> "nw.Series":
    """One column of a `collected` table."""
    return (
        to_narwhals(table.iloc[:, position].to_frame("column"))["column"] if _is_pandas(table) else table[:, position]
    )


def row_index(data: Data) -> Data | None:
    """The index of a pandas table or column."""
    return data.index if _is_pandas(data) else None


def to_matrix(table: Data, name: str) -> np.ndarray:
    """The values (n, d) of a `collected` table, with NaN in the gaps. They are float32 only if the table's are."""
    if _is_pandas(table):
        # Reading its blocks whole is a hundred times quicker than narwhals' columns, on a wide table.
        kinds = set(table.dtypes.values)
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            return table.to_numpy(dtype=_common_float(kinds))
    labels = names(table) or range(table.shape[1])
    frame = to_narwhals(table.set_axis(range(len(labels)), axis=1)) if _is_pandas(table) else table
    columns = [to_numbers(column, f"{name} column {label!r}") for column, label in zip(frame.iter_columns(), labels)]
    matrix = np.empty(frame.shape, _common_float({column.dtype for column in columns}), order="F")
    for place, column in enumerate(columns):
        matrix[:, place] = column
    return matrix


def to_numbers(column: "nw.Series", where: str) -> np.ndarray:
    """A column of numbers or booleans, with NaN in the gaps."""
    import narwhals as nw

    kind = column.dtype
    if kind.is_temporal():
        raise InputError(f"{where} has type {kind}, not numbers. Convert dates to elapsed time, or drop the column.")
    if kind in (nw.Categorical, nw.Enum):
        raise InputError(f"{where} holds categories, not numbers. {_TEXT_REMEDY}")
    if kind.is_nested():
        raise InputError(f"{where} has type {kind}, not one number in each row. Give each part a column of its own.")
    values = (column.cast(nw.Float64) if kind in (nw.Int128, nw.UInt128) else column).to_numpy()
    return values if values.dtype.kind in "biuf" else from_objects(values.astype(object), where, _TEXT_REMEDY)


def from_objects(values: np.ndarray, where: str, remedy: str = _TEXT_REMEDY) -> np.ndarray:
    """Python objects that are all numbers or gaps, as float64."""
    kinds = set(map(type, values.flat))
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "MaskedConstant") and values.ndim}
    if foreign := {kind for kind in kinds - gaps if not issubclass(kind, Real | Decimal | np.bool_)}:
        place, value = next((place, value) for place, value in np.ndenumerate(values) if type(value) in foreign)
        column, row = f" column {place[1]}" if len(place) == 2 else "", f" in row {place[0]}" if place else ""
        raise InputError(f"{where}{column} must hold numbers, but holds {value!r}{row}. {remedy}".strip())
    if gaps:
        values = np.array([np.nan if type(value) in gaps else value for value in values.flat]).reshape(values.shape)
    return values.astype(FLOAT64)


def _is_pandas(data: Data) -> bool:
    return hasattr(data.__class__, "iloc")


def _common_float(kinds: set[np.dtype]) -> np.dtype:
    numbers = [kind for kind in kinds if kind.kind != "b"]
    return FLOAT32 if numbers and all(kind.kind == "f" and kind.itemsize <= 4 for kind in numbers) else FLOAT64
