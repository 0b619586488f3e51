"""Each kind of argument, converted and checked. What is concrete is refused here, before anything compiles."""

from collections.abc import Callable, Collection, Mapping
from numbers import Integral
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxlin._core import arrays, names, tables
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.sparse import convert as to_sparse
from jaxlin._core.sparse import is_sparse
from jaxlin._core.status import Status, explain
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, Optimizer, Params

T = TypeVar("T")


class Range(NamedTuple):
    """The values that a number may take. The test serves compiled code too, where a failure becomes a status."""

    text: str
    test: Callable[[Array], Array]

    def holds(self, *values: Array | None) -> Array:
        """Whether every entry of every array is in range."""
        verdict: Array = np.True_
        for value in values:
            verdict = verdict if value is None else self.test(value).all() & verdict
        return verdict


FINITE = Range("finite", lambda x: abs(x) < np.inf)
NOT_NEGATIVE = Range("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
FRACTION = Range("above 0 and below 1", lambda x: (x > 0) & (x < 1))


def matrix(X: Data, name: str = "X", *, least_columns: int = 1, sparse: bool = False) -> Table:
    """Data of shape (n, d) to learn from. With `sparse`, its values may be a `Sparse`."""
    is_taken = sparse and is_sparse(X)
    table = Table(to_sparse(X, name, by_column=True), name) if is_taken else _two_dimensional(tables.read(X, name))
    if table.shape[0] == 0 or table.shape[1] < least_columns:
        raise InputError(f"{name} is empty: it has shape {table.shape}.")
    table.learned = True
    return table


def rows(X: Data, width: int | None, columns: Columns | None = None, name: str = "X", *, sparse: bool = False) -> Table:
    """Data of shape (n, width) that meets fitted params. A table is matched to their `columns` by name."""
    is_taken = sparse and is_sparse(X)
    table = (
        Table(to_sparse(X, name, by_column=False), name)
        if is_taken
        else _two_dimensional(tables.read(X, name, columns))
    )
    if width not in (None, table.shape[1]):
        raise InputError(f"{name} has {table.shape[1]} columns, but the params expect {width}.")
    table.columns = table.columns or columns
    return table


def targets(values: Data, name: str, beside: Table | None, trailing: tuple[int, ...] | None = None) -> Table:
    """One value, or one row of values, for each row of the table `beside`. `trailing` fixes which: () or (m,)."""
    table, n = tables.read(values, name), None if beside is None else beside.shape[0]
    if trailing in ((), (1,)) and table.shape and table.shape[1:] in {(), (1,)} - {trailing}:
        table.values, table.columns = table.values.reshape(-1, *trailing), None
    shape = table.shape
    if len(shape) not in (1, 2) or n not in (None, shape[0]) or trailing not in (None, shape[1:]):
        length = "n" if n is None else n
        wanted = f"({length},) or ({length}, m)" if trailing is None else str((length, *trailing)).replace("'", "")
        raise InputError(f"{name} must have shape {wanted}, with an entry for each row, but has shape {shape}.")
    if 0 in shape[beside is not None :]:
        raise InputError(f"{name} is empty: it has shape {shape}.")
    if beside is not None:
        tables.require_same_order(beside.index, table.index, f"{beside.name} and {name}")
    return table


def vector(values: Data, name: str, beside: Table | None = None) -> Table:
    """One number for each row. A single column counts as a vector."""
    return targets(values, name, beside, trailing=())


def weights(sample_weight: Data | None, beside: Table, name: str = "sample_weight") -> Array:
    """Frequencies (n,) for the rows of a table. The default is ones that take no memory."""
    if beside.shape[0] == 0:
        raise InputError(f"{beside.name} is empty: it has shape {beside.shape}.")
    if sample_weight is None and jax.export.is_symbolic_dim(beside.shape[0]):
        return jax.numpy.ones(beside.shape[0], arrays.FLOAT32)
    if sample_weight is None:
        return np.ndarray(beside.shape[:1], arrays.FLOAT32, _ONE, strides=(0,))
    values = vector(sample_weight, name, beside).values
    if isinstance(values, np.ndarray) and not (values.min() >= 0 and 0 < values.max() < np.inf):
        bad = np.flatnonzero(~NOT_NEGATIVE.test(values))
        found = f"is {values[bad[0]]} in row {bad[0]}" if len(bad) else "is 0 in every row"
        raise InputError(f"{name} must be finite, not negative, and not all zero, but {found}.")
    return values


_ONE = np.float32(1).tobytes()


def is_label(y: Array, n_classes: int) -> Array:
    """Which entries of y are among the labels 0 to K-1. It serves compiled code too."""
    return (y == y.round()) & (y >= 0) & (y < n_classes)


def require_labels(y: Table, valid: Callable[[Array], Array], weights: Array) -> None:
    """Name the first row with weight that is not `valid`, if the labels are on the host."""
    if isinstance(y.values, np.ndarray) and not (found := valid(y.values)).all() and arrays.is_readable(weights):
        tables.require_finite(y, weights)
        if len(bad := np.flatnonzero(~found & (np.asarray(weights) != 0))):
            raise InputError(f"{y.name} holds {y.values[bad[0]]} in row {bad[0]}. {explain(Status.BAD_LABELS)}")


def class_count(n_classes: int | None, y: Array, weights: Array | None, most: int | None = None) -> int:
    """`n_classes` if given, and otherwise one more than the largest label that has weight."""
    if n_classes is not None:
        return count(n_classes, "n_classes", low=2)
    if isinstance(y, jax.core.Tracer):
        raise InputError("Pass n_classes: it sets a shape, so it cannot be read from labels that are traced.")
    labels = arrays.to_host(y)
    counted = np.isfinite(labels)
    if weights is not None and not isinstance(weights, jax.core.Tracer):
        counted &= arrays.to_host(weights) != 0
    top = np.where(counted, labels, 1).max(initial=1)
    if top >= (most or max(len(y), 2)):
        raise InputError(f"y holds {top:.0f} but has only {len(y)} rows. Number the classes with jaxlin.labels.encode.")
    return int(top) + 1


def number(value: Data, name: str, within: Range | None = None, *, each: int | None = None) -> Array:
    """A traced option: a scalar or, where `each` is given, also that many values."""
    array = np.asarray(float(value)) if type(value) in (int, float) else tables.to_float(value, name)
    if array.shape not in ((), (each,)):
        wanted = "one number" if each is None else f"one number or {each} of them"
        raise InputError(f"{name} must be {wanted}, but has shape {array.shape}. To sweep it, use jax.vmap.")
    if within is not None and isinstance(array, np.ndarray) and not within.holds(array):
        bad = array[~within.test(array)].flat[0]
        raise InputError(f"{name} must be {within.text}, but {'holds' if array.ndim else 'is'} {bad:g}.")
    return array


def per_column(value: Data, name: str, X: Table, within: Range) -> Array:
    """A scalar, or a number for each column of X. A dict or a pandas Series goes by the columns' names."""
    if hasattr(value, "items"):
        labels, numbers = zip(*value.items()) if len(value) else ((), ())
        if X.columns is not None and (labels != tuple(range(len(labels))) or isinstance(value, Mapping)):
            value = [numbers[place] for place in names.positions(X.columns, tuple(map(str, labels)), name)]
        elif isinstance(value, Mapping):
            raise InputError(f"{name} names columns, but those of {X.name} have no names. Pass an array.")
    return number(value, name, within, each=X.shape[1])


def count(value: Data, name: str, *, low: int = 1, high: int | None = None) -> int:
    """A static whole number, such as one that sets a shape."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape, so it cannot be traced. Pass a Python int.")
    if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0:
        value = value.item()
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {bounds}, but is {value!r}.")
    return int(value)


def limit(value: Data, name: str = "max_iter") -> Array:
    """A traced bound on a number of iterations."""
    if isinstance(value, jax.core.Tracer):
        return value.astype(np.int32)
    return np.asarray(count(value, name, high=2**31 - 1), np.int32)


def choice(value: T, name: str, options: Collection[T]) -> T:
    """A static option that is one of a few values."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
    return value


def flag(value: bool, name: str) -> bool:
    """A static True or False."""
    return bool(choice(value, name, (True, False)))


def seed(key: Data) -> Array:
    """The two words (2,) of one random key, typed or raw. `key_of` makes a key of them again."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if shape == () and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else words[-2:]
    if shape == (2,) and dtype == np.uint32:
        return key
    raise InputError(
        "key must be one random key, such as jax.random.key(0). For several, use jax.random.split and jax.vmap."
    )


def key_of(words: Array) -> jax.Array:
    """The key for a `seed`."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def host_generator(key: Data) -> np.random.Generator:
    """A NumPy generator seeded by a concrete key, for results whose shapes depend on the draw."""
    if isinstance(key, jax.core.Tracer):
        raise InputError("key must be concrete here, since the draw sets shapes. Call this outside jit and vmap.")
    with jax.ensure_compile_time_eval():
        return np.random.default_rng(np.asarray(seed(key)))


def optimizer(value: Optimizer) -> Optimizer:
    """An optax optimizer."""
    if not (callable(getattr(value, "init", None)) and callable(getattr(value, "update", None))):
        raise InputError(f"optimizer must be an optax optimizer, such as optax.sgd(0.1), but is {value!r}.")
    return value


def params(values: Params, model: str, axes: Mapping[str, str], name: str = "params") -> dict[str, Array]:
    """A model's params as a plain dict, checked against `axes`, which spells each shape: {"w": "dK", "b": "K"}."""
    if not isinstance(values, Mapping):
        fix = " fit returns (params, info): pass the first." if isinstance(values, tuple) else ""
        raise InputError(f"{name} must be a dict from {model}.fit or {model}.init.{fix}")
    if values.keys() != axes.keys():
        raise InputError(f"{name} has keys {list(values)}, but those of {model} are {list(axes)}.")
    found = {entry: tables.to_float(values[entry], f"{name}[{entry!r}]") for entry in axes}
    sizes: dict[str, int] = {}
    for entry, letters in axes.items():
        shape = found[entry].shape
        if len(shape) != len(letters) or any(sizes.setdefault(a, size) != size for a, size in zip(letters, shape)):
            raise InputError(
                f"{name}[{entry!r}] has shape {shape}, but {model} expects ({', '.join(letters)}). Params belong "
                "to the model that made them, and the stacked params of a sweep need jax.vmap."
            )
    return found


def fitted(
    values: Params, X: Data, model: str, axes: Mapping[str, str], *, sparse: bool = False
) -> tuple[dict[str, Array], Table]:
    """`params`, and the `rows` of X that they are applied to."""
    found = params(values, model, axes)
    width = next(found[entry].shape[letters.index("d")] for entry, letters in axes.items() if "d" in letters)
    return found, rows(X, width, names.columns_of(values), sparse=sparse)


def _two_dimensional(table: Table) -> Table:
    if len(table.shape) != 2:
        name = table.name
        fix = f" Use {name}[:, None] for one column, or {name}[None] for one row." if len(table.shape) == 1 else ""
        raise InputError(f"{name} must have shape (rows, columns), but has shape {table.shape}.{fix}")
    return table
