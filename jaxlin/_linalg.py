"""Small pieces of linear algebra, with the rules for rank and sign that every model follows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as barrier

from jaxlin import _lanes, _loop
from jaxlin._compile import is_for_cpu, precise
from jaxlin._status import poison

GRAM_ROWS = 2048  #: The fewest rows in a block for which a Gram product outweighs adding it up.
SPLIT_FROM = 320  #: The fewest columns for which a Gram product gains from its symmetry.
_MOST_CACHED = 1 << 22  # A matrix of more elements is read from memory for each product.
_MOST_UNTHREADED = 64  # On a larger matrix, LAPACK's `eigh` wakes threads that then spin against XLA's.


def gram(Z: jax.Array, axis: int = 0) -> jax.Array:
    """ZᵀZ, or ZZᵀ if the sums run along `axis` 1.

    XLA has no symmetric product, so a large one is split and only its upper blocks are computed.
    """

    def product(left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.tensordot(left, right, (axis, axis))

    size = Z.shape[1 - axis]
    if axis == 0 and Z.dtype == jnp.float64 and size >= 64:  # XLA's kernel for ZᵀZ is the slower one in float64.
        return gram(barrier(Z.T), axis=1)
    if size < SPLIT_FROM:
        return product(Z, Z)
    left, right = jnp.split(Z, [size // 2], 1 - axis)
    corner = product(left, right)
    return jnp.block([[gram(left, axis), corner], [corner.T, gram(right, axis)]])


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def contract(vectors: jax.Array, X: jax.Array, axis: int) -> jax.Array:
    """vectors @ X, or along `axis` 1 vectors @ X.T, in a form that JAX 0.12 is quick at for one vector too."""

    def alone(vectors: jax.Array, X: jax.Array) -> jax.Array:
        if is_for_cpu():
            return (X @ vectors[0] if axis else vectors[0] @ X)[None]
        return (X * (vectors if axis else vectors.T)).sum(axis)[None]  # Not a product, for the reason in `precise`.

    def together(vectors: jax.Array, X: jax.Array) -> jax.Array:
        if axis and X.size >= _MOST_CACHED:  # XLA repacks the right-hand matrix, so that should be the small one.
            return barrier(X @ barrier(vectors.T)).T
        return jnp.tensordot(vectors, X, (1, axis))

    if len(vectors) > 1 or jax.__version_info__ < (0, 12):
        return together(vectors, X)
    return _lanes.alone_or_together(alone, together, vectors, X)


@contract.defjvp
@precise
def _contract_jvp(axis: int, primals: Any, tangents: Any) -> Any:
    return contract(*primals, axis), jax.jvp(functools.partial(jnp.tensordot, axes=(1, axis)), primals, tangents)[1]


def contract_centred(vectors: jax.Array, X: jax.Array, centre: jax.Array, axis: int) -> jax.Array:
    """`contract` with X - centre, reading X as it lies. A centre that dwarfs a column's spread costs digits."""
    return contract(vectors, X, axis) - ((vectors @ centre)[:, None] if axis else jnp.outer(vectors.sum(1), centre))


def is_null(deviation: jax.Array, directions: jax.Array, noise: jax.Array) -> jax.Array:
    """The rank rule: whether the data's `deviation` along each direction (..., d) is only rounding.

    `noise` (d,) is each column's own rounding error, so the rule does not depend on the columns' units.
    """
    return deviation <= 3 * length(directions * noise.reshape(*[1] * (directions.ndim - 1), -1))


def length(vectors: jax.Array) -> jax.Array:
    """The Euclidean norm along the last axis, whose squares neither overflow nor underflow."""
    top = jax.lax.stop_gradient(jnp.abs(vectors).max(-1, keepdims=True))
    squares = ((vectors / jnp.where(top > 0, top, 1)) ** 2).sum(-1)
    return top[..., 0] * jnp.sqrt(jnp.where(squares > 0, squares, 1))


def signs(vectors: jax.Array) -> jax.Array:
    """The sign rule: the factor (..., 1) that makes each vector's largest entry positive.

    Near ties go to the lowest index, so that rounding cannot flip a component.
    """
    size = jnp.abs(vectors)
    leader = (size >= 0.999 * size.max(-1, keepdims=True)).argmax(-1, keepdims=True)
    return jnp.where(jnp.take_along_axis(vectors, leader, -1) < 0, -1, 1).astype(vectors.dtype)


def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues in falling order, and eigenvectors as rows. What is not finite counts as zero."""
    vectors, values = jax.lax.linalg.eigh(jnp.where(jnp.isfinite(matrix), matrix, 0), symmetrize_input=False)
    return values[::-1], vectors.T[::-1]


def block_size(k: int) -> int:
    """How many vectors to iterate on, in order to find k."""
    return -(-(k + 14) // 8) * 8


def leading(matrix: jax.Array, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The first k pairs of `eigh` for a matrix that has no negative eigenvalue, and whether they were found.

    A large matrix gets subspace iteration with Chebyshev filters, which is all products.
    """
    size, dtype = block_size(k), matrix.dtype
    if len(matrix) <= max(_MOST_UNTHREADED, 3 * size):
        values, vectors = eigh(matrix)
        return values[:k], vectors[:k], jnp.asarray(True)

    def step(state: Any) -> tuple[Any, jax.Array]:
        filtered, _, _, most = state
        basis = orthonormal(orthonormal(filtered))
        image = basis @ matrix
        values, turn = eigh(image @ basis.T)
        vectors, image = turn @ basis, turn @ image
        residual = jnp.linalg.norm(image - values[:, None] * vectors, axis=1)
        cut = jnp.maximum(values[-1], 1e-3 * values[k - 1])
        error = jnp.where(values[k - 1] > cut, (residual / (values - cut))[:k].max(), jnp.nan)

        # The filter damps what lies below `cut`. Dominant vectors would drown the rest, so they sit it out.
        dominant = (values > 2 * values[k - 1]) & (residual < cut / 10)
        shifted = (matrix - (vectors.T * jnp.where(dominant, values, 0)[None]) @ vectors) * (2 / cut)
        growth = jnp.arccosh(2 * jnp.where(dominant, 0, values).max() / cut - 1)
        degree = jnp.where(error >= tol, jnp.minimum(7 / growth, most), 0).astype(jnp.int32)

        def recur(_: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return pair[1], 2 * (pair[1] @ shifted - pair[1]) - pair[0]

        filtered = jax.lax.fori_loop(1, degree, recur, (vectors, image * (2 / cut) - vectors))[1]
        filtered = jnp.where(dominant[:, None], image, filtered)
        return (filtered, values[:k], vectors[:k], jnp.minimum(4 * most, 32)), error

    tol, start = (1e-4 if dtype == jnp.float32 else 1e-11), normal(None, (size, len(matrix)), dtype)
    state = start, start[0, :k], start[:k], jnp.asarray(2, dtype)
    (_, values, vectors, _), _, converged = _loop.iterate(step, state, tol, 12 if dtype == jnp.float32 else 24)
    return values, vectors, converged


def orthonormal(rows: jax.Array) -> jax.Array:
    """Cholesky's QR, which is all products. Twice is enough, and NaN means that the rows were dependent."""
    lower, eye = jax.lax.linalg.cholesky(rows @ rows.T), jnp.eye(len(rows), dtype=rows.dtype)
    return jax.lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True) @ rows


@jax.custom_jvp
def polar(matrix: jax.Array) -> jax.Array:
    """The nearest orthogonal matrix, or NaN if it is singular.

    Newton and Schulz's iteration is all products. An SVD would wake LAPACK's threads, which then spin against XLA's.
    """
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)

    def step(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
        excess = gram(matrix, axis=1) - eye
        return matrix - excess @ matrix / 2, jnp.abs(excess).sum(1).max()

    bound = jnp.abs(gram(matrix, axis=1)).sum(1).max()  # on the squared singular values, which must be below 3
    start = matrix * jnp.where((bound > 0.5) & (bound < 2), 1, jax.lax.rsqrt(bound / 2))
    nearest, _, converged = _loop.iterate(step, start, jnp.finfo(matrix.dtype).eps ** 0.5, 100)
    return poison(nearest, converged)


@polar.defjvp
@precise
def _polar_jvp(primals: Any, tangents: Any) -> Any:
    left, values, right = jnp.linalg.svd(primals[0])
    inner = left.T @ tangents[0] @ right.T
    return left @ right, left @ ((inner - inner.T) / (values[:, None] + values[None])) @ right


def normal(key: jax.Array | None, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Gaussian numbers. Without a key they are constants, which spares compiling a generator."""
    if key is None:
        return jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)
