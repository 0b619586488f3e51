"""Metrics of predicted labels. All but the confusion matrix are formulas on four counts for each class."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import counting
from jaxlin.metrics import _common

_MOST_CLASSES = 1024  # The classes that are counted when the labels are traced and `n_classes` is not given.
_FEW_CLASSES = 32  # Up to here, one pass for the confusion matrix is the quickest way to the counts.
_EXTRA = 3  # Cells beside the classes: one for what is below -1, one for a failure, and one for any other non-label.


class Counts(NamedTuple):
    """True and false positives and negatives of each class against the rest, (K, ...), as shares of the weight."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def accuracy(
    y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None
) -> jax.Array:
    """The share of labels y (n,) that `prediction` (n,) gets right, a scalar.

    Here and in the other metrics of labels, `n_classes` is needed only for traced labels above 1023.

    Examples
    --------
    >>> from jaxlin import metrics
    >>> print(metrics.accuracy([0, 1, 1, 1], [0, 1, 0, 1]))
    0.75
    """
    return _score("accuracy", y, prediction, sample_weight, n_classes)


def balanced_accuracy(
    y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None
) -> jax.Array:
    """The mean recall of the classes that occur in y (n,), a scalar, for `prediction` (n,)."""
    return _score("balanced_accuracy", y, prediction, sample_weight, n_classes)


def mcc(y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None) -> jax.Array:
    """Matthews' correlation of y (n,) and `prediction` (n,), a scalar. It is 0 if either is constant."""
    return _score("mcc", y, prediction, sample_weight, n_classes)


def precision(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The share of predicted positives that are right, or 0 if there are none, for y and `prediction` (n,).

    `average` is "binary" for class 1 of two, "macro" for the mean over the classes that occur, "weighted"
    for the mean by their weight in y, or None for each class's own value, shape (K,).
    """
    return _score("precision", y, prediction, sample_weight, n_classes, average)


def recall(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The share of positives that are found, or 0 if there are none. Shapes and options as in `precision`."""
    return _score("recall", y, prediction, sample_weight, n_classes, average)


def specificity(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The share of negatives predicted so, or 0 if there are none. Shapes and options as in `precision`."""
    return _score("specificity", y, prediction, sample_weight, n_classes, average)


def f1(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The harmonic mean of precision and recall. Shapes and options as in `precision`."""
    return _score("f1", y, prediction, sample_weight, n_classes, average)


def confusion_matrix(
    y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None
) -> jax.Array:
    """The weight, shape (K, K), of each pair of a label in y (n,), by row, and in `prediction` (n,), by column.

    Traced labels need `n_classes`.
    """
    found, truth, weights = _convert(y, prediction, sample_weight)
    return _confusion(found, truth, weights, K=_class_count(n_classes, weights, truth, found))


def _ratio(part: Array, whole: Array) -> Array:
    return part / arrays.namespace(whole).where(whole > 0, whole, 1)


def _mcc(c: Counts) -> Array:
    actual, predicted = ((c.tp + c.fn) * (c.tn + c.fp)).sum(0), ((c.tp + c.fp) * (c.tn + c.fn)).sum(0)
    return _ratio((c.tp * c.tn - c.fp * c.fn).sum(0), actual**0.5 * predicted**0.5)


#: Each metric as a function of the counts. The last four give one value for each class.
FORMULAS: dict[str, Callable[[Counts], Array]] = {
    "accuracy": lambda c: c.tp.sum(0) / (c.tp + c.fn).sum(0),
    "balanced_accuracy": lambda c: _ratio(c.tp, c.tp + c.fn).sum(0) / (c.tp + c.fn > 0).sum(0).astype(c.tp.dtype),
    "mcc": _mcc,
    "precision": lambda c: _ratio(c.tp, c.tp + c.fp),
    "recall": lambda c: _ratio(c.tp, c.tp + c.fn),
    "specificity": lambda c: _ratio(c.tn, c.tn + c.fp),
    "f1": lambda c: _ratio(2 * c.tp, 2 * c.tp + c.fp + c.fn),
}


def _score(
    metric: str,
    y: Data,
    prediction: Data,
    sample_weight: Data | None,
    n_classes: int | None,
    average: str | None = "macro",
) -> jax.Array:
    arguments.choice(average, "average", ("binary", "macro", "weighted", None))
    found, truth, weights = _convert(y, prediction, sample_weight)
    if n_classes is None and average is not None and arrays.is_traced((found.values, truth.values)):
        K = 2 if average == "binary" else _MOST_CLASSES
    else:
        K = _class_count(n_classes, weights, truth, found)
    if average == "binary" and K > 2:
        raise InputError(f'There are {K} classes, so pass average="macro", "weighted" or None.')
    return _averaged(found, truth, weights, metric=metric, K=K, average=average)


def _convert(y: Data, prediction: Data, sample_weight: Data | None) -> tuple[Table, Table, Array]:
    found = _read(prediction, "prediction", None)
    return found, _read(y, "y", found), arguments.weights(sample_weight, found)


def _read(labels: Data, name: str, beside: Table | None) -> Table:
    """`arguments.vector`, except that integers stay as they are, which halves a metric's time."""
    if isinstance(labels, np.ndarray | jax.Array) or not frames.is_frame(labels):
        values = tables.to_numeric(labels, name)
        fits = values.ndim == 1 and values.size and (beside is None or beside.shape == values.shape)
        if fits and values.dtype.kind == "i" and values.itemsize >= 4:
            index = frames.row_index(labels)
            tables.require_same_order(beside and beside.index, index, "y and prediction")
            return Table(np.asarray(values) if arrays.is_host_data(values) else values, name, index=index)
    return arguments.vector(labels, name, beside)


def _class_count(n_classes: int | None, weights: Array, *labels: Table) -> int:
    def count(values: Array) -> int:
        plain = n_classes is None and isinstance(values, np.ndarray) and counting.is_unweighted(weights)
        if plain and (top := values.max(initial=1)) < _MOST_CLASSES:
            return int(top) + 1
        return arguments.class_count(n_classes, values, weights, most=max(values.shape[0], _MOST_CLASSES))

    return max(count(table.values) for table in labels)


def _cells(labels: Array, K: int) -> Array:
    """Each label plus 2, with 1 for a failed prediction, and 0 or K + 2 for what is neither."""
    xp = arrays.namespace(labels)
    if labels.dtype.kind == "f":
        labels = xp.where(labels == xp.round(labels), labels, xp.where(xp.isnan(labels), -1, K).astype(labels.dtype))
        return xp.clip(labels, -2, K).astype(np.int32) + 2
    return xp.minimum(xp.maximum(labels, -2), K) + 2


def _joint(prediction: Array, y: Array, weights: Array, K: int) -> Array:
    """The confusion matrix of the `_cells`."""
    size, truth = K + _EXTRA, _cells(y, K)
    cells = truth * size + _cells(prediction, K).astype(truth.dtype)
    return counting.tally(weights, cells, size * size).reshape(size, size)


def _conclude(value: Array, weights: Array, actual: Array, predicted: Array, rounding: Array = 0.0) -> Outcome[Array]:
    """The last line of a program, given the weight in each of the `_cells` of y and of the prediction."""
    return _common.conclude(
        value,
        weights,
        predicted[1] != 0,
        (actual[0] + actual[1] + actual[-1] != 0, Status.BAD_LABELS),
        (predicted[0] + predicted[-1] != 0, Status.BAD_PREDICTION),
        rounding=rounding,
    )


@_common.measure
def _confusion(prediction: Array, y: Array, weights: Array, *, K: int) -> Outcome[jax.Array]:
    joint = _joint(prediction, y, weights, K)
    miscounts = isinstance(joint, np.ndarray) and joint.max() > 2**24  # in float32
    return _conclude(joint[2:-1, 2:-1], weights, joint.sum(1), joint.sum(0), float(miscounts))


@_common.measure
def _averaged(
    prediction: Array, y: Array, weights: Array, *, metric: str, K: int, average: str | None
) -> Outcome[jax.Array]:
    xp, size = arrays.namespace(y), K + _EXTRA
    if K <= _FEW_CLASSES:
        joint = _joint(prediction, y, weights, K)
        wrong = xp.where(np.eye(size, dtype=bool), 0, joint)
        tp, fp, fn = joint.diagonal(), wrong.sum(0), wrong.sum(1)
    else:
        truth, found = _cells(y, K).astype(np.int32), _cells(prediction, K).astype(np.int32)
        missed = size * (truth != found).astype(np.int32)
        tp, fn = counting.tally(weights, truth + missed, 2 * size).reshape(2, size)
        fp = counting.tally(weights, found + missed, 2 * size)[size:]
    c = _with_true_negatives(xp.stack([tp, fp, fn])[:, 2:-1] / (tp + fn).sum())
    value = FORMULAS[metric](c)
    if value.ndim and average == "binary":
        value = value[1]
    elif value.ndim and average is not None:
        share = c.tp + c.fn if average == "weighted" else (c.tp + c.fn + c.fp > 0).astype(value.dtype)
        value = value @ share / share.sum()
    return _conclude(value, weights, tp + fn, tp + fp)


def _with_true_negatives(counts: Array) -> Counts:
    """Complete (tp, fp, fn). Subtracting them from the total would cancel beside one vast count."""
    xp, (tp, fp, fn) = arrays.namespace(counts), counts
    if len(tp) == 2:
        return Counts(tp, fp, fn, tp[::-1])
    before, after = counting.running_total(counts), counting.running_total(counts[:, ::-1])[:, ::-1]
    other_tp, other_fp, other_fn = before[:, :-1] + after[:, 1:]
    between_others = xp.where(other_fn < other_fp, other_fn - fp, other_fp - fn)
    return Counts(tp, fp, fn, other_tp + xp.maximum(between_others, 0))
