"""The PLS recursion (Dayal and MacGregor's kernel algorithm), on any way to multiply by the covariance."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop, _rows
from jaxlin._compile import precise
from jaxlin._moments import Moments
from jaxlin._numerics import implicit as _implicit

#: Takes combinations u (j, d) of X's columns and v (j, m) of Y's, in `Scaling`'s units. Returns the
#: covariances (j, d) of the j variables Xu + Yv with the columns of X.
Product = Callable[[jax.Array, jax.Array], jax.Array]

_MOST_COPIED = 1 << 18  # Up to this many elements, a scaled copy of X costs next to nothing.
_MOST_CAREFUL = 1 << 15  # Up to this many, so does the careful product.
_MOST_REFRESHED = 16  # Up to this many targets, measuring the residual's covariance anew is nearly free.


class Scaling(NamedTuple):
    """The centred units that X or Y is analysed in."""

    mean: jax.Array
    unit: jax.Array
    deviation: jax.Array  #: each column's standard deviation in that unit
    noise: jax.Array  #: each column's rounding error in that unit

    def apply(self, values: jax.Array) -> jax.Array:
        return (values - self.mean[None]) * (1 / self.unit)[None]

    def restated(self, unit: jax.Array) -> "Scaling":
        """The same data in other units."""
        return Scaling(self.mean, unit, self.deviation * self.unit / unit, self.noise * self.unit / unit)


class Components(NamedTuple):
    """One row for each component, in `Scaling`'s units. Those past the rank are zero."""

    weights: jax.Array  #: (k, d) unit vectors that act on the deflated X
    rotations: jax.Array  #: (k, d) the same scores from X itself
    loadings: jax.Array  #: (k, d)
    y_loadings: jax.Array  #: (k, m)
    variance: jax.Array  #: (k,) of the scores


def scaling(moments: Moments, scale: bool) -> Scaling:
    """Each column's own standard deviation as its unit, or without `scale` one unit for all."""
    frame = moments.frame
    unit = moments.scale if scale else frame.common_unit
    deviation = jnp.where(frame.varies, moments.scale / unit, 0)
    noise = jnp.where(frame.varies, jnp.finfo(unit.dtype).eps * frame.size / unit, 0)
    return Scaling(moments.mean, unit, deviation, noise)


def through_rows(share: jax.Array, X: jax.Array, Y: jax.Array, x: Scaling, y: Scaling) -> Product:
    """The product as one pass over the rows, which keeps the accuracy that forming XᵀX would lose."""
    if X.size <= _MOST_COPIED:
        Z, T = (_rows.usable(share, scaled.apply(_rows.usable(share, values))) for scaled, values in [(x, X), (y, Y)])
        return functools.partial(covariances, share, Z, T)
    return lambda u, v: _pass((u, v, x, y), share, X, Y)


def wants_covariance(n: int, d: int, k: int) -> bool:
    """Whether forming XᵀX is quicker than a pass over X for each of k components."""
    return n * d > _MOST_CAREFUL and d <= min(n, 25 * k)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def strongest_components(
    k: int, share: jax.Array, X: jax.Array, Y: jax.Array, x: Scaling, y: Scaling, scatter: jax.Array
) -> tuple[Components, jax.Array]:
    """`extract` by a quick product where that proves accurate, and otherwise `through_rows`; and if it is final.

    The quick product is the covariance if X's `scatter` is full, and otherwise reads X as it lies, uncentred.
    """
    (n, d), m = X.shape, Y.shape[1]
    inverse = jnp.where(x.deviation > 0, 1 / x.unit, 0)

    def careful() -> Components:
        return extract(through_rows(share, X, Y, x, y), x, m, k)

    def by_covariance(u: jax.Array, _: jax.Array) -> jax.Array:
        return (u * x.deviation[None]) @ scatter * x.deviation[None]

    def with_targets(share: jax.Array, X: jax.Array, Y: jax.Array) -> jax.Array:
        Z, T = _rows.present(share, x.apply(X)), _rows.present(share, y.apply(Y))
        return _linalg.contract(T.T * share[None], Z, axis=0)

    def with_columns(variables: jax.Array) -> jax.Array:
        return _linalg.contract_centred(variables * share[None], X, x.mean, axis=0) * inverse[None]

    def in_place(u: jax.Array, v: jax.Array) -> jax.Array:
        return with_columns(_linalg.contract_centred(u * inverse[None], X, x.mean, axis=1) + v @ y.apply(Y).T)

    if X.size <= _MOST_CAREFUL:
        return careful(), jnp.asarray(True)
    if scatter.ndim == 2:
        found = extract(by_covariance, x, m, k, cross=_rows.total(with_targets, share, X, Y))
        return _loop.otherwise(is_accurate(found, x), found, careful)
    # Mere deflation lets rounding outside the span of the rows grow, by up to √(d/n) with each component.
    drifts = k * math.log(d / n) / 2 > math.log(0.03 / jnp.finfo(X.dtype).eps)
    found = extract(in_place, x, m, k, cross=None if drifts else with_columns(y.apply(Y).T))
    return _loop.otherwise(is_accurate(found, x) & _outweighs_means(found, x, y), found, careful)


def is_accurate(found: Components, x: Scaling) -> jax.Array:
    """Whether every component's variance stands far above the rounding errors of a quick product."""
    reach, eps = jnp.abs(found.rotations), jnp.finfo(found.variance.dtype).eps
    rounding = eps * (reach @ x.deviation) ** 2 + _linalg.length(reach * x.noise[None]) * jnp.sqrt(found.variance)
    return (rounding < 3 * eps**0.5 * found.variance).all()


def _outweighs_means(found: Components, x: Scaling, y: Scaling) -> jax.Array:
    """Whether reading X uncentred added little rounding, or far less than any component's covariance with Y."""
    noise, eps = _linalg.length(x.noise), jnp.finfo(x.noise.dtype).eps
    least = (_linalg.length(found.y_loadings) * found.variance).min()
    return (noise < 20 * eps * _linalg.length(x.deviation)) | (noise * _linalg.length(y.deviation) < eps**0.5 * least)


@strongest_components.defjvp
@precise
def _strongest_components_jvp(k: int, primals: Any, tangents: Any) -> Any:
    def careful(share: jax.Array, X: jax.Array, Y: jax.Array, x: Scaling, y: Scaling, _: jax.Array) -> Any:
        return extract(through_rows(share, X, Y, x, y), x, Y.shape[1], k), jnp.asarray(True)

    return jax.jvp(careful, primals, tangents)


def extract(
    product: Product, x: Scaling, m: int, k: int, given: jax.Array | None = None, cross: jax.Array | None = None
) -> Components:
    """k components of maximal covariance with Y, or the components that have the `given` weights (k, d).

    Given weights hold the earlier components fixed under differentiation. Given `cross`, the covariance (m, d)
    of Y with X, it is only deflated, and the product is never asked about Y.
    """
    d, dtype = len(x.unit), x.unit.dtype
    eye, eps = jnp.eye(m, dtype=dtype), jnp.finfo(dtype).eps
    refresh = cross is None and m <= _MOST_REFRESHED

    def step(state: tuple[Components, jax.Array], index: jax.Array) -> tuple[Any, Components]:
        done, cross = state if given is None else jax.lax.stop_gradient(state)
        w = _unit(_strongest(cross) if given is None else given[index])
        w -= (done.weights @ w) @ done.weights
        new = (square := w @ w) > 1e-4
        w /= jnp.sqrt(jnp.where(new, square, 1))
        w -= (done.weights @ w) @ done.weights
        r = w - (done.loadings @ w) @ done.rotations

        u, v = r[None], jnp.zeros((1, m), dtype)
        if refresh:  # Deflation alone loses the covariance that is left, once that is small.
            u, v = jnp.concatenate([u, -done.y_loadings.T @ done.rotations]), jnp.concatenate([v, eye])
        image = product(u, v)
        cross = image[1:] if refresh else cross
        variance = image[0] @ r
        margin = jnp.sqrt(jnp.abs(variance)) - eps * (jnp.abs(r) @ x.deviation)
        real = new & (variance > 0) & ~_linalg.is_null(margin, r, x.noise)
        inverse = jnp.where(real, 1 / jnp.where(real, variance, 1), 0)
        found = Components(
            jnp.where(real, w, 0),
            jnp.where(real, r, 0),
            image[0] * inverse,
            cross @ r * inverse,
            jnp.where(real, variance, 0),
        )
        done = jax.tree.map(lambda rows, row: rows.at[index].set(row), done, found)
        cross -= jnp.outer(found.y_loadings, image[0])
        # Only rounding is left along the weights, and it would soon dominate.
        cross -= jnp.einsum("kd,md->km", done.weights, cross).T @ done.weights
        return (done, jnp.where(real, cross, 0)), found

    none = Components(*(jnp.zeros(shape, dtype) for shape in [(k, d)] * 3 + [(k, m), (k,)]))
    cross = product(jnp.zeros((m, d), dtype), eye) if cross is None else cross
    (done, _), each = jax.lax.scan(step, (none, cross), jnp.arange(k, dtype=jnp.int32))
    return done if given is None else each  # They are equal, but the first has lost the gradients of `given`.


def covariances(weighted: jax.Array, Z: jax.Array, T: jax.Array, u: jax.Array, v: jax.Array) -> Any:
    """The product over scaled rows Z (n, d) and T (n, m) that have the weights `weighted` (n,)."""
    variables = (jnp.einsum("jd,nd->jn", u, Z) + jnp.einsum("jm,nm->jn", v, T)) * weighted[None]
    return variables @ Z


def _unit(vector: jax.Array) -> jax.Array:
    length = _linalg.length(vector)
    return vector / jnp.where(length > 0, length, 1)


def _strongest(cross: jax.Array) -> jax.Array:
    """The direction in X that covaries most with the targets: the top singular vector of `cross` (m, d)."""
    if len(cross) == 1:
        return cross[0]
    cross = _unit(cross.ravel()).reshape(cross.shape)
    if len(cross) > cross.shape[1]:
        return _top_eigenvector(cross.T @ cross) * (cross != 0).any().astype(cross.dtype)
    return _top_eigenvector(cross @ cross.T) @ cross


@jax.custom_jvp
def _top_eigenvector(matrix: jax.Array) -> jax.Array:
    return _linalg.eigh(matrix)[1][0]


@_top_eigenvector.defjvp
@precise
def _top_eigenvector_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(primals[0]))
    top, rest, gaps = vectors[:, -1], vectors[:, :-1], values[-1] - values[:-1]
    tied = gaps <= 32 * jnp.finfo(gaps.dtype).eps * values[-1]
    return top, rest @ _implicit.divide(tangents[0] @ top @ rest, gaps, tied)


def _term(keep: Callable, args: Any, share: jax.Array, X: jax.Array, Y: jax.Array) -> Any:
    u, v, x, y = args
    return covariances(share, x.apply(keep(share, X)), y.apply(keep(share, Y)), u, v)


@jax.custom_jvp
def _pass(args: Any, share: jax.Array, X: jax.Array, Y: jax.Array) -> Any:
    return _rows.total(lambda *block: _term(_rows.present, args, *block), share, X, Y)


@_pass.defjvp
@precise
def _pass_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda *all_rows: _term(_rows.usable, *all_rows), primals, tangents)
