"""Scores for predictions. Each takes `(y, prediction)`, and frequencies as `sample_weight`.

Labels are 0 to K-1. A failed prediction, which is NaN or the label -1, gives NaN. Bad labels or weights raise
`InputError`, or give NaN when traced.
"""

from jaxlin.metrics._delong import AucTest, roc_auc_interval, roc_auc_test
from jaxlin.metrics._labels import (
    accuracy,
    balanced_accuracy,
    confusion_matrix,
    f1,
    mcc,
    precision,
    recall,
    specificity,
)
from jaxlin.metrics._ranking import (
    average_precision,
    best_threshold,
    precision_recall_curve,
    roc_auc,
    roc_curve,
    threshold_curve,
)
from jaxlin.metrics._table import METRICS, Metric
from jaxlin.metrics._values import brier_score, log_loss, r2, rmse

__all__ = [
    "METRICS",
    "AucTest",
    "Metric",
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "best_threshold",
    "brier_score",
    "confusion_matrix",
    "f1",
    "log_loss",
    "mcc",
    "precision",
    "precision_recall_curve",
    "r2",
    "recall",
    "rmse",
    "roc_auc",
    "roc_auc_interval",
    "roc_auc_test",
    "roc_curve",
    "specificity",
    "threshold_curve",
]
