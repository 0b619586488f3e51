"""The space in which ICA's sources rotate: the leading principal axes, scaled to unit variance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import status
from jaxlin._core.status import Status
from jaxlin._core.types import Array, Params
from jaxlin._numerics import design, linalg, moments
from jaxlin._solvers import eigen, reduction, sensitivity


class Whitened(NamedTuple):
    """The data, and the space in which its sources rotate."""

    rows: design.Dense  #: centred
    space: Params  #: "mean", "whitening" and "dewhitening"
    real: jax.Array  #: (k,) which sources lie within the rank
    spread: moments.Moments
    status: Array


def whiten(X: jax.Array, weights: jax.Array, resolution: jax.Array, k: int, whole: bool, fallback: bool) -> Whitened:
    """X whitened along k axes, which are as many as its columns if `whole`."""
    share, _, valid = design.shares(weights)
    rows = design.dense(X, share)
    spread = moments.measure(rows, eigen.needs_covariance(rows, k), fallback)
    code = reduction.screen(valid, spread)
    # When no direction is dropped, any units give the same space, and each column's own are the safest.
    unit, noise = spread.unit if whole else spread.common_unit, eigen.rank_noise(spread, resolution)
    # Most mixtures need their last axes refined, so the short program does that too, where it finds all sources.
    # Only arithmetic that is as fine as the input can then prove a direction null.
    (V, deviations), accurate, _, most, _ = eigen.principal(rows, spread, unit, noise, k, code == 0, fallback or whole)
    if not fallback:
        accurate &= (deviations > 0) | (jnp.arange(k, dtype=jnp.int32) >= most) | (resolution >= jnp.finfo(X.dtype).eps)
    V, real = V * linalg.signs(V), deviations > 0
    K, A = V / jnp.where(real, deviations, 1)[:, None], V * deviations[:, None]
    K, A = sensitivity.of_whitening(K, A, rows.replace(centre=spread.mean, scale=unit))
    space = {"mean": spread.mean, "whitening": K / unit[None], "dewhitening": A.T * unit[:, None]}
    code = status.first_failure(code, (~accurate.all(), Status.NEEDS_X64))
    return Whitened(rows.replace(centre=spread.mean), space, real, spread, code)
