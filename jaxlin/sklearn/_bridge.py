"""What it takes to call the core from an estimator.

Arrays that are plainly valid skip scikit-learn's general checks, which take as long as a small fit.
"""

import contextlib
from collections.abc import Iterator
from typing import TypeAlias

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from jaxlin._core import arrays, errors, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.sparse import convert as to_sparse
from jaxlin._core.sparse import is_sparse
from jaxlin._core.types import Data

#: X as the estimators hold it: floats, dense or sparse.
Matrix: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix
Seed: TypeAlias = int | np.random.RandomState | None

DEFAULT_TOL = 1e-4  # scikit-learn's. At this and above, a fit has jaxlin's default accuracy, which is higher.
_FLOATS = [np.float64, np.float32]


def matrix(estimator: BaseEstimator, X: Data, *, fitting: bool = False, least_rows: int = 1) -> Matrix:
    """X by scikit-learn's rules, with a faulty column named. A fit records its columns, and later calls check them."""
    if is_frame := frames.is_frame(X):
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
    # scikit-learn takes pandas' categories that are numbers as numbers.
    kinds = {kind.name for kind in set(X.dtypes)} if is_frame and hasattr(X, "iloc") else set()
    if is_frame and not hasattr(X, "sparse") and "category" not in kinds:
        table = tables.read(X, "X")
        _require_finite(table)
        X = table.values
    elif is_sparse(X):
        X = to_sparse(X, "X", by_column=False).to_scipy()
    if not (type(X) is np.ndarray and X.dtype in _FLOATS and X.ndim == 2 and X.shape[1] and len(X) >= least_rows):
        formats = "csr" if get_tags(estimator).input_tags.sparse else False
        X = floats(X, "X", accept_sparse=formats, ensure_min_samples=least_rows, estimator=estimator)
    elif not (is_frame or fitting):  # A fit finds NaN by itself.
        _require_finite(tables.Table(X, "X"))
    if not is_frame:
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
    return X


def floats(data: Data, name: str, **rules: object) -> Matrix:
    """Finite floats, by the `rules` of scikit-learn's `check_array`."""
    return check_array(_unmasked(data, name), dtype=_FLOATS, input_name=name, **rules)


def targets(y: Data) -> np.ndarray:
    """Finite floats (n,) or (n, m)."""
    if type(y) is np.ndarray and y.dtype.kind in "biuf" and y.ndim in (1, 2) and y.size and np.isfinite(y).all():
        return y if y.dtype in _FLOATS else y.astype(float)
    return floats(y, "y", ensure_2d=False)


def labels(y: Data) -> np.ndarray:
    """Class labels (n,)."""
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"):
        y = column_or_1d(_unmasked(y, "y"), warn=True)
        check_classification_targets(y)
    return y


def _unmasked(data: Data, name: str) -> Data:
    """Refuse masked entries, since scikit-learn's checks would drop the mask and use what lies under it."""
    parts = data if isinstance(data, list | tuple) else [data]
    if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, parts))) and any(map(np.ma.is_masked, parts)):
        raise InputError(f"{name} has a missing value (it is masked). Drop that row, or fill the value in.")
    return data


@contextlib.contextmanager
def core(x64: bool) -> Iterator[None]:
    """Calls in this thread have this precision, may give NumPy arrays, and warn with scikit-learn's class."""
    tokens = errors.warning_class.set(ConvergenceWarning), arrays.numpy_results.set(True)
    try:
        with jax.enable_x64(bool(x64)):
            yield
    finally:
        errors.warning_class.reset(tokens[0])
        arrays.numpy_results.reset(tokens[1])


def project(X: Matrix, mean: np.ndarray | None, directions: np.ndarray) -> np.ndarray:
    """(X - mean) @ directions, shape (n, k), without making a sparse X dense."""
    if mean is None:
        return X @ directions
    return X @ directions - mean @ directions if sparse.issparse(X) else (X - mean) @ directions


def _require_finite(table: tables.Table) -> None:
    with np.errstate(all="ignore"):
        if not np.isfinite(table.values.sum()):
            tables.require_finite(table)
