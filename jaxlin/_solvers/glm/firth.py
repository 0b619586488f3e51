"""Firth's penalty, -log det(Fisher information) / 2n, which removes the first-order bias."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin._numerics import linalg
from jaxlin._numerics.design import Design, usable
from jaxlin._solvers.glm import whitening
from jaxlin._solvers.glm.objective import Objective, Point, linear, pull_back, with_offset
from jaxlin._solvers.glm.whitening import Basis


def basis_for(design: Design, objective: Objective, resolution: jax.Array) -> Basis:
    """A basis that whitens the data alone, whatever the ridge. It carries no gradient."""
    design, objective, resolution = jax.lax.stop_gradient((design, objective, resolution))
    return whitening.whiten(design, dataclasses.replace(objective, ridge=0 * objective.ridge), resolution)


def penalty(design: Design, basis: Basis, n: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The penalty as a function of the logits (1, n), less its value at 0, so that it does not depend on the units."""
    standardized = (usable(design.share, design.X) - design.centre[None]) / design.scale[None]
    white = linalg.append(standardized, 1) @ basis.vectors.T

    def log_det(weights: jax.Array) -> jax.Array:
        information = (white * weights[:, None]).T @ white + jnp.diag(~basis.used).astype(white.dtype)
        return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(information))).sum()

    at_zero = log_det(design.share)
    return lambda z: (at_zero - log_det(4 * design.share * jax.nn.sigmoid(z[0]) * jax.nn.sigmoid(-z[0]))) / (2 * n)


def penalised(
    evaluate: Callable[[jax.Array], Point], design: Design, basis: Basis, n: jax.Array
) -> Callable[[jax.Array], Point]:
    """`evaluate` with the penalty added."""
    value_and_slope = jax.value_and_grad(penalty(design, basis, n))

    def at(theta: jax.Array) -> Point:
        point, (value, slope) = evaluate(theta), value_and_slope(with_offset(linear(theta, design), design))
        return point._replace(loss=point.loss + value, grad=point.grad + pull_back(slope, design))

    return at
