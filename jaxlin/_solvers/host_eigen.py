"""Principal axes of tall data on the host, from `host_moments` and one eigendecomposition in float64.

It says which of its axes are accurate. What it cannot prove is left to the compiled solver in `eigen`.
"""

from collections.abc import Iterator

import jax
import numpy as np

from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import host_moments
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen


def serves(X: Table, k: int, others: PyTree) -> bool:
    """Whether an eager call has X and its `others` arguments on the host, and the covariance is the way to k axes."""
    if X.is_sparse or not host_moments.serves((X.values, others)):
        return False
    return X.shape[1] <= max(X.shape[0], 64) and not eigen.is_few(X.shape, k)


def attempts(X: Table, weights: np.ndarray, k: int) -> Iterator[tuple[Moments, eigen.Found]]:
    """The moments and the k leading axes: from float32 products if those are quicker, and then from float64."""
    is_double = X.values.dtype == FLOAT64 and jax.enable_x64.value
    for dtype in (FLOAT64,) if is_double or X.values.size < host_moments.CHUNK else (FLOAT32, FLOAT64):
        if measured := host_moments.measure(X.values, weights, dtype):
            moments = measured[0]
            most = min(int(moments.varies.sum()), int(np.count_nonzero(weights)) - 1)
            tol = 1e-9 if is_double else 2e-4
            yield moments, _diagonalise(moments, X.resolution, k, most, np.finfo(dtype).eps, tol)


def _diagonalise(moments: Moments, resolution: Array, k: int, most: int, eps: Array, tol: float) -> eigen.Found:
    """The axes of a covariance whose products have the relative error `eps`, accurate where they are within `tol`."""
    unit = moments.common_unit
    matrix = eigen.covariance_of(moments, unit)
    # LAPACK keeps small eigenvalues best if the columns fall in size. The residuals show whether it did.
    order = np.argsort(-matrix.diagonal())
    values, vectors = np.linalg.eigh(matrix[order][:, order])
    within = np.arange(k) < most
    values, vectors = np.maximum(values[::-1], 0), vectors.T[::-1, np.argsort(order)] * moments.varies
    V, top = vectors[:k] * within[:, None], values[:k] * within
    residuals = (V @ matrix - top[:, None] * V) @ vectors.T
    converged = (residuals**2 <= tol**2 * top[:, None] * np.maximum(top[:, None], values)).all(1)
    error, noise = np.stack([eps * matrix.diagonal(), (3 * moments.noise(resolution) / unit) ** 2]) @ V.T**2
    # An axis turns by the error over the gap to its neighbour. Variances within 0.1% of each other count as tied.
    gaps = np.maximum(top - np.append(values, 0)[1 : k + 1], 1e-3 * top)
    accurate = ~within | (converged & (top > 4 * error / tol + noise) & (error < 5e-4 * gaps))
    return eigen.Found(Axes(V, np.sqrt(top)), accurate, np.int32(1), np.int32(most), 4 * eps / tol)
