"""The normal distribution's tails, for NumPy and JAX arrays alike. Importing SciPy's would take longer than a fit."""

import math
import statistics

import jax
import numpy as np

from jaxlin._core.types import Array


def p_value(z: Array) -> Array:
    """The chance of a standard normal value beyond ±z."""
    erfc = jax.scipy.special.erfc if isinstance(z, jax.Array) else np.vectorize(math.erfc, [np.float64])
    return erfc(abs(z) / 2**0.5)


def reach(level: Array) -> Array:
    """The z, a scalar, for which ±z holds the share `level` of the distribution."""
    if isinstance(level, jax.Array):
        return -jax.scipy.special.ndtri((1 - level) / 2)
    return np.float64(-statistics.NormalDist().inv_cdf((1 - float(level)) / 2))
