"""X as every solver sees it: centred, scaled and weighted, and never formed whole.

`Design` is the interface, and `Dense` serves rows in memory, on one device or sharded. Sparse and streamed rows are
its other kinds.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin._core import arrays, tuning
from jaxlin._core.tuning import Tuning
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import batching, linalg, loop

_MOST_UNSAMPLED = 3 << 14


def shares(weights: Array) -> tuple[Array, Array, Array]:
    """Each row's share of the total weight (n,), that total, and whether the weights are valid."""
    total = weights.sum()
    return weights / total, total, (weights.min() >= 0) & (total > 0) & (total < jnp.inf)


def present(share: Array, values: Array) -> Array:
    """`values` (n, ...) with zeros in the rows of zero weight, which may hold anything, even NaN."""
    return arrays.namespace(share, values).where(_per_row(share, values).astype(bool), values, 0)


def usable(share: Array, values: Array) -> Array:
    """Like `present`, but finite values stay, so that the gradient at a weight of zero is right."""
    xp = arrays.namespace(share, values)
    return xp.where((_per_row(share, values) != 0) | xp.isfinite(values), values, 0)


@dataclasses.dataclass(frozen=True)
class Design(abc.ABC):
    """The matrix Z = (X - centre) / scale, whose rows have weights and may have targets."""

    X: Any
    share: jax.Array  #: (n,) each row's share of the weight
    centre: jax.Array  #: (d,)
    scale: jax.Array  #: (d,)
    targets: PyTree = None  #: arrays (n, ...) that stay with their rows
    #: Whether products read X as it lies, and move the centre onto the vectors. That is twice as fast on a CPU, but
    #: it loses as many digits as a centre exceeds its scale, and NaN in a row without weight spoils it.
    in_place: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def dtype(self) -> jnp.dtype:
        return self.centre.dtype

    @property
    def has_dense_rows(self) -> bool:
        """Whether all of X is in memory as an array, so that `rows` may be called on the whole design."""
        return False

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def has_small_gram(self) -> bool:
        """Whether matrices of size d × d may be made."""
        return True

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    @abc.abstractmethod
    def matmul(self, vectors: jax.Array) -> jax.Array:
        """vectors @ Z.T, from (k, d) to (k, n)."""

    @abc.abstractmethod
    def rmatmul(self, values: jax.Array) -> jax.Array:
        """values @ Z, from (k, n) to (k, d). The values must be zero in the rows without weight."""

    @abc.abstractmethod
    def sum_blocks(
        self, term: Callable[..., PyTree], *args: PyTree, rows: int = 32, stride: int = 1, largest: bool = False
    ) -> PyTree:
        """The sum of `term(*args, block)` over `Dense` blocks of at least `rows` rows.

        With `stride`, the blocks hold only one row in that many. With `largest`, it takes the maximum of terms that
        are not negative. `term` is traced once, and must ignore rows whose share is zero. Reverse-mode derivatives of
        this loop are slow: derivative rules use `differentiable`.
        """

    def sum_products(self, term: Callable[..., PyTree], *args: PyTree, largest: bool = False) -> PyTree:
        """`sum_blocks` for a term that calls only `matmul` and `rmatmul`, and so needs no blocks in place."""
        return term(*args, self) if self.in_place else self.sum_blocks(term, *args, largest=largest)

    def gram(self, stride: int = 1) -> jax.Array:
        """Σ share z zᵀ, shape (d, d), over one row in `stride`."""
        return self.sum_blocks(_gram, rows=tuning.current().gram_rows, stride=stride)

    def moments_along(self, basis: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The means (r,) and the mean products (r, r) of the scores on `basis` (r, d)."""
        return self.sum_blocks(_moments_along, basis, rows=tuning.current().gram_rows)

    def column_sums(self, full: bool) -> tuple[jax.Array, jax.Array]:
        """Σ share z, and Σ share z² or, if `full`, Σ share z zᵀ."""
        if full:
            return self.sum_blocks(_sums_and_products, rows=tuning.current().gram_rows)
        return self.sum_blocks(_sums_and_squares)

    def estimate_columns(self) -> tuple[jax.Array, jax.Array]:
        """A quick estimate of each column's mean and mean deviation in X's units, which is exact for a constant one."""
        raise NotImplementedError

    def differentiable(self) -> "Design":
        """The same matrix, with products that are cheap to differentiate in X and in the weights."""
        raise NotImplementedError

    # Control flow around passes over the rows. A design that is read on the host has to run it there.

    def otherwise(self, done: Array, result: PyTree, alternative: Callable[[], PyTree]) -> PyTree:
        """`loop.otherwise`."""
        return loop.otherwise(done, result, alternative)

    def few_at_once(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`batching.few_at_once` of `function(design, *args)`."""
        return batching.few_at_once(function, 0, self, *args)

    def in_turn(self, function: Callable[..., PyTree], blank: PyTree, workspace: int, *args: PyTree) -> PyTree:
        """`batching.in_turn` of `function(previous, design, *args)`."""
        return batching.in_turn(function, blank, workspace, self, *args)

    def iterate(self, step: Callable, state: PyTree, tol: Array, max_iter: Array, run: Array = True) -> PyTree:
        """`loop.iterate`."""
        return loop.iterate(step, state, tol, max_iter, run)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dense(Design):
    """Rows in an array. Each device sums the rows that it holds."""

    @property
    def has_dense_rows(self) -> bool:
        return True

    def rows(self) -> jax.Array:
        """Z (n, d), with zeros in the rows without weight."""
        return present(self.share, (self.X - self.centre[None]) * (1 / self.scale)[None])

    def weighted_rows(self) -> jax.Array:
        """√share Z, whose Gram matrix is that of the design."""
        return self.rows() * jnp.sqrt(self.share)[:, None]

    def matmul(self, vectors: jax.Array) -> jax.Array:
        if not self.in_place:
            return linalg.times_transposed(vectors, self.rows())
        vectors /= self.scale[None]
        return linalg.times_transposed(vectors, self.X) - (vectors @ self.centre)[:, None]

    def rmatmul(self, values: jax.Array) -> jax.Array:
        if not self.in_place:
            return linalg.times(values, self.rows())
        return (linalg.times(values, self.X) - jnp.outer(values.sum(1), self.centre)) / self.scale[None]

    def row_gram(self) -> jax.Array:
        """ZZᵀ, shape (n, n), summed over blocks of columns."""

        def term(fresh: jax.Array, X: jax.Array, centre: jax.Array, scale: jax.Array) -> jax.Array:
            block = self.replace(X=X, centre=centre, scale=scale).rows()
            return linalg.gram(jnp.where(fresh[None] != 0, block, 0), axis=1)

        parts = jnp.ones_like(self.centre), self.X, self.centre, self.scale
        return _reduce_blocks(term, parts, -1, tuning.current().gram_rows, 1, jnp.add)

    def sum_blocks(
        self, term: Callable[..., PyTree], *args: PyTree, rows: int = 32, stride: int = 1, largest: bool = False
    ) -> PyTree:
        def on_block(*parts: PyTree) -> PyTree:
            share, X, targets = jax.tree.map(lambda array: array[::stride], parts) if stride > 1 else parts
            return term(*args, Dense(X, share, self.centre, self.scale, targets))

        def on_shard(*parts: PyTree) -> PyTree:
            return _reduce_blocks(on_block, parts, 0, rows, stride, jnp.maximum if largest else jnp.add)

        parts = self.share, self.X, self.targets
        if self.n_shards == 1:
            return on_shard(*parts)
        sums = jax.vmap(on_shard)(*self._by_shard(parts))
        return jax.tree.map(lambda array: array.max(0) if largest else array.sum(0), sums)

    def sum_products(self, term: Callable[..., PyTree], *args: PyTree, largest: bool = False) -> PyTree:
        def in_blocks(design: Dense, *args: PyTree) -> PyTree:
            return design.sum_blocks(term, *args, largest=largest)

        column = tuning.current()
        if not self.in_place or self.shape[1] >= column.sweep_in_place_from or self.X.size <= 2 * column.block:
            return super().sum_products(term, *args, largest=largest)
        # With few columns, the values of many lanes for each row outweigh X, and blocks keep them in cache.
        return batching.alone_or_together(lambda design, *args: term(*args, design), in_blocks, self, *args)

    def sample(self, stride: int) -> "Dense":
        """A copy of one row in `stride`, taken on the device that holds it. The shares keep their values."""
        parts = self._by_shard((self.share, self.X, self.targets))
        share, X, targets = jax.tree.map(lambda array: array[:, ::stride].reshape(-1, *array.shape[2:]), parts)
        return self.replace(X=X, share=share, targets=targets)

    def column_sums(self, full: bool) -> tuple[jax.Array, jax.Array]:
        if not self.in_place:
            return super().column_sums(full)
        Z = (self.X - self.centre[None]) / self.scale[None]  # Without the roots of the shares, for the derivative.
        return self.share @ Z, (Z * self.share[:, None]).T @ Z if full else self.share @ Z**2

    def estimate_columns(self) -> tuple[jax.Array, jax.Array]:
        share, X = self._by_shard((self.share, self.X))
        # Distances are taken from the heaviest row, so that those of a constant column are exactly zero.
        pivot = jax.vmap(lambda share, X: X[share.argmax()])(share, X)[share.max(1).argmax()]
        # Small data is read whole, since most of its rows may be padding.
        sample = self.sample(max(1, len(self.X) // 48) if self.X.size > _MOST_UNSAMPLED else 1)
        share = sample.share / jnp.maximum(sample.share.sum(), jnp.finfo(self.dtype).tiny)
        gaps = present(share, sample.X - pivot[None])
        shift = share @ gaps
        return pivot + shift, share @ jnp.abs(gaps - shift[None])

    def differentiable(self) -> "Dense":
        if self.in_place:
            return self
        Z = (usable(self.share, self.X) - self.centre[None]) / self.scale[None]
        return dense(Z, self.share, self.targets).replace(in_place=True)

    @property
    def n_shards(self) -> int:
        """Into how many equal runs the rows can be cut so that none spans two devices."""
        return math.gcd(len(self.X), jax.typeof(self.X).sharding.mesh.size) if batching.is_on_mesh(self.X) else 1

    def _by_shard(self, parts: PyTree) -> PyTree:
        return jax.tree.map(lambda array: array.reshape(self.n_shards, -1, *array.shape[1:]), parts)


def dense(X: jax.Array, share: jax.Array, targets: PyTree = None) -> Dense:
    """The design of an array (n, d) as it is: not yet centred or scaled."""
    return Dense(X, share, jnp.zeros(X.shape[1], X.dtype), jnp.ones(X.shape[1], X.dtype), targets)


def _reduce_blocks(
    term: Callable[..., PyTree], parts: tuple, axis: int, least: int, stride: int, combine: Callable
) -> PyTree:
    """Combine `term(mask, X, ...)` over blocks along `axis`.

    The last block overlaps the one before, and `mask` is zeroed there.
    """
    size, width = parts[0].shape[0], max(parts[1].shape[1 + axis], 32)

    def count(column: Tuning) -> int:
        return -(-size // (max(least, column.block // width) * stride))

    def reduce(column: Tuning) -> PyTree:
        if count(column) <= 2:
            return term(*parts)
        length = -(-size // count(column))

        def block(i: jax.Array) -> PyTree:
            start = jnp.minimum(i * length, size - length)
            mask, *rest = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length, axis % a.ndim), parts)
            fresh = start + jnp.arange(length, dtype=jnp.int32) >= i * length
            return term(jnp.where(fresh, mask, 0), *rest)

        return loop.accumulate(block, count(column), combine)

    return term(*parts) if count(tuning.CPU) <= 2 else tuning.by_platform(reduce)


def _gram(block: Dense) -> jax.Array:
    return linalg.gram(block.weighted_rows())


def _moments_along(basis: jax.Array, block: Dense) -> tuple[jax.Array, jax.Array]:
    scores = jnp.einsum("nd,rd->nr", block.weighted_rows(), basis)
    return jnp.sqrt(block.share) @ scores, linalg.gram(scores)


def _sums_and_products(block: Dense) -> tuple[jax.Array, jax.Array]:
    Z = block.weighted_rows()
    return jnp.sqrt(block.share) @ Z, linalg.gram(Z)


def _sums_and_squares(block: Dense) -> tuple[jax.Array, jax.Array]:
    Z = block.weighted_rows()
    # XLA's CPU sums down a few long rows are slow, and a product with ones is not.
    return jnp.sqrt(block.share) @ Z, (Z**2).sum(0) if Z.shape[1] < 4096 else jnp.ones(len(Z), Z.dtype) @ Z**2


def _per_row(share: Array, values: Array) -> Array:
    return share.reshape(-1, *[1] * (values.ndim - 1))
