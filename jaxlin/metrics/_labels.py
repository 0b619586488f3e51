"""Metrics of predicted labels. All but the confusion matrix are formulas on three tallies for each class."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _rows
from jaxlin._compile import compiled
from jaxlin._errors import InputError
from jaxlin._status import Status
from jaxlin._types import Data
from jaxlin.metrics import _common

_MOST_CLASSES = 1024  # The classes that are tallied when the labels are traced and `n_classes` is not given.


class Tallies(NamedTuple):
    """Shares of the total weight, each of shape (K, ...)."""

    hits: jax.Array
    actual: jax.Array
    predicted: jax.Array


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
    return _score(accuracy, y, prediction, sample_weight, n_classes)


def balanced_accuracy(
    y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None
) -> jax.Array:
    """The mean recall of the classes that occur in y (n,), a scalar, for `prediction` (n,)."""
    return _score(balanced_accuracy, y, prediction, sample_weight, n_classes)


def mcc(y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None) -> jax.Array:
    """Matthews' correlation of y (n,) and `prediction` (n,), a scalar. It is 0 if either is constant."""
    return _score(mcc, y, prediction, sample_weight, n_classes)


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
    return _score(precision, y, prediction, sample_weight, n_classes, average)


def recall(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The share of positives that are found, or 0 if there are none. Shapes and options as in `precision`."""
    return _score(recall, y, prediction, sample_weight, n_classes, average)


def specificity(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The share of negatives predicted so, or 0 if there are none. Shapes and options as in `precision`."""
    return _score(specificity, y, prediction, sample_weight, n_classes, average)


def f1(
    y: Data,
    prediction: Data,
    *,
    average: str | None = "binary",
    sample_weight: Data | None = None,
    n_classes: int | None = None,
) -> jax.Array:
    """The harmonic mean of precision and recall. Shapes and options as in `precision`."""
    return _score(f1, y, prediction, sample_weight, n_classes, average)


def confusion_matrix(
    y: Data, prediction: Data, *, sample_weight: Data | None = None, n_classes: int | None = None
) -> jax.Array:
    """The weight, shape (K, K), of each pair of a label in y (n,), by row, and in `prediction` (n,), by column.

    Traced labels need `n_classes`.
    """
    arrays = _common.convert(y, prediction, sample_weight)
    return _common.run(_confusion, y, arrays, K=_class_count(arrays, n_classes, exact=True))


def _ratio(part: jax.Array, whole: jax.Array) -> jax.Array:
    return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), 0)


def _others(values: jax.Array) -> jax.Array:
    """For each class, the sum over the other classes. For two, it involves no subtraction."""
    return values[::-1] if len(values) == 2 else values.sum(0, keepdims=True) - values


def _mcc(t: Tallies) -> jax.Array:
    spread = jnp.sqrt((t.actual * _others(t.actual)).sum(0)) * jnp.sqrt((t.predicted * _others(t.predicted)).sum(0))
    return _ratio((t.hits * _others(t.actual) - (t.predicted - t.hits) * t.actual).sum(0), spread)


#: Each metric as a function of the tallies. The last four give one value for each class.
FORMULAS: dict[Callable[..., Any], Callable[[Tallies], jax.Array]] = {
    accuracy: lambda t: t.hits.sum(0) / t.actual.sum(0),
    balanced_accuracy: lambda t: _ratio(t.hits, t.actual).sum(0) / (t.actual > 0).sum(0).astype(t.hits.dtype),
    mcc: _mcc,
    precision: lambda t: _ratio(t.hits, t.predicted),
    recall: lambda t: _ratio(t.hits, t.actual),
    specificity: lambda t: _ratio(_others(t.actual) - (t.predicted - t.hits), _others(t.actual)),
    f1: lambda t: _ratio(2 * t.hits, t.actual + t.predicted),
}


def _score(
    metric: Any, y: Data, prediction: Data, weights: Data | None, n_classes: int | None, average: Any = "macro"
) -> jax.Array:
    _inputs.choice(average, "average", ("binary", "macro", "weighted", None))
    arrays = _common.convert(y, prediction, weights)
    K = _class_count(arrays, n_classes, exact=average is None)
    if average == "binary" and 2 < K != _MOST_CLASSES:
        raise InputError(f'There are {K} classes, so pass average="macro", "weighted" or None.')
    return _common.run(_averaged, y, arrays, metric=metric, K=2 if average == "binary" else K, average=average)


def _class_count(arrays: tuple, n_classes: int | None, exact: bool) -> int:
    y, prediction, weights = arrays
    if n_classes is None and not exact and any(isinstance(a, jax.core.Tracer) for a in (y, prediction)):
        return _MOST_CLASSES
    return max(
        _inputs.class_count(n_classes, labels, weights, most=max(len(y), _MOST_CLASSES)) for labels in (y, prediction)
    )


def _conclude(value: jax.Array, y: jax.Array, prediction: jax.Array, weights: jax.Array | None, K: int) -> Any:
    weights, valid = _common.frequencies(weights, y)
    failed = jnp.isnan(prediction) | (prediction == -1)
    return _common.conclude(
        value,
        _common.anywhere(weights, failed),
        valid,
        (_common.anywhere(weights, ~_inputs.is_label(y, K)), Status.BAD_LABELS),
        (_common.anywhere(weights, ~failed & ~_inputs.is_label(prediction, K)), Status.BAD_PREDICTION),
    )


@compiled
def _confusion(y: jax.Array, prediction: jax.Array, weights: jax.Array | None, *, K: int) -> Any:
    cells = y.astype(jnp.int32) * K + prediction.astype(jnp.int32)
    return _conclude(
        _rows.tally(_common.frequencies(weights, y)[0], cells, K * K).reshape(K, K), y, prediction, weights, K
    )


@compiled
def _averaged(
    y: jax.Array, prediction: jax.Array, weights: jax.Array | None, *, metric: Any, K: int, average: Any
) -> Any:
    mass = _common.frequencies(weights, y)[0]
    misses, hits = _rows.tally(mass, 2 * y + (y == prediction).astype(y.dtype), 2 * K).reshape(K, 2).T
    wrong = misses[::-1] if K == 2 else _rows.tally(jnp.where(y == prediction, 0, mass), prediction, K)
    total = (hits + misses).sum()
    tallies = Tallies(hits / total, (hits + misses) / total, (hits + wrong) / total)
    value = FORMULAS[metric](tallies)
    if value.ndim and average is not None:
        occurs = (tallies.actual + tallies.predicted > 0).astype(value.dtype)
        shares: dict[str, Any] = {
            "binary": np.arange(K, dtype=value.dtype),
            "macro": occurs / occurs.sum(),
            "weighted": tallies.actual,
        }
        value = value @ shares[average]
    return _conclude(value, y, prediction, weights, K)
