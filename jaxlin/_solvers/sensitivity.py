"""Derivatives of principal axes, from the equations that they solve.

Each rule is written in terms of its own differentiable results, so that higher derivatives are right too.
"""

import functools

import jax
import jax.numpy as jnp

from jaxlin._core.programs import precise
from jaxlin._core.types import PyTree
from jaxlin._numerics import implicit
from jaxlin._numerics.design import Design
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen


@jax.custom_jvp
def of_axes(axes: Axes, Z: Design) -> Axes:
    """`axes`, as a differentiable function of the centred rows Z. Components that are zero stay so."""
    return axes


@jax.custom_jvp
def of_whitening(whitening: jax.Array, colouring: jax.Array, Z: Design) -> tuple[jax.Array, jax.Array]:
    """K (k, d) with K S Kᵀ = I, and K S (k, d), as differentiable functions of the rows Z, whose covariance is S.

    K spans the leading axes. It does not turn within that span, so ties among those axes do no harm.
    """
    return whitening, colouring


@of_axes.defjvp
@precise
def _of_axes_jvp(primals: PyTree, tangents: PyTree) -> tuple[Axes, Axes]:
    V, deviations = axes = of_axes(*primals)
    Z, values, used, real = primals[1], deviations**2, (V != 0).any(1), deviations > 0
    pushed = jax.jvp(functools.partial(_times_covariance, V), (Z,), (tangents[1],))[1]
    inner = pushed @ V.T
    pairs = used[:, None] & used[None] & ~jnp.eye(len(V), dtype=bool)
    gaps = jnp.where(pairs, values[:, None] - values[None], 1)
    tied = pairs & (jnp.abs(gaps) <= 32 * jnp.finfo(V.dtype).eps * values[:, None])
    d_vectors = implicit.divide(inner * pairs.astype(V.dtype), gaps, tied) @ V
    d_vectors += _out_of_span(Z, V, V, jnp.diag(values), pushed)
    return axes, Axes(d_vectors, jnp.diagonal(inner) * jnp.where(real, 0.5 / jnp.where(real, deviations, 1), 0))


@of_whitening.defjvp
@precise
def _of_whitening_jvp(primals: PyTree, tangents: PyTree) -> PyTree:
    K, A = found = of_whitening(*primals)
    pushed = jax.jvp(functools.partial(_times_covariance, K), (primals[2],), (tangents[2],))[1]
    half, M = pushed @ K.T / 2, A @ A.T
    leaving = _out_of_span(primals[2], K, A, M, pushed)
    return found, (leaving - half @ K, M @ leaving + half @ A)


def _times_covariance(vectors: jax.Array, Z: Design) -> jax.Array:
    return eigen.times_covariance(Z.differentiable(), vectors)


def _out_of_span(Z: Design, K: jax.Array, A: jax.Array, M: jax.Array, pushed: jax.Array) -> jax.Array:
    """How the rows K leave their span, whose projector is AᵀK, given K S = M K and `pushed` = K dS.

    Outside the span, the change N solves Sylvester's equation M N - N S = K dS. M is diagonal where this is evaluated,
    so each row is solved alone, but its derivatives are not.
    """
    real = jnp.diagonal(M) > 0
    M += jnp.diag((~real).astype(M.dtype))
    has_room = real & ((K != 0).any(1).sum() < K.shape[1])

    def outside(rows: jax.Array) -> jax.Array:
        return rows - (rows @ A.T) @ K

    def spread(rows: jax.Array) -> jax.Array:
        return outside(_times_covariance(outside(rows), Z))

    def solve_row(value: jax.Array, right: jax.Array) -> jax.Array:
        return implicit.solve(lambda row: row - spread(row[None])[0] / value, right / value)

    def solve(_: object, right: jax.Array) -> jax.Array:
        return jax.vmap(solve_row)(jnp.diagonal(M), jnp.where(has_room[:, None], right, 0))

    return outside(jax.lax.custom_linear_solve(lambda N: M @ N - spread(N), outside(pushed), solve, symmetric=True))
