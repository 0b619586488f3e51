"""Principal axes of tall data on the host, from one pass in NumPy and one eigendecomposition in float64.

This compiles nothing and makes no copy of X, and BLAS has a symmetric product, which XLA lacks. It says which of its
axes are accurate. What it cannot prove is left to the compiled solver in `eigen`.
"""

from collections.abc import Iterator

import jax
import numpy as np

from jaxlin._core import transforms, tuning
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import counting
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen

_CHUNK = 1 << 17  # The elements that are centred at once, so that they stay in cache.


def serves(X: Table, k: int, others: PyTree) -> bool:
    """Whether an eager call has X and its `others` arguments on the host, and the covariance is the way to k axes."""
    on_host = all(isinstance(leaf, np.ndarray) for leaf in [X.values, *jax.tree.leaves(others)])
    is_tall = X.shape[1] <= max(X.shape[0], 64) and not eigen.is_few(X.shape, k)
    return on_host and is_tall and tuning.current().pca_on_host and transforms.is_eager()


def attempts(X: Table, weights: np.ndarray, k: int) -> Iterator[tuple[Moments, eigen.Found]]:
    """The moments and the k leading axes: from float32 products if those are quicker, and then from float64."""
    is_double = X.values.dtype == FLOAT64 and jax.enable_x64.value
    for dtype in (FLOAT64,) if is_double or X.values.size < _CHUNK else (FLOAT32, FLOAT64):
        if (moments := _measure(X.values, weights, dtype)) is not None:
            most = min(int(moments.varies.sum()), int(np.count_nonzero(weights)) - 1)
            tol = 1e-9 if is_double else 2e-4
            yield moments, _diagonalise(moments, X.resolution, k, most, np.finfo(dtype).eps, tol)


def _measure(X: np.ndarray, weights: np.ndarray, dtype: np.dtype) -> Moments | None:
    """The moments from one pass, or None if values are not finite, out of range, or far from those of a few rows."""
    (n, d), is_even = X.shape, counting.is_unweighted(weights)
    sample = X[:: n // 64 + 1] if is_even else X[(rows := np.flatnonzero(weights))[:: len(rows) // 64 + 1]]
    gaps = sample - sample[0]  # Those of a constant column are exactly zero.
    shift = gaps.sum(0) / len(gaps)
    centre, step = sample[0] + shift, max(_CHUNK // d, 2048)
    as_it_lies = is_even and X.dtype == dtype and n > step and (abs(centre) <= abs(gaps - shift).mean(0) / 1.5).all()
    centre, first, second = 0 * centre if as_it_lies else centre, np.zeros(d), np.zeros((d, d))
    # NumPy subtracts a whole tile several times faster than it broadcasts a short row.
    buffer, centres = np.empty((min(step, n), d), dtype), np.tile(centre, (step, 1)) if n > step else centre[None]
    for start in range(0, n, step):
        Z, root = X[start : start + step], np.sqrt(weights[start : start + step], dtype=dtype)
        if not as_it_lies:
            Z = np.subtract(Z, centres[: len(Z)], buffer[: len(Z)], dtype=np.promote_types(X.dtype, dtype))
        if not is_even:
            Z[root == 0] = 0
            Z *= root[:, None]
        first += root @ Z
        second += Z.T @ Z
    total = n if is_even else weights.sum(dtype=FLOAT64)
    first, second = first / total, second / total
    square, tiny = second.diagonal(), np.finfo(dtype).tiny ** 0.6
    varies = square > 0
    if not (np.where(square > tiny, (square < 1 / tiny) & (2 * first**2 < square), ~varies & (first == 0))).all():
        return None
    unit = np.sqrt(np.where(varies, square - first**2, 1))
    scatter = (second - first * first[:, None]) / (unit * unit[:, None])
    if not varies.any():
        return None
    return Moments._make([centre + first, unit, np.zeros(d), scatter, varies, np.zeros(d, bool), np.True_, np.True_])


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
