"""Control over how `vmap` runs the lanes of a function: together, a few at a time, or in turn."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxlin import _rows
from jaxlin._compile import precise

State = TypeVar("State")


def in_batches(function: Callable[[jax.Array], State], items: jax.Array, most: int) -> State:
    """`vmap` in equal batches of at most `most` lanes. Unlike `lax.map`, it traces `function` only once."""
    count = -(-len(items) // most)
    batches = items[jnp.arange(count * -(-len(items) // count)).reshape(count, -1) % len(items)]
    results = jax.lax.map(jax.vmap(function), batches)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[: len(items)], results)


def few_at_once(function: Callable[..., State], most: int, *args: Any) -> State:
    """Call `function(*args)` so that `vmap` runs at most `most` lanes together, which bounds its temporaries."""

    def batched(size: int, cut: Any, args: Any) -> State:
        return in_batches(lambda place: function(*_lane(place, cut, args)), jnp.arange(size), most)

    return _with_rule(function, batched, args)


def in_turn(function: Callable[..., State], blank: State, *args: Any) -> State:
    """Call `function(previous, *args)` so that `vmap` runs it for one lane at a time.

    Its temporaries then exist once, and a lane that has nothing to do costs nothing. `previous` is the result
    of the lane before. For the first lane, and outside `vmap`, it is zeros shaped like `blank`.
    """
    shapes = jax.eval_shape(lambda: blank)

    def zeros() -> State:
        return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)

    def batched(size: int, cut: Any, args: Any) -> State:
        def step(previous: State, place: jax.Array) -> tuple[State, State]:
            result = function(previous, *_lane(place, cut, args))
            return result, result

        return jax.lax.scan(step, zeros(), jnp.arange(size))[1]

    return _with_rule(lambda *args: function(zeros(), *args), batched, args)


def alone_or_together(alone: Callable[..., State], together: Callable[..., State], *args: Any) -> State:
    """Call `alone(*args)`, or under `vmap`, the equivalent `together(*args)`.

    Lanes that each have a large table of their own gain nothing from each other, and run alone, in turn.
    """

    def batched(size: int, cut: Any, args: Any) -> State:
        leaves = zip(jax.tree.leaves(args), jax.tree.leaves(cut))
        largest, has_lanes = max((array.size // size if is_cut else array.size, is_cut) for array, is_cut in leaves)
        if has_lanes and largest >= _rows.BLOCK_ELEMENTS // 4 and not _rows.is_on_mesh(*jax.tree.leaves(args)):
            return jax.lax.map(lambda place: alone(*_lane(place, cut, args)), jnp.arange(size))
        return jax.vmap(lambda args: together(*args), [jax.tree.map(lambda is_cut: 0 if is_cut else None, cut)])(args)

    return _with_rule(alone, batched, args)


def _with_rule(single: Callable[..., State], batched: Callable[[int, Any, Any], State], args: Any) -> State:
    """`single(*args)`, or under `vmap`, `batched` of the number of lanes, which args have them, and the args."""
    call = jax.custom_batching.custom_vmap(lambda args: single(*args))

    @call.def_vmap
    @precise
    def rule(size: int, cut: Any, args: Any) -> tuple[State, Any]:
        results = batched(size, cut[0], args)
        return results, jax.tree.map(lambda _: True, results)

    return call(args)


def _lane(place: jax.Array, cut: Any, args: Any) -> Any:
    return jax.tree.map(lambda array, is_cut: jnp.asarray(array)[place] if is_cut else jnp.asarray(array), args, cut)
