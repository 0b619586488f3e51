"""When a workflow runs in float64 although x64 is off.

A model guards its own answer, but it cannot know which digits of its output the next step needs, and the lanes of a
`vmap` cannot change precision. So a workflow looks at X first.
"""

import contextlib

import jax
import numpy as np

from jaxlin._core import transforms, tuning
from jaxlin._core.arrays import FLOAT64
from jaxlin._core.status import FLOAT32_EPS
from jaxlin._core.types import Array

#: In units of float32's rounding, a spread below the first is that of an exact dependence, and one above the second
#: survives float32.
_NULL, _SAFE = 1e-5, 300.0
_MOST_COLUMNS = 1024


def can_widen() -> bool:
    """Whether this call may choose its own precision."""
    return transforms.is_eager() and tuning.has_float64()


def scope(wide: bool) -> contextlib.AbstractContextManager:
    """Turn x64 on for a block, if it has to be `wide`."""
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def needs_float64(X: Array) -> bool:
    """Whether X (n, d) varies in a direction that float32 would round away, as between a start and an end time."""
    if not (isinstance(X, np.ndarray) and X.dtype == FLOAT64 and can_widen()) or jax.enable_x64.value:
        return False
    n, d = X.shape
    sample = X[np.linspace(0, n - 1, min(n, 2 * min(d, _MOST_COLUMNS) + 32), dtype=np.intp)]
    seen = np.isfinite(sample)
    size = np.abs(sample, where=seen, out=np.zeros_like(sample)).max(0)
    if ((size > 1e30) | ((size < 1e-30) & (size > 0))).any():
        return True
    Z = np.where(seen, sample, 0) / (FLOAT32_EPS * np.where(size > 0, size, 1) * len(sample) ** 0.5)
    Z = np.where(seen, Z - Z.sum(0) / np.maximum(seen.sum(0), 1), 0)
    # One value far from the others, such as a zero among timestamps, would hide the spread of the rest.
    quartiles = np.sort(Z, axis=0)[[len(Z) // 4, 3 * len(Z) // 4]] * len(Z) ** 0.5
    if _is_near_rounding(spreads := np.linalg.norm(Z, axis=0)) or _is_near_rounding(quartiles[1] - quartiles[0]):
        return True
    Z = Z[:, spreads > _NULL]
    if not 0 < Z.shape[1] < len(Z):  # With so few rows, no direction stands out from the columns.
        return False
    try:
        np.linalg.cholesky(Z.T @ Z - _SAFE**2 * np.eye(Z.shape[1]))
    except np.linalg.LinAlgError:
        return _is_near_rounding(np.linalg.svd(Z, compute_uv=False))
    return False


def _is_near_rounding(spreads: np.ndarray) -> bool:
    return bool(((spreads > _NULL) & (spreads < _SAFE)).any())
