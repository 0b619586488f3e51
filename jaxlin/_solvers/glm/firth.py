"""Firth's penalty, -log det(Fisher information) / 2n, which removes the first-order bias."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._numerics import linalg
from jaxlin._numerics.design import Dense, Design, usable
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
        return _log_det(_factor((white * weights[:, None]).T @ white, basis))

    at_zero = log_det(design.share)
    return lambda z: (at_zero - log_det(_weights(design.share, z))) / (2 * n)


def penalised(
    evaluate: Callable[[jax.Array], Point], design: Design, basis: Basis, n: jax.Array
) -> Callable[[jax.Array], Point]:
    """`evaluate` with the penalty added, whose slope in a row's logit is h (p - ½) / n for its leverage h.

    Unlike `penalty`, which is there to be differentiated, it reads the rows in blocks and copies none.
    """
    rows = tuning.current().gram_rows

    def factor(theta: jax.Array | None) -> jax.Array:
        def information(block: Dense) -> jax.Array:
            weights = block.share if theta is None else _weights(block.share, with_offset(linear(theta, block), block))
            return linalg.gram(basis.rows(block) * jnp.sqrt(weights)[:, None])

        return _factor(design.sum_blocks(information, rows=rows), basis)

    at_zero = _log_det(factor(None))

    def at(theta: jax.Array) -> Point:
        point, lower = evaluate(theta), factor(theta)
        white = basis._replace(vectors=linalg.solve_lower(lower, basis.vectors))

        def slope(block: Dense) -> jax.Array:
            z = with_offset(linear(theta, block), block)
            leverage = _weights(block.share, z) * (white.rows(block) ** 2).sum(1)
            return pull_back(leverage[None] * jnp.tanh(z / 2) / (2 * n), block)

        value = (at_zero - _log_det(lower)) / (2 * n)
        return point._replace(loss=point.loss + value, grad=point.grad + design.sum_blocks(slope, rows=rows))

    return at


def _weights(share: jax.Array, z: jax.Array) -> jax.Array:
    """The rows' weights (n,) in the information, which at z = 0 are their shares."""
    return 4 * share * jax.nn.sigmoid(z[0]) * jax.nn.sigmoid(-z[0])


def _factor(information: jax.Array, basis: Basis) -> jax.Array:
    return jnp.linalg.cholesky(information + jnp.diag(~basis.used).astype(information.dtype))


def _log_det(lower: jax.Array) -> jax.Array:
    return 2 * jnp.log(jnp.diagonal(lower)).sum()
