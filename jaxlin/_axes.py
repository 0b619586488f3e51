"""Principal axes: the leading eigenvectors of the covariance, by the method that the shape calls for.

A covariance matrix holds only the components whose variance is well above its rounding errors. So each
direct method ends in `resolve`, which measures the rest again with the larger ones taken out.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop, _moments, _rows
from jaxlin._compile import precise
from jaxlin._moments import Moments
from jaxlin._numerics import implicit as _implicit


class Axes(NamedTuple):
    """Components in falling order of variance."""

    vectors: jax.Array  #: (k, d) orthonormal
    deviations: jax.Array  #: (k,) the standard deviation along each, and exactly 0 past the rank


class Found(NamedTuple):
    """What a search for the axes ends with."""

    axes: Axes
    n_iter: jax.Array  #: passes over the rows
    final: jax.Array  #: false if the axes are not accurate yet, and a fallback has to follow


class Centred(NamedTuple):
    """The rows (X - mean) / unit, which are never formed whole."""

    share: jax.Array
    X: jax.Array
    moments: Moments
    unit: jax.Array  #: (d,) the same for all columns, or each column's own

    def block(self, share: jax.Array, X: jax.Array) -> jax.Array:
        frame, offset, _ = self.moments
        centred = (X - frame.centre[None] - (offset * frame.unit)[None]) * (1 / self.unit)[None]
        return _rows.present(share, centred) * jnp.sqrt(share)[:, None]

    def covariance_in(self, basis: jax.Array, scale: jax.Array) -> jax.Array:
        """The covariance (r, r) of the scores on `basis` (r, d), divided by `scale` (r,)."""

        def term(share: jax.Array, X: jax.Array) -> jax.Array:
            return _linalg.gram(jnp.einsum("nd,rd->nr", self.block(share, X), basis) / scale[None])

        return _rows.total(term, self.share, self.X, rows=_linalg.GRAM_ROWS)


def needs_covariance(X: jax.Array, k: int) -> bool:
    """Whether `principal` wants moments that are `full`."""
    n, d = X.shape
    return n >= d and not _is_few(n, d, k)


def principal(rows: Centred, k: int, run: jax.Array) -> Found:
    """The k leading axes. They carry no gradient: see `attach`."""
    rows = jax.lax.stop_gradient(rows)
    n, d = rows.X.shape
    noise = jnp.finfo(rows.X.dtype).eps * rows.moments.frame.size / rows.unit

    def tall() -> Found:
        found = rows.moments if rows.moments.scatter.ndim == 2 else _moments.moments(rows.share, rows.X, full=True)
        matrix = covariance_of(found, rows.unit)
        refined = functools.partial(resolve, matrix, None, rows.covariance_in, noise, k, run)
        if 2 * k > d:  # Most data needs refining for its last components, and only for those.
            return refined()
        values, vectors, converged = _linalg.leading(matrix, k)
        return checked(_unrefined(values, vectors, converged, noise), refined)

    def wide() -> Found:
        order = jnp.argsort(-jnp.where(rows.moments.frame.varies, rows.moments.frame.unit, 0) / rows.unit)
        # With the columns in falling order of size, Householder's QR is accurate for each of them.
        span, factor = jnp.linalg.qr(rows.block(rows.share, rows.X).T[order])
        return resolve(factor @ factor.T, span[jnp.argsort(order)].T, rows.covariance_in, noise, k, run)

    def checked(found: Found, fallback: Callable[[], Found]) -> Found:
        return _loop.otherwise(found.final | ~run, found, fallback)[0]

    def wide_but_few() -> Found:
        return checked(_from_row_products(rows, k, noise), wide)

    direct = tall if n >= d else wide_but_few if k < n else wide
    return checked(_subspace_iteration(rows, k, noise, run), direct) if _is_few(n, d, k) else direct()


def covariance_of(moments: Moments, unit: jax.Array) -> jax.Array:
    """The covariance (d, d) of the columns divided by `unit`."""
    relative = jnp.where(moments.frame.varies, moments.frame.unit / unit, 0)
    return moments.scatter * jnp.outer(relative, relative)


def resolve(
    covariance: jax.Array, basis: jax.Array | None, covariance_in: Callable, noise: jax.Array, k: int, run: jax.Array
) -> Found:
    """Diagonalise the `covariance` (r, r) in `basis` (r, d), refining until k components are accurate."""
    floor, place = _floor(covariance.dtype), jnp.arange(len(covariance))

    def unsettled(vectors: jax.Array, deviations: jax.Array, settled: jax.Array) -> jax.Array:
        real = settled & ~_linalg.is_null(deviations, vectors, noise)
        return ~settled.all() & (real.sum() < k)

    def refine(state: Any) -> tuple[Any, jax.Array]:
        vectors, deviations, settled, level = state
        scale = jnp.where(settled & (deviations > 0), deviations, level)
        found = covariance_in(vectors, scale)
        variance, open_ = jnp.diagonal(found), ~settled
        null = _linalg.is_null(jnp.sqrt(jnp.abs(variance)) * scale, vectors, noise)
        # Take out of the open components what rounding left in them of the settled ones.
        slopes = jnp.where(open_[:, None] & (settled & ~null)[None], found / variance[None], 0)
        vectors -= (slopes * (level / scale)[None]) @ vectors
        top = jnp.where(open_, variance, 0).max()
        rest = jnp.where(open_[:, None] & open_[None], (found - slopes @ found) / jnp.where(top > 0, top, 1), 0)
        # The settled components lead, and distinct larger values on their diagonal keep them in place.
        lead = jnp.where(settled, jnp.trace(rest) + 2 - (place / len(place)).astype(rest.dtype), 0)
        values, turn = _linalg.eigh(rest + jnp.diag(lead))
        turned = jnp.where(open_[None], turn, 0) @ vectors
        vectors = jnp.where(settled[:, None], vectors, turned)
        level *= jnp.sqrt(top)
        deviations = jnp.where(settled, deviations, level * jnp.sqrt(jnp.maximum(values, 0)))
        limit = floor * jnp.maximum(jnp.where(open_, values, 0).max(), 1)
        only_noise = (settled | _linalg.is_null(deviations + level * floor, vectors, noise)).all()
        settled |= (values > limit) | only_noise | (level < jnp.finfo(level.dtype).tiny ** 0.9)
        return (vectors, deviations, settled, level * floor**0.5), unsettled(vectors, deviations, settled).astype(int)

    values, vectors = _linalg.eigh(covariance)
    vectors = vectors if basis is None else vectors @ basis
    deviations, settled = jnp.sqrt(jnp.maximum(values, 0)), values > floor * values[0]
    start = vectors, deviations, settled, deviations[0] * floor**0.5
    (vectors, deviations, settled, _), n_iter, _ = _loop.iterate(refine, start, 1, 100, run & unsettled(*start[:3]))
    deviations = jnp.where(settled & ~_linalg.is_null(deviations, vectors, noise), deviations, 0)
    deviations, order = jax.lax.top_k(deviations, k)
    return Found(Axes(vectors[order], deviations), n_iter + 1, jnp.asarray(True))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach(whitening: bool, axes: Axes, share: jax.Array, X: jax.Array, mean: jax.Array, unit: jax.Array) -> Axes:
    """Return `axes` as a differentiable function of the rows. Components that are zero stay so.

    With `whitening`, only the whitened space matters, so ties among the components do no harm.
    """
    return axes


@attach.defjvp
@precise
def _attach_jvp(whitening: bool, primals: Any, tangents: Any) -> Any:
    V, deviations = axes = attach(whitening, *primals)
    _, share, X, mean, unit = primals

    def times_covariance(vectors: jax.Array, share: jax.Array, X: jax.Array, mean: jax.Array) -> jax.Array:
        Z = (_rows.usable(share, X) - mean[None]) / unit[None]
        return (jnp.einsum("...d,nd->...n", vectors, Z) * share.reshape(*[1] * (vectors.ndim - 1), -1)) @ Z

    _, pushed = jax.jvp(functools.partial(times_covariance, V), (share, X, mean), tuple(tangents[1:4]))
    values, used, real = deviations**2, (V != 0).any(1), deviations > 0
    inner = pushed @ V.T
    pairs = used[:, None] & used[None] & ~jnp.eye(len(V), dtype=bool)
    gaps = jnp.where(pairs, -2 * values[None] if whitening else values[:, None] - values[None], 1)
    tied = pairs & (jnp.abs(gaps) <= 32 * jnp.finfo(X.dtype).eps * values[:, None])
    d_vectors = _implicit.divide(inner * pairs.astype(X.dtype), gaps, tied) @ V

    def outside(vector: jax.Array) -> jax.Array:
        return vector - (V @ vector) @ V

    def leave(value: jax.Array, push: jax.Array) -> jax.Array:
        def shifted(vector: jax.Array) -> jax.Array:
            return vector - outside(times_covariance(outside(vector), share, X, mean)) / value

        return outside(_implicit.solve(shifted, outside(push) / value))

    room = real & (used.sum() < V.shape[1])
    d_vectors += jax.vmap(leave)(jnp.where(real, values, 1), pushed) * room[:, None].astype(X.dtype)
    return axes, Axes(d_vectors, jnp.diagonal(inner) * jnp.where(real, 0.5 / jnp.where(real, deviations, 1), 0))


def _floor(dtype: Any) -> float:
    """The least variance, relative to the largest, that one eigendecomposition gets accurately."""
    return 5e-4 if dtype == jnp.float32 else 1e-7


def _is_few(n: int, d: int, k: int) -> bool:
    return min(n, d) >= 16 * _linalg.block_size(k)


def _from_row_products(rows: Centred, k: int, noise: jax.Array) -> Found:
    """The axes from the n × n products of the rows, final if those were precise enough."""
    root = jnp.sqrt(rows.share)
    products = _moments.row_gram(rows.share, rows.X, rows.moments.frame.centre, rows.unit.max())
    products -= (products @ rows.share)[:, None]
    products -= (rows.share @ products)[None]
    products *= jnp.outer(root, root)
    *pairs, converged = _linalg.leading(products, k)
    (values, scores), converged = _loop.otherwise(converged, pairs, lambda: [p[:k] for p in _linalg.eigh(products)])
    vectors = _rows.total(lambda share, X, u: u.T @ rows.block(share, X), rows.share, rows.X, scores.T)
    return _unrefined(values, vectors / jnp.sqrt(values)[:, None], converged, noise)


def _unrefined(values: jax.Array, vectors: jax.Array, converged: jax.Array, noise: jax.Array) -> Found:
    """The eigenpairs of a matrix of products, which are final if they all stand above its rounding errors."""
    axes = Axes(vectors, jnp.sqrt(values))
    clear = (values[-1] > _floor(values.dtype) * values[0]) & ~_linalg.is_null(axes.deviations, vectors, noise).any()
    return Found(axes, jnp.int32(1), converged & clear)


def _subspace_iteration(rows: Centred, k: int, noise: jax.Array, run: jax.Array) -> Found:
    """Iterate to a tolerance, giving up as soon as a direct method promises to be quicker."""
    (n, d), dtype, size, mean = rows.X.shape, rows.X.dtype, _linalg.block_size(k), rows.moments.mean
    tol, budget = (2e-4 if dtype == jnp.float32 else 1e-7), 4 + min(n, d) // (3 * size)

    def step(state: Any) -> tuple[Any, jax.Array]:
        image, _, taken = state
        basis = _linalg.orthonormal(_linalg.orthonormal(image))

        # X is read as it lies. If a large mean makes that too noisy to converge, a direct method takes over.
        scores = _linalg.contract_centred(basis / rows.unit[None], rows.X, mean, axis=1)
        image = _linalg.contract_centred(scores * rows.share[None], rows.X, mean, axis=0) / rows.unit[None]
        values, turn = _linalg.eigh(image @ basis.T)
        image = turn @ image
        residual = jnp.linalg.norm(image[:k] - values[:k, None] * (turn[:k] @ basis), axis=1)
        error, rate = (residual / (values[:k] - values[-1])).max(), jnp.abs(values[-1] / values[k - 1])
        hopeless = (error * rate ** (budget - taken) > tol) | (values[k - 1] < 20 * _floor(dtype) ** 2 * values[0])
        # The image is one step better than the basis that was measured, and the values have twice its digits.
        error *= jnp.where(tame, jnp.minimum(jnp.maximum(2 * rate, error), 1), 1)
        return (image, values[:k], taken + 1), jnp.where(hopeless & (taken > 0), jnp.nan, error)

    tame = (jnp.abs(mean) < 100 * rows.unit).all()
    start = _linalg.normal(None, (size, d), dtype), jnp.zeros(k, dtype), jnp.zeros((), dtype)
    (image, values, _), n_iter, converged = _loop.iterate(step, start, tol, budget, run)
    axes = Axes(_linalg.orthonormal(image[:k]), jnp.sqrt(values))
    return Found(axes, n_iter, converged & ~_linalg.is_null(axes.deviations, axes.vectors, noise).any())
