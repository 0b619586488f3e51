"""The space in which ICA's sources rotate: the leading principal axes, scaled to unit variance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays, status, tuning
from jaxlin._core.status import Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Params, PyTree
from jaxlin._numerics import design, linalg, moments
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen, host_eigen, reduction, sensitivity


class Whitened(NamedTuple):
    """The space, and what ICA needs to know about it."""

    space: Params  #: "mean", "whitening" and "dewhitening"
    correlations: Array  #: (k, d) of the axes with the columns
    rounding: Array  #: float32's error in the whitened rows
    status: Array

    @property
    def real(self) -> jax.Array:
        """Which axes (k,) lie within the rank."""
        return (self.space["whitening"] != 0).any(1)


def whiten(X: jax.Array, weights: jax.Array, resolution: jax.Array, k: int, whole: bool, fallback: bool) -> Whitened:
    """The space of k axes, which are as many as the columns if `whole`."""
    share, _, valid = design.shares(weights)
    rows = design.dense(X, share)
    spread = moments.measure(rows, eigen.needs_covariance(rows, k), fallback)
    code = reduction.screen(valid, spread)
    # When no direction is dropped, any units give the same space, and each column's own are the safest.
    unit, noise = spread.unit if whole else spread.common_unit, eigen.rank_noise(spread, resolution)
    # Most mixtures need their last axes refined, so the short program does that too, where it finds all sources.
    # Only arithmetic that is as fine as the input can then prove a direction null.
    axes, accurate, _, most, _ = eigen.principal(rows, spread, unit, noise, k, code == 0, fallback or whole)
    if not fallback:
        past_rank = jnp.arange(k, dtype=jnp.int32) >= most
        accurate &= (axes.deviations > 0) | past_rank | (resolution >= jnp.finfo(X.dtype).eps)
    K, A = sensitivity.of_whitening(*_maps(axes), rows.replace(centre=spread.mean, scale=unit))
    return _describe(K, A, spread, unit, status.first_failure(code, (~accurate.all(), Status.NEEDS_X64)))


def on_host(X: Table, weights: Array, k: int, others: PyTree) -> Whitened | None:
    """The same for an eager call that reduces a small table, if NumPy is accurate. That halves the compiling."""
    is_small = k < X.shape[1] and X.values.size <= tuning.current().whiten_on_host
    if not (is_small and host_eigen.serves(X, k, (weights, others))):
        return None
    with np.errstate(all="ignore"):
        for spread, found in host_eigen.attempts(X, weights, k):
            if found.accurate.all():
                return _describe(*_maps(found.axes), spread, spread.common_unit, np.int32(Status.OK))
    return None


def _maps(axes: Axes) -> tuple[Array, Array]:
    """K (k, d), which takes rows to scores of unit variance, and A (k, d), which takes them back."""
    V, deviations = axes.vectors * linalg.signs(axes.vectors), axes.deviations[:, None]
    return V / arrays.namespace(V).where(deviations > 0, deviations, 1), V * deviations


def _describe(K: Array, A: Array, spread: Moments, unit: Array, code: Array) -> Whitened:
    space = {"mean": spread.mean, "whitening": K / unit[None], "dewhitening": A.T * unit[:, None]}
    rounding = reduction.rounding(space["whitening"], spread.size).max()
    return Whitened(space, A * (unit / spread.scale)[None], rounding, code)
