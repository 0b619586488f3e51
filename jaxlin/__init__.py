"""Linear classifiers and the reductions that feed them, as compiled, pure JAX functions."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxlin._core.errors import ConvergenceError, ConvergenceWarning, InputError
from jaxlin._core.padding import pad_rows
from jaxlin._core.saving import load, load_metadata, save
from jaxlin._core.sparse import sparse
from jaxlin._core.status import Info, Status, check

if TYPE_CHECKING:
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


def __getattr__(name: str) -> ModuleType:
    """Modules are imported on first use, so that a script waits only for those that it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxlin' has no attribute {name!r}")
    return importlib.import_module(f"jaxlin.{name}")


def __dir__() -> list[str]:
    return __all__
