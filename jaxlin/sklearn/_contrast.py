"""A contrast for `jaxlin.ica` from scikit-learn's `fun`, which gives only its derivative, and is written in NumPy."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core.errors import InputError

#: Close together near 0, and out to 1,490 standard deviations.
_KNOTS = np.sinh(np.linspace(-8, 8, 1025))


@dataclasses.dataclass(frozen=True)
class Spline:
    """G as a quartic between each pair of knots. Equal splines share a compiled program."""

    coefficients: bytes  #: float64 (5, intervals), from the highest power down

    def __call__(self, s: jax.Array) -> jax.Array:
        position = (jnp.arcsinh(jax.lax.stop_gradient(s)) + 8) * 64
        piece = position.astype(jnp.int32).clip(0, len(_KNOTS) - 2)
        offset, G = s - jnp.asarray(_KNOTS, s.dtype)[piece], jnp.zeros_like(s)
        for row in np.frombuffer(self.coefficients).reshape(5, -1):
            G = G * offset + jnp.asarray(row, s.dtype)[piece]
        return G


def integral(g: Callable[[np.ndarray], np.ndarray]) -> Spline:
    """G with G(0) = 0, from a cubic spline through the values of its derivative g."""
    from scipy.interpolate import CubicSpline

    with np.errstate(all="ignore"):
        values = np.asarray(g(_KNOTS[None].copy()), float)  # scikit-learn lets `fun` work in place.
    if values.size != _KNOTS.size or not np.isfinite(values).all():
        raise InputError("fun must return g(x), finite and in the shape of x, and the mean of its derivative.")
    powers = np.arange(4, 0, -1)[:, None]
    terms = CubicSpline(_KNOTS, values.ravel()).c / powers
    # The areas are summed outwards from 0, since those of the far tails would swamp the others.
    left, right = np.split((terms * np.diff(_KNOTS) ** powers).sum(0), 2)
    return Spline(np.vstack([terms, np.r_[-left[::-1].cumsum()[::-1], 0, right[:-1].cumsum()]]).tobytes())
