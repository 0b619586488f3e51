"""Products in the forms that XLA is quick at, and the rules for rank and sign that every model follows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as barrier

from jaxlin._core import arrays, tuning
from jaxlin._core.programs import precise
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import batching, loop


def gram(Z: jax.Array, axis: int = 0) -> jax.Array:
    """ZᵀZ, or ZZᵀ if the sums run along `axis` 1.

    XLA has no symmetric product, so a large one is split and only its upper blocks are computed.
    """

    def product(left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.tensordot(left, right, (axis, axis))

    size = Z.shape[1 - axis]
    if axis == 0 and Z.dtype == jnp.float64 and size >= 64:  # XLA's kernel for ZᵀZ is the slower one in float64.
        return gram(barrier(Z.T), axis=1)
    if size < tuning.current().split_gram_from:
        return product(Z, Z)
    left, right = jnp.split(Z, [size // 2], 1 - axis)
    corner = product(left, right)
    return jnp.block([[gram(left, axis), corner], [corner.T, gram(right, axis)]])


def times(vectors: jax.Array, X: jax.Array) -> jax.Array:
    """vectors @ X, for vectors (k, n) and X (n, d)."""
    return (vectors[0] @ X)[None] if len(vectors) == 1 else vectors @ X


@jax.custom_jvp
def times_transposed(vectors: jax.Array, X: jax.Array) -> jax.Array:
    """vectors @ X.T, for vectors (k, d) and X (n, d)."""

    def product(vectors: jax.Array, X: jax.Array) -> jax.Array:
        if isinstance(X.size, int) and X.size >= tuning.current().rows_on_left_from:
            return barrier(X @ barrier(vectors.T)).T  # XLA repacks the right-hand matrix, so that is the small one.
        return jnp.tensordot(vectors, X, (1, 1))

    if len(vectors) > 1 or tuning.compiling_for_cpu.value or jax.__version_info__ < (0, 12):
        return product(vectors, X)
    # At the highest precision, JAX 0.12 is five times slower at a product with one vector than at this sum.
    return batching.alone_or_together(lambda vectors, X: (X * vectors).sum(1)[None], product, vectors, X)


@times_transposed.defjvp
@precise
def _times_transposed_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    return times_transposed(*primals), jax.jvp(functools.partial(jnp.tensordot, axes=(1, 1)), primals, tangents)[1]


def append(matrix: jax.Array, column: Array) -> jax.Array:
    """`matrix` with one more column."""
    return jnp.concatenate([matrix, jnp.full((len(matrix), 1), column, matrix.dtype)], axis=1)


def diagonal(matrix: jax.Array) -> jax.Array:
    """`jnp.diagonal` of a square matrix as a slice, which needs no kernel of its own."""
    return matrix.ravel()[:: len(matrix) + 1]


def is_null(deviation: jax.Array, directions: jax.Array, noise: jax.Array) -> jax.Array:
    """The rank rule: whether the data's `deviation` along each direction (..., d) is only rounding.

    `noise` (d,) is each column's own rounding error, so the rule does not depend on the columns' units.
    """
    return deviation <= 3 * length(directions * noise.reshape(*[1] * (directions.ndim - 1), -1))


def length(vectors: Array) -> Array:
    """The Euclidean norm along the last axis, whose squares neither overflow nor underflow."""
    xp = arrays.namespace(vectors)
    top = arrays.constant(xp.abs(vectors).max(-1, keepdims=True))
    squares = ((vectors / xp.where(top > 0, top, 1)) ** 2).sum(-1)
    return top[..., 0] * xp.sqrt(xp.where(squares > 0, squares, 1))


def signs(vectors: jax.Array) -> jax.Array:
    """The sign rule: the factor (..., 1) that makes each vector's largest entry positive.

    Near ties go to the lowest index, so that rounding cannot flip a component.
    """
    xp, size = arrays.namespace(vectors), abs(vectors)
    places = 2 * xp.arange(vectors.shape[-1], dtype=np.int32).reshape(*[1] * (vectors.ndim - 1), -1)
    keys = places + (vectors < 0).astype(np.int32)  # The least key is the leader's, and its last bit is its sign.
    leader = xp.where(size >= 0.999 * size.max(-1, keepdims=True), keys, 2**30).min(-1, keepdims=True)
    return (1 - 2 * (leader & 1)).astype(vectors.dtype)


def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues in falling order, and eigenvectors as rows. What is not finite counts as zero."""
    vectors, values = jax.lax.linalg.eigh(jnp.where(jnp.isfinite(matrix), matrix, 0), symmetrize_input=False)
    return values[::-1], vectors.T[::-1]


def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factor L of LLᵀ, or NaN if the matrix is not positive definite."""
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def solve_lower(lower: jax.Array, right: jax.Array, transposed: bool = False) -> jax.Array:
    """L⁻¹ right, or L⁻ᵀ right."""
    return jax.lax.linalg.triangular_solve(lower, right, left_side=True, lower=True, transpose_a=transposed)


def solve_positive(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """matrix⁻¹ right, for `right` (p, m), or NaN if the matrix is not positive definite.

    On a small matrix, Gauss-Jordan elimination is as quick as LAPACK, which JAX 0.10 needs a quarter second to load.
    """
    p = len(matrix)
    if p > tuning.current().eliminate_up_to:
        lower = cholesky(matrix)
        return solve_lower(lower, solve_lower(lower, right), transposed=True)
    places = jnp.arange(p, dtype=jnp.int32)

    def eliminate(table: jax.Array, j: jax.Array) -> tuple[jax.Array, None]:
        take = functools.partial(
            jax.lax.dynamic_slice_in_dim, start_index=j, slice_size=1, allow_negative_indices=False
        )
        row, column = take(table, axis=0), take(table, axis=1)
        pivot = take(row, axis=1)
        row /= jnp.where(pivot > 0, pivot, jnp.nan)
        return jnp.where(places[:, None] == j, row, table - column * row), None

    return loop.scan(eliminate, jnp.concatenate([matrix, right], axis=1), places)[0][:, p:]


def fixed_normal(shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """Gaussian numbers that are the same every time. They are constants, which spares compiling a generator."""
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)
