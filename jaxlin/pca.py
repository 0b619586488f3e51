"""Principal component analysis: the eigenvectors of S = 1/n Σ (x - mean)(x - mean)ᵀ.

Params
------
mean : (d,)
components : (k, d)
    Orthonormal, in falling order of variance. Each one's largest loading is positive.
explained_variance, explained_variance_ratio : (k,)
    Exactly 0 for a component past the numerical rank.
scale : (k,)
    The root of the explained variance, by which whitening divides.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _axes, _inputs, _linalg, _loop, _moments, _reducer, _rows, _status
from jaxlin._axes import Axes, Found
from jaxlin._compile import compiled, compiled_rowwise
from jaxlin._errors import InputError
from jaxlin._haste import compiled_fit
from jaxlin._moments import Moments
from jaxlin._status import Info, Status
from jaxlin._types import Data, Optimizer, OptState, Params

_SHAPES = {"mean": "d", "components": "kd", "explained_variance": "k", "explained_variance_ratio": "k", "scale": "k"}


def init(X: Data, *, n_components: int, key: jax.Array | None = None, sample_weight: Data | None = None) -> Params:
    """Random orthonormal components (k, d) for X (n, d), with the entries that follow from them."""
    data = _inputs.matrix(X)
    weights, k = _inputs.weights(sample_weight, data), _reducer.component_count(n_components, data.shape)
    return _status.checked(_init(data, weights, _reducer.key_or_default(key), k=k), None, {"X": X}, weights)


def loss(params: Params, X: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The mean squared distance from the rows of X (n, d) to their projections, a scalar."""
    params = _inputs.params(params, "pca", _SHAPES)
    data, weights = _reducer.rows(params, X, sample_weight)
    return _status.checked(_loss(params, data, weights), params, {"X": X}, weights)


def grad_step(
    params: Params, opt_state: OptState, X: Data, *, optimizer: Optimizer, sample_weight: Data | None = None
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d).

    Returns the new params, the new state, and the loss before the step. The components are orthonormal
    again, and the mean and the variances are those of X. Their order and signs are left as they are.
    """
    params = _inputs.params(params, "pca", _SHAPES)
    data, weights = _reducer.rows(params, X, sample_weight)
    outcome = _grad_step(params, opt_state, data, weights, optimizer=_loop.require_optimizer(optimizer))
    return _status.checked(outcome, params, {"X": X}, weights)


def fit(
    X: Data,
    *,
    n_components: int | None = None,
    variance: Data | None = None,
    ddof: Data = 0,
    sample_weight: Data | None = None,
) -> tuple[Params, Info]:
    """Find the principal components. The method follows from the shapes.

    Parameters
    ----------
    X : shape (n, d)
    n_components : int, optional
        k, by default min(n, d).
    variance : scalar in (0, 1], optional
        Instead, keep the fewest components whose left-over share of the variance is below 1 - variance.
        Under `jit` or `vmap` the arrays keep their full width, and the dropped components are zero.
    ddof : scalar
        Variances divide by n - ddof. 1 gives those of R and scikit-learn.
    sample_weight : shape (n,), optional
        Frequencies, whose sum is n.

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> from jaxlin import pca
    >>> params, _ = pca.fit([[2, 1], [2, -1], [-2, 1], [-2, -1]], variance=0.75)
    >>> print(params["components"].shape, f"{params['explained_variance_ratio'][0]:.0%}")
    (1, 2) 80%
    """
    data = _inputs.matrix(X)
    weights = _inputs.weights(sample_weight, data)
    numbers, k = _options(data.shape, data.dtype, n_components, variance, ddof)
    params, info, count = _fit(data, weights, *numbers, k=k)
    _status.report(info, {"X": X}, weights)
    return params if variance is None else _reducer.trim(params, count, _SHAPES), info


def transform(params: Params, X: Data, *, whiten: bool = False) -> jax.Array:
    """The scores, shape (n, k), of X (n, d). Whitened, they have unit variance, or are 0 past the rank."""
    params = _inputs.params(params, "pca", _SHAPES)
    data = _inputs.matrix(X, width=len(params["mean"]))
    return _status.checked(_transform(params, data, whiten=_inputs.flag(whiten, "whiten")), params, {"X": X})


def inverse_transform(params: Params, Z: Data, *, whiten: bool = False) -> jax.Array:
    """The points, shape (n, d), that have the scores Z (n, k)."""
    params = _inputs.params(params, "pca", _SHAPES)
    data = _inputs.matrix(Z, "Z", width=len(params["scale"]))
    return _status.checked(_inverse(params, data, whiten=_inputs.flag(whiten, "whiten")), params, {"Z": Z})


def reconstruction_error(params: Params, X: Data) -> jax.Array:
    """Each row's squared distance to its projection, shape (n,), for X (n, d)."""
    params = _inputs.params(params, "pca", _SHAPES)
    return _status.checked(_errors(params, _inputs.matrix(X, width=len(params["mean"]))), params, {"X": X})


def truncate(params: Params, n_components: Data) -> Params:
    """The params of a fit with fewer components, in the same shapes: the rest become zero.

    `n_components` may be traced, so one fit serves a whole grid of counts.
    """
    params = _inputs.params(params, "pca", _SHAPES)
    return _reducer.truncate(params, n_components, _SHAPES)


def _options(shape: tuple[int, int], dtype: Any, n_components: int | None, variance: Data, ddof: Data) -> Any:
    if n_components is not None and variance is not None:
        raise InputError("Pass n_components or variance, not both.")
    if isinstance(n_components, float) and 0 < n_components < 1:
        raise InputError(f"n_components is a count. For a share of the variance, pass variance={n_components}.")
    share = None if variance is None else _inputs.number(variance, "variance", dtype)
    return (share, _inputs.number(ddof, "ddof", dtype)), _reducer.component_count(n_components, shape)


@compiled_fit
def _fit(
    X: jax.Array, weights: jax.Array | None, variance: jax.Array | None, ddof: jax.Array, *, k: int
) -> tuple[Params, Info, jax.Array]:
    share, n, valid = _rows.shares(weights, X)
    moments = _moments.moments(share, X, full=_axes.needs_covariance(X, k))
    unit = moments.frame.common_unit
    run = _reducer.screen(valid, moments.frame) == Status.OK
    found = _axes.principal(_axes.Centred(share, X, moments, unit), k, run)
    axes, count = _select(found.axes, variance)
    axes = _axes.attach(False, axes, share, X, moments.mean, unit)
    return *_conclude(found._replace(axes=axes), moments, n, valid, variance, ddof), count


def _select(axes: Axes, variance: jax.Array | None) -> tuple[Axes, jax.Array]:
    """Fix the signs, and zero the components that the variance threshold drops."""
    vectors, deviations = axes.vectors * _linalg.signs(axes.vectors), axes.deviations
    if variance is None:
        return Axes(vectors, deviations), jnp.int32(len(vectors))
    left_over = jax.lax.cumsum(deviations**2, reverse=True)
    kept = (left_over >= (1 - variance) * left_over[0]) & (deviations > 0)
    return Axes(jnp.where(kept[:, None], vectors, 0), jnp.where(kept, deviations, 0)), kept.sum()


def _conclude(
    found: Found, moments: Moments, n: jax.Array, valid: jax.Array, variance: Any, ddof: jax.Array
) -> tuple[Params, Info]:
    axes, n_iter, final = found
    params = _describe(axes, moments, n / (n - ddof))
    total = _total_variance(moments)
    unit = moments.frame.common_unit[0]
    left_over = jnp.maximum(total - (axes.deviations**2).sum(), 0) * unit * unit
    in_range = (ddof >= 0) & (ddof < n) & (True if variance is None else (variance > 0) & (variance <= 1))
    status = _reducer.screen(valid, moments.frame, (~in_range, Status.BAD_OPTION), final=final)
    return _status.finish(params, status, n_iter, left_over)


def _describe(axes: Axes, moments: Moments, correction: Any = 1.0) -> Params:
    scale = axes.deviations * moments.frame.common_unit[0] * correction**0.5
    return {
        "mean": moments.mean,
        "components": axes.vectors,
        "explained_variance": scale**2,
        "explained_variance_ratio": axes.deviations**2 / _total_variance(moments),
        "scale": scale,
    }


def _total_variance(moments: Moments) -> jax.Array:
    return (jnp.where(moments.frame.varies, moments.scale / moments.frame.common_unit, 0) ** 2).sum()


def _refresh(components: jax.Array, X: jax.Array, weights: jax.Array | None) -> tuple[Params, jax.Array]:
    """Valid params nearest to these components, and the status of the data."""
    share, _, valid = _rows.shares(weights, X)
    moments = _moments.moments(share, X)
    basis, factor = jnp.linalg.qr(components.T)
    vectors = basis.T * jnp.sign(jnp.diagonal(factor))[:, None]
    rows = _axes.Centred(share, X, moments, moments.frame.common_unit)
    deviations = jnp.sqrt(jnp.diagonal(rows.covariance_in(vectors, jnp.ones_like(vectors[:, 0]))))
    status = _reducer.screen(valid, moments.frame)
    return _status.poison(_describe(Axes(vectors, deviations), moments), status == Status.OK), status


@compiled
def _init(X: jax.Array, weights: jax.Array | None, key: jax.Array | None, *, k: int) -> tuple[Params, jax.Array]:
    return _refresh(_linalg.normal(key, (k, X.shape[1]), X.dtype), X, weights)


@compiled
def _loss(params: Params, X: jax.Array, weights: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    share, _, valid = _rows.shares(weights, X)
    return _status.judge(share @ _errors(params, _rows.usable(share, X))[0], _status.of_weights(valid))


@compiled
def _grad_step(params: Params, opt_state: OptState, X: jax.Array, weights: Any, *, optimizer: Optimizer) -> Any:
    params, opt_state, value, _ = _loop.descend(lambda p: _loss(p, X, weights)[0], params, opt_state, optimizer)
    params, status = _refresh(params["components"], X, weights)
    return (params, opt_state, value), _status.judge(value, status)[1]


@compiled_rowwise
def _transform(params: Params, X: jax.Array, *, whiten: bool) -> tuple[jax.Array, jax.Array]:
    components, null = params["components"], params["scale"] == 0
    if whiten:
        components *= jnp.where(null, 0, 1 / jnp.where(null, 1, params["scale"]))[:, None]
    return _status.judge(_rows.project(X, params["mean"], components))


@compiled_rowwise
def _inverse(params: Params, Z: jax.Array, *, whiten: bool) -> tuple[jax.Array, jax.Array]:
    components = params["components"] * params["scale"][:, None] if whiten else params["components"]
    return _status.judge(_rows.expand(Z, params["mean"], components))


@compiled_rowwise
def _errors(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    def distances(X: jax.Array, mean: jax.Array, components: jax.Array) -> jax.Array:
        centred = X - mean[None]
        return ((centred - (centred @ components.T) @ components) ** 2).sum(1)

    return _status.judge(_rows.each(distances, X, params["mean"], params["components"]))
