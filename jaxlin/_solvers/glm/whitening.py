"""Coordinates in which the columns are uncorrelated, so that their collinearity costs no digits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.status import FLOAT32_EPS
from jaxlin._core.types import Array
from jaxlin._numerics import linalg, spectrum
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._solvers.glm.objective import Objective

_SIGNIFICANT = 5.0  # standard errors


class Basis(NamedTuple):
    """Directions for theta. Along each, the mean square of the logits plus four times the ridge is 1."""

    vectors: jax.Array  #: (d + 1, d + 1) as rows, the last for the intercept; zero for a direction that is not `used`
    used: jax.Array  #: (d + 1,)
    null: jax.Array  #: (d, d) as rows, the unit vectors in which the standardised columns do not vary, and zeros

    def rows(self, block: Dense) -> jax.Array:
        """A block's rows (n, d + 1) in these coordinates."""
        return jnp.einsum("np,qp->nq", append(block.rows(), 1), self.vectors)


def identity(objective: Objective) -> Basis:
    """The standardised columns themselves."""
    used, d = objective.active[0], objective.active.shape[1] - 1
    return Basis(jnp.diag(used).astype(objective.ridge.dtype), used, jnp.zeros((d, d), objective.ridge.dtype))


def whiten(design: Design, objective: Objective, resolution: jax.Array, run: Array = True) -> Basis:
    """The basis, without the directions in which X has only rounding errors and no ridge holds the coefficients.

    float32 data can hide a true difference, such as that between a start and an end time, inside its rounding. Such a
    direction is kept if it predicts the classes, which rounding errors would not.
    """
    d, eps = design.shape[1], jnp.finfo(design.dtype).eps
    ridge, intercept = 4 * objective.ridge[0, :-1], objective.active[0, -1]
    unit = jnp.where(objective.active[0, :-1], jax.lax.rsqrt(1 + ridge), 0)

    def covariance(sums: tuple[jax.Array, jax.Array], penalty: jax.Array) -> jax.Array:
        means, products = sums
        return products - jnp.where(intercept, jnp.outer(means, means), 0) + penalty

    def remeasure(directions: jax.Array) -> jax.Array:
        directions *= unit[None]
        return covariance(design.moments_along(directions), (directions * ridge[None]) @ directions.T)

    whole = covariance(design.column_sums(full=True), jnp.diag(ridge)) * jnp.outer(unit, unit)
    own_noise = jnp.full(d, eps, design.dtype)
    (vectors, deviations), _ = spectrum.diagonalise(whole, remeasure, own_noise, d, run, iterate=design.iterate)
    white = vectors * unit[None] * jnp.where(deviations > 0, 1 / deviations, 0)[:, None]
    is_held = white**2 @ ridge > 0.5
    doubtful = (deviations > 0) & ~is_held & linalg.is_null(deviations, vectors, objective.noise[0, :-1] * unit)

    def score_test() -> tuple[jax.Array, jax.Array]:
        means, classes, products, squares = design.sum_products(_score_sums, objective, white)
        variance = squares * (classes * (1 - classes))[:, None]  # of the score, for a direction of unit variance
        score = products - jnp.outer(classes, means)
        return means, (score**2 > _SIGNIFICANT**2 * variance).any(0)

    is_single = jnp.maximum(resolution, eps) > FLOAT32_EPS / 2
    untested = jnp.zeros(d, design.dtype), jnp.zeros(d, bool)
    means, predicts = design.otherwise(~(run & is_single & doubtful.any()), untested, score_test)
    used = (deviations > 0) & (~doubtful | predicts)
    rows = append(white, jnp.where(intercept, -means, 0)[:, None])
    last = append(jnp.zeros((1, d), design.dtype), 1)
    null, used = jnp.where(used[:, None], 0, vectors), jnp.append(used, intercept)
    return Basis(jnp.where(used[:, None], jnp.concatenate([rows, last]), 0), used, null)


def _score_sums(objective: Objective, directions: jax.Array, block: Design) -> tuple[jax.Array, ...]:
    family, scores = objective.family, block.matmul(directions)
    parts = family.membership(block.targets.y, family.n_classes) * block.share[None]
    return scores @ block.share, parts.sum(1), parts @ scores.T, (block.share**2).sum()
