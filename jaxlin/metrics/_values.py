"""Metrics of predicted probabilities and of predicted quantities."""

import jax
import numpy as np

from jaxlin._core import arguments, arrays
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import counting, design
from jaxlin.metrics import _common


def log_loss(y: Data, prediction: Data, *, logits: bool = False, sample_weight: Data | None = None) -> jax.Array:
    """The mean of -log P(y), a scalar, for probabilities: P(y = 1) (n,), or all (n, K).

    y holds labels (n,), or each row's shares of the classes in the shape of the probabilities.
    As in scikit-learn, a probability counts as at least the precision's epsilon. With `logits=True` the
    predictions are logits, as from `transform`, and the loss is exact however sure they are.
    """
    found, truth, weights = _with_shares(y, prediction, sample_weight)
    kind = "logits" if arguments.flag(logits, "logits") else "log"
    return _probabilistic(found, truth, weights, kind=kind, least=float(found.resolution))


def brier_score(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The mean squared error, a scalar, of P(y = 1) (n,) for labels y (n,).

    For probabilities (n, K) it is summed over the classes, and halved if K is 2, so that both forms agree.
    A y of shares, as in `log_loss`, scores the same as the labelled rows that it sums up.
    """
    return _probabilistic(*_with_shares(y, prediction, sample_weight), kind="brier", least=0.0)


def rmse(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The root mean squared error, a scalar, for y and `prediction` (n,) or (n, m): the mean over targets."""
    return _of_quantities(y, prediction, sample_weight, relative=False)


def r2(y: Data, prediction: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The share of y's variance that is explained, a scalar, with shapes as in `rmse`.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0. One row gives NaN.
    """
    return _of_quantities(y, prediction, sample_weight, relative=True)


def _with_shares(y: Data, prediction: Data, sample_weight: Data | None) -> tuple[Table, Table, Array]:
    found = _common.predictions(prediction)
    truth = arguments.targets(y, "y", found)
    if truth.shape[1:] == (1,):
        truth.values = truth.values[:, 0]
    if truth.shape[1:] not in ((), found.shape[1:]):
        raise InputError(f"y must hold labels, or shares of the prediction's shape {found.shape}, not {truth.shape}.")
    return found, truth, arguments.weights(sample_weight, found)


def _of_quantities(y: Data, prediction: Data, sample_weight: Data | None, relative: bool) -> jax.Array:
    found = _common.predictions(prediction)
    truth = arguments.targets(y, "y", found, trailing=found.shape[1:])
    if _common.may_be_rounded(found) and _common.may_be_rounded(truth):  # A common shift changes neither metric.
        origin = np.where(np.isfinite(truth.values), truth.values, 0)
        origin = np.median(origin, axis=0) if relative else origin
        found.values, truth.values = found.values - origin, truth.values - origin
    truth.learned = True
    return _errors(found, truth, arguments.weights(sample_weight, found), relative=relative)


@_common.measure
def _probabilistic(prediction: Array, y: Array, weights: Array, *, kind: str, least: float) -> Outcome[jax.Array]:
    xp, p = arrays.namespace(prediction), _common.usable(weights, prediction)
    if y.ndim < p.ndim:
        unlabelled = ~arguments.is_label(y, p.shape[1])
        shares = (y[:, None] == np.arange(p.shape[1], dtype=y.dtype)[None]).astype(p.dtype)
    else:
        unlabelled = _is_improper(y) | xp.isnan(y if y.ndim == 1 else y.sum(1))
        shares = _common.usable(weights, y).astype(p.dtype)
    least = max(least, float(np.finfo(p.dtype).eps))
    if kind == "logits":
        losses = _cross_entropy_of_logits(shares, p)
    elif kind == "log" and p.ndim == 1:
        losses = (shares - 1) * xp.log1p(-xp.minimum(p, 1 - least)) - shares * xp.log(xp.maximum(p, least))
    elif kind == "log":
        losses = -_row_sums(shares * xp.log(xp.maximum(p, least)))
    else:
        squares = (p - shares) ** 2 + shares * (1 - shares)
        losses = squares if p.ndim == 1 else _row_sums(squares) / (2 if p.shape[1] == 2 else 1)
    return _common.conclude(
        _common.mean(weights, losses),
        weights,
        _common.anywhere(weights, xp.isnan(prediction)),
        (_common.anywhere(weights, unlabelled), Status.BAD_LABELS),
        (kind != "logits" and _common.anywhere(weights, _is_improper(prediction)), Status.BAD_PREDICTION),
    )


def _row_sums(values: Array) -> Array:
    return values @ np.ones(values.shape[1], values.dtype)  # NumPy's own sums of short rows are slow.


def _is_improper(p: Array) -> Array:
    """Which rows (n,) are no probabilities. NaN passes."""
    outside = (p < 0) | (p > 1)
    return outside if p.ndim == 1 else (_row_sums(outside.astype(p.dtype)) > 0) | (abs(_row_sums(p) - 1) > 1e-2)


def _cross_entropy_of_logits(shares: Array, z: Array) -> Array:
    """log Σ exp z - Σ shares z, measured from each row's top logit, so that a tiny loss keeps its digits."""
    xp = arrays.namespace(z)
    if z.ndim == 1:
        gaps, others = xp.where(z > 0, z, -z), xp.where(z > 0, 1 - shares, shares)
        return xp.log1p(xp.exp(-gaps)) + others * xp.where((others == 0) & (gaps == np.inf), 0, gaps)
    top = z.argmax(1)[:, None]
    is_top = top == np.arange(z.shape[1], dtype=top.dtype)[None]
    gaps = xp.where(is_top, 0, xp.take_along_axis(z, top, 1) - z)
    missed = shares * xp.where((shares == 0) & (gaps == np.inf), 0, gaps)
    return xp.log1p(_row_sums(xp.where(is_top, 0, xp.exp(-gaps)))) + _row_sums(missed)


@_common.measure
def _errors(prediction: Array, y: Array, weights: Array, *, relative: bool) -> Outcome[jax.Array]:
    xp = arrays.namespace(y)
    values = _root_mean_square(weights, y - prediction)
    if relative:
        # Distances are taken from one of the rows, so that those of a constant target are exactly zero.
        gaps = y - y[0 if counting.is_unweighted(weights) else weights.argmax()][None]
        spread = _root_mean_square(weights, gaps - _common.mean(weights, gaps)[None])
        rows = y.shape[0] if counting.is_unweighted(weights) else xp.count_nonzero(weights)
        constant = xp.where(rows > 1, (values == 0).astype(values.dtype), np.nan)
        values = xp.where(spread > 0, 1 - (values / xp.where(spread > 0, spread, 1)) ** 2, constant)
    value = values.mean()
    return _common.conclude(
        value,
        weights,
        _common.anywhere(weights, xp.isnan(prediction)),
        (_common.anywhere(weights, ~xp.isfinite(y)), Status.BAD_VALUES),
        rounding=float(xp is np and 0 < abs(value) < np.finfo(np.float32).tiny),
    )


def _root_mean_square(weights: Array, values: Array) -> Array:
    """Of each column. Squares in the data's own units could overflow."""
    xp = arrays.namespace(values)
    values = values if counting.is_unweighted(weights) else design.present(weights, values)
    size = arrays.constant(xp.maximum(values.max(0), -values.min(0)))
    unit = xp.where((size > 0) & (size < np.inf), size, 1)
    return size * xp.sqrt(xp.where(size == unit, _common.mean(weights, (values / unit[None]) ** 2), 1))
