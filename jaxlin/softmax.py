"""Softmax (multinomial logistic) regression: P(y = k) ∝ exp(x · wₖ + bₖ).

`fit` minimises J = mean cross-entropy + l2/(2n) ‖w‖² + l1/n ‖w‖₁, as `jaxlin.logistic` does. Params are
``{"w": (d, K), "b": (K,)}``. Adding a number to every class changes nothing, so b sums to zero over the
classes, and without `l1` so does each row of w.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _status
from jaxlin._compile import compiled_rowwise
from jaxlin._glm import calls
from jaxlin._status import Info
from jaxlin._types import Data, Optimizer, OptState, Params


def init(X: Data, *, n_classes: int) -> Params:
    """Zeros for data X (n, d): ``{"w": (d, K), "b": (K,)}``."""
    data, K = _inputs.matrix(X), _inputs.count(n_classes, "n_classes", low=2)
    return {"w": jnp.zeros((data.shape[1], K), data.dtype), "b": jnp.zeros(K, data.dtype)}


def loss(
    params: Params,
    X: Data,
    y: Data,
    *,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
) -> jax.Array:
    """The objective J, a scalar, for X (n, d) and y (n,). The options are those of `fit`."""
    return calls.convert("softmax", params, X, y, sample_weight, class_weight, l2, l1, fit_intercept).loss()


def grad_step(
    params: Params, opt_state: OptState, X: Data, y: Data, *, optimizer: Optimizer, **options: Any
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and y (n,), with the options of `loss`.

    Returns the new params, the new state, and the loss before the step.
    """
    return calls.convert("softmax", params, X, y, **options).grad_step(opt_state, optimizer)


def fit(
    X: Data,
    y: Data,
    *,
    n_classes: int | None = None,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
    start: Params | None = None,
    optimizer: Optimizer | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
) -> tuple[Params, Info]:
    """Minimise J. The options not listed here are those of `jaxlin.logistic.fit`.

    Parameters
    ----------
    X : shape (n, d)
    y : shape (n,)
        Labels 0 to K-1, each of which must occur. `jaxlin.labels.encode` converts others.
    n_classes : int, optional
        K. It is read from y unless y is traced.
    class_weight : "balanced", shape (K,) or dict, optional

    Returns
    -------
    params : {"w": (d, K), "b": (K,)}
    info : Info

    Examples
    --------
    >>> from jaxlin import softmax
    >>> params, info = softmax.fit([[-3], [-2], [0], [0], [2], [3]], [0, 0, 1, 1, 2, 2], l2=0.1)
    >>> print(softmax.predict(params, [[-4], [0], [4]]))
    [0 1 2]
    """
    call = calls.convert(
        "softmax", start, X, y, sample_weight, class_weight, l2, l1, fit_intercept, n_classes=n_classes, fitting=True
    )
    return call.fit(optimizer, tol, max_iter, allow_unconverged)


def l1_grid(X: Data, y: Data, *, size: int = 50, ratio: float = 0.01, **options: Any) -> jax.Array:
    """Values of `l1` for a path, shape (size,), for X (n, d) and y (n,). See `jaxlin.logistic.l1_grid`."""
    return calls.convert("softmax", None, X, y, **options, fitting=True).l1_grid(size, ratio)


def transform(params: Params, X: Data) -> jax.Array:
    """The logits, shape (n, K), for X (n, d)."""
    return calls.apply("softmax", _logits, params, X)


def predict_proba(params: Params, X: Data) -> jax.Array:
    """Each class's probability, shape (n, K), for X (n, d)."""
    return calls.apply("softmax", _probabilities, params, X)


def predict(params: Params, X: Data) -> jax.Array:
    """The most probable label, shape (n,), for X (n, d). NaN is treated as in `jaxlin.logistic.predict`."""
    return calls.apply("softmax", _labels, params, X)


@compiled_rowwise
def _logits(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(X @ params["w"] + params["b"][None])


@compiled_rowwise
def _probabilities(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    z, status = _logits(params, X)
    return jax.nn.softmax(z), status


@compiled_rowwise
def _labels(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    z, status = _logits(params, X)
    return _status.most_likely(z), status
