"""The covariance of tall host data, from one pass in NumPy.

This compiles nothing and makes no copy of X, and BLAS has a symmetric product, which XLA lacks.
"""

import jax
import numpy as np

from jaxlin._core import transforms, tuning
from jaxlin._core.arrays import FLOAT64
from jaxlin._core.types import PyTree
from jaxlin._numerics import counting
from jaxlin._numerics.moments import Moments

CHUNK = 1 << 17  #: the elements that are centred at once, so that they stay in cache


def serves(arguments: PyTree) -> bool:
    """Whether the call is eager, and all its `arguments` are NumPy arrays."""
    on_host = all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(arguments))
    return on_host and tuning.current().covariance_on_host and transforms.is_eager()


def measure(
    X: np.ndarray, weights: np.ndarray, dtype: np.dtype, Y: np.ndarray | None = None
) -> tuple[Moments, np.ndarray] | None:
    """The moments of X from products in `dtype`, and its correlations (m, d) with a standardised Y (n, m).

    It gives None if values are not finite, out of range, or far from those of a few rows.
    """
    (n, d), is_even = X.shape, counting.is_unweighted(weights)
    sample = X[:: n // 64 + 1] if is_even else X[(counted := np.flatnonzero(weights))[:: len(counted) // 64 + 1]]
    gaps = sample - sample[0]  # Those of a constant column are exactly zero.
    shift = gaps.sum(0) / len(gaps)
    centre, step = sample[0] + shift, max(CHUNK // d, 2048)
    as_it_lies = is_even and X.dtype == dtype and n > step and (abs(centre) <= abs(gaps - shift).mean(0) / 1.5).all()
    centre = 0 * centre if as_it_lies else centre
    first, second, cross = np.zeros(d), np.zeros((d, d)), np.zeros((0 if Y is None else Y.shape[1], d))
    # NumPy subtracts a whole tile several times faster than it broadcasts a short row.
    buffer, centres = np.empty((min(step, n), d), dtype), np.tile(centre, (step, 1)) if n > step else centre[None]
    for start in range(0, n, step):
        rows = slice(start, start + step)
        Z, root = X[rows], np.sqrt(weights[rows], dtype=dtype)
        if not as_it_lies:
            Z = np.subtract(Z, centres[: len(Z)], buffer[: len(Z)], dtype=np.promote_types(X.dtype, dtype))
        if not is_even:
            Z[root == 0] = 0
            Z *= root[:, None]
        first += root @ Z
        second += Z.T @ Z
        if Y is not None:
            cross += np.multiply(Y[rows].T, root, dtype=dtype) @ Z
    total = n if is_even else weights.sum(dtype=FLOAT64)
    first, second = first / total, second / total
    square, tiny = second.diagonal(), np.finfo(dtype).tiny ** 0.6
    varies = square > 0
    sound = np.where(square > tiny, (square < 1 / tiny) & (2 * first**2 < square), ~varies & (first == 0))
    if not (sound.all() and varies.any()):
        return None
    unit = np.sqrt(np.where(varies, square - first**2, 1))
    scatter = (second - first * first[:, None]) / (unit * unit[:, None])
    found = Moments._make([centre + first, unit, np.zeros(d), scatter, varies, np.zeros(d, bool), np.True_, np.True_])
    return found, cross / (total * unit)
