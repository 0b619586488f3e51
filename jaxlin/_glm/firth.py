"""Firth's penalty, -log det(Fisher information) / 2n, which removes the first-order bias."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin import _linalg
from jaxlin._glm.objective import Objective, Point, Rows, Source, logits, pull_back

Span = tuple[jax.Array, jax.Array]  #: a basis (p, p) that whitens the design, and which of its columns are null


def span(design: jax.Array, share: jax.Array) -> Span:
    """Whiten the design (n, p), leaving out the directions that collinearity makes null."""
    design, share = jax.lax.stop_gradient((design, share))
    values, vectors = _linalg.eigh((design * share[:, None]).T @ design)
    null = values <= 8 * jnp.finfo(design.dtype).eps * values[0]
    return vectors.T * jnp.where(null, 0, jax.lax.rsqrt(values))[None], null


def penalty(z: jax.Array, design: jax.Array, share: jax.Array, count: jax.Array, span: Span) -> jax.Array:
    """The penalty at logits z (n,), less its value at z = 0, so that it does not depend on the units."""
    basis, null = span
    white = design @ basis

    def log_det(weights: jax.Array) -> jax.Array:
        information = (white * weights[:, None]).T @ white + jnp.diag(null).astype(z.dtype)
        return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(information))).sum()

    return (log_det(share) - log_det(4 * share * jax.nn.sigmoid(z) * jax.nn.sigmoid(-z))) / (2 * count)


def penalised(rows: Source, objective: Objective, count: jax.Array) -> Callable[[Objective, Point], Point]:
    """A function that adds the penalty to a point."""
    assert isinstance(rows, Rows)
    design = objective.design(rows.share, rows.X) * objective.active.astype(rows.X.dtype)
    whitening = span(design, rows.share)

    def add(local: Objective, point: Point) -> Point:
        Z = local.standardized(rows.share, rows.X)
        value, slope = jax.value_and_grad(penalty)(logits(point.theta, Z)[0], design, rows.share, count, whitening)
        return point._replace(loss=point.loss + value, grad=point.grad + pull_back(slope[None], Z))

    return add
