"""A grid of candidates: which options are lanes, which share one fit, and which need programs of their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, tables
from jaxlin._core.errors import InputError
from jaxlin._core.types import Array, Data
from jaxlin._workflow.problem import Problem
from jaxlin._workflow.steps import Step

#: The option of an axis whose values are whole sets of targets.
TARGETS = "y"


class Axis(NamedTuple):
    """One option's candidate values."""

    key: str
    step: str
    option: str
    values: Array | tuple  #: an array if they can be lanes, and a tuple if they set a shape or an algorithm
    is_count: bool = False  #: of components, served by truncating one fit
    simpler: int = 0  #: 1 if larger values give a simpler model, -1 if smaller ones do

    @property
    def is_static(self) -> bool:
        return isinstance(self.values, tuple)


def axes(problem: Problem, grid: Mapping[str, Data] | None, methods: Sequence[str]) -> list[Axis]:
    """The grid's axes, in its own order. The last step's `methods` are those that are scored."""
    if not isinstance(grid, Mapping | None):
        raise InputError('grid must be a dict from option names to values, such as {"l2": [0.1, 1, 10]}.')
    found: list[Axis] = []
    for key, values in (grid or {}).items():
        name, option = problem.chain.locate(key)
        step = problem.chain.steps[name]
        if (
            isinstance(values, str | Mapping)
            or not getattr(values, "ndim", hasattr(values, "__len__"))
            or not len(values)
        ):
            raise InputError(f"grid[{key!r}] must be a sequence of at least one value.")
        if name in problem.coded:
            raise InputError(f"{name} codes the table once for all candidates, so {key!r} cannot be in the grid.")
        if not step.takes(option, ("fit", "transform", *methods)):
            raise InputError(f"{key!r} has no effect on this metric. Pass one that scores labels, like metrics.f1.")
        if any((axis.step, axis.option) == (name, option) for axis in found):
            raise InputError(f"The grid names {name}'s option {option} twice.")
        simpler = (option in step.traits.penalties) - (option in step.traits.sizes)
        values = _values(step, option, key, values)
        is_count = option == step.traits.nested and not isinstance(values, tuple)
        found.append(Axis(key, name, option, values, is_count, simpler))
    return found


def widest(steps: Mapping[str, Step], grid: Sequence[Axis]) -> dict[str, Step]:
    """The steps with the largest of each count of components, from which the others are cut."""
    counts = {axis.step: {axis.option: int(np.max(axis.values))} for axis in grid if axis.is_count}
    return {name: step.with_options(counts.get(name, {})) for name, step in steps.items()}


def combinations(grid: Sequence[Axis]) -> dict[str, Array]:
    """Each option's value in every combination of these axes, the last varying fastest."""
    places = np.indices([len(axis.values) for axis in grid]).reshape(len(grid), -1)
    return {axis.option: axis.values[place] for axis, place in zip(grid, places)}


def _values(step: Step, option: str, key: str, values: Data) -> Array | tuple:
    if isinstance(values, jax.core.Tracer) and option != step.traits.nested:
        return jax.vmap(arguments.seed)(values) if option == "key" else values
    if option == "key":
        seeds = [arguments.seed(each) for each in values]
        return jax.numpy.stack(seeds) if arrays.is_traced(seeds) else np.array(seeds)
    listed = np.asarray(values).tolist() if hasattr(values, "dtype") and not arrays.is_traced(values) else list(values)
    if option == step.traits.nested and None not in listed:
        return np.array([arguments.count(value, key) for value in listed], np.int32)
    are_numbers = all(step.is_number(option, value) and not isinstance(value, dict) for value in listed)
    if are_numbers and len(set(map(np.shape, listed))) == 1:
        return tables.to_float(values, f"grid[{key!r}]").copy()  # The caller may go on to change theirs.
    return tuple(listed)
