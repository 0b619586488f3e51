"""Metrics of how scores rank two classes, all from one sort. Higher scores mean class 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs
from jaxlin._compile import compiled
from jaxlin._convert import is_on_host, to_float, to_numeric
from jaxlin._errors import InputError
from jaxlin._status import Status
from jaxlin._types import Data
from jaxlin.metrics import _common, _labels


class _Cuts(NamedTuple):
    """The n + 1 cuts from above the highest score down. Tied rows repeat the cut below them all."""

    scores: jax.Array  #: the lowest score that counts as positive
    true: jax.Array  #: the weight of true positives
    false: jax.Array  #: the weight of false positives

    @property
    def precision(self) -> jax.Array:
        total = self.true + self.false
        return jnp.where(total > 0, self.true / jnp.where(total > 0, total, 1), 1)


def roc_curve(y: Data, scores: Data, *, sample_weight: Data | None = None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """False-positive rates, true-positive rates and falling thresholds, for y and `scores` (n,).

    There is a point for infinity and one for each distinct score. When traced, there are n + 1, with repeats.
    """
    return _distinct(_run(_roc_curve, y, scores, sample_weight))


def precision_recall_curve(
    y: Data, scores: Data, *, sample_weight: Data | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Precisions, recalls and rising thresholds, for y and `scores` (n,).

    There is a point for each distinct score, and then (1, 0), which has no threshold. When traced, there are
    n + 1, with repeats.
    """
    precision, recall, thresholds = _distinct(_run(_precision_recall_curve, y, scores, sample_weight), host=True)
    return jax.device_put((precision[::-1], recall[::-1], thresholds[:0:-1]))


def roc_auc(y: Data, scores: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The area under the ROC curve, a scalar, for y and `scores` (n,). A tie counts half."""
    return _run(_roc_auc, y, scores, sample_weight)


def average_precision(y: Data, scores: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The area under the precision-recall curve as a step function, a scalar, for y and `scores` (n,)."""
    return _run(_average_precision, y, scores, sample_weight)


def threshold_curve(
    y: Data,
    scores: Data,
    *,
    metric: Callable[..., Any] | None = None,
    costs: Data | None = None,
    sample_weight: Data | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Every distinct threshold, falling, and the value there, for y and `scores` (n,). See `best_threshold`."""
    static, numbers = _criterion(metric, costs)
    values, thresholds = _distinct(_run(_threshold_curve, y, scores, sample_weight, numbers, static))
    return thresholds, values


def best_threshold(
    y: Data,
    scores: Data,
    *,
    metric: Callable[..., Any] | None = None,
    costs: Data | None = None,
    sample_weight: Data | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The threshold for `scores >= threshold` that does best, and its value. Every distinct score is tried.

    Parameters
    ----------
    y, scores : shape (n,)
        Use out-of-fold scores: those of the training rows flatter the model.
    metric : function, optional
        The metric of labels to maximise, `f1` by default.
    costs : shape (2,), optional
        Instead, minimise the mean cost, given that of a false positive and that of a false negative.
    sample_weight : shape (n,), optional

    Returns
    -------
    threshold, value : scalars
        The threshold lies midway between two scores. Of equally good ones, it is the highest.

    Examples
    --------
    >>> from jaxlin import metrics
    >>> print(*metrics.best_threshold([0, 0, 1, 1], [0.0, 0.25, 0.5, 1.0], metric=metrics.accuracy))
    0.375 1.0
    """
    static, numbers = _criterion(metric, costs)
    return _run(_best_threshold, y, scores, sample_weight, numbers, static)


def _criterion(metric: Any, costs: Data | None) -> tuple[Any, Any]:
    if costs is not None:
        if metric is not None or np.shape(costs := _inputs.number(costs, "costs", None, each=2)) != (2,):
            raise InputError("Pass either metric, or costs=(false positive, false negative).")
        return None, costs
    if metric is not None and metric not in _labels.FORMULAS:
        raise InputError(f"metric must be one of jaxlin.metrics' {', '.join(m.__name__ for m in _labels.FORMULAS)}.")
    return metric or _labels.f1, None


def _run(formula: Any, y: Data, scores: Data, sample_weight: Data | None, costs: Any = None, metric: Any = None) -> Any:
    arrays, exact, order, ties = _common.convert(y, scores, sample_weight), to_numeric(scores, "scores"), None, None
    if is_on_host(exact):  # NumPy sorts many times faster than XLA does on a CPU, and in the scores' own precision.
        exact = np.asarray(exact).ravel()
        order = np.argsort(exact)[::-1].astype(np.int32)
        if formula in (_roc_auc, _average_precision):
            ties = exact[order] == np.roll(exact[order], -1)
        else:  # Thresholds have to tell the scores apart in the precision that they are returned in.
            to_float(exact, "scores", keep_spread=True)
    return _common.run(_ranked, y, (*arrays, order, ties, costs), formula=formula, metric=metric)


def _distinct(curves: tuple[jax.Array, ...], host: bool = False) -> Any:
    """Drop the repeated points of concrete curves, the last of which holds the thresholds."""
    if isinstance(curves[-1], jax.core.Tracer):
        return curves
    arrays = [np.asarray(curve) for curve in curves]
    fresh = np.r_[True, True, arrays[-1][2:] != arrays[-1][1:-1]]
    fresh[1] = any(array[1] != array[0] for array in arrays)
    kept = tuple(array[fresh] for array in arrays)
    return kept if host else jax.device_put(kept)


@compiled
def _ranked(
    y: jax.Array, scores: jax.Array, weights: Any, order: Any, ties: Any, costs: Any, *, formula: Any, metric: Any
) -> Any:
    weights, valid = _common.frequencies(weights, y)
    order = jnp.argsort(-scores) if order is None else order
    ranked, mass, positive = scores[order], weights[order], y[order] == 1
    true, false = jnp.where(positive, mass, 0).cumsum(), jnp.where(positive, 0, mass).cumsum()
    # A cut falls after the last of equal scores. Rows without weight repeat the cut above them.
    place = jnp.arange(len(y), dtype=jnp.int32)
    ties = ranked == jnp.roll(ranked, -1) if ties is None else ties
    ends = jax.lax.cummin(jnp.where(ties, len(y) - 1, place), reverse=True)
    ends = jax.lax.cummax(jnp.where(mass != 0, ends + 1, 0))

    def cut(values: jax.Array, first: float) -> jax.Array:
        return jnp.pad(jnp.pad(values, (1, 0), constant_values=first)[ends], (1, 0), constant_values=first)

    cuts = _Cuts(cut(ranked, jnp.inf), cut(true, 0), cut(false, 0))
    by_threshold = formula in (_threshold_curve, _best_threshold)
    return _common.conclude(
        formula(cuts, metric, costs) if by_threshold else formula(cuts),
        _common.anywhere(weights, jnp.isnan(scores)),
        valid,
        (_common.anywhere(weights, ~_inputs.is_label(y, 2)), Status.BAD_LABELS),
        ((true[-1] == 0) | ((false[-1] == 0) & (formula in (_roc_auc, _roc_curve))), Status.MISSING_CLASS),
        (costs is not None and ~((costs >= 0) & (costs < jnp.inf)).all(), Status.BAD_OPTION),
    )


def _roc_curve(cuts: _Cuts) -> tuple[jax.Array, ...]:
    return cuts.false / cuts.false[-1], cuts.true / cuts.true[-1], cuts.scores


def _precision_recall_curve(cuts: _Cuts) -> tuple[jax.Array, ...]:
    return cuts.precision, cuts.true / cuts.true[-1], cuts.scores


def _roc_auc(cuts: _Cuts) -> jax.Array:
    false, true, _ = _roc_curve(cuts)
    return jnp.minimum((jnp.diff(false) * (true[1:] + true[:-1])).sum() / 2, 1)


def _average_precision(cuts: _Cuts) -> jax.Array:
    return (jnp.diff(cuts.true) * cuts.precision[1:]).sum() / cuts.true[-1]


def _threshold_curve(cuts: _Cuts, metric: Any, costs: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    total = cuts.true[-1] + cuts.false[-1]
    missed, rejected = (cuts.true[-1] - cuts.true) / total, (cuts.false[-1] - cuts.false) / total
    true, false = cuts.true / total, cuts.false / total
    if costs is not None:
        values = costs[0].astype(total.dtype) * false + costs[1].astype(total.dtype) * missed
    else:
        pairs = (rejected, true), (rejected + false, missed + true), (rejected + missed, false + true)
        values = _labels.FORMULAS[metric](_labels.Tallies(*map(jnp.stack, pairs)))
    above, following = cuts.scores, jnp.append(cuts.scores[1:], -jnp.inf)
    below = jax.lax.cummax(jnp.where(following < above, following, -jnp.inf), reverse=True)
    nudge = jnp.finfo(above.dtype)
    middle = jnp.where(jnp.isinf(below), above - jnp.abs(above) * nudge.eps, below / 2 + above / 2)
    middle = jnp.where(jnp.isinf(above), below + jnp.maximum(jnp.abs(below) * nudge.eps, nudge.tiny), middle)
    return values if values.ndim == 1 else values[1], jnp.where(middle > below, middle, above)


def _best_threshold(cuts: _Cuts, metric: Any, costs: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    values, thresholds = _threshold_curve(cuts, metric, costs)
    best = values.argmax() if costs is None else values.argmin()
    return thresholds[best], values[best]
