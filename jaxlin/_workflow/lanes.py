"""Mapping a function of the models' public calls over many items, in batches of bounded memory.

An eager call loops on the host, so each batch runs the models' own stored programs and nothing else is compiled.
Under `jit`, `vmap` or `grad`, the loop is part of the caller's program.
"""

import contextlib
from collections.abc import Callable

import jax
import numpy as np

from jaxlin._core import arrays, transforms, tuning
from jaxlin._core.errors import ConvergenceError, InputError
from jaxlin._core.progress import track
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import batching


class Mapper:
    """Make one where a workflow starts, since its own `vmap`s would hide whether the caller is eager."""

    def __init__(self, plain_calls: bool = False) -> None:
        self.is_eager = transforms.is_eager()
        #: Whether a lone item needs no `vmap`. It then shares its programs with an ordinary fit, but the shapes of its
        #: results may depend on its data.
        self.plain_calls = plain_calls

    def map(
        self,
        function: Callable[[PyTree], PyTree],
        items: PyTree,
        workspace: int,
        most: int | None = None,
        *,
        before: Callable[[PyTree], PyTree] = lambda items: items,
        after: Callable[[PyTree, PyTree], PyTree] = lambda items, results: results,
        progress: bool | None = False,
    ) -> PyTree:
        """`after(items, vmap(function)(before(items)))`, for at `most` as many items as fit at `workspace` elements.

        `before` and `after` take whole batches. In an eager call those are in NumPy, where they compile nothing.
        """
        count = len(jax.tree.leaves(items)[0])
        size = max(1, min(tuning.current().lanes // workspace, most or count))
        if not self.is_eager:

            def lane(item: PyTree) -> PyTree:
                batch = _lead(item)
                return _take(after(batch, _lead(function(_take(before(batch), 0)))), 0)

            if most is not None and 1 < most < count:
                return jax.lax.map(lane, items, batch_size=most)
            return jax.lax.map(lane, items) if most == 1 else batching.map_in_batches(lane, items, workspace)
        # The last batch repeats a few items, so that all have one shape.
        number = -(-count // size)
        places = np.minimum(np.arange(number * -(-count // number)), count - 1).reshape(number, -1)
        found = []
        for chosen in track(places, progress, unit="batch"):
            batch = _take(items, chosen)
            found.append(after(batch, jax.tree.map(local, self._run(function, before(batch)))))
        if number == 1:
            return found[0]
        return jax.tree.map(lambda *parts: arrays.namespace(*parts).concatenate(parts)[:count], *found)

    def _run(self, function: Callable[[PyTree], PyTree], batch: PyTree) -> PyTree:
        if self.plain_calls and len(jax.tree.leaves(batch)[0]) == 1:
            # A fit that fails raises here. As a lane it gives a status, and only a bad argument raises again.
            with contextlib.suppress(InputError, ConvergenceError):
                return _lead(jax.tree.map(local, function(_take(batch, 0))))
        return jax.vmap(function)(batch)


def local(array: Array) -> Array:
    """The array in NumPy unless it is traced, so that arithmetic on it compiles nothing."""
    return array if isinstance(array, jax.core.Tracer) else arrays.to_host(array)


def _lead(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda array: array[None], tree)


def _take(tree: PyTree, places: int | np.ndarray) -> PyTree:
    return jax.tree.map(lambda array: array[places, ...], tree)
