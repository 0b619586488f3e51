"""Loops that carry a state. The package makes all of those here, so that they work inside `shard_map`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array, PyTree

State = TypeVar("State")


def iterate(
    step: Callable[[State], tuple[State, Array]], state: State, tol: Array, max_iter: Array, run: Array = True
) -> tuple[State, jax.Array, jax.Array]:
    """Repeat `state, error = step(state)` until the error is below `tol`.

    Returns the state, the number of steps and whether it converged. An error of NaN ends the loop
    unconverged. With `run` false no step is taken, so a lane with bad input holds up no other.
    """

    def unfinished(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> jax.Array:
        _, n_iter, _, going = carry
        return going & (n_iter < max_iter)

    def advance(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> tuple:
        state, error = step(carry[0])
        return state, carry[1] + 1, error < tol, error >= tol

    return while_loop(unfinished, advance, (state, jnp.int32(0), jnp.asarray(False), jnp.asarray(run)))[:3]


def otherwise(done: Array, result: State, alternative: Callable[[], State]) -> State:
    """`result` if done, or else `alternative()`. Unlike `lax.cond` under `vmap`, it skips work that no lane needs."""

    def once(carry: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
        vary = _caster(alternative, carry)
        # Without a `cond`, XLA would hoist the work out of a loop that it does not depend on.
        found = jax.lax.cond(jax.lax.optimization_barrier(True), lambda: vary(alternative()), lambda: vary(carry[1]))
        return jnp.asarray(True), found

    return while_loop(lambda carry: ~carry[0], once, (jnp.asarray(done), result))[1]


def while_loop(condition: Callable[[State], Array], body: Callable[[State], State], state: State) -> State:
    """`lax.while_loop`."""
    vary = _caster(lambda: (body(state), condition(state)), state)
    return jax.lax.while_loop(condition, lambda state: vary(body(state)), vary(state))


def scan(step: Callable[[State, PyTree], tuple[State, PyTree]], state: State, items: PyTree) -> tuple[State, PyTree]:
    """`lax.scan`."""
    vary = _caster(lambda: step(state, jax.tree.map(lambda array: array[0], items)), state)

    def body(state: State, item: PyTree) -> tuple[State, PyTree]:
        state, result = step(state, item)
        return vary(state), result

    return jax.lax.scan(body, vary(state), items)


def accumulate(term: Callable[[jax.Array], State], count: int, combine: Callable) -> State:
    """`combine` the pytrees `term(0)` to `term(count - 1)`, starting from zeros. `term` is traced once."""
    term = jax.jit(term)
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), term.eval_shape(jnp.int32(0)))
    indices = jnp.arange(count, dtype=jnp.int32)
    return scan(lambda sums, i: (jax.tree.map(combine, sums, term(i)), None), zeros, indices)[0]


def forecast(error: jax.Array, before: jax.Array, least: float) -> jax.Array:
    """A cautious estimate of `error` after one more step, from how it fell since `before`: at least `least` of it."""
    return error * jnp.where(2 * error < before, jnp.maximum(2 * error / before, least), 1)


def _caster(body: Callable[[], PyTree], state: PyTree) -> Callable[[PyTree], PyTree]:
    """Inside `shard_map`, a loop's state has to be marked as varying over every mesh axis that its body's does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return lambda tree: tree
    kinds = [*jax.make_jaxpr(body)().out_avals, *map(jax.typeof, jax.tree.leaves(state))]
    axes = frozenset().union(*(kind.manual_axis_type.varying for kind in kinds))

    def cast(array: Array) -> jax.Array:
        missing = tuple(axes - jax.typeof(array).manual_axis_type.varying)
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    return lambda tree: jax.tree.map(cast, tree)
