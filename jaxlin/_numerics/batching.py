"""Control over how `vmap` runs the lanes of a function: together, a few at a time, or in turn."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxlin._core import tuning
from jaxlin._core.programs import precise
from jaxlin._core.tuning import Tuning
from jaxlin._core.types import Array, PyTree, TreeDef
from jaxlin._numerics import loop

T = TypeVar("T")


def map_in_batches(function: Callable[[PyTree], T], items: PyTree, workspace: int) -> T:
    """`vmap(function)(items)`, for as many lanes at once as fit the platform's budget at `workspace` elements each."""
    size = len(jax.tree.leaves(items)[0])

    def batched(column: Tuning) -> T:
        count = -(-size // max(column.lanes // max(workspace, 1), 1))
        if count == 1:
            return jax.vmap(function)(items)
        if count == size:
            return jax.lax.map(function, items)
        # The batches are equal, and repeat a few lanes, so that `function` is traced only once.
        places = jnp.arange(count * -(-size // count)).reshape(count, -1) % size
        results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda array: jnp.asarray(array)[places], items))
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:size], results)

    return batched(tuning.CPU) if size * workspace <= tuning.CPU.lanes else tuning.by_platform(batched)


def few_at_once(function: Callable[..., T], workspace: int, *args: PyTree) -> T:
    """`function(*args)`, which under `vmap` runs by `map_in_batches`. A lane's own tables count as workspace."""

    def rule(size: int, batched: PyTree, args: PyTree) -> T:
        if is_on_mesh(*jax.tree.leaves(args)):
            return _over_lanes(jax.vmap, function, batched, args)
        own = zip(jax.tree.leaves(args), jax.tree.leaves(batched))
        elements = workspace + sum(array.size // size for array, has_lanes in own if has_lanes and array.ndim > 2)
        return _over_lanes(lambda lane: lambda items: map_in_batches(lane, items, elements), function, batched, args)

    return with_rule(function, rule, *args)


def in_turn(function: Callable[..., T], blank: T, workspace: int, *args: PyTree) -> T:
    """`function(previous, *args)`, whose lanes a CPU runs one at a time. Other platforms use `map_in_batches`.

    Its temporaries then exist once, and a lane that has nothing to do costs nothing. `previous` is the result of the
    lane before. Where there is none, it is zeros shaped like `blank`.
    """
    shapes = jax.eval_shape(lambda: blank)

    def zeros() -> T:
        return jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)

    def rule(_: int, batched: PyTree, args: PyTree) -> T:
        items, lane = _split(batched, args)

        def step(previous: T, item: list[Array]) -> tuple[T, T]:
            result = function(previous, *lane(item))
            return result, result

        def run(column: Tuning) -> T:
            if column.lanes_in_turn:
                return loop.scan(step, zeros(), items)[1]
            count = -(-len(items[0]) * workspace // column.lanes)
            return jax.lax.map(lambda item: step(zeros(), item)[0], items, batch_size=-(-len(items[0]) // count))

        return tuning.by_platform(run)

    return with_rule(lambda *args: function(zeros(), *args), rule, *args)


def alone_or_together(alone: Callable[..., T], together: Callable[..., T], *args: PyTree) -> T:
    """`alone(*args)`, or under `vmap`, the equivalent `together(*args)`."""
    return with_rule(alone, lambda _, batched, args: _over_lanes(jax.vmap, together, batched, args), *args)


def with_rule(single: Callable[..., T], rule: Callable[[int, PyTree, PyTree], T], *args: PyTree) -> T:
    """`single(*args)`, or under `vmap`, `rule` of the number of lanes, which args have them, and the args."""
    call = jax.custom_batching.custom_vmap(lambda args: single(*args))

    @call.def_vmap
    @precise
    def batching_rule(size: int, batched: PyTree, args: PyTree) -> tuple[T, PyTree]:
        results = rule(size, batched[0], args)
        return results, jax.tree.map(lambda _: True, results)

    return call(args)


def is_on_mesh(*arrays: Array) -> bool:
    """Whether any of them may be spread over devices, which a loop over its rows or lanes would serve in turn."""
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return any(not mesh.empty and not mesh.manual_axes for mesh in meshes)


def _over_lanes(mapper: Callable, function: Callable[..., T], batched: PyTree, args: PyTree) -> T:
    items, lane = _split(batched, args)
    return mapper(lambda item: function(*lane(item)))(items)


def _split(batched: PyTree, args: PyTree) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """The leaves that have lanes, and a function that rebuilds the args from one lane of each."""
    tree: TreeDef
    (leaves, tree), has_lanes = jax.tree.flatten(args), jax.tree.leaves(batched)

    def lane(item: list[Array]) -> PyTree:
        own = iter(item)
        return tree.unflatten([next(own) if has else jnp.asarray(leaf) for leaf, has in zip(leaves, has_lanes)])

    return [leaf for leaf, has in zip(leaves, has_lanes) if has], lane
