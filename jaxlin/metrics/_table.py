"""What each metric declares about itself, so that cross-validation need not guess."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxlin._core import arrays
from jaxlin._core.types import Array
from jaxlin.metrics._labels import accuracy, balanced_accuracy, f1, mcc, precision, recall, specificity
from jaxlin.metrics._ranking import average_precision, roc_auc
from jaxlin.metrics._values import brier_score, log_loss, r2, rmse


class Rows(NamedTuple):
    """The rows that a metric is asked about."""

    y: Array
    prediction: Array
    counted: Array
    n_classes: int
    average: str | None

    def classes_in(self, labels: Array) -> Array:
        """Which of the classes (K,) occur."""
        classes = np.arange(self.n_classes, dtype=labels.dtype)
        return ((labels.reshape(1, -1) == classes[:, None]) & self.counted[None]).any(1)

    def averaged(self, defined: Array) -> Array:
        """Whether a value is `defined` (K,) for every class that the average counts."""
        if self.average == "weighted":
            return (defined | ~self.classes_in(self.y)).all()
        return defined[1] if self.average == "binary" else defined.all()


class Metric(NamedTuple):
    """An entry of `metrics.METRICS`.

    Attributes
    ----------
    function : function
        ``function(y, prediction, sample_weight=...)``.
    higher_is_better : bool
    needs : "labels", "probabilities", "scores" or "values"
        The kind of prediction. Scores are anything (n,) that ranks two classes, or probabilities (n, K).
    domain : function of `Rows`
        See `is_defined`.
    """

    function: Callable[..., jax.Array]
    higher_is_better: bool
    needs: Literal["labels", "probabilities", "scores", "values"]
    domain: Callable[[Rows], Array]

    def is_defined(
        self, y: Array, prediction: Array, weights: Array, *, n_classes: int = 2, average: str | None = "binary"
    ) -> Array:
        """Whether the metric has a value, and not only a convention, on the rows with weight. It takes tracers.

        `n_classes` is that of the whole data, and `average` is the metric's own option, if it has one.
        """
        return self.domain(Rows(y, prediction, weights != 0, n_classes, average))


def _always(rows: Rows) -> Array:
    return np.True_


def _has_every_class(rows: Rows) -> Array:
    return rows.classes_in(rows.y).all()


def _has_two_classes(rows: Rows) -> Array:
    return rows.classes_in(rows.y).sum() > 1


def _has_positives(rows: Rows) -> Array:
    return rows.averaged(rows.classes_in(rows.y))


def _has_negatives(rows: Rows) -> Array:
    return rows.classes_in(rows.y)[0] if rows.average == "binary" else _has_two_classes(rows)


def _predicts_positives(rows: Rows) -> Array:
    return rows.averaged(rows.classes_in(rows.prediction))


def _varies(rows: Rows) -> Array:
    xp = arrays.namespace(rows.y, rows.counted)
    y, counted = rows.y.reshape(len(rows.y), -1), rows.counted[:, None]
    return (xp.where(counted, y, -np.inf).max(0) > xp.where(counted, y, np.inf).min(0)).all()


#: Every metric that scores predictions with one number, by name.
METRICS = {
    metric.function.__name__: metric
    for metric in [
        Metric(accuracy, True, "labels", _always),
        Metric(balanced_accuracy, True, "labels", _has_every_class),
        Metric(mcc, True, "labels", _has_two_classes),
        Metric(precision, True, "labels", _predicts_positives),
        Metric(recall, True, "labels", _has_positives),
        Metric(specificity, True, "labels", _has_negatives),
        Metric(f1, True, "labels", _has_positives),
        Metric(log_loss, False, "probabilities", _always),
        Metric(brier_score, False, "probabilities", _always),
        Metric(roc_auc, True, "scores", _has_every_class),
        Metric(average_precision, True, "scores", _has_every_class),
        Metric(rmse, False, "values", _always),
        Metric(r2, True, "values", _varies),
    ]
}
