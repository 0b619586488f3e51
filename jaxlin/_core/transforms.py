"""Seeing through an eager `jax.vmap`, whose lanes are concrete arrays underneath.

A primitive's batching rule receives those arrays, so a sweep can take the same path as any eager call.
`jax.custom_batching` would serve too, but it first traces the whole function, which takes longer than loading it.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxlin._core import arrays
from jaxlin._core.arrays import is_eager
from jaxlin._core.padding import Lanes
from jaxlin._core.types import Array, PyTree, TreeDef

#: Takes the leaves, and the `vmap`s that have been peeled off them.
Handler = Callable[[list[Array], Lanes], PyTree]

_peel, _probe = Primitive("jaxlin_call"), Primitive("jaxlin_probe")
_peel.multiple_results = _probe.multiple_results = True


def is_staged() -> bool:
    """Whether operations are being recorded into a program, as under `jit`, or spread over a mesh by `shard_map`."""
    if is_eager():
        return False
    try:
        return bool(jax.sharding.get_abstract_mesh().manual_axes or _probe.bind())
    except _Staged:
        return True


def dispatch(leaves: Sequence[Array], concrete: Handler, traced: Handler, lanes: Lanes = ()) -> PyTree:
    """Call `concrete` if the leaves are concrete once any `vmap`s are peeled off, and otherwise `traced`."""
    if is_eager() and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return concrete(list(leaves), lanes)
    if is_staged():
        return traced(list(leaves), lanes)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
    if not places:
        with jax.core.eval_context():
            return concrete(list(leaves), lanes)
    trees: list[TreeDef] = []

    def flat(result: PyTree) -> list[Array]:
        found, tree = jax.tree.flatten(result)
        trees.append(tree)
        return found

    def merged(values: Sequence[Array], others: Sequence[Array] = leaves) -> list[Array]:
        given = dict(zip(places, values))
        return [given.get(place, other) for place, other in enumerate(others)]

    def peeled(values: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
        values = [v if axis in (None, 0) else _lanes_first(v, axis) for v, axis in zip(values, axes)]
        level = merged([None if axis is None else 0 for axis in axes], [None] * len(leaves))
        return flat(dispatch(merged(values), concrete, traced, (*lanes, tuple(level))))

    def differentiable(*values: Array) -> list[Array]:
        return flat(traced(merged(values), lanes))

    results = _peel.bind(*(leaves[place] for place in places), peeled=peeled, differentiable=differentiable)
    return trees[-1].unflatten(results)


class _Staged(Exception):
    """Only a trace that records operations asks for the shapes of their results."""


def _refuse_staging() -> NoReturn:
    raise _Staged


def _lanes_first(array: Array, axis: int) -> Array:
    return (np if arrays.is_host_data(array) else jax.numpy).moveaxis(array, axis, 0)


def _batching_rule(_: object, values: Sequence[Array], axes: Sequence[int | None], **handlers: Callable) -> tuple:
    if all(axis is None for axis in axes):
        results = _peel.bind(*values, **handlers)
        return results, [None] * len(results)
    results = handlers["peeled"](values, axes)
    return results, [0] * len(results)


def _derivative_rule(primals: Sequence[Array], tangents: Sequence[Array], **handlers: Callable) -> tuple:
    moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def function(*values: Array) -> list[Array]:
        given = dict(zip(moving, values))
        return handlers["differentiable"](*(given.get(place, primal) for place, primal in enumerate(primals)))

    return jax.jvp(function, [primals[place] for place in moving], [tangents[place] for place in moving])


_peel.def_impl(lambda *values, peeled, differentiable: differentiable(*values))
batching.fancy_primitive_batchers[_peel] = _batching_rule
ad.primitive_jvps[_peel] = _derivative_rule
_probe.def_impl(list)
_probe.def_abstract_eval(_refuse_staging)
