"""What float32 costs a PLS model, when it is fitted and when it is applied. See `Outcome.rounding`."""

import jax
import jax.numpy as jnp

from jaxlin._core import arrays
from jaxlin._core.status import FLOAT32_EPS
from jaxlin._core.types import Array, Params
from jaxlin._numerics import linalg
from jaxlin._solvers.pls.products import Components, Scaling, uncentred

_TYPICAL = FLOAT32_EPS / 4  # The root mean square error of rounding, where FLOAT32_EPS is the spacing of the values.


def rank_test(
    r: jax.Array, variance: jax.Array, stale: Array, x: Scaling, resolution: Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether the scores Xr are real, whether float32 may have lost real ones, and whether they are near rounding.

    They are real unless they are the rounding of the data, or of our sums, which make up the `stale` part. Columns that
    lie far from zero may have lost a real difference when they were rounded to float32: that is the doubt.
    """
    r, variance, stale, x = jax.lax.stop_gradient((r, variance, stale, x))
    info = jnp.finfo(r.dtype)
    # One column of only a few distinct floats must not make every direction that includes it null.
    noise = jnp.minimum(jnp.maximum(resolution, info.eps) * x.size, 0.03 * x.deviation)
    terms = x.terms(r) ** 2
    of_noise, of_size, of_deviation = jnp.stack([noise, x.size, x.deviation]) ** 2 @ r**2
    excess = jnp.sqrt(jnp.maximum(variance - stale, 0)) - 3 * jnp.sqrt(of_noise) - 4 * info.eps * jnp.sqrt(terms)
    real = (excess > 0) & (stale < 0.01 * variance) & (variance > info.tiny**0.9)
    unclear = (excess > 0.05 * jnp.sqrt(stale)) | (terms < info.tiny**0.5)
    doubtful = ~real & ((of_size > 900 * of_deviation) | unclear)
    return real, doubtful, info.eps**0.5 * terms > 0.3 * variance


def of_fit(found: Components, x: Scaling, y: Scaling, fallback: bool) -> jax.Array:
    """The error of the scores or of the targets, whichever is larger relative to their spread."""
    found, x, y = jax.lax.stop_gradient((found, x, y))
    real = found.variance > 0
    of_scores = uncentred(found, x) / jnp.sqrt(jnp.where(real, found.variance, 1))
    of_targets = y.size / jnp.where(y.deviation > 0, y.deviation, 1)
    # Only float64 can tell a null direction from a small one, so the short program leaves them all to it.
    dwarfed = ((x.deviation > 0) & (x.deviation < 1e-7 * x.deviation.max())).any()
    unproven = (found.doubtful | (dwarfed & ~real) if fallback else ~real).any() & (x.unit.dtype == jnp.float32)
    return jnp.where(unproven, 1, _TYPICAL * jnp.maximum(of_scores.max(), of_targets.max()))


def of_scores(params: Params, scores: Array) -> jax.Array:
    """The error of `scores` (n, k), relative to their spread."""
    params = jax.lax.stop_gradient(params)
    spread = _spreads(params)
    error = linalg.length(params["rotations"] * (_sizes(params) / params["scale"])[None])
    return _relative(params, error, spread, scores)


def of_predictions(params: Params, centred: Array) -> jax.Array:
    """The error of predictions, relative to their spread, given their distances (n, m) from the mean."""
    params, m = jax.lax.stop_gradient(params), centred.shape[1]
    y_mean, y_scale, slopes = params["y_mean"].reshape(m), params["y_scale"].reshape(m), params["w"].reshape(-1, m).T
    explained = linalg.length(params["y_loadings"].reshape(-1, m).T * _spreads(params)[None])
    spread = jnp.where(_is_scaled(params), y_scale, jnp.maximum(explained, 1e-3 * jnp.abs(y_mean)))
    error = linalg.length(slopes * _sizes(params)[None]) + jnp.where(explained > 0, jnp.abs(y_mean), 0)
    return _relative(params, error, spread, centred)


def _is_scaled(params: Params) -> jax.Array:
    return (params["scale"] != 1).any()


def _sizes(params: Params) -> jax.Array:
    """The size (d,) of each column's values, as far as the params tell."""
    return jnp.hypot(params["mean"], jnp.where(_is_scaled(params), params["scale"], 0))


def _spreads(params: Params) -> jax.Array:
    """The scores' standard deviations (k,).

    Without `scale`, params hold only their ratios. X is then taken to vary by a thousandth of its mean, so that a
    single row near the mean is not refused.
    """
    total = jnp.where(_is_scaled(params), len(params["mean"]) ** 0.5, 1e-3 * linalg.length(params["mean"]))
    loadings = linalg.length(params["loadings"])
    return total * jnp.sqrt(params["explained_variance_ratio"]) / jnp.where(loadings > 0, loadings, 1)


def _relative(params: Params, error: jax.Array, spread: jax.Array, values: jax.Array) -> jax.Array:
    """The largest `error` relative to `spread`, or to that of the centred `values` (n, j) where they tell more."""
    values = arrays.constant(values)
    finite = jnp.isfinite(values)
    low, high = values.min(0, where=finite, initial=jnp.inf), values.max(0, where=finite, initial=-jnp.inf)
    seen, telling = jnp.maximum(high, -low) / 3, (finite.sum(0) >= 8) & (high > low)
    spread = jnp.where(telling & ~_is_scaled(params), seen, jnp.maximum(spread, seen))
    return _TYPICAL * (error / jnp.where(spread > 0, spread, jnp.inf)).max()
