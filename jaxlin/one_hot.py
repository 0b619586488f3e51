"""Indicator coding: a text, categorical or boolean column becomes a column of 0 and 1 for each level but one.

The level without a column is the reference. Numbers pass through. Params are a dict without arrays, which remembers
the columns and their levels. Tables are read on the host, so a table with text cannot be an argument of `jit`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, categories, frames, names, sparse, tables
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.names import Named
from jaxlin._core.status import Info, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Params

TRAITS = Traits(keeps_columns=True, takes_gaps=True, reads_text=True)
AXES: dict[str, str] = {}

#: A column's levels, as text, with the reference first. None is the level of the gaps, where they have one.
Levels = tuple[str | None, ...]

_NUMBER = re.compile(r"[-+−(]?[$€£]?\s?[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£]?\)?")
_PLAIN_NUMBER = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?")
_FEWEST_IDS = 10


class _Column(NamedTuple):
    """A column of labels, as its distinct values and each row's place among them, which is -1 in a gap."""

    codes: np.ndarray
    values: list
    declared: bool  #: whether its type says that it holds categories
    ordered: bool  #: whether the values are in an order of the user's

    @property
    def texts(self) -> list[str | None]:
        return [_text(value) for value in self.values]


def fit(
    X: Data,
    *,
    reference: Mapping[str, object] | None = None,
    categorical: Collection[str] | None = None,
    gaps: str = "keep",
    sample_weight: Data | None = None,
) -> tuple[Params, Info]:
    """Find the levels of each column that does not hold numbers.

    Text that is mostly numbers, or nearly all different, is refused: it is a dirty column of numbers, or an id.
    So are two levels that may be one, such as "male" and "Male".

    Parameters
    ----------
    X : a table of pandas, polars or Arrow, or an array, of shape (n, d)
    reference : dict, optional
        The reference level by column. The default is a Categorical's first level, or else the first in sorted order.
    categorical : list of column names
        Columns to code whatever they hold, such as numbered sites or postal codes.
    gaps : "keep" or "level"
        Whether a missing label gives NaN in the column's indicators, for `impute` to fill, or is a level of its own.
    sample_weight : shape (n,), optional
        Rows of weight 0 bring no levels.

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> import pandas as pd
    >>> from jaxlin import one_hot
    >>> X = pd.DataFrame({"age": [50, 60, 70], "clinic": ["north", "east", "south"]})
    >>> params, _ = one_hot.fit(X, reference={"clinic": "north"})
    >>> one_hot.columns(params), one_hot.transform(params, X).tolist()
    (('age', 'clinic_east', 'clinic_south'), [[50.0, 0.0, 0.0], [60.0, 1.0, 0.0], [70.0, 0.0, 1.0]])
    """
    arguments.choice(gaps, "gaps", ("keep", "level"))
    if not isinstance(reference, Mapping | None):
        raise InputError(f'reference must be a dict such as {{"clinic": "north"}}, but is {reference!r}.')
    references = {str(label): _text(level) for label, level in (reference or {}).items()}
    forced = set(
        map(str, [categorical] if isinstance(categorical, str) else () if categorical is None else categorical)
    )
    table = _table(X, None)
    labels = _labels(table)
    names.positions(tuple(sorted({*references, *forced})), labels, "X")
    counted = _counted(table, sample_weight)
    if not (counted.size and labels):
        raise InputError(f"X is empty: it has shape {table.shape}.")
    levels: list[Levels | None] = []
    for label, column in zip(labels, _read(table, [label in forced for label in labels])):
        where = f"X column {label!r}"
        if isinstance(column, _Column):
            if not column.declared and label not in forced:
                _require_categories(column, counted, label)
            levels.append(_levels(column, counted, references.get(label), gaps == "level", where))
        elif label in references:
            raise InputError(f"{where} holds numbers, so it has no reference. To code it, list it in categorical.")
        else:
            levels.append(None)
    params = Named({}, frames.names(table) if frames.is_frame(table) else None, tuple(levels))
    coded = columns(params) or ()
    if len(set(coded)) < len(coded):
        raise InputError(f"Two columns would be called {max(coded, key=coded.count)!r}. Rename one.")
    info = Info(np.True_, np.int32(Status.OK), np.int32(0), np.float32(0))  # type: ignore[arg-type]
    return params, arrays.to_device(info)


def transform(params: Params, X: Data, *, unseen: str = "refuse", sample_weight: Data | None = None) -> jax.Array:
    """X (n, d) as numbers, with each coded column replaced by its indicators where it stood.

    No value is rounded: with x64 off, a table with float64 columns gives a NumPy array.

    Parameters
    ----------
    params : dict
    X : shape (n, d)
    unseen : "refuse", "reference" or "gap"
        What a level that `fit` did not see gives: an error, zeros, or what a missing label gives.
    sample_weight : shape (n,), optional
        In a row of weight 0, an unseen level is a gap rather than an error.
    """
    arguments.choice(unseen, "unseen", ("refuse", "reference", "gap"))
    levels = _fitted(params)
    table = _table(X, names.columns_of(params))
    if table.shape[1] != len(levels):
        raise InputError(f"X has {table.shape[1]} columns, but the params expect {len(levels)}.")
    if all(each is None for each in levels):
        values = tables.to_float(table, "X")
        return arrays.to_device(values.copy() if isinstance(values, np.ndarray) else values)
    counted = _counted(table, sample_weight)
    blocks = []
    for label, known, column in zip(_labels(table), levels, _read(table, [each is not None for each in levels])):
        where = f"X column {label!r}"
        if known is not None:
            blocks.append(_indicators(column, known, unseen, counted, where))
        elif isinstance(column, _Column):
            cells = np.array([*column.values, None], object)[column.codes]
            blocks.append(frames.from_objects(cells, where, "It held numbers in the fit.")[:, None])
        else:
            blocks.append(column[:, None])
    single = all(block.dtype.itemsize <= 4 and block.dtype.kind == "f" for block in blocks)
    return arrays.to_device(np.concatenate(blocks, axis=1, dtype=np.float32 if single else np.float64))


def columns(params: Params) -> Columns | None:
    """The names of the columns that `transform` gives, such as "clinic_south", if those of X had names."""
    levels, labels = _fitted(params), names.columns_of(params)
    return labels and tuple(
        name
        for label, known in zip(labels, levels)
        for name in ([label] if known is None else [f"{label}_{level or 'missing'}" for level in known[1:]])
    )


def _levels(column: _Column, counted: np.ndarray, reference: str | None, gap_level: bool, where: str) -> Levels:
    texts, occurring = (
        [*column.texts, None],
        np.flatnonzero(np.bincount(column.codes[counted] % (len(column.values) + 1))),
    )
    places = [place for place in occurring.tolist() if texts[place] is not None]
    if not places:
        raise InputError(f"{where} has no value in any row. Drop the column.")
    if not column.ordered:
        numeric = all(isinstance(column.values[place], Real) for place in places)
        places.sort(key=lambda place: column.values[place] if numeric else str(texts[place]))
    found = list(dict.fromkeys(texts[place] for place in places))
    if all(isinstance(value, bool | np.bool_) for value in column.values) and not column.ordered:
        found = ["False", "True"]
    if reference is not None:
        if reference not in found:
            raise InputError(f"{where} has no level {reference!r} to be the reference. It has {_listed(found)}.")
        found.sort(key=lambda level: level != reference)
    return (*found, None) if gap_level and len(places) < len(occurring) else tuple(found)


def _indicators(column: _Column, levels: Levels, unseen: str, counted: np.ndarray, where: str) -> np.ndarray:
    """Each distinct value gets its row of indicators, and the table's rows look theirs up."""
    places, texts = {level: place for place, level in enumerate(levels)}, [*column.texts, None]
    if places.keys() - {None} == {"False", "True"}:  # A file or a gap may have turned booleans into numbers.
        places |= {"0": places["False"], "1": places["True"]}
    is_new = np.array([text is not None and text not in places for text in texts])
    if unseen == "refuse" and (refused := is_new[column.codes] & counted).any():
        row = int(refused.argmax())
        raise InputError(
            f"{where} holds {texts[column.codes[row]]!r} in row {row}, which the fit did not see. It saw "
            f'{_listed(levels)}. To go on regardless, pass unseen="reference" or unseen="gap".'
        )
    gap = places.get(None, -1)
    found = np.array(
        [places.get(text, 0 if new and unseen == "reference" else gap) for text, new in zip(texts, is_new)]
    )
    rows = (found[:, None] == np.arange(1, len(levels))).astype(np.float32)
    rows[found < 0] = np.nan
    return rows[column.codes]


def _require_categories(column: _Column, counted: np.ndarray, label: str) -> None:
    """Refuse text that is a column of numbers with a dirty cell, or of ids, or that may spell one level twice."""
    texts, remedy = column.texts, f"If it does hold categories, pass categorical=[{label!r}]."
    rows = np.flatnonzero(counted & np.array([text is not None for text in [*texts, None]])[column.codes])
    codes = column.codes[rows]
    is_number = np.array([bool(_NUMBER.fullmatch(text or "")) for text in texts], bool)[codes]
    if 2 * is_number.sum() > len(rows):
        is_plain = np.array([bool(_PLAIN_NUMBER.fullmatch(text or "")) for text in texts], bool)[codes]
        row = rows[(is_plain if is_number.all() else is_number).argmin()]
        cell = f"{texts[column.codes[row]]!r} in row {row}"
        found = f"numbers written as text, such as {cell}" if is_number.all() else f"mostly numbers, but {cell}"
        raise InputError(f"X column {label!r} holds {found}. Convert it to numbers, with NaN in the gaps. {remedy}")
    if len(rows) >= _FEWEST_IDS and np.count_nonzero(np.bincount(codes)) > 0.9 * len(rows):
        raise InputError(
            f"X column {label!r} holds different text in nearly every row, such as {texts[codes[0]]!r} in row "
            f"{rows[0]}, like an id or a date. Drop it or convert it. {remedy}"
        )
    spellings: dict[str, str] = {}
    for text in (str(texts[code]) for code in np.unique(codes)):
        first = spellings.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
        if first != text:
            raise InputError(
                f"X column {label!r} holds both {first!r} and {text!r}. If they are one level, spell them alike. "
                f"If not, pass categorical=[{label!r}]."
            )


def _table(X: Data, wanted: Columns | None) -> Data:
    """A `collected` table with the `wanted` columns, or an array (n, d)."""
    if frames.is_frame(X) and not isinstance(X, Table):
        table = frames.collected(X)
        found = frames.names(table)
        return table if found is None or wanted is None else frames.select(table, names.positions(wanted, found, "X"))
    if sparse.is_sparse(X):
        raise InputError("one_hot takes no sparse matrix, which holds numbers already. Leave it out.")
    array = X.values if isinstance(X, Table) else X
    if not isinstance(array, np.ndarray | jax.Array):
        array = np.array(array, object)
    if array.ndim != 2:
        raise InputError(f"X must be a table of shape (rows, columns), but has shape {array.shape}.")
    return array


def _read(table: Data, as_labels: list[bool]) -> Iterator[_Column | Array]:
    """Each column: numbers as an array, unless they are wanted `as_labels`, and anything else as a `_Column`."""
    for place, (label, coded) in enumerate(zip(_labels(table), as_labels)):
        where = f"X column {label!r}"
        if isinstance(table, jax.Array) and not coded:
            yield None if arrays.is_traced(table) else arrays.to_host(table)[:, place]
        elif frames.is_frame(table):
            yield _series(frames.column(table, place), coded, where)
        else:
            cells = np.asanyarray(categories.concrete(table, "X"))[:, place]
            plain = cells.dtype.kind in "fiu" and not coded
            yield tables.to_float(cells, where) if plain else _cells(cells.tolist(), None, False, coded, where)


def _series(series: Data, coded: bool, where: str) -> _Column | np.ndarray:
    if series.dtype.is_temporal() and not coded:
        return frames.to_numbers(series, where)
    if series.dtype.is_numeric() and not coded:
        return tables.to_float(frames.to_numbers(series, where), where)
    native = series.to_native()
    declared = type(series.dtype).__name__ in ("Categorical", "Enum")
    cells = native.to_numpy(object, na_value=None).tolist() if hasattr(native, "iloc") else series.to_list()
    return _cells(cells, categories.declared_order(native), declared, coded, where)


def _cells(cells: list, order: list | None, declared: bool, coded: bool, where: str) -> _Column | np.ndarray:
    try:
        distinct = dict.fromkeys([*(order or ()), *cells])
    except TypeError as error:
        raise InputError(f"{where} holds lists or other containers, not one label in each row.") from error
    values = [value for value in distinct if value is not None and type(value).__name__ != "NAType" and value == value]
    if not (coded or declared or any(isinstance(value, str | bytes | bool | np.bool_) for value in values)):
        return frames.from_objects(np.array(cells, object), where, "To code it, list it in categorical.")
    places = dict.fromkeys(distinct, -1) | {value: place for place, value in enumerate(values)}
    return _Column(np.fromiter(map(places.get, cells), np.intp, len(cells)), values, declared, order is not None)


def _text(value: object) -> str | None:
    """A level as text, so that 2 and 2.0 agree, as they must once a gap has turned a column into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text).strip() or None


def _labels(table: Data) -> Columns:
    return (frames.is_frame(table) and frames.names(table)) or tuple(map(str, range(table.shape[1])))


def _counted(table: Data, sample_weight: Data | None) -> np.ndarray:
    """Which rows (n,) have weight. All of them may, if the weights are traced."""
    if sample_weight is None or arrays.is_traced(sample_weight):
        return np.ones(table.shape[0], bool)
    rows = Table(np.empty((table.shape[0], 0)), "X", index=frames.row_index(table))
    return arrays.to_host(arguments.weights(sample_weight, rows)) != 0


def _fitted(params: Params) -> tuple[Levels | None, ...]:
    if not isinstance(params, Named) or params or not params.notes:
        raise InputError("params must be the dict from one_hot.fit, which remembers the levels.")
    return params.notes


def _listed(levels: Collection[str | None]) -> str:
    shown = [repr(level) for level in levels if level is not None]
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8} more" if len(shown) > 8 else "")
