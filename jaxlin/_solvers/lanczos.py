"""The leading eigenpairs of a matrix that is known only by its products: block Lanczos with thick restarts."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core.types import Array
from jaxlin._numerics import linalg, loop

#: Takes vectors (b, size), and returns their products with a symmetric matrix that has no negative eigenvalue.
Product = Callable[[jax.Array], jax.Array]


class Plan(NamedTuple):
    """The shape of the iteration."""

    block: int  #: vectors in each product, which is also the highest multiplicity that can be found
    kept: int  #: Ritz vectors that survive a restart
    steps: int  #: products between restarts
    #: If positive, another method is quicker than this many restarts, so a slow iteration gives up early.
    patience: int = 0

    @property
    def size(self) -> int:
        """The most vectors in the basis."""
        return self.kept + self.steps * self.block


class Pairs(NamedTuple):
    """Eigenpairs, in falling order."""

    values: jax.Array  #: (k,)
    vectors: jax.Array  #: (k, size)
    converged: Array
    products: Array


def thrifty(k: int, block: int = 8) -> Plan:
    """A plan that multiplies few vectors. For k up to 10, LAPACK diagonalises its basis without waking threads."""
    kept = k + max(6, k // 3)
    return Plan(block, kept, max(3, max(48, 3 * k // 2) // block))


def leading(product: Product, size: int, k: int, dtype: np.dtype, plan: Plan, run: Array = True) -> Pairs:
    """The k leading eigenpairs of a matrix of this `size`. One that is hardly larger than the basis is formed whole."""
    block, kept, steps, patience = plan
    if size < plan.size + block:
        values, vectors = linalg.eigh(product(jnp.eye(size, dtype=dtype)))
        return Pairs(values[:k], vectors[:k], np.True_, np.int32(1))
    tol, place = (1e-4 if dtype == jnp.float32 else 1e-10), jnp.arange(plan.size, dtype=jnp.int32)

    def extend(state: tuple, start: jax.Array) -> tuple[tuple, None]:
        """Add a block to the basis V, and its rows to the lower triangle of T = V A Vᵀ."""
        V, T, residuals, sound = state
        new, orthogonal = _orthonormalise(residuals, V)
        V, image = jax.lax.dynamic_update_slice_in_dim(V, new, start, 0), product(new)
        overlaps = linalg.times_transposed(image, V)
        T = jax.lax.dynamic_update_slice_in_dim(T, overlaps, start, 0)
        return (V, T, image - overlaps @ V, sound & orthogonal), None

    def restart(state: tuple) -> tuple[tuple, jax.Array]:
        """Extend the basis, and keep its best vectors by Rayleigh–Ritz."""
        values, vectors, residuals, _, cycle = state
        start = jnp.pad(vectors, [(0, steps * block), (0, 0)]), jnp.diag(jnp.pad(values, (0, steps * block)))
        (V, T, residuals, sound), _ = loop.scan(extend, (*start, residuals, jnp.asarray(True)), place[kept::block])
        empty = (place < kept) & (cycle == 0)
        values, turn = linalg.eigh(T - jnp.diag(jnp.where(empty, jnp.trace(T), 0)))
        # Only the last block's products leave the basis, so they alone make up each Ritz vector's residual.
        left = turn[:k, -block:] @ residuals
        top, cut = values[:k], jnp.maximum(values[kept - 1], 0)
        gaps = jnp.maximum(top - cut, 1e-2 * jnp.maximum(top, jnp.finfo(dtype).eps ** 0.5 * top[0]))
        # The residuals give one more step of the power method for nothing, and the error is that after it.
        error = (linalg.length(left) / gaps * jnp.clip(2 * cut / top, 0.1, 1)).max()
        if patience:
            rate = jnp.exp(-jnp.arccosh(2 * top[-1] / cut - 1))
            sound &= (cycle == 0) | ~(error * rate ** (patience - cycle).astype(dtype) > tol)
        state = values[:kept], turn[:kept] @ V, residuals, left, cycle + 1
        return state, jnp.where(sound, error, jnp.nan)

    zeros = jnp.zeros((kept, size), dtype)
    start = zeros[:, 0], zeros, _scattered(block, size, dtype), zeros[:k], jnp.int32(0)
    (values, vectors, _, left, _), cycles, converged = loop.iterate(restart, start, tol, patience or 300, run)
    values = values[:k]
    if block < k:  # An eigenvalue that fills a block may have more copies than were found.
        converged &= (values[: k - block] > (1 + tol) * values[block - 1 : -1]).all()
    step = jnp.where(values > jnp.finfo(dtype).eps ** 0.5 * values[0], 1 / values, 0)
    return Pairs(values, vectors[:k] + left * step[:, None], converged, cycles * steps)


def _orthonormalise(rows: jax.Array, basis: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Orthonormal rows that are orthogonal to `basis`, as `rows` nearly are, and whether that succeeded.

    Where the rows are dependent, a few rounds blow their rounding errors up into new directions.
    """

    def improve(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, turn = linalg.eigh(linalg.gram(rows, axis=1))
        rows = turn * jax.lax.rsqrt(jnp.maximum(values, jnp.finfo(rows.dtype).eps * values[0]))[:, None] @ rows
        overlaps = linalg.times_transposed(rows, basis)
        # The loss of orthogonality, in roundings: from dependent rows, and from the part that is taken out here.
        loss = values[0] / jnp.maximum(values[-1], 0) + (overlaps**2).sum() / jnp.finfo(rows.dtype).eps
        return rows - overlaps @ basis, loss

    rows, _, orthogonal = loop.iterate(improve, rows, 30, 8)
    return rows, orthogonal


def _scattered(count: int, size: int, dtype: np.dtype) -> jax.Array:
    """Numbers without a pattern, from an integer hash. A constant this large would swell the program."""
    state = jnp.arange(1, count * size + 1, dtype=jnp.uint32).reshape(count, size)
    for _ in range(3):
        state = (state ^ (state >> 15)) * np.uint32(0x9E3779B1)
    return (state >> 8).astype(dtype) / 2**23 - 1
