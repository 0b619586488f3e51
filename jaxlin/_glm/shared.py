"""A model of the Hessian that every class and every lane of a sweep shares: curvature × XᵀX + penalty.

It only sets the speed. The columns' correlations come from a sample of the rows, and from none when a probe
finds them too weak to pay for their product.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin import _linalg
from jaxlin._glm import lasso
from jaxlin._glm.objective import Model, Objective, Point, Rows, append

Spectrum = tuple[jax.Array, jax.Array]  #: eigenvalues (d,) and eigenvectors (d, d), as rows, of the correlations

#: Takes the curvature (K, 1), w (K, d) and the gradient in w. Returns the step, and the model's curvature along w.
_Inverse = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

_PROBE_FROM = 200  # Below this many columns the product costs little more than the probe.


def estimate(rows: Rows, objective: Objective, alone: bool) -> Model:
    """The model for these rows. A logistic fit that runs `alone` has cheap passes, so it settles for a cheap model."""
    n, d = rows.X.shape

    def sampled() -> jax.Array:
        stride = max(1, min(n // ((10 if alone else 16) * d), d // 12))
        return rows.total(functools.partial(_sample_gram, stride), objective, rows=_linalg.GRAM_ROWS * stride)

    def identity() -> Spectrum:
        return jnp.ones(d, rows.X.dtype), jnp.eye(d, dtype=rows.X.dtype)

    if d < _PROBE_FROM:
        factoring = alone and objective.lasso is None
        return _factored(objective, sampled()) if factoring else spectral(objective, decompose(sampled()))
    overlap, pairs = rows.total(functools.partial(_probe, max(1, n // 256)), objective, rows=n)
    return spectral(objective, jax.lax.cond(overlap > 1.3 * d * pairs, lambda: decompose(sampled()), identity))


def decompose(gram: jax.Array) -> Spectrum:
    """The spectrum of a Gram matrix scaled to a unit diagonal."""
    values, vectors = _linalg.eigh(_correlation(gram))
    return jnp.maximum(values, 10 * jnp.finfo(gram.dtype).eps * values[0]), vectors


def diagonal(objective: Objective) -> Model:
    """The model for uncorrelated columns and a smooth objective."""

    def invert(curvature: jax.Array, w: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        stiffness = curvature + objective.ridge[:, :-1]
        return slope / stiffness, (stiffness * w**2).sum()

    return _smooth(objective, invert)


def spectral(objective: Objective, spectrum: Spectrum) -> Model:
    """The model, exact for a penalty that is equal across columns and right on the diagonal for any."""
    values, vectors = spectrum
    ridge = objective.ridge[:, :-1]
    typical = jnp.exp(jnp.log(jnp.minimum(ridge, 1)).mean())

    def invert(curvature: jax.Array, w: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        fix, stiffness = jnp.sqrt((curvature + typical) / (curvature + ridge)), curvature * values[None] + typical
        step = (_linalg.contract(slope * fix, vectors, axis=1) / stiffness) @ vectors * fix
        return step, (stiffness * _linalg.contract(w / fix, vectors, axis=1) ** 2).sum()

    if (penalty := objective.lasso) is None:
        return _smooth(objective, invert)
    correlation = (vectors.T * values[None]) @ vectors

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        curvature = point.curvature[:, None]

        def hessian(step: jax.Array) -> jax.Array:
            return curvature * append(step[:, :-1] @ correlation, step[:, -1:]) + objective.ridge * step

        return lasso.newton_step(hessian, curvature + objective.ridge, point.theta, grad, penalty, objective.active)

    return proximal


def _factored(objective: Objective, gram: jax.Array) -> Model:
    """The model, factored at each step. That wakes none of LAPACK's threads, which would spin against XLA's."""
    eye = jnp.eye(len(gram), dtype=gram.dtype)
    correlation = _correlation(gram) + 10 * jnp.finfo(gram.dtype).eps * len(gram) * eye

    def invert(curvature: jax.Array, w: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        matrix = curvature * correlation + objective.ridge[:, :-1] * eye
        lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((lower, True), slope.T).T, (w @ matrix * w).sum()

    return _smooth(objective, invert)


def _smooth(objective: Objective, invert: _Inverse) -> Model:
    def model(point: Point, grad: jax.Array) -> jax.Array:
        curvature = point.curvature[:, None]
        step, along = invert(curvature, point.theta[:, :-1], grad[:, :-1])
        step = append(step, grad[:, -1:] / curvature)
        return step + _along_weights(objective, point, grad, along) if len(step) == 1 else step

    return model


def _correlation(gram: jax.Array) -> jax.Array:
    squares = jnp.diagonal(gram)
    scale = jnp.where(squares > 0, jax.lax.rsqrt(squares), 0)
    return jnp.nan_to_num(jnp.where(jnp.eye(len(gram), dtype=bool), 1, gram * jnp.outer(scale, scale)))


def _along_weights(objective: Objective, point: Point, grad: jax.Array, assumed: jax.Array) -> jax.Array:
    """What a step gains if the measured curvature in the plane of w and b replaces the model's, `assumed` along w.

    For Gaussian rows, that plane is the only place where the Hessian differs from the model.
    """
    w, (first, second) = point.theta[:, :-1], point.bend
    tilt = jnp.where(objective.active[0, -1], first / point.curvature[0], 0)
    measured = jnp.maximum(second - tilt * first + (objective.ridge[:, :-1] * w**2).sum(), assumed / 20)
    slope, moved = (grad[:, :-1] * w).sum(), assumed > jnp.finfo(w.dtype).tiny ** 0.5
    length = jnp.where(moved, (slope - tilt * grad[0, -1]) / measured, 0)
    return append(w * (length - jnp.where(moved, slope / assumed, 0)), -tilt * length)


def _sample_gram(stride: int, objective: Objective, share: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
    share = share[::stride]
    return _linalg.gram(objective.standardized(share, X[::stride]) * jnp.sqrt(share)[:, None])


def _probe(
    stride: int, objective: Objective, share: jax.Array, X: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Squared products of distinct rows, whose mean is the squared norm of the correlation matrix."""
    share = share[::stride]
    Z = objective.standardized(share, X[::stride])
    pairs = jnp.outer(share, share) * math.prod(X.shape) * (1 - jnp.eye(len(Z), dtype=Z.dtype))
    return jnp.vdot(pairs, jax.lax.optimization_barrier(Z @ Z.T) ** 2), pairs.sum()
