"""Folds, cross-validation over a grid, the choice among its candidates, and a permutation test."""

from jaxlin.model_selection._folds import kfold, stratified_kfold
from jaxlin.model_selection._permutation import Permutations, permutation_test
from jaxlin.model_selection._results import Nested, Validation, choose
from jaxlin.model_selection._scoring import Scorer
from jaxlin.model_selection._validation import cross_validate, nested_cross_validate, tune

__all__ = [
    "Nested",
    "Permutations",
    "Scorer",
    "Validation",
    "choose",
    "cross_validate",
    "kfold",
    "nested_cross_validate",
    "permutation_test",
    "stratified_kfold",
    "tune",
]
