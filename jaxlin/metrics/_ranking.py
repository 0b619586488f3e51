"""Metrics of how scores rank classes, all from one sort. Higher scores mean class 1."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, transforms
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import FLOAT32_EPS, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, PyTree
from jaxlin._numerics import counting
from jaxlin.metrics import _common, _labels


class _Cuts(NamedTuple):
    """The cuts from above the highest score down. Compiled code has n + 1 of them, with repeats."""

    scores: Array  #: the lowest score that counts as positive
    tp: Array  #: the weight of true positives
    fp: Array  #: the weight of false positives

    @property
    def precision(self) -> Array:
        xp, total = arrays.namespace(self.tp), self.tp + self.fp
        return xp.where(total > 0, self.tp / xp.where(total > 0, total, 1), 1)


def roc_curve(y: Data, scores: Data, *, sample_weight: Data | None = None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """False-positive rates, true-positive rates and falling thresholds, for y and `scores` (n,).

    There is a point for infinity and one for each distinct score. When traced, there are n + 1, with repeats.
    """
    return _curve(*_for_curve(y, scores, sample_weight), None, kind="roc")


def precision_recall_curve(
    y: Data, scores: Data, *, sample_weight: Data | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Precisions, recalls and rising thresholds, for y and `scores` (n,).

    There is a point for each distinct score, and then (1, 0), which has no threshold. When traced, there are
    n + 1, with repeats.
    """
    return _curve(*_for_curve(y, scores, sample_weight), None, kind="precision_recall")


def roc_auc(y: Data, scores: Data, *, average: str | None = "macro", sample_weight: Data | None = None) -> jax.Array:
    """The area under the ROC curve, a scalar, for labels y (n,). A tie counts half.

    `scores` (n,) rank two classes. With probabilities (n, K), each class is ranked against the rest, and `average` is
    "macro" for the mean of the areas, "weighted" for their mean by weight in y, or None for all of them, shape (K,).
    """
    return _averaged_area("roc", y, scores, average, sample_weight)


def average_precision(
    y: Data, scores: Data, *, average: str | None = "macro", sample_weight: Data | None = None
) -> jax.Array:
    """The area under the precision-recall curve as a step function, a scalar. Shapes and options as in `roc_auc`."""
    return _averaged_area("precision_recall", y, scores, average, sample_weight)


def threshold_curve(
    y: Data,
    scores: Data,
    *,
    metric: Callable[..., jax.Array] | None = None,
    costs: Data | None = None,
    sample_weight: Data | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Every distinct threshold, falling, and the value there, for y and `scores` (n,). See `best_threshold`."""
    kind, prices = _criterion(metric, costs)
    return _curve(*_for_curve(y, scores, sample_weight), prices, kind=kind)


def best_threshold(
    y: Data,
    scores: Data,
    *,
    metric: Callable[..., jax.Array] | None = None,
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
    kind, prices = _criterion(metric, costs)
    return _curve(*_for_curve(y, scores, sample_weight), prices, kind=kind, best=True)


def keeping_order(scores: Table) -> Table:
    """The scores or, where float32 could make ties of them, their ranks."""
    if _common.may_be_rounded(scores):
        ranks = np.unique(scores.values, return_inverse=True)[1].reshape(scores.shape)
        scores.values = np.where(np.isnan(scores.values), np.nan, ranks)
    return scores


def against_the_rest(function: Callable[[Array, Array], PyTree], scores: Array, y: Array) -> PyTree:
    """`function(scores, is_positive)` for each class that has scores, stacked along a new first axis."""
    if scores.ndim == 1:
        return jax.tree.map(lambda part: part[None], function(scores, y == 1))
    positives = np.arange(scores.shape[1], dtype=y.dtype)[:, None] == y[None]
    if isinstance(scores, jax.Array):
        return jax.vmap(function)(scores.T, positives)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, np.ascontiguousarray(scores.T), positives))


def conclude(
    value: PyTree, scores: Array, y: Array, weights: Array, lacking: Array, *checks: tuple[Array, Status]
) -> Outcome:
    """The last line of a program that ranks. It fails if a class is `lacking`."""
    return _common.conclude(
        value,
        weights,
        _common.anywhere(weights, arrays.namespace(scores).isnan(scores)),
        (_common.anywhere(weights, ~arguments.is_label(y, (*scores.shape, 2)[1])), Status.BAD_LABELS),
        (lacking.any(), Status.MISSING_CLASS),
        *checks,
    )


def _convert(y: Data, scores: Data, sample_weight: Data | None) -> tuple[Table, Table, Array]:
    found = _common.predictions(scores, "scores")
    return found, arguments.vector(y, "y", found), arguments.weights(sample_weight, found)


def _averaged_area(kind: str, y: Data, scores: Data, average: str | None, sample_weight: Data | None) -> jax.Array:
    found, truth, weights = _convert(y, scores, sample_weight)
    arguments.choice(average, "average", ("macro", "weighted", None))
    return _area(keeping_order(found), truth, weights, kind=kind, average=average)


def _for_curve(y: Data, scores: Data, sample_weight: Data | None) -> tuple[Table, Table, Array]:
    """`_convert` for two classes. Concrete data moves to the host, since the length of a curve depends on it."""
    found, truth, weights = _convert(y, scores, sample_weight)
    if len(found.shape) > 1:
        raise InputError(f"A curve ranks two classes, so scores must have shape (n,), but has shape {found.shape}.")
    found.learned = True
    if not arrays.is_traced(given := (found.values, truth.values, weights)) and not transforms.is_staged():
        found.values, truth.values, weights = map(arrays.to_host, given)
    return found, truth, weights


def _criterion(metric: Callable[..., jax.Array] | None, costs: Data | None) -> tuple[str, Array | None]:
    if costs is not None:
        prices = arguments.number(costs, "costs", arguments.NOT_NEGATIVE, each=2)
        if metric is not None or prices.shape != (2,):
            raise InputError("Pass either metric, or costs=(false positive, false negative).")
        return "costs", prices
    name = getattr(metric or _labels.f1, "__name__", "")
    if name not in _labels.FORMULAS or metric not in (None, getattr(_labels, name)):
        raise InputError(f"metric must be one of jaxlin.metrics' {', '.join(_labels.FORMULAS)}.")
    return name, None


def _cuts(weights: Array, scores: Array, positive: Array) -> _Cuts:
    xp, unweighted = arrays.namespace(scores), counting.is_unweighted(weights)
    order = xp.argsort(scores)[::-1]
    if xp is np and not unweighted:
        order = order[weights[order] != 0]
    ranked, positive = scores[order], positive[order]
    ends: Array
    if xp is np:
        ends = np.flatnonzero(np.concatenate([[True], ranked[1:] != ranked[:-1], [True]]))
    else:  # A cut falls after the last of equal scores. Rows without weight repeat the cut above them.
        ends = jnp.pad(counting.running_max(jnp.where(weights[order] != 0, counting.ends_of_ties(ranked), 0)), (1, 0))
    if unweighted:
        tp = np.concatenate([[0], positive.cumsum(dtype=np.int32)], dtype=np.float64)[ends]
        fp = ends - tp
    else:
        mass = weights[order]
        tp, fp = (counting.running_total(mass * side.astype(mass.dtype))[ends] for side in (positive, ~positive))
    return _Cuts(xp.concatenate([xp.full(1, np.inf, ranked.dtype), ranked])[ends], tp, fp)


@_common.measure
def _area(prediction: Array, y: Array, weights: Array, *, kind: str, average: str | None) -> Outcome[jax.Array]:
    xp = arrays.namespace(prediction)

    def area(scores: Array, positive: Array) -> tuple[Array, Array, Array]:
        cuts = _cuts(weights, scores, positive)
        recall, positives, negatives = cuts.tp / cuts.tp[-1], cuts.tp[-1], cuts.fp[-1]
        if kind == "roc":
            trapezoids = (cuts.fp[1:] - cuts.fp[:-1]) * (recall[1:] + recall[:-1])
            return trapezoids.sum() / (2 * negatives), positives, (positives == 0) | (negatives == 0)
        return ((recall[1:] - recall[:-1]) * cuts.precision[1:]).sum(), positives, positives == 0

    areas, positives, lacking = against_the_rest(area, prediction, y)
    if average == "weighted":
        areas = areas @ (positives / positives.sum())
    elif average == "macro" or prediction.ndim == 1:
        areas = areas.mean()
    return conclude(xp.minimum(areas, 1), prediction, y, weights, lacking)


@program(numpy=True, float64=True)
def _curve(scores: Array, y: Array, weights: Array, costs: Array | None, *, kind: str, best: bool = False) -> Outcome:
    """A curve by its `kind`: "roc", "precision_recall", or for thresholds "costs" or the name of a metric."""
    xp, cuts = arrays.namespace(scores), _cuts(weights, scores, y == 1)
    thresholds, recall = cuts.scores, cuts.tp / cuts.tp[-1]
    chosen, lacking = slice(None), (cuts.tp[-1] == 0) | ((cuts.fp[-1] == 0) & (kind == "roc"))
    value: tuple[Array, ...]
    if kind == "roc":
        value = cuts.fp / cuts.fp[-1], recall, thresholds
    elif kind == "precision_recall":
        value = cuts.precision[::-1], recall[::-1], thresholds[:0:-1]
    else:
        thresholds, values = _midpoints(cuts.scores), _at_each_cut(cuts, kind, costs)
        if best:
            chosen = values.argmin() if kind == "costs" else values.argmax()
        value = thresholds[chosen], values[chosen]
    outcome = conclude(value, scores, y, weights, lacking, (~arguments.NOT_NEGATIVE.holds(costs), Status.BAD_OPTION))
    if xp is np and scores.dtype == np.float64:
        return outcome._replace(rounding=float(_need_float64(thresholds, cuts.scores, chosen)))
    return outcome


def _at_each_cut(cuts: _Cuts, kind: str, costs: Array | None) -> Array:
    xp, total = arrays.namespace(cuts.tp), cuts.tp[-1] + cuts.fp[-1]
    tp, fp, fn, tn = (count / total for count in (cuts.tp, cuts.fp, cuts.tp[-1] - cuts.tp, cuts.fp[-1] - cuts.fp))
    if costs is not None:
        return costs[0] * fp + costs[1] * fn
    values = _labels.FORMULAS[kind](_labels.Counts(*map(xp.stack, [(tn, tp), (fn, fp), (fp, fn), (tp, tn)])))
    return values if values.ndim == 1 else values[1]


def _midpoints(above: Array) -> Array:
    """For each cut, a threshold between its lowest score and the next one down."""
    xp = arrays.namespace(above)
    following = xp.concatenate([above[1:], xp.full(1, -np.inf, above.dtype)])
    below = counting.running_max(xp.where(following < above, following, -np.inf), reverse=True)
    middle = xp.where(xp.isinf(below), above - abs(above) * FLOAT32_EPS, below / 2 + above / 2)
    middle = xp.where(xp.isinf(above), below + xp.maximum(abs(below) * FLOAT32_EPS, 1e-37), middle)
    return xp.where(middle > below, middle, above)


def _need_float64(thresholds: np.ndarray, above: np.ndarray, chosen: Array) -> bool:
    """Whether rounding would move the `chosen` thresholds across a score, or by a share of the scores' range."""
    rounded, below = thresholds.astype(np.float32), np.append(above[1:], -np.inf).astype(np.float32)
    crosses = (rounded <= below) | ((rounded > above) & (thresholds != above))
    return bool((crosses | (abs(rounded - thresholds) > 1e-6 * (above[1] - above[-1])))[chosen].any())
