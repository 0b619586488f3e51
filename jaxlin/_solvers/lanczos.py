"""The leading eigenpairs of a matrix that is known only by its products: block Lanczos with thick restarts."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core.types import Array
from jaxlin._numerics import linalg, loop, spectrum

#: Takes vectors (b, size), and returns their products with a symmetric matrix that has no negative eigenvalue.
Product = Callable[[jax.Array], jax.Array]


class Plan(NamedTuple):
    """The shape of the iteration."""

    block: int  #: vectors in each product, which is also the highest multiplicity that can be found
    kept: int  #: Ritz vectors that survive a restart
    steps: int  #: products between restarts
    #: If positive, another method is quicker than this many restarts, so a slow iteration gives up early.
    patience: int = 0
    separates: bool = True  #: whether each vector has to be accurate, and not only their span

    @property
    def size(self) -> int:
        """The most vectors in the basis."""
        return self.kept + self.steps * self.block


class Pairs(NamedTuple):
    """Eigenpairs, in falling order."""

    values: jax.Array  #: (k,)
    vectors: jax.Array  #: (k, size)
    converged: Array  #: () or (k,)
    products: Array


def thrifty(k: int, block: int = 8) -> Plan:
    """A plan that multiplies few vectors. For k up to 10, LAPACK diagonalises its basis without waking threads."""
    kept = k + max(6, k // 3)
    return Plan(block, kept, max(3, max(48, 3 * k // 2) // block))


def leading(
    product: Product, size: int, k: int, dtype: np.dtype, plan: Plan, run: Array = True, floor: Array = 0.0
) -> Pairs:
    """The k leading eigenpairs of a matrix of this `size`. One that is hardly larger than the basis is formed whole.

    Only those that stand above `floor`, and above the `least_share` of the first, are iterated until they converge.
    """
    block, kept, steps, patience, _ = plan
    if size < plan.size + block:
        values, vectors = linalg.eigh(product(jnp.eye(size, dtype=dtype)))
        return Pairs(values[:k], vectors[:k], spectrum.stand_apart(values, k) | (not plan.separates), np.int32(1))
    tol, place = (1e-4 if dtype == jnp.float32 else 1e-10), jnp.arange(plan.size, dtype=jnp.int32)

    def is_faint(values: jax.Array) -> jax.Array:
        return values <= jnp.maximum(spectrum.least_share(dtype) * values[0], floor)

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
        # The residuals give one more step of the power method for nothing, and the error is that after it.
        errors = linalg.length(left) / jnp.maximum(top - cut, 1e-2 * top) * jnp.clip(2 * cut / top, 0.1, 1)
        error = jnp.where(is_faint(top), 0, errors).max()
        if patience:
            rate = jnp.exp(-jnp.arccosh(2 * top[-1] / cut - 1))
            sound &= (cycle == 0) | ~(error * rate ** (patience - cycle).astype(dtype) > tol)
        state = values[:kept], turn[:kept] @ V, residuals, left, cycle + 1
        return state, jnp.where(sound, error, jnp.nan)

    zeros = jnp.zeros((kept, size), dtype)
    start = zeros[:, 0], zeros, _scattered(block, size, dtype), zeros[:k], jnp.int32(0)
    (values, vectors, _, left, _), cycles, converged = loop.iterate(restart, start, tol, patience or 300, run)
    if plan.separates:
        converged &= (spectrum.stand_apart(values, k) | is_faint(values[:k])).all()
    values = values[:k]
    if block < k:  # An eigenvalue that fills a block may have more copies than were found.
        converged &= ((values[: k - block] > (1 + tol) * values[block - 1 : -1]) | is_faint(values)[block:]).all()
    step = jnp.where(is_faint(values), 0, 1 / values)
    return Pairs(values, vectors[:k] + left * step[:, None], converged, cycles * steps)


def deflating(product: Product, size: int, k: int, dtype: np.dtype, run: Array) -> tuple[jax.Array, jax.Array, Array]:
    """Eigenvectors (k, size) of any multiplicity and far below the first, which of them were found, and the products.

    Each round finds those that stand well above the rounding errors of its largest, and then projects them out.
    """
    place, plan = jnp.arange(k, dtype=jnp.int32), thrifty(k, k + 1)._replace(separates=False)

    def lock(state: tuple) -> tuple[tuple, jax.Array]:
        vectors, count, floor, products = state
        locked = jnp.where((place < count)[:, None], vectors, 0)

        def outside(rows: jax.Array) -> jax.Array:
            return rows - linalg.times_transposed(rows, locked) @ locked

        pairs = leading(lambda V: outside(product(outside(V))), size, k, dtype, plan, floor=floor)
        top = pairs.values[0]
        found = (pairs.converged & (pairs.values > jnp.maximum(spectrum.least_share(dtype) * top, floor))).sum(
            dtype=jnp.int32
        )
        vectors = jnp.where((place < count)[:, None], locked, outside(pairs.vectors)[jnp.maximum(place - count, 0)])
        floor = jnp.maximum(floor, (30 * jnp.finfo(dtype).eps) ** 2 * top)
        state = vectors, count + found, floor, products + pairs.products
        return state, ((found > 0) & (count + found < k)).astype(jnp.int32)

    start = jnp.zeros((k, size), dtype), jnp.int32(0), jnp.zeros((), dtype), jnp.int32(0)
    vectors, count, _, products = loop.iterate(lock, start, 1, k, run)[0]
    return vectors, place < count, products


def _orthonormalise(rows: jax.Array, basis: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Orthonormal rows that are orthogonal to `basis`, as `rows` nearly are, and whether that succeeded.

    Where the rows are dependent, a few rounds amplify their rounding errors into new directions.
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
