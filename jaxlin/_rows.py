"""Passes over weighted rows, in blocks that stay in cache and on the device that holds them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin._compile import precise

BLOCK_ELEMENTS = 1 << 19  #: The size of a block, which stays in cache with its temporaries.


def shares(weights: jax.Array | None, X: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's share of the total weight (n,), that total, and whether the weights are valid."""
    if weights is None:
        return jnp.full(len(X), 1 / len(X), X.dtype), jnp.asarray(len(X), X.dtype), jnp.asarray(True)
    total = weights.sum()
    return weights / total, total, (weights >= 0).all() & (total > 0) & jnp.isfinite(total)


def present(share: jax.Array, values: jax.Array) -> jax.Array:
    """`values` (n, ...) with zeros in the rows of zero weight, which may hold anything, even NaN."""
    return jnp.where(_per_row(share, values) != 0, values, 0)


def usable(share: jax.Array, values: jax.Array) -> jax.Array:
    """Like `present`, but finite values stay, so that the gradient at a weight of zero is right."""
    return jnp.where((_per_row(share, values) != 0) | jnp.isfinite(values), values, 0)


def total(
    term: Callable[..., Any],
    share: jax.Array,
    X: jax.Array,
    *more: Any,
    rows: int = 32,
    largest: bool = False,
    axis: int = 0,
) -> Any:
    """Sum `term(share, X, *more)`, a pytree, over blocks of at least `rows` rows.

    With `largest`, take the maximum of terms that are not negative instead. With `axis=-1`, the blocks are
    of columns, and `share` has an entry for each.

    `term` is traced once. It must ignore rows whose share is zero, which is how the last block drops the
    rows that it has in common with the one before. Reverse-mode differentiation of this loop is slow:
    derivative rules call `term` on all rows instead.
    """
    size = max(rows, BLOCK_ELEMENTS // max(X.shape[1 + axis], 32))
    combine, reduce = (jnp.maximum, jnp.max) if largest else (jnp.add, jnp.sum)

    def over_shard(share: jax.Array, *arrays: Any) -> Any:
        n = len(share)
        n_blocks = -(-n // size)
        if n_blocks <= 2:
            return term(share, *arrays)
        import chex  # Here, so that a script with small data never waits for it.

        chex.assert_equal_shape_prefix([share, *(jnp.moveaxis(a, axis, 0) for a in jax.tree.leaves(arrays))], 1)
        length = -(-n // n_blocks)

        @jax.jit
        def block(i: jax.Array) -> Any:
            start = jnp.minimum(i * length, n - length)
            cut = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length, axis % a.ndim), (share, *arrays))
            fresh = start + jnp.arange(length, dtype=jnp.int32) >= i * length
            return term(jnp.where(fresh, cut[0], 0), *cut[1:])

        def add(sums: Any, i: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(combine, sums, block(i)), None

        zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), block.eval_shape(jnp.int32(0)))
        return lax.scan(add, zeros, jnp.arange(n_blocks, dtype=jnp.int32))[0]

    if n_shards(X) == 1 or axis:
        return over_shard(share, X, *more)
    return jax.tree.map(lambda sums: reduce(sums, 0), jax.vmap(over_shard)(*_split(n_shards(X), share, X, *more)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def each(function: Callable[..., jax.Array], X: jax.Array, *args: Any) -> jax.Array:
    """`function(X, *args)`, which treats each row apart, a block at a time so that no temporary has X's size."""
    n, length = len(X), max(32, BLOCK_ELEMENTS // X.shape[1])
    if n <= 2 * length or is_on_mesh(X):
        return function(X, *args)

    def fill(i: jax.Array, results: jax.Array) -> jax.Array:
        start = jnp.minimum(i * length, n - length)
        block = function(lax.dynamic_slice_in_dim(X, start, length), *args)
        return lax.dynamic_update_slice_in_dim(results, block, start, 0)

    return lax.fori_loop(0, -(-n // length), fill, jnp.zeros_like(jax.eval_shape(function, X, *args)))


@each.defjvp
@precise
def _each_jvp(function: Callable[..., jax.Array], primals: Any, tangents: Any) -> Any:
    return jax.jvp(function, primals, tangents)


def project(X: jax.Array, centre: jax.Array, directions: jax.Array) -> jax.Array:
    """(X - centre) @ directions.T, shape (n, k)."""
    return each(
        lambda X, centre, directions: jnp.einsum("nd,kd->nk", X - centre[None], directions), X, centre, directions
    )


def expand(Z: jax.Array, centre: jax.Array, directions: jax.Array) -> jax.Array:
    """Z @ directions + centre, shape (n, d), as one product: adding afterwards would take a second array that size."""
    return jnp.pad(Z, [(0, 0), (0, 1)], constant_values=1) @ jnp.concatenate([directions, centre[None]])


def tally(weights: jax.Array, cells: jax.Array, size: int) -> jax.Array:
    """The weight (size,) in each cell. It is added up in blocks, since a float32 counter stops at 2²⁴."""
    length = max(size, 1024)
    blocks = jnp.arange(len(cells), dtype=jnp.int32) // length
    sums = jnp.zeros((-(-len(cells) // length), size), weights.dtype)
    return sums.at[blocks, cells.astype(jnp.int32)].add(weights, mode="drop").sum(0)


def sample(stride: int, share: jax.Array, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Every `stride`-th row and its share, taken on the device that holds it."""
    share, X = _split(n_shards(X), share, X)
    return share[:, ::stride].ravel(), X[:, ::stride].reshape(-1, X.shape[-1])


def heaviest(share: jax.Array, X: jax.Array) -> jax.Array:
    """The first row of X that has the largest weight, shape (d,)."""
    share, X = _split(n_shards(X), share, X)
    candidates = jax.vmap(lambda share, X: X[share.argmax()])(share, X)
    return candidates[share.max(1).argmax()]


def is_on_mesh(*arrays: jax.Array) -> bool:
    """Whether any of them may be spread over devices, which a loop over its rows or lanes would serve in turn."""
    return any(not jax.typeof(array).sharding.mesh.empty for array in arrays)


def n_shards(X: jax.Array) -> int:
    """Into how many equal runs the rows can be cut so that none spans two devices."""
    mesh = jax.typeof(X).sharding.mesh
    return 1 if mesh.empty or mesh.manual_axes else math.gcd(len(X), mesh.size)


def _split(count: int, *arrays: Any) -> tuple[Any, ...]:
    return jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), arrays)


def _per_row(share: jax.Array, values: jax.Array) -> jax.Array:
    return share.reshape(-1, *[1] * (values.ndim - 1))
