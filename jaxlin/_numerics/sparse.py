"""Sparse rows as a `Design`. Centring and scaling stay implicit, so all work grows with the stored entries."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._core.sparse import Runs, Sparse
from jaxlin._core.tuning import Tuning
from jaxlin._core.types import PyTree
from jaxlin._numerics import batching, loop
from jaxlin._numerics.design import Dense, Design, dense

#: With more columns than this, no matrix of size d × d is made from sparse rows.
MOST_GRAM_COLUMNS = 2048

_MOST_BLOCK = 1 << 26  # Even an accelerator makes rows dense only a block at a time.


class _Entries(NamedTuple):
    by_row: Runs
    by_column: Runs | None
    row_sizes: jax.Array
    column_sizes: jax.Array
    spoiled: jax.Array  #: (n,) the rows that held NaN or infinity, which the runs hold as zero


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseRows(Design):
    """A design whose X is `_Entries`."""

    #: Whether the lanes of a `vmap` join the vectors of a product, and so share its pass over the entries.
    shares_passes: bool = dataclasses.field(default=True, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.X.row_sizes), len(self.X.column_sizes)

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def has_small_gram(self) -> bool:
        return self.shape[1] <= MOST_GRAM_COLUMNS

    def matmul(self, vectors: jax.Array) -> jax.Array:
        vectors /= self.scale[None]
        product = self._times(self.X.by_row, vectors, self.shape[0]) - (vectors @ self.centre)[:, None]
        return product + jnp.where(self.X.spoiled & (self.share != 0), jnp.nan, 0).astype(self.dtype)[None]

    def rmatmul(self, values: jax.Array) -> jax.Array:
        product = self._times(self.X.by_column, values, self.shape[1])
        return (product - jnp.outer(values.sum(1), self.centre)) / self.scale[None]

    def column_sums(self, full: bool) -> tuple[jax.Array, jax.Array]:
        if full:
            return super().column_sums(full)
        return self._column_means(lambda z: z), self._column_means(jnp.square)

    def estimate_columns(self) -> tuple[jax.Array, jax.Array]:
        # Distances are taken from the heaviest row, so that those of a constant column are exactly zero.
        ones = jnp.ones_like(self.scale)
        pivot = self._dense_rows(self.share.argmax().astype(jnp.int32), 1, 1)[0]
        mean = pivot + self.replace(centre=pivot, scale=ones)._column_means(lambda z: z)
        return mean, self.replace(centre=mean, scale=ones)._column_means(jnp.abs)

    def differentiable(self) -> "SparseRows":
        return self.replace(shares_passes=False)

    def sum_blocks(
        self, term: Callable[..., PyTree], *args: PyTree, rows: int = 32, stride: int = 1, largest: bool = False
    ) -> PyTree:
        n, d = self.shape
        kept = -(-n // stride)

        def reduce(column: Tuning) -> PyTree:
            count = -(-kept // max(rows, min(column.block, _MOST_BLOCK) // d))
            length = -(-kept // count)

            def block(i: jax.Array) -> PyTree:
                first = i * length * stride
                X = self._dense_rows(first, length, stride)
                at = first + jnp.arange(length, dtype=jnp.int32) * stride
                share, spoiled, targets = jax.tree.map(
                    lambda a: a.at[at].get(mode="fill", fill_value=0), (self.share, self.X.spoiled, self.targets)
                )
                return term(
                    *args, Dense(jnp.where(spoiled[:, None], jnp.nan, X), share, self.centre, self.scale, targets)
                )

            return loop.accumulate(block, count, jnp.maximum if largest else jnp.add)

        return tuning.by_platform(reduce)

    def _dense_rows(self, first: jax.Array, count: int, stride: int) -> jax.Array:
        """`count` rows of X, one in `stride` from the `first`."""
        runs, d = self.X.by_row, self.shape[1]
        most = min(count * stride * -(-d // runs.values.shape[1]), len(runs.lines))
        start = jnp.minimum(jnp.searchsorted(runs.lines, first), len(runs.lines) - most)
        values, columns, lines = (jax.lax.dynamic_slice_in_dim(part, start, most) for part in runs)
        place, skipped = jnp.divmod(lines - first, stride)
        place = jnp.where((place >= 0) & (skipped == 0), place, count)
        return jnp.zeros((count, d), self.dtype).at[place[:, None], columns].add(values, mode="drop")

    def _times(self, runs: Runs, vectors: jax.Array, n_lines: int) -> jax.Array:
        def product(runs: Runs, vectors: jax.Array) -> jax.Array:
            return runs.times(vectors, n_lines)

        def over_lanes(size: int, batched: PyTree, args: PyTree) -> jax.Array:
            if any(batched[0]):
                return jax.vmap(product, jax.tree.map(lambda has_lanes: 0 if has_lanes else None, batched))(*args)
            return self._times(args[0], args[1].reshape(-1, args[1].shape[-1]), n_lines).reshape(size, -1, n_lines)

        return batching.with_rule(product, over_lanes, runs, vectors) if self.shares_passes else product(runs, vectors)

    def _column_means(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Σ share function(z) for each column, over its stored entries and its zeros."""
        runs, d = self.X.by_column, self.shape[1]

        def sums(values: jax.Array, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, ...]:
            share = jnp.where(values != 0, self.share.at[rows].get(mode="clip"), 0)
            centre, scale = (array.at[columns].get(mode="clip") for array in (self.centre, self.scale))
            terms = share * function(jnp.where(share != 0, (values - centre) / scale, 0))
            return terms, share, (share != 0).astype(jnp.int32)

        if runs is None:  # Without an index by column, the sums are scattered.
            values, columns, rows = self.X.by_row
            parts = sums(values, jnp.broadcast_to(rows[:, None], values.shape), columns)
            stored, weight, count = (jnp.zeros(d, part.dtype).at[columns].add(part, mode="drop") for part in parts)
        else:
            parts = sums(runs.values, runs.others, runs.lines[:, None])
            stored, weight, count = (runs.totals(sum(part[:, j] for j in range(part.shape[1])), d) for part in parts)
        is_full = count == (self.share != 0).sum(dtype=jnp.int32)
        zeros = jnp.where(is_full, 0, self.share.sum() - weight)
        found = stored + zeros * function(jnp.where(is_full, 0, -self.centre / self.scale))
        return found * jnp.where((self.X.spoiled & (self.share != 0)).any(), jnp.nan, 1).astype(self.dtype)


def design_of(X: jax.Array | Sparse, share: jax.Array, targets: PyTree = None) -> Design:
    """The design of dense or sparse X (n, d) as it is: not yet centred or scaled."""
    if not isinstance(X, Sparse):
        return dense(X, share, targets)
    n, d = X.shape
    by_row, by_column = X.by_row(clean=True), None if X.order is None else X.by_column(clean=True)

    def spoiled_rows() -> jax.Array:
        places = jnp.arange(len(X.entries), dtype=jnp.int32)
        rows = jnp.searchsorted(jnp.cumsum(X.row_sizes, dtype=jnp.int32), places, side="right")
        return jnp.zeros(n, bool).at[rows].max(~jnp.isfinite(X.entries), mode="drop")

    spoiled = loop.otherwise(jnp.isfinite(X.entries.sum()), jnp.zeros(n, bool), spoiled_rows)
    entries = _Entries(by_row, by_column, X.row_sizes, X.column_sizes, spoiled)
    return SparseRows(entries, share, jnp.zeros(d, X.dtype), jnp.ones(d, X.dtype), targets, in_place=True)
