"""Padding a call's arguments to the ladder's shapes, and trimming its results.

A program spells the axes of its arrays by name, as in {"X": "nd", "w": "dK"}. New rows (n) have weight 0 and new
columns (d) are all zero, so neither changes an answer. Other letters are left alone.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, ladder, sparse, tables
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome
from jaxlin._core.types import Array, Data, PyTree, TreeDef

#: For each `vmap`, from the innermost, every leaf's axis.
Lanes = tuple[tuple[int | None, ...], ...]


class Layout(NamedTuple):
    """How a program spells its arrays."""

    #: By the name of a parameter, field or key. The innermost name counts, and "params.weights" before "weights".
    axes: tuple[tuple[str, str], ...]
    parameters: tuple[str, ...]


class Plan(NamedTuple):
    """The padding of one call."""

    layout: Layout
    spelling: tuple[str, ...]  #: each leaf's axes, led by a digit for each `vmap` that it has lanes in, 0 the outermost
    lanes: tuple[int, ...]  #: how many each `vmap` has, from the outermost
    real: dict[str, int]  #: the sizes of the axes that grow
    shapes: tuple[tuple[int, ...], ...]  #: each leaf's, once padded
    rows: int  #: once padded
    work: float

    def pad(self, leaves: Sequence[Array], dtype: np.dtype) -> list[np.ndarray]:
        """The leaves as XLA reads them, with floats in `dtype`. New lanes repeat the last.

        One that needs no change is not copied, so the caller must wait for the program before it returns.
        """
        copies = []
        for leaf, letters, shape in zip(leaves, self.spelling, self.shapes):
            for axis in range(len(self.lanes)):
                if letters[axis : axis + 1].isdigit() and shape[axis] > leaf.shape[axis]:
                    leaf = leaf.take(np.arange(shape[axis]), axis, mode="clip")
            own = dtype if leaf.dtype.kind == "f" else leaf.dtype
            if (leaf.shape, leaf.dtype) != (shape, own) or not arrays.is_aligned(leaf):
                leaf = arrays.padded_copy(leaf, shape, own) if shape else leaf.astype(own)
            copies.append(leaf)
        return copies

    def trim(self, outcome: Outcome) -> Outcome:
        """The results without their padding."""
        tree: TreeDef
        results, tree = jax.tree.flatten(outcome)
        prefix = "0123456789"[: len(self.lanes)]
        for place, letters in enumerate(_spell(tree, Layout(self.layout.axes, Outcome._fields))):
            if prefix or letters:
                results[place] = _trim(results[place], prefix + letters, self.real)
        return tree.unflatten(results)

    def lane(self, leaves: Sequence[Array], place: tuple[int, ...]) -> list[Array]:
        """The leaves of one lane. They are cut on the host, since the lanes may lie on several devices."""
        indices = (tuple(place[int(letter)] for letter in letters if letter.isdigit()) for letters in self.spelling)
        return [np.asarray(arrays.to_host(leaf)[index]) if index else leaf for leaf, index in zip(leaves, indices)]


@functools.lru_cache(1024)
def plan(layout: Layout, tree: TreeDef, lanes: Lanes, shapes: tuple[tuple[int, ...], ...], cost: float) -> Plan:
    """The padding for leaves of these `shapes`, given the `cost` of each element of X."""
    spelling = _spell(tree, layout)
    for depth, axes in enumerate(lanes):
        digit = str(len(lanes) - 1 - depth)
        spelling = tuple(letters if axis is None else digit + letters for letters, axis in zip(spelling, axes))
    sizes = {letter: size for shape, letters in zip(shapes, spelling) for letter, size in zip(letters, shape)}
    counts = tuple(sizes[str(level)] for level in range(len(lanes)))
    padded = {str(level): ladder.lanes(count) for level, count in enumerate(counts)}
    cost *= max(math.prod(padded.values()), 1)
    declared = "".join(letters for name, letters in layout.axes if name not in sparse.AXES)
    if "n" not in sizes or "n" not in declared:
        work = cost * max(map(math.prod, shapes))
    elif "E" in sizes:
        padded |= {letter: ladder.rung(max(sizes[letter], 16), 8) for letter in "nE" + "d" * ("d" in declared)}
        work = cost * sizes["E"] * ladder.SPARSE_COST
    elif "d" in sizes:
        padded["n"], padded["d"] = ladder.shape(sizes["n"], sizes["d"], cost)
        work = cost * padded["n"] * padded["d"]
    else:
        rows = (shape[letters.index("n") + 1 :] for shape, letters in zip(shapes, spelling) if "n" in letters)
        cost *= max(1, *map(math.prod, rows))
        padded["n"], _ = ladder.shape(sizes["n"], None, cost)
        work = cost * padded["n"]
    real = {letter: sizes[letter] for letter, size in padded.items() if size != sizes[letter]}
    shapes = tuple(_resized(shape, letters, padded) for shape, letters in zip(shapes, spelling))
    return Plan(layout, spelling, counts, real, shapes, padded.get("n", max(map(math.prod, shapes))), work)


@functools.lru_cache(1024)
def _spell(tree: TreeDef, layout: Layout) -> tuple[str, ...]:
    known = dict(layout.axes)

    def letters(path: tuple) -> str:
        names = [getattr(step, "name", getattr(step, "key", None)) for step in path]
        names[0] = names[0] or layout.parameters[path[0].idx]
        entries = [entry for name in reversed(names) for entry in (f"{names[0]}.{name}", name)]
        return next((known[entry] for entry in entries if entry in known), "")

    return tuple(letters(path) for path, _ in jax.tree.leaves_with_path(tree.unflatten([0] * tree.num_leaves)))


def _resized(shape: tuple[int, ...], letters: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(map(sizes.get, letters, shape)) + shape[len(letters) :]


def _trim(leaf: Array, letters: str, sizes: Mapping[str, int]) -> Array:
    """The leading corner with those `sizes`. It is cut on the host, since a device would compile each cut."""
    shape = _resized(leaf.shape, letters, sizes)
    return leaf if shape == leaf.shape else arrays.to_host(leaf)[tuple(map(slice, shape))]


def trim_params(params: Mapping[str, Array], axes: Mapping[str, str], **sizes: int) -> PyTree:
    """Concrete params cut down to sizes that depend on the data, such as k=rank."""
    return arrays.to_device({name: _trim(value, axes[name], sizes) for name, value in params.items()})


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
