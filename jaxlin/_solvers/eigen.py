"""Principal axes: the leading eigenvectors of the covariance, by the method that the shape calls for.

The quick methods diagonalise a matrix of products, which holds only the variances that stand well above its rounding
errors. They say which of their axes are accurate. With the fallback, the rest are measured again from the rows.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays, status, tuning
from jaxlin._core.types import Array
from jaxlin._numerics import linalg, loop, spectrum
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import lanczos


class Found(NamedTuple):
    """What a search for the axes ends with. An axis past the rank is zero."""

    axes: Axes
    accurate: jax.Array  #: (k,)
    passes: Array  #: over the rows
    most: Array  #: a bound on the rank
    least_share: Array  #: a smaller share of the total variance is lost in the rounding of the axes' variances


def needs_covariance(X: Design, k: int) -> bool:
    """Whether `principal` wants moments that are `full`."""
    n, d = X.shape
    return not _iterates(X, k) and (n >= d or X.is_sparse)


def is_few(shape: tuple[int, ...], k: int) -> bool:
    """Whether a few passes over dense rows may find k axes sooner than forming a matrix of products does."""
    return min(shape) >= tuning.current().iterate_from * _block_for_rows(k)


def principal(
    X: Design, moments: Moments, unit: jax.Array, noise: jax.Array, k: int, run: Array, fallback: bool
) -> Found:
    """The k leading axes of X, centred and divided by `unit` (d,). They carry no gradient: see `sensitivity`.

    `noise` (d,) is each column's rounding error, in the data's units. With `run` false, no loop takes a step.
    """
    X, moments, unit, noise = jax.lax.stop_gradient((X, moments, unit, noise))
    Z, noise, (n, d) = X.replace(centre=moments.centre, scale=unit), noise / unit, X.shape
    # There is at most one axis for each column that varies, and one fewer than there are rows with weight.
    most = jnp.minimum(moments.varies.sum(dtype=jnp.int32), (X.share > 0).sum(dtype=jnp.int32) - 1)
    least = spectrum.least_share(Z.dtype)

    def checked(pairs: lanczos.Pairs) -> Found:
        floor = jnp.maximum(least * pairs.values[0], (3 * noise.max()) ** 2)
        within = jnp.arange(k, dtype=jnp.int32) < most
        vectors = jnp.where(within[:, None] & moments.varies[None], pairs.vectors, 0)
        axes = Axes(vectors, jnp.sqrt(jnp.where(within, jnp.maximum(pairs.values, 0), 0)))
        return Found(
            axes,
            ~within | (pairs.converged & (pairs.values > floor)),
            pairs.products,
            most,
            jnp.asarray(least, Z.dtype),
        )

    def refined(matrix: jax.Array, basis: jax.Array | None = None) -> Found:
        remeasure = functools.partial(spectrum.covariance_along, Z)
        return _settled(*spectrum.diagonalise(matrix, remeasure, noise, k, run, basis, rank=most), moments, most)

    def otherwise(found: Found, alternative: Callable[[], Found]) -> Found:
        return loop.otherwise(found.accurate.all() | jnp.logical_not(run), found, alternative)

    def tall() -> Found:
        matrix = covariance_of(moments, unit) if moments.scatter.ndim == 2 else Z.gram()
        if fallback and not _is_large(matrix, Z, k):
            return refined(matrix)
        found = checked(_leading(matrix, Z, k, run))
        return otherwise(found, functools.partial(refined, matrix)) if fallback else found

    def wide() -> Found:
        assert isinstance(Z, Dense)
        found = checked(_from_row_products(Z, k, run))
        return otherwise(found, lambda: refined(*_row_span(Z, moments))) if fallback else found

    direct = tall if n >= d or X.is_sparse else wide
    if not _iterates(X, k):
        return direct()
    if X.is_sparse and fallback:
        return _by_deflation(Z, moments, noise, k, most, run)
    # X is read as it lies, which a large mean would make too noisy.
    in_place = run & (jnp.abs(moments.centre) < 30 * unit).all()
    if X.is_sparse:
        product, to_axes = _smaller_side(Z)
        pairs = lanczos.leading(product, min(n, d), k, Z.dtype, lanczos.thrifty(k), in_place)
        vectors = to_axes(pairs.vectors)
        return checked(pairs._replace(vectors=vectors / linalg.length(vectors)[:, None]))
    block = _block_for_rows(k)
    plan = lanczos.Plan(block, block, 1, patience=4 + min(n, d) // (3 * block))
    product = functools.partial(times_covariance, Z.replace(in_place=True))
    return otherwise(checked(lanczos.leading(product, d, k, Z.dtype, plan, in_place)), direct)


def covariance_of(moments: Moments, unit: jax.Array) -> jax.Array:
    """The covariance (d, d) of the columns divided by `unit`."""
    relative = arrays.namespace(unit).where(moments.varies, moments.unit / unit, 0)
    return moments.scatter * (relative[:, None] * relative[None])


def times_covariance(Z: Design, vectors: jax.Array) -> jax.Array:
    """vectors @ Σ share z zᵀ, from (k, d) to (k, d)."""
    return Z.rmatmul(Z.matmul(vectors) * Z.share[None])


def rank_noise(moments: Moments, resolution: Array) -> jax.Array:
    """Each column's rounding error (d,), by which the rank is judged.

    float32 cannot tell the rounding of a column far from zero from variation that the caller had. So that counts as
    variation, and is refused as too fine for float32.
    """
    noise = moments.noise(resolution)
    return jnp.minimum(noise, 3 * status.FLOAT32_EPS * moments.unit) if noise.dtype == jnp.float32 else noise


def _settled(axes: Axes, passes: jax.Array, moments: Moments, most: jax.Array) -> Found:
    vectors = jnp.where((axes.deviations > 0)[:, None] & moments.varies[None], axes.vectors, 0)
    least = jnp.asarray(spectrum.least_share(vectors.dtype), vectors.dtype)
    return Found(Axes(vectors, axes.deviations), jnp.ones(len(vectors), bool), passes, most, least)


def _block_for_rows(k: int) -> int:
    return -(-(k + 14) // 8) * 8


def _iterates(X: Design, k: int) -> bool:
    if X.is_sparse:
        return X.shape[1] > (2 * lanczos.thrifty(k).size if X.has_small_gram else 2 * k)
    return is_few(X.shape, k)


def _is_large(matrix: jax.Array, X: Design, k: int) -> bool:
    """Whether iterating on the matrix beats diagonalising it."""
    column = tuning.current()
    most = column.unthreaded_eigh if X.shape[0] * X.shape[1] > column.block else 3 * column.unthreaded_eigh
    return len(matrix) > max(most, lanczos.thrifty(k).size * 5 // 4, 4 * k)


def _leading(matrix: jax.Array, X: Design, k: int, run: Array) -> lanczos.Pairs:
    if _is_large(matrix, X, k):
        pairs = lanczos.leading(lambda V: V @ matrix, len(matrix), k, matrix.dtype, lanczos.thrifty(k), run)
        return pairs._replace(products=np.int32(1))
    values, vectors = linalg.eigh(matrix)
    # Dense columns' covariance has far smaller errors than the rows' products have.
    accurate = np.True_ if len(matrix) == X.shape[1] and not X.is_sparse else spectrum.stand_apart(values, k)
    return lanczos.Pairs(values[:k], vectors[:k], accurate, np.int32(1))


def _from_row_products(Z: Dense, k: int, run: Array) -> lanczos.Pairs:
    """The axes of wide data, from the eigenvectors of the rows' n × n products."""
    products, root = Z.row_gram(), jnp.sqrt(Z.share)
    products -= (products @ Z.share)[:, None]
    products -= (Z.share @ products)[None]
    pairs = _leading(products * jnp.outer(root, root), Z, k, run)
    weights = pairs.vectors * root[None] * jnp.where(pairs.values > 0, jax.lax.rsqrt(pairs.values), 0)[:, None]
    return pairs._replace(vectors=Z.replace(targets=weights.T).sum_blocks(lambda block: block.targets.T @ block.rows()))


def _smaller_side(Z: Design) -> tuple[lanczos.Product, lanczos.Product]:
    """The product with the covariance or, for wide data, with the rows' products, and the map from there to axes."""
    if Z.shape[0] >= Z.shape[1]:
        return functools.partial(times_covariance, Z), lambda vectors: vectors
    root = jnp.sqrt(Z.share)[None]
    return lambda U: Z.matmul(Z.rmatmul(U * root)) * root, lambda U: Z.rmatmul(U * root)


def _by_deflation(Z: Design, moments: Moments, noise: jax.Array, k: int, most: jax.Array, run: Array) -> Found:
    """The axes from products alone, whatever their sizes: first their span, and then the axes within it."""

    def remeasure(directions: jax.Array) -> jax.Array:
        scores = Z.matmul(directions)
        return linalg.gram((scores - (scores @ Z.share)[:, None]) * jnp.sqrt(Z.share)[None], axis=1)

    product, to_axes = _smaller_side(Z)
    vectors, converged, products = lanczos.deflating(product, min(Z.shape), k, Z.dtype, run)
    span = jnp.linalg.qr(to_axes(vectors).T)[0].T
    axes, passes = spectrum.diagonalise(remeasure(span), remeasure, noise, k, run, span, rank=most)
    return _settled(axes, products + passes, moments, most)._replace(accurate=converged | (axes.deviations == 0))


def _row_span(Z: Dense, moments: Moments) -> tuple[jax.Array, jax.Array]:
    """The covariance (n, n) in an orthonormal basis (n, d) of the rows' span, and that basis."""
    # With the columns in falling order of size, Householder's QR is accurate for each of them.
    order = jnp.argsort(-jnp.where(moments.varies, moments.unit, 0) / Z.scale)
    span, factor = jnp.linalg.qr(Z.weighted_rows().T[order])
    return factor @ factor.T, span[jnp.argsort(order)].T
