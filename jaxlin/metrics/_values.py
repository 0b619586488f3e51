"""Metrics of predicted probabilities and of predicted quantities."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _moments, _rows
from jaxlin._compile import compiled
from jaxlin._glm import likelihood
from jaxlin._status import Status
from jaxlin._types import Data
from jaxlin.metrics import _common


def log_loss(y: Data, prediction: Data, *, logits: bool = False, sample_weight: Data | None = None) -> jax.Array:
    """The mean of -log P(y), a scalar, for labels y (n,) and probabilities: P(y = 1) (n,), or all (n, K).

    As in scikit-learn, a probability counts as at least the precision's epsilon. With `logits=True` the
    predictions are logits, as from `transform`, and the loss is exact however sure they are.
    """
    arrays = _common.convert(y, prediction, sample_weight, None)
    return _common.run(_probabilistic, y, arrays, kind="logits" if _inputs.flag(logits, "logits") else "log")


def brier_score(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The mean squared error, a scalar, of P(y = 1) (n,) for labels y (n,).

    For probabilities (n, K) it is summed over the classes, and halved if K is 2, so that both forms agree.
    """
    return _common.run(_probabilistic, y, _common.convert(y, prediction, sample_weight, None), kind="brier")


def rmse(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The root mean squared error, a scalar, for y and `prediction` (n,) or (n, m): the mean over targets."""
    return _quantities(y, prediction, sample_weight, relative=False)


def r2(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The share of y's variance that is explained, a scalar, with shapes as in `rmse`.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    return _quantities(y, prediction, sample_weight, relative=True)


def _quantities(y: Data, prediction: Data, sample_weight: Data | None, relative: bool) -> jax.Array:
    found = _inputs.targets(prediction, "prediction", None, None)
    truth = _inputs.targets(y, "y", len(found), found.dtype, trailing=found.shape[1:], keep_spread=True)
    return _common.run(_errors, y, (truth, found, _inputs.weights(sample_weight, found)), relative=relative)


@compiled
def _probabilistic(y: jax.Array, prediction: jax.Array, weights: jax.Array | None, *, kind: str) -> Any:
    share, _, valid = _rows.shares(weights, y)
    p = _rows.usable(share, prediction).reshape(len(y), -1)
    K, labels = p.shape[1], _rows.usable(share, y)
    truth = labels[:, None] if K == 1 else likelihood.one_hot(labels, K).T.astype(p.dtype)
    if kind == "logits":
        losses = likelihood.cross_entropy(p.T, labels)
    elif kind == "log":
        own = jnp.where(labels == 1, p[:, 0], 1 - p[:, 0]) if K == 1 else (p * truth).sum(1)
        losses = -jnp.log(jnp.maximum(own, jnp.finfo(p.dtype).eps))
    else:
        losses = ((p - truth) ** 2).sum(1) / (2 if K == 2 else 1)
    improper = ((p < 0) | (p > 1)).any(1) | ((jnp.abs(p.sum(1) - 1) > 1e-2) & (K > 1))
    return _common.conclude(
        (share * losses).sum(),
        _common.anywhere(share, jnp.isnan(prediction)),
        valid,
        (_common.anywhere(share, ~_inputs.is_label(y, max(K, 2))), Status.BAD_LABELS),
        (_common.anywhere(share, improper) & (kind != "logits"), Status.BAD_PREDICTION),
    )


@compiled
def _errors(y: jax.Array, prediction: jax.Array, weights: jax.Array | None, *, relative: bool) -> Any:
    share, _, valid = _rows.shares(weights, y)
    errors = _rows.present(share, y - prediction).reshape(len(y), -1)
    size = jax.lax.stop_gradient(jnp.abs(errors).max(0))  # Squares in the data's units could overflow.
    square = share @ (errors / jnp.where(size > 0, size, 1)[None]) ** 2
    values = size * jnp.sqrt(jnp.where(size > 0, square, 1))
    if relative:
        truth = _moments.moments(share, y.reshape(len(y), -1), full=False)
        values = jnp.where(truth.frame.varies, 1 - (values / truth.scale) ** 2, (values == 0).astype(y.dtype))
    failed = _common.anywhere(share, jnp.isnan(prediction))
    return _common.conclude(
        values.mean(), failed, valid, (_common.anywhere(share, ~jnp.isfinite(y)), Status.BAD_VALUES)
    )
