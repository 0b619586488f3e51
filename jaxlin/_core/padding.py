"""Padding a call's arguments to the ladder's shapes, and trimming its results.

A program spells the axes of its arrays by name, as in {"X": "nd", "w": "dK"}. New rows (n) have weight 0 and new
columns (d) are all zero, so neither changes an answer. Other letters are left alone.
"""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, tables
from jaxlin._core.errors import InputError
from jaxlin._core.types import Array, Data, PyTree

#: For each leaf of a pytree, the letters of its axes.
Spelling = tuple[str, ...]


@functools.lru_cache(1024)
def spell(tree: jax.tree_util.PyTreeDef, axes: tuple[tuple[str, str], ...], roots: tuple[str, ...]) -> Spelling:
    """The axes of each leaf of a tuple whose parts are called `roots`.

    The innermost name with an entry counts, and an entry such as "params.weights" counts before "weights".
    """
    known = dict(axes)

    def letters(path: tuple) -> str:
        root, inner = roots[path[0].idx], [getattr(step, "name", getattr(step, "key", None)) for step in path[1:]]
        candidates = [key for name in reversed(inner) for key in (f"{root}.{name}", name)]
        return next((known[name] for name in [*candidates, root] if name in known), "")

    return tuple(letters(path) for path, _ in jax.tree.leaves_with_path(tree.unflatten([0] * tree.num_leaves)))


def sizes_of(leaves: Sequence[Array], spelling: Spelling) -> dict[str, int]:
    """The size that each letter stands for."""
    return {letter: size for leaf, letters in zip(leaves, spelling) for letter, size in zip(letters, leaf.shape)}


def resized(shape: tuple[int, ...], letters: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """`shape`, with the given `sizes` in place of its own."""
    return tuple(map(sizes.get, letters, shape)) + shape[len(letters) :] if letters else shape


def pad(leaf: np.ndarray, letters: str, sizes: Mapping[str, int], dtype: np.dtype) -> np.ndarray:
    """A copy with those `sizes`, and in `dtype` if it holds floats. New lanes, spelled by digits, repeat the last."""
    for axis, letter in enumerate(letters):
        if letter.isdigit() and sizes[letter] > leaf.shape[axis]:
            leaf = leaf.take(np.arange(sizes[letter]), axis, mode="clip")
    dtype = dtype if leaf.dtype.kind == "f" else leaf.dtype
    if not leaf.ndim:
        return leaf.astype(dtype)
    return arrays.padded_copy(leaf, resized(leaf.shape, letters, sizes), dtype)


def trim(leaf: Array, letters: str, sizes: Mapping[str, int]) -> Array:
    """The leading corner with those `sizes`. It is cut on the host, since a device would compile each cut."""
    shape = resized(leaf.shape, letters, sizes)
    return leaf if shape == leaf.shape else arrays.to_host(leaf)[tuple(map(slice, shape))]


def trim_params(params: Mapping[str, Array], axes: Mapping[str, str], **sizes: int) -> PyTree:
    """Concrete params cut down to sizes that depend on the data, such as k=rank."""
    return arrays.to_device({name: trim(value, axes[name], sizes) for name, value in params.items()})


def pad_rows(*data: Data, multiple: int, sample_weight: Data | None = None) -> tuple[Array, ...]:
    """Pad arrays (n, ...) until their rows number a `multiple`, and return them followed by their weights.

    The new rows repeat the last one with weight 0, so a fit that is given the weights is unchanged. Use it to
    shard rows evenly, or to let data sets of different sizes share one compilation of your own `jit`.

    Examples
    --------
    >>> import jaxlin
    >>> X, y, weights = jaxlin.pad_rows([[1.0], [2.0], [3.0]], [0, 1, 1], multiple=4)
    >>> print(X.shape, y, weights)
    (4, 1) [0 1 1 1] [1. 1. 1. 0.]
    """
    parts = [tables.to_numeric(part, f"Array {i}") for i, part in enumerate(data)]
    lengths = {part.shape[:1] for part in parts}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError(f"The arrays must have the same rows, but have shapes {[part.shape for part in parts]}.")
    extra = -len(parts[0]) % arguments.count(multiple, "multiple")
    weights = arguments.weights(sample_weight, tables.Table(parts[0], "Array 0"))

    def extend(array: Array, row: Array) -> Array:
        return (jnp if isinstance(array, jax.Array) else np).concatenate([array, row.repeat(extra, axis=0)])

    return *(extend(part, part[-1:]) for part in parts), extend(weights, np.zeros(1, weights.dtype))
