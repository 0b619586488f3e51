"""Models of the Hessian that every class and every lane of a sweep share: curvature × correlations + ridge."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._numerics import linalg, loop
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._solvers.glm import lasso
from jaxlin._solvers.glm.objective import Objective, Point, Preconditioner

#: Takes the curvature (L, 1), w (L, d) and the gradient in w. Returns the step, and the model's curvature along w.
_Inverse = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


class Spectrum(NamedTuple):
    """Of the columns' correlations."""

    values: jax.Array  #: (d,)
    vectors: jax.Array  #: (d, d) as rows
    least: jax.Array  #: () a lower bound on the least eigenvalue: 0 if the correlations were not measured


def correlations(design: Design, varies: jax.Array) -> Spectrum:
    """The spectrum in a sample of the rows, or that of the identity if a probe finds the columns nearly independent."""
    n, d = design.shape

    def measured() -> Spectrum:
        return spectrum_of(design.gram(stride=max(1, min(n // (12 * d), d // 12))), varies)

    if d < tuning.current().probe_from or not isinstance(design, Dense):
        return measured()
    # The mean squared product of distinct rows is the squared norm of the correlation matrix.
    sample = design.sample(max(1, n // 256))
    Z, share = sample.rows(), sample.share * n
    pairs = jnp.outer(share, share) * (1 - jnp.eye(len(Z), dtype=Z.dtype))
    weak = jnp.vdot(pairs, jax.lax.optimization_barrier(Z @ Z.T) ** 2) < 1.3 * d * pairs.sum()
    identity = Spectrum(jnp.ones(d, Z.dtype), jnp.eye(d, dtype=Z.dtype), jnp.zeros((), Z.dtype))
    return loop.otherwise(weak, identity, measured)


def spectrum_of(gram: jax.Array, varies: jax.Array) -> Spectrum:
    """The spectrum of a sample's Gram matrix on a unit diagonal. It bounds nothing if it missed a column."""
    squares, eps = jnp.diagonal(gram), jnp.finfo(gram.dtype).eps
    scale = jnp.where(squares > 0, jax.lax.rsqrt(squares), 0)
    values, vectors = linalg.eigh(jnp.where(jnp.eye(len(gram), dtype=bool), 1, gram * jnp.outer(scale, scale)))
    least = jnp.where((varies & (squares == 0)).any(), 0, jnp.maximum(values[-1] - 10 * eps * values[0], 0))
    return Spectrum(jnp.maximum(values, 10 * eps * values[0]), vectors, least)


def diagonal(objective: Objective) -> Preconditioner:
    """The model for uncorrelated columns and a smooth objective: Jacobi's."""

    def invert(curvature: jax.Array, w: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        stiffness = curvature + objective.ridge[:, :-1]
        return slope / stiffness, (stiffness * w**2).sum()

    return _with_intercept(objective, invert)


def spectral(objective: Objective, spectrum: Spectrum) -> Preconditioner:
    """The model, exact for a ridge that is equal across columns and right on the diagonal for any."""
    values, vectors, _ = spectrum
    ridge = objective.ridge[:, :-1]
    counted = objective.active[:, :-1]
    typical = jnp.exp(
        jnp.where(counted, jnp.log(jnp.minimum(ridge, 1)), 0).sum() / (counted.sum(dtype=ridge.dtype) + 1e-9)
    )

    def invert(curvature: jax.Array, w: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        fix, stiffness = jnp.sqrt((curvature + typical) / (curvature + ridge)), curvature * values[None] + typical
        step = (linalg.times_transposed(slope * fix, vectors) / stiffness) @ vectors * fix
        return step, (stiffness * linalg.times_transposed(w / fix, vectors) ** 2).sum()

    if objective.lasso is None:
        return _with_intercept(objective, invert)
    is_identity = (values == 1).all()  # as after a probe, which would be in vain if this product followed it
    eye = jnp.eye(len(values), dtype=values.dtype)
    correlation = loop.otherwise(is_identity, eye, lambda: (vectors.T * values[None]) @ vectors)

    def proximal(point: Point, grad: jax.Array) -> jax.Array:
        curvature = point.curvature[:, None]

        def product(step: jax.Array) -> jax.Array:
            return curvature * append(step[:, :-1] @ correlation, step[:, -1:]) + objective.ridge * step

        reduction = jnp.clip(values[-1] / 10, 1e-6, 1e-3)  # FISTA has to reach the flattest direction too.
        return lasso.fista(product, curvature + objective.ridge, point.theta, grad, objective, reduction, 2000)

    return proximal


def _with_intercept(objective: Objective, invert: _Inverse) -> Preconditioner:
    def precondition(point: Point, grad: jax.Array) -> jax.Array:
        curvature = point.curvature[:, None]
        step, along = invert(curvature, point.theta[:, :-1], grad[:, :-1])
        step = append(step, grad[:, -1:] / curvature)
        return step + _along_weights(objective, point, grad, along) if len(step) == 1 else step

    return precondition


def _along_weights(objective: Objective, point: Point, grad: jax.Array, assumed: jax.Array) -> jax.Array:
    """What a step gains if the measured curvature in the plane of w and b replaces the model's, `assumed` along w.

    For Gaussian rows, that plane is the only place where the Hessian differs from the model.
    """
    w, (first, second) = point.theta[:, :-1], point.tilt
    lean = jnp.where(objective.active[0, -1], first / point.curvature[0], 0)
    measured = jnp.maximum(second - lean * first + (objective.ridge[:, :-1] * w**2).sum(), assumed / 20)
    slope, moved = (grad[:, :-1] * w).sum(), assumed > jnp.finfo(w.dtype).tiny ** 0.5
    length = jnp.where(moved, (slope - lean * grad[0, -1]) / measured, 0)
    return append(w * (length - jnp.where(moved, slope / assumed, 0)), -lean * length)
