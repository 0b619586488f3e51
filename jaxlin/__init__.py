"""Linear classifiers and the reductions that feed them, as compiled, pure JAX functions."""

from jaxlin import (
    ica,
    impute,
    inference,
    information,
    labels,
    logistic,
    metrics,
    model_selection,
    one_hot,
    pca,
    pipeline,
    pls,
    plsda,
    softmax,
    standardize,
    streaming,
)
from jaxlin._core.errors import ConvergenceError, ConvergenceWarning, InputError
from jaxlin._core.padding import pad_rows
from jaxlin._core.saving import load, load_metadata, save
from jaxlin._core.sparse import sparse
from jaxlin._core.status import Info, Status, check

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "Info",
    "InputError",
    "Status",
    "check",
    "ica",
    "impute",
    "inference",
    "information",
    "labels",
    "load",
    "load_metadata",
    "logistic",
    "metrics",
    "model_selection",
    "one_hot",
    "pad_rows",
    "pca",
    "pipeline",
    "pls",
    "plsda",
    "save",
    "softmax",
    "sparse",
    "standardize",
    "streaming",
]
