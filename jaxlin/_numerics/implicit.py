"""Pieces of derivative rules. Where no derivative exists, the solves give NaN in either direction."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin._core.errors import InputError
from jaxlin._core.status import poison
from jaxlin._core.types import PyTree

Linear = Callable[[jax.Array], jax.Array]


def solve(product: Linear, right: jax.Array, precondition: Linear | None = None) -> jax.Array:
    """Solve product(x) = right, for a symmetric positive product, by conjugate gradients."""
    accuracy = jnp.finfo(right.dtype).eps ** 0.75

    def gradients(product: Linear, right: jax.Array) -> jax.Array:
        size = jnp.abs(right).max()
        unit = right / jnp.where(size > 0, size, 1)
        x, _ = jax.scipy.sparse.linalg.cg(product, unit, tol=accuracy, maxiter=1000, M=precondition)
        solved = (jnp.abs(product(x) - unit).max() <= accuracy**0.4) & (jnp.abs(x).max() < accuracy**-1.2)
        return poison(x * size, solved)

    return jax.lax.custom_linear_solve(product, right, gradients, symmetric=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def once_differentiable(value: jax.Array, name: str, order: int = 0) -> jax.Array:
    """A `value` whose first derivative is right. Asking for its second raises."""
    return value


@once_differentiable.defjvp
def _once_differentiable_jvp(name: str, order: int, primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    if order:
        raise InputError(f"There are no second derivatives of {name}.")
    return once_differentiable(primals[0], name, 1), tangents[0]


def divide(right: jax.Array, gaps: jax.Array, tied: jax.Array) -> jax.Array:
    """right / gaps, where a tie gives NaN only to the results that depend on it."""

    def quotient(_: Linear, right: jax.Array) -> jax.Array:
        return jnp.where(right == 0, 0, right / jnp.where(tied, jnp.nan, gaps))

    return jax.lax.custom_linear_solve(lambda x: x * gaps, right, quotient, symmetric=True)
