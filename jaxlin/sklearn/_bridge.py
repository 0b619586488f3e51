"""What it takes to call the core from an estimator."""

import warnings
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, validate_data

import jaxlin
from jaxlin import _inputs
from jaxlin._convert import describe_nonfinite, to_numeric
from jaxlin._errors import InputError

_MOST_PADDED = 1 << 18


def validate(estimator: Any, X: Any, *, reset: bool, **rules: Any) -> np.ndarray:
    """X by scikit-learn's rules, except that a table's faulty column is named. A fit finds NaN by itself."""
    if hasattr(X, "columns"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        array = np.asarray(to_numeric(X, "X"))
        if not np.isfinite(array.sum()):
            with jax.enable_x64(True):
                if where := describe_nonfinite(X, "X"):
                    raise InputError(where)
        return check_array(array, dtype=[np.float64, np.float32], **rules)
    return validate_data(
        estimator, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=not reset, **rules
    )


def fit(function: Callable[..., Any], *arrays: np.ndarray, sample_weight: Any = None, **options: Any) -> Any:
    """Call a core fit in X's precision, and return its params and info as NumPy arrays.

    Small data is padded to one of a few sizes, so that the folds of a search share a compilation.
    """
    X = arrays[0]
    with jax.enable_x64(X.dtype == np.float64), warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlin.ConvergenceWarning)
        weights = _inputs.weights(sample_weight, X)
        if X.size < _MOST_PADDED and len(X) >= X.shape[1]:
            multiple = max(128, 1 << max(len(X).bit_length() - 3, 0))
            *padded, weights = jaxlin.pad_rows(*arrays, multiple=multiple, sample_weight=weights)
            arrays = tuple(padded)
        params, info = jax.tree.map(np.array, function(*arrays, sample_weight=weights, **options))
    if not info.ok:
        warnings.warn(
            f"The fit did not converge in {info.n_iter} passes. Raise max_iter.", ConvergenceWarning, stacklevel=3
        )
    return params, info


def refuse_unless(estimator: Any, **supported: Collection[Any]) -> None:
    """Refuse each named parameter unless it has one of the supported values."""
    for name, values in supported.items():
        _inputs.choice(getattr(estimator, name), f"In jaxlin's {type(estimator).__name__}, {name}", values)
