"""Choosing the weights of one component."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin._core.programs import precise
from jaxlin._core.types import PyTree
from jaxlin._numerics import linalg


def strongest(C: jax.Array) -> jax.Array:
    """The direction in X that covaries most with the targets: the top right singular vector of C (m, d)."""
    if len(C) == 1:
        return C[0]
    top = jax.lax.stop_gradient(jnp.abs(C).max())
    C /= jnp.where(top > 0, top, 1)
    if len(C) > C.shape[1]:
        return jnp.where(top > 0, _top_eigenvector(C.T @ C), 0)
    return _top_eigenvector(C @ C.T) @ C


def orthonormal(w: jax.Array, earlier: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector along what the `earlier` weights leave of w, and whether they leave anything."""
    top = jax.lax.stop_gradient(jnp.abs(w).max())
    w /= jnp.where(top > 0, top, 1)
    w -= (earlier @ w) @ earlier
    new = (square := w @ w) > 1e-4
    return w / jnp.sqrt(jnp.where(new, square, 1)), new


@jax.custom_jvp
def _top_eigenvector(matrix: jax.Array) -> jax.Array:
    """The leading eigenvector of a symmetric matrix, with derivatives of every order unless its eigenvalue is tied."""
    return linalg.eigh(matrix)[1][0]


@_top_eigenvector.defjvp
@precise
def _top_eigenvector_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """Solve (λ - A + λvvᵀ) dv = (1 - vvᵀ) dA v. JAX differentiates that equation, never the `eigh` that solves it."""
    (matrix,), (change,) = primals, tangents
    v = _top_eigenvector(matrix)
    value = v @ matrix @ v
    values, vectors = linalg.eigh(jax.lax.stop_gradient(matrix))
    gaps = (values[0] - values).at[0].set(values[0])
    gaps = jnp.where(gaps > 32 * jnp.finfo(gaps.dtype).eps * values[0], gaps, jnp.nan)

    def in_eigenbasis(_: Callable, right: jax.Array) -> jax.Array:
        return jnp.where(right.any(), (vectors @ right / gaps) @ vectors, 0)

    def shifted(x: jax.Array) -> jax.Array:
        return value * (x + v * (v @ x)) - matrix @ x

    pull = change @ v
    return v, jax.lax.custom_linear_solve(shifted, pull - v * (v @ pull), in_eigenbasis, symmetric=True)
