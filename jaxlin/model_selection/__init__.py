"""Folds, cross-validation over a grid, and the choice among its candidates."""

from jaxlin.model_selection._folds import kfold, stratified_kfold
from jaxlin.model_selection._scoring import Scorer
from jaxlin.model_selection._validation import Nested, Validation, choose, cross_validate, nested_cross_validate, tune

__all__ = [
    "Nested",
    "Scorer",
    "Validation",
    "choose",
    "cross_validate",
    "kfold",
    "nested_cross_validate",
    "stratified_kfold",
    "tune",
]
