"""Arrays on the host and on devices: moving them, and code that serves both.

Nothing here calls a `jnp` operation on host data, since each would compile a program of its own.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxlin._core.types import Array, PyTree

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

_ALIGNMENT = 64  # XLA's CPU client reads a buffer aligned like this in place, and copies others slowly.
_HOT = 100  # After this many moves of the same shapes, compiling them pays.
_TILE = 1 << 16  # Elements that stay in cache while NumPy works on them.

#: Whether results may stay in NumPy in this thread. The estimators want them there, and each move costs time.
numpy_results = ContextVar("numpy_results", default=False)

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of these is a JAX array or a tracer, and otherwise `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def constant(array: Array) -> Array:
    """The array without its gradient."""
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


def is_eager() -> bool:
    """Whether no `jit`, `vmap` or `grad` is tracing the caller."""
    return get_opaque_trace_state() == _UNTRACED


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_float(array: Array) -> bool:
    """Whether the type is a floating-point one, bfloat16 included."""
    return array.dtype.kind == "f" or array.dtype == jnp.bfloat16


def is_readable(array: Array) -> bool:
    """Whether this process can read all of the array's values now."""
    if isinstance(array, jax.core.Tracer):
        return False
    return not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated


def is_host_data(array: Array) -> bool:
    """Whether the values lie in this machine's memory, in one piece."""
    if isinstance(array, np.ndarray) or not isinstance(array, jax.Array):
        return True
    if isinstance(array, jax.core.Tracer) or not array.is_fully_addressable:
        return False
    devices: set[Any] = array.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == "cpu"


def to_host(array: Array) -> np.ndarray:
    """A concrete array's values, collected from the other processes if they hold some."""
    if isinstance(array, np.ndarray) or is_readable(array):
        return np.asarray(array)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array, tiled=True)


def to_device(tree: PyTree) -> PyTree:
    """Every leaf as a JAX array. With x64 off, float64 stays in NumPy, since JAX would round it."""
    if numpy_results.get():
        return tree
    kept = None if jax.enable_x64.value else FLOAT64.char
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, leaf in enumerate(leaves) if not (isinstance(leaf, jax.Array) or leaf.dtype.char == kept)]
    if places:
        moving = [leaves[place] for place in places]
        uses, identity = _mover(*[(leaf.shape, leaf.dtype) for leaf in moving])
        is_hot = next(uses) > _HOT and is_eager() and sum(leaf.size for leaf in moving) < _TILE
        move = identity if is_hot else jax.device_put
        for place, array in zip(places, move(moving)):
            leaves[place] = array
    return jax.tree.unflatten(structure, leaves)


@functools.lru_cache(32)
def _mover(*shapes: object) -> tuple[Iterator[int], Callable[[list[np.ndarray]], list[jax.Array]]]:
    """A count of the moves of these shapes, and a program that makes them in a quarter of `device_put`'s time."""
    return itertools.count(), jax.jit(lambda arrays: arrays)


def default_float() -> np.dtype:
    """float64 with x64 on, and otherwise float32."""
    return FLOAT64 if jax.enable_x64.value else FLOAT32


def empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that XLA can use without copying it."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def is_aligned(array: np.ndarray) -> bool:
    """Whether XLA can read the array where it lies, and it is large enough for that to matter."""
    return array.size >= _TILE and array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0


def padded_copy(array: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A copy in `dtype`, extended to `shape` with zeros."""
    if array.size < _TILE and shape == array.shape:
        return array.astype(dtype, order="C")
    corner = tuple(map(slice, array.shape))
    if array.size < _TILE:
        copy = np.zeros(shape, dtype)
        copy[corner] = array
        return copy
    copy = empty(shape, dtype)
    whole = array.flags.c_contiguous and shape[1:] == array.shape[1:]
    step = len(array) if whole else max(64, _TILE * len(array) // array.size)
    for start in range(0, len(array), step):
        rows = slice(start, min(start + step, len(array)))
        if shape[1:] != array.shape[1:]:
            copy[rows] = 0
        copy[(rows, *corner[1:])] = array[rows]
    copy[len(array) :] = 0
    return copy


def by_rows(function: Callable[[Array], Array], X: Array, like: Array) -> Array:
    """`function(X)`, which treats each row apart. On the host it runs in chunks, so that temporaries stay in cache.

    With x64 off, host rows are first given the precision of the params that they meet, which are `like`.
    """
    if not isinstance(X, np.ndarray):
        return function(X)
    dtype = np.promote_types(X.dtype, like.dtype) if jax.enable_x64.value else like.dtype
    if X.size <= 2 * _TILE:
        return function(X.astype(dtype, copy=False))
    first = function(X[:1].astype(dtype))
    step = max(64, _TILE // max(X.shape[1], first.size))
    result = empty((len(X), *first.shape[1:]), first.dtype)
    for start in range(0, len(X), step):
        result[start : start + step] = function(X[start : start + step].astype(dtype, copy=False))
    return result
