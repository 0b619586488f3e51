"""Logistic regression: P(y = 1) = σ(x · w + b).

`fit` minimises J = mean cross-entropy + l2/(2n) ‖w‖² + l1/n ‖w‖₁. The intercept is not penalised, and `l2`
is scikit-learn's 1/C. Params are ``{"w": (d,), "b": ()}``.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _linalg, _status
from jaxlin._compile import compiled_rowwise
from jaxlin._glm import calls
from jaxlin._status import Info, Status
from jaxlin._types import Data, Optimizer, OptState, Params


def init(X: Data) -> Params:
    """Zeros for data X (n, d): ``{"w": (d,), "b": ()}``."""
    data = _inputs.matrix(X)
    return {"w": jnp.zeros(data.shape[1], data.dtype), "b": jnp.zeros((), data.dtype)}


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
    firth: bool = False,
) -> jax.Array:
    """The objective J, a scalar, for X (n, d) and y (n,). The options are those of `fit`."""
    return calls.convert(
        "logistic", params, X, y, sample_weight, class_weight, l2, l1, fit_intercept, firth=firth
    ).loss()


def grad_step(
    params: Params, opt_state: OptState, X: Data, y: Data, *, optimizer: Optimizer, **options: Any
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and y (n,), with the options of `loss`.

    Returns the new params, the new state, and the loss before the step.
    """
    return calls.convert("logistic", params, X, y, **options).grad_step(opt_state, optimizer)


def fit(
    X: Data,
    y: Data,
    *,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
    start: Params | None = None,
    optimizer: Optimizer | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
) -> tuple[Params, Info]:
    """Minimise J. The columns need no scaling, and may be constant or collinear.

    Parameters
    ----------
    X : shape (n, d)
    y : shape (n,)
        Labels 0 and 1. `jaxlin.labels.encode` converts others.
    l2, l1 : scalar or shape (d,)
        The penalties. `l1` gives exact zeros; `l1_grid` suggests values for it.
    sample_weight : shape (n,), optional
        Frequencies: weight 2 equals a repeated row, weight 0 a deleted one, and n is their sum.
    class_weight : "balanced", shape (2,) or dict, optional
        Multiplies the sample weights. "balanced" gives each class half of the total weight.
    fit_intercept : bool
        If false, b is 0.
    firth : bool
        Add Firth's penalty, which reduces small-sample bias and keeps separated fits finite.
    start : params, optional
        A warm start.
    optimizer : optax optimizer, optional
        Run the textbook loop with it instead: from zero, compute dw and db, update, and stop once
        ‖dw‖ < tol and |db| < tol. It returns the last iterate if it runs out of iterations.
    tol : scalar, optional
        J ends within about tol² of its optimum, relatively. The default follows the precision.
        With an optimizer it is the bound on the gradient, 1e-4 by default.
    max_iter : int
        The most gradients to evaluate.
    allow_unconverged : bool
        Return the last iterate, with a warning, instead of failing after `max_iter`.

    Returns
    -------
    params : {"w": (d,), "b": ()}
    info : Info

    Examples
    --------
    >>> from jaxlin import logistic
    >>> params, info = logistic.fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[3, 1, 1, 3])
    >>> print(logistic.predict_proba(params, [[0], [1]]).round(2))
    [0.25 0.75]
    """
    call = calls.convert(
        "logistic", start, X, y, sample_weight, class_weight, l2, l1, fit_intercept, firth=firth, fitting=True
    )
    return call.fit(optimizer, tol, max_iter, allow_unconverged)


def l1_grid(X: Data, y: Data, *, size: int = 50, ratio: float = 0.01, **options: Any) -> jax.Array:
    """Values of `l1` for a path, shape (size,), for X (n, d) and y (n,).

    They fall geometrically from the least that makes every weight zero, to `ratio` times that.
    `sample_weight`, `class_weight` and `fit_intercept` are as in `fit`.
    """
    return calls.convert("logistic", None, X, y, **options, fitting=True).l1_grid(size, ratio)


def transform(params: Params, X: Data) -> jax.Array:
    """The logits x · w + b, shape (n,), for X (n, d). Rank by these: probabilities round to 0 and 1."""
    return calls.apply("logistic", _logits, params, X)


def predict_proba(params: Params, X: Data) -> jax.Array:
    """P(y = 1), shape (n,), for X (n, d)."""
    return calls.apply("logistic", _probabilities, params, X)


def predict(params: Params, X: Data, *, threshold: Data = 0.5) -> jax.Array:
    """Labels, shape (n,), for X (n, d): 1 where P(y = 1) ≥ `threshold`.

    NaN in a row or in the params raises `InputError`. Under `jit` or `vmap` it gives the label -1, which
    `jaxlin.metrics` scores as NaN.
    """
    return calls.apply("logistic", _labels, params, X, _inputs.number(threshold, "threshold", None))


@compiled_rowwise
def _logits(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(_linalg.contract(params["w"][None], X, axis=1)[0] + params["b"])


@compiled_rowwise
def _probabilities(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    z, status = _logits(params, X)
    return _status.poison(jax.nn.sigmoid(z), jnp.isfinite(z)), status


@compiled_rowwise
def _labels(params: Params, X: jax.Array, threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
    p, status = _probabilities(params, X)
    valid = (threshold >= 0) & (threshold < 1 + 1e-6)  # Just above 1 is how to say: never.
    labels = jnp.where(valid & ~jnp.isnan(p), (p >= threshold.astype(p.dtype)).astype(jnp.int32), -1)
    return labels, _status.first_failure((~valid, Status.BAD_OPTION), status)
