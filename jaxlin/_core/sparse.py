"""Sparse X as a pytree: compressed rows, with an index of the same entries by column."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays
from jaxlin._core.errors import InputError
from jaxlin._core.types import Array, Data

#: The axes of a `Sparse`, which has E entries.
AXES = {"entries": "E", "column_of": "E", "row_sizes": "n", "column_sizes": "d", "order": "E", "row_of": "E"}

_LONGEST_RUN = 16


class Runs(NamedTuple):
    """The entries of each line (a row or a column), cut into R runs of equal length that are padded with zeros.

    A product is then a few gathers and a short sorted sum, which XLA does ten times faster than one long scatter.
    """

    values: jax.Array  #: (R, length)
    others: jax.Array  #: (R, length) each entry's place along its line
    lines: jax.Array  #: (R,) rising; past the last line for a run that is only padding

    def each(self) -> list[tuple[jax.Array, jax.Array]]:
        """The values (R,) and the `others` at each place along the runs. Sums over this list fuse into one kernel."""
        return [(self.values[:, j], self.others[:, j]) for j in range(self.values.shape[1])]

    def times(self, vectors: jax.Array, n_lines: int) -> jax.Array:
        """Each line's products (k, n_lines) with the `vectors` (k, size of a line)."""
        # XLA would fuse whatever makes the vectors into every gather, and only a `cond` stops it.
        flat = jax.lax.cond(jax.lax.optimization_barrier(True), lambda v: v.T.ravel(), lambda v: -v.ravel(), vectors)
        if len(vectors) == 1:
            return self.totals(sum(v * _take(flat, o) for v, o in self.each()), n_lines)[None]
        across = flat.reshape(-1, len(vectors))
        return self.totals(sum(v[:, None] * _take(across, o) for v, o in self.each()), n_lines).T

    def totals(self, sums: Array, n_lines: int) -> jax.Array:
        """From a value for each run (R, ...) to their total on each line."""
        return jax.ops.segment_sum(sums, self.lines, n_lines, indices_are_sorted=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sparse:
    """A sparse matrix (n, d) without repeated entries. Make one with `jaxlin.sparse`."""

    entries: Array  #: (E,) row after row
    column_of: Array  #: (E,) each entry's column
    row_sizes: Array  #: (n,)
    column_sizes: Array  #: (d,)
    order: Array | None  #: (E,) the entries' places, column after column
    row_of: Array | None  #: (E,) their rows, in that order

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_sizes.shape[0], self.column_sizes.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __abs__(self) -> "Sparse":
        return self.with_entries(abs(self.entries))

    def __matmul__(self, right: Array) -> Array:
        """The product with a dense array (d,) or (d, k)."""
        if isinstance(self.entries, np.ndarray) and isinstance(right, np.ndarray):
            return self.to_scipy() @ right
        product = self.by_row().times(right.reshape(len(right), -1).T, len(self)).T
        return product.reshape(len(self), *right.shape[1:])

    def with_entries(self, entries: Array) -> "Sparse":
        """The same pattern with other values."""
        return dataclasses.replace(self, entries=entries)

    def to_scipy(self) -> Any:
        """The concrete matrix, as SciPy's `csr_array`."""
        from scipy.sparse import csr_array

        starts = np.concatenate([[0], np.cumsum(np.asarray(self.row_sizes))], dtype=np.int32)
        return csr_array((np.asarray(self.entries), np.asarray(self.column_of), starts), self.shape)

    def by_row(self, clean: bool = False) -> Runs:
        """The rows as runs. With `clean`, what is not finite becomes zero."""
        return _runs(self.entries, None, self.column_of, self.row_sizes, clean)

    def by_column(self, clean: bool = False) -> Runs:
        """The columns as runs."""
        return _runs(self.entries, self.order, self.row_of, self.column_sizes, clean)


def is_sparse(data: Data) -> bool:
    """Whether `data` is a sparse matrix of SciPy's, of JAX's or of ours."""
    return isinstance(data, Sparse) or hasattr(data.__class__, "tocsr") or hasattr(data.__class__, "todense")


def sparse(X: Data) -> Sparse:
    """Convert a sparse matrix once, to a pytree that every model takes and that passes through your own `jit`.

    Parameters
    ----------
    X : shape (n, d)
        Any SciPy format, or JAX's BCOO or BCSR. Repeated entries add up.

    Examples
    --------
    >>> import jax, jaxlin, scipy.sparse
    >>> X = jaxlin.sparse(scipy.sparse.eye_array(4))
    >>> params, _ = jax.jit(jaxlin.logistic.fit)(X, jax.numpy.array([0, 0, 1, 1]), l2=1.0)
    >>> print(jaxlin.logistic.predict(params, X))
    [0 0 1 1]
    """
    if not is_sparse(X):
        raise InputError(f"sparse takes a SciPy sparse matrix, or JAX's BCOO or BCSR, but X is a {type(X).__name__}.")
    return convert(X, "X", by_column=True)


def convert(X: Data, name: str, by_column: bool) -> Sparse:
    """A sparse matrix as a `Sparse`. An index `by_column` takes time to make, and only a fit needs it."""
    if isinstance(X, Sparse):
        return X
    if not (hasattr(X, "tocsr") or hasattr(X, "n_batch")):
        raise InputError(f"A sparse {name} must be SciPy's, or JAX's BCOO or BCSR, but is a {type(X).__name__}.")
    if len(X.shape) != 2 or getattr(X, "n_batch", False) or getattr(X, "n_dense", False):
        raise InputError(f"A sparse {name} must have two sparse axes, (rows, columns), but has shape {X.shape}.")
    if X.dtype.kind not in "biu" and not arrays.is_float(X):
        raise InputError(f"{name} must hold real numbers or booleans, but has type {X.dtype}.")
    if arrays.is_traced(X):
        return _from_traced(X)
    rows = _canonical(X)
    if max(rows.nnz, *rows.shape) >= 2**31 - 2**27:
        raise InputError(
            f"{name} has more than two billion entries, rows or columns, which 32-bit indices cannot hold."
        )
    columns, row_sizes = rows.indices.astype(np.int32, copy=False), np.diff(rows.indptr).astype(np.int32, copy=False)
    if not by_column:
        return Sparse(rows.data, columns, row_sizes, np.zeros(rows.shape[1], np.int32), None, None)
    places = type(rows)((np.arange(rows.nnz, dtype=np.int32), rows.indices, rows.indptr), rows.shape).tocsc()
    sizes, row_of = np.diff(places.indptr).astype(np.int32), places.indices.astype(np.int32, copy=False)
    return Sparse(rows.data, columns, row_sizes, sizes, places.data, row_of)


def _canonical(X: Data) -> Any:
    """SciPy's compressed rows of floats, sorted and without repeats. The caller's matrix is left as it is."""
    from scipy.sparse import coo_array

    if not hasattr(X, "tocsr"):
        if hasattr(X, "indptr"):
            starts = np.asarray(X.indptr)
            rows, columns = np.repeat(np.arange(X.shape[0]), np.diff(starts)), np.asarray(X.indices)[: starts[-1]]
        else:
            rows, columns = np.asarray(X.indices).T
        inside = (rows < X.shape[0]) & (columns < X.shape[1])  # JAX pads with entries beyond the edge.
        values = np.asarray(X.data)[: len(inside)][inside]
        X = coo_array((values.astype(_float_type(values.dtype)), (rows[inside], columns[inside])), X.shape)
    found = X.astype(_float_type(X.dtype), copy=False).tocsr()
    if not found.has_canonical_format or len(found.data) != found.nnz:
        found = found.copy()
        found.sum_duplicates()
    return found


def _from_traced(X: Data) -> Sparse:
    matrix = X.to_bcoo() if hasattr(X, "indptr") else X
    matrix = matrix.astype(jax.dtypes.canonicalize_dtype(_float_type(X.dtype))).sum_duplicates(
        X.nse, remove_zeros=False
    )
    rows, columns = matrix.indices.astype(jnp.int32).T
    order = jnp.argsort(columns).astype(jnp.int32)
    sizes = (jnp.zeros(size, jnp.int32).at[at].add(1, mode="drop") for at, size in zip((rows, columns), X.shape))
    return Sparse(matrix.data, columns, *sizes, order, rows[order])  # type: ignore[call-arg]


def _float_type(dtype: np.dtype) -> np.dtype:
    return arrays.FLOAT32 if dtype.kind not in "biu" and dtype.itemsize <= 4 else arrays.FLOAT64


def _runs(values: Array, order: Array | None, others: Array, sizes: Array, clean: bool) -> Runs:
    n_lines, n_entries = len(sizes), len(values)
    length = min(1 << int(math.log2(max(n_entries / n_lines / 3, 1))), _LONGEST_RUN)
    n_runs = max((n_entries + (length - 1) * min(n_lines, n_entries)) // length, 1)
    counts = (sizes + length - 1) // length
    run_ends, ends = jnp.cumsum(counts, dtype=jnp.int32), jnp.cumsum(sizes, dtype=jnp.int32)
    lines = (
        jnp.zeros(n_runs, jnp.int32).at[run_ends].add(1, mode="drop", indices_are_sorted=True).cumsum(dtype=jnp.int32)
    )
    start = _take(ends - sizes - (run_ends - counts) * length, lines) + jnp.arange(n_runs, dtype=jnp.int32) * length
    places = start[:, None] + jnp.arange(length, dtype=jnp.int32)[None]
    real = (places < _take(ends, lines)[:, None]) & (lines < n_lines)[:, None]
    values = _take(values, places if order is None else _take(order, places))
    values = jnp.where(real & jnp.isfinite(values) if clean else real, values, 0)
    return jax.lax.optimization_barrier(Runs(values, _take(others, places), lines))


def _take(array: Array, places: Array) -> jax.Array:
    if not len(array):
        return jnp.zeros(places.shape, array.dtype)
    return jnp.asarray(array).at[places].get(mode="clip", wrap_negative_indices=False)
