"""A model of the Hessian that every class and every lane of a sweep shares: curvature × XᵀX + penalty.

It only sets the speed. The columns' correlations come from a sample of the rows, and from none when a probe
finds them too weak to pay for their product.
"""

import functools
import math

import jax
import jax.numpy as jnp

from jaxlin import _moments
from jaxlin._glm import lasso
from jaxlin._glm.objective import Model, Objective, Point, Rows, append

Spectrum = tuple[jax.Array, jax.Array]  #: eigenvalues (d,) and eigenvectors (d, d) of the correlations

_PROBE_FROM = 200  # Below this many columns the product costs little more than the probe.


def spectrum(rows: Rows, objective: Objective) -> Spectrum:
    """The spectrum of the columns' correlations, estimated."""
    n, d = rows.X.shape

    def measured() -> Spectrum:
        stride = max(1, min(n // (16 * d), d // 12))
        term = functools.partial(_sample_gram, stride)
        return decompose(rows.total(term, objective, rows=_moments.GRAM_ROWS * stride))

    def identity() -> Spectrum:
        return jnp.ones(d, rows.X.dtype), jnp.eye(d, dtype=rows.X.dtype)

    if d < _PROBE_FROM:
        return measured()
    overlap, pairs = rows.total(functools.partial(_probe, max(1, n // 256)), objective, rows=n)
    return jax.lax.cond(overlap > 1.3 * d * pairs, measured, identity)


def decompose(gram: jax.Array) -> Spectrum:
    """The spectrum of a Gram matrix scaled to a unit diagonal."""
    diagonal = jnp.diagonal(gram)
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)
    correlation = jnp.where(jnp.eye(len(gram), dtype=bool), 1, gram * jnp.outer(scale, scale))
    values, vectors = jnp.linalg.eigh(jnp.nan_to_num(correlation), symmetrize_input=False)
    return jnp.maximum(values, 10 * jnp.finfo(gram.dtype).eps * values[-1]), vectors


def model(objective: Objective, spectrum: Spectrum | None) -> Model:
    """The model, exact for a penalty that is equal across columns and right on the diagonal for any.

    Without a spectrum, the columns are taken to be uncorrelated and the objective to be smooth.
    """
    ridge = objective.ridge[:, :-1]
    typical = jnp.exp(jnp.log(jnp.minimum(ridge, 1)).mean())

    def invert(point: Point, grad: jax.Array) -> jax.Array:
        curvature, w, slope = point.curvature[:, None], point.theta[:, :-1], grad[:, :-1]
        if spectrum is None:
            step, along = slope / (curvature + ridge), ((curvature + ridge) * w**2).sum()
        else:
            fix = jnp.sqrt((curvature + typical) / (curvature + ridge))
            stiffness = curvature * spectrum[0][None] + typical
            step = jnp.einsum("ke,de->kd", (slope * fix) @ spectrum[1] / stiffness, spectrum[1]) * fix
            along = (stiffness * ((w / fix) @ spectrum[1]) ** 2).sum()
        step = append(step, grad[:, -1:] / curvature)
        return step + _along_weights(objective, point, grad, along) if len(step) == 1 else step

    if spectrum is None or (penalty := objective.lasso) is None:
        return invert
    values, vectors = spectrum
    correlation = (vectors * values[None]) @ vectors.T

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        curvature = point.curvature[:, None]

        def hessian(step: jax.Array) -> jax.Array:
            return curvature * append(step[:, :-1] @ correlation, step[:, -1:]) + objective.ridge * step

        diagonal = curvature + objective.ridge
        return lasso.newton_step(hessian, diagonal, point.theta, grad, penalty, objective.active)

    return proximal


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
    return _moments.gram(objective.standardized(share, X[::stride]) * jnp.sqrt(share)[:, None])


def _probe(
    stride: int, objective: Objective, share: jax.Array, X: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Squared products of distinct rows, whose mean is the squared norm of the correlation matrix."""
    share = share[::stride]
    Z = objective.standardized(share, X[::stride])
    pairs = jnp.outer(share, share) * math.prod(X.shape) * (1 - jnp.eye(len(Z), dtype=Z.dtype))
    return jnp.vdot(pairs, jax.lax.optimization_barrier(Z @ Z.T) ** 2), pairs.sum()
