"""Partial least squares: orthogonal scores of X, each of maximal covariance with Y, and regression on them.

A target of shape (n,) is PLS1, and drops the axis m below. For class labels, see `jaxlin.plsda`.

Params
------
w : (d, m), b : (m,)
    The regression in the data's own units: the prediction is X @ w + b.
mean, scale : (d,), y_mean, y_scale : (m,)
    The standardisation in which the next four are stated. Without `scale`, the scales are 1.
weights : (k, d)
    Unit vectors that give the scores from the deflated X. Each one's largest entry is positive.
rotations : (k, d)
    Vectors that give the same scores from X itself.
loadings : (k, d), y_loadings : (k, m)
    The regressions of X and of Y on the scores.
explained_variance_ratio, y_explained_variance_ratio : (k,)
    The share of the variance of X and of Y that each component explains.

Components past the numerical rank are zero, and add nothing.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _covariation, _inputs, _linalg, _loop, _moments, _pls_folds, _reducer, _rows, _status
from jaxlin._compile import compiled, compiled_rowwise
from jaxlin._core import folds as _folds
from jaxlin._covariation import Components, Scaling
from jaxlin._haste import compiled_fit
from jaxlin._status import Info, Status
from jaxlin._types import Converted, Data, Optimizer, OptState, Params

_SHAPES = {
    "w": "dm",
    "b": "m",
    "mean": "d",
    "scale": "d",
    "y_mean": "m",
    "y_scale": "m",
    "weights": "kd",
    "rotations": "kd",
    "loadings": "kd",
    "y_loadings": "km",
    "explained_variance_ratio": "k",
    "y_explained_variance_ratio": "k",
}


def init(
    X: Data,
    Y: Data,
    *,
    n_components: int,
    key: jax.Array | None = None,
    scale: bool = True,
    sample_weight: Data | None = None,
) -> Params:
    """Random weights (k, d) for X (n, d) and Y (n,) or (n, m), with the entries that follow from them."""
    data, static = _convert(X, Y, sample_weight, n_components, scale)
    return _status.checked(_init(*data, _reducer.key_or_default(key), **static), None, {"X": X, "Y": Y}, data[2])


def loss(params: Params, X: Data, Y: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """-Σ ‖cov(tₐ, Y)‖² over the scores tₐ, a scalar, for X (n, d) and Y (n,) or (n, m).

    Each term holds the earlier components fixed under differentiation, as the fit does.
    """
    params, data = _with_params(params, X, Y, sample_weight)
    return _status.checked(_loss(params, *data), params, {"X": X, "Y": Y}, data[2])


def grad_step(
    params: Params, opt_state: OptState, X: Data, Y: Data, *, optimizer: Optimizer, sample_weight: Data | None = None
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and Y (n,) or (n, m).

    Returns the new params, the new state, and the loss before the step. The weights are orthonormal again,
    the scales stay, and every other entry is recomputed from this data.
    """
    params, data = _with_params(params, X, Y, sample_weight)
    outcome = _grad_step(params, opt_state, *data, optimizer=_loop.require_optimizer(optimizer))
    return _status.checked(outcome, params, {"X": X, "Y": Y}, data[2])


def fit(
    X: Data, Y: Data, *, n_components: int, scale: bool = True, sample_weight: Data | None = None
) -> tuple[Params, Info]:
    """Extract the components and regress Y on them.

    Parameters
    ----------
    X : shape (n, d)
    Y : shape (n,) or (n, m)
    n_components : int
        k. `predict` serves every smaller count from the same fit.
    scale : bool
        Give each column of X and Y unit variance first. They are always centred.
    sample_weight : shape (n,), optional

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> from jaxlin import pls
    >>> params, _ = pls.fit([[0, 0], [1, 0], [0, 1], [2, 2]], [1, 3, 0, 3], n_components=2)
    >>> print(params["w"].round(3))
    [ 2. -1.]
    """
    data, static = _convert(X, Y, sample_weight, n_components, scale)
    params, info = _fit(*data, **static)
    _status.report(info, {"X": X, "Y": Y}, data[2])
    return params, info


def transform(params: Params, X: Data) -> jax.Array:
    """The scores, shape (n, k), of X (n, d)."""
    params = _checked(params)
    return _status.checked(_transform(params, _inputs.matrix(X, width=len(params["mean"]))), params, {"X": X})


def predict(params: Params, X: Data, *, n_components: Data | None = None) -> jax.Array:
    """Predictions, shape (n,) or (n, m), for X (n, d), from the first `n_components`, which may be traced."""
    params = _checked(params) if n_components is None else truncate(params, n_components)
    return _status.checked(_predict(params, _inputs.matrix(X, width=len(params["mean"]))), params, {"X": X})


def truncate(params: Params, n_components: Data) -> Params:
    """The params of a fit with fewer components, in the same shapes. `n_components` may be traced."""
    return _regress(_reducer.truncate(_checked(params), n_components, _SHAPES))


def vip(params: Params) -> jax.Array:
    """Each column's importance in the projection, shape (d,). The mean of their squares is 1."""
    params = _checked(params)
    return _status.checked(_vip(params), params, {})


def cross_val_predict(
    X: Data, Y: Data, *, n_components: int, folds: Data, scale: bool = True, sample_weight: Data | None = None
) -> tuple[jax.Array, Info]:
    """Predict each row from a fit that held its fold out, for every count of components.

    Parameters
    ----------
    X : shape (n, d)
    Y : shape (n,) or (n, m)
    n_components : int
    folds : shape (n,)
        Each row's fold. `numpy.arange(n)` is leave-one-out. It sets shapes, so it cannot be traced.
    scale, sample_weight
        As in `fit`. Means and scales come from each fold's training rows.

    Returns
    -------
    predictions : shape (k, n) or (k, n, m)
        `predictions[a - 1]` uses a components.
    info : Info
        Its `loss` is the out-of-fold mean squared error with all k.
    """
    data, static = _convert(X, Y, sample_weight, n_components, scale)
    predicted, info = _cross_val_predict(*data, *_folds.members(folds, len(data[0])), **static)
    _status.report(info, {"X": X, "Y": Y}, data[2])
    return predicted, info


def _convert(X: Data, Y: Data, sample_weight: Data | None, n_components: int, scale: bool) -> tuple[tuple, dict]:
    data = _inputs.matrix(X)
    k = _inputs.count(n_components, "n_components", high=min(data.shape))
    arrays = (
        data,
        _inputs.targets(Y, "Y", len(data), data.dtype, keep_spread=True),
        _inputs.weights(sample_weight, data),
    )
    return arrays, {"k": k, "scale": _inputs.flag(scale, "scale")}


def _checked(params: Params) -> dict[str, Converted]:
    single = isinstance(params, Mapping) and jnp.ndim(params.get("b", 0)) == 0
    return _inputs.params(params, "pls", {n: a.replace("m", "") for n, a in _SHAPES.items()} if single else _SHAPES)


def _with_params(params: Params, X: Data, Y: Data, sample_weight: Data | None) -> tuple[Params, tuple]:
    params = _checked(params)
    data, weights = _reducer.rows(params, X, sample_weight)
    return params, (data, _inputs.targets(Y, "Y", len(data), data.dtype, trailing=params["b"].shape), weights)


def _prepare(X: jax.Array, Y: jax.Array, weights: jax.Array | None, scale: bool, full: bool = False) -> Any:
    """The rows (share, X, Y), the scalings of X and Y, X's scatter, and the status of the data."""
    share, _, valid = _rows.shares(weights, X)
    Y = Y.reshape(len(Y), -1)
    of_x, of_y = _moments.moments(share, X, full), _moments.moments(share, Y)
    status = _reducer.screen(valid, of_x.frame, (~of_y.frame.finite, Status.BAD_VALUES))
    return ((share, X, Y), _covariation.scaling(of_x, scale), _covariation.scaling(of_y, scale), of_x.scatter, status)


def _describe(
    found: Components, x: Scaling, y: Scaling, scale: bool, trailing: tuple[int, ...]
) -> tuple[Params, jax.Array]:
    """The params and the loss. Without `scale`, both go back from the common units to the data's own."""
    x_unit, y_unit = (1, 1) if scale else (x.unit[0], y.unit[0])

    def explained(loadings: jax.Array, deviation: jax.Array) -> jax.Array:
        total = (deviation**2).sum()
        return found.variance * (loadings**2).sum(1) / jnp.where(total > 0, total, 1)

    params = {
        "mean": x.mean,
        "scale": x.unit / x_unit,
        "y_mean": y.mean.reshape(trailing),
        "y_scale": (y.unit / y_unit).reshape(trailing),
        "weights": found.weights,
        "rotations": found.rotations,
        "loadings": found.loadings,
        "y_loadings": (found.y_loadings * y_unit / x_unit).reshape(-1, *trailing),
        "explained_variance_ratio": explained(found.loadings, x.deviation),
        "y_explained_variance_ratio": explained(found.y_loadings, y.deviation),
    }
    return _regress(params), -((found.y_loadings * found.variance[:, None] * x_unit * y_unit) ** 2).sum()


def _conclude(
    found: Components, x: Scaling, y: Scaling, status: jax.Array, scale: bool, trailing: tuple
) -> tuple[Params, Info]:
    signs = _linalg.signs(found.weights)
    signed = Components._make([*(rows * signs for rows in found[:4]), found.variance])
    params, value = _describe(signed, x, y, scale, trailing)
    return _status.finish(params, status, len(signs), value)


@compiled
def _regress(params: Params) -> Params:
    slopes = (params["rotations"] / params["scale"][None]).T @ params["y_loadings"]
    w = slopes * jnp.broadcast_to(params["y_scale"], slopes.shape)
    return params | {"w": w, "b": params["y_mean"] - params["mean"] @ w}


@compiled_fit
def _fit(X: jax.Array, Y: jax.Array, weights: jax.Array | None, *, k: int, scale: bool) -> tuple[Params, Info]:
    rows, x, y, scatter, status = _prepare(X, Y, weights, scale, _covariation.wants_covariance(len(X), X.shape[1], k))
    found, final = _covariation.strongest_components(k, *rows, x, y, scatter)
    status = _status.first_failure(status, (~final, Status.NO_CONVERGENCE))
    return _conclude(found, x, y, status, scale, Y.shape[1:])


@compiled
def _init(X: jax.Array, Y: jax.Array, weights: jax.Array | None, key: Any, *, k: int, scale: bool) -> Any:
    (share, X, targets), x, y, _, status = _prepare(X, Y, weights, scale)
    product = _covariation.through_rows(share, X, targets, x, y)
    found = _covariation.extract(product, x, len(y.unit), k, _linalg.normal(key, (k, X.shape[1]), X.dtype))
    return _status.poison(_describe(found, x, y, scale, Y.shape[1:])[0], status == Status.OK), status


def _follow(params: Params, X: jax.Array, Y: jax.Array, weights: Any) -> tuple[Params, tuple[jax.Array, jax.Array]]:
    """Everything that follows from the weights and the scales in `params`: params, the loss and a status."""
    (share, X, targets), x, y, _, status = _prepare(X, Y, weights, True)
    x, y = (s.restated(jax.lax.stop_gradient(params[key]).ravel()) for s, key in [(x, "scale"), (y, "y_scale")])
    product = _covariation.through_rows(share, X, targets, x, y)
    found = _covariation.extract(product, x, len(y.unit), len(params["weights"]), params["weights"])
    fresh, value = _describe(found, x, y, True, Y.shape[1:])
    return fresh, _status.judge(_status.poison(value, jnp.isfinite(params["weights"]).all()), status)


@compiled
def _loss(params: Params, X: jax.Array, Y: jax.Array, weights: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    return _follow(params, X, Y, weights)[1]


@compiled
def _grad_step(
    params: Params, opt_state: OptState, X: jax.Array, Y: jax.Array, weights: Any, *, optimizer: Optimizer
) -> Any:
    moved, opt_state, value, _ = _loop.descend(lambda p: _loss(p, X, Y, weights)[0], params, opt_state, optimizer)
    params, (_, status) = _follow(params | {"weights": moved["weights"]}, X, Y, weights)
    return (_status.poison(params, status == Status.OK), opt_state, value), status


@compiled_rowwise
def _transform(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(_rows.project(X, params["mean"], params["rotations"] / params["scale"][None]))


@compiled_rowwise
def _predict(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    centred = _rows.project(X, params["mean"], params["w"].reshape(X.shape[1], -1).T)
    predicted = centred + params["y_mean"].reshape(1, -1)
    return _status.judge(predicted if params["b"].ndim else predicted[:, 0])


@compiled
def _vip(params: Params) -> tuple[jax.Array, jax.Array]:
    explained = params["y_explained_variance_ratio"]
    total = explained.sum()
    return _status.judge(
        jnp.sqrt(len(params["mean"]) * explained @ params["weights"] ** 2 / jnp.where(total == 0, 1, total))
    )


@compiled_fit
def _cross_val_predict(
    X: jax.Array, Y: jax.Array, weights: jax.Array | None, members: jax.Array, places: jax.Array, *, k: int, scale: bool
) -> tuple[jax.Array, Info]:
    share, _, valid = _rows.shares(weights, X)
    targets = Y.reshape(len(Y), -1)
    by_fold, final, empty, frames = _pls_folds.predictions(share, X, targets, members, k, scale)
    predicted = by_fold.transpose(1, 0, 2, 3).reshape(k, members.size, -1)[:, places]
    error = (share @ _rows.present(share, predicted[-1] - targets) ** 2).mean()
    status = _reducer.screen(valid & ~empty.any(), frames[0], (~frames[1].finite, Status.BAD_VALUES), final=final)
    params, info = _status.finish({"predicted": predicted.reshape(k, *Y.shape)}, status, k, error)
    return params["predicted"], info
