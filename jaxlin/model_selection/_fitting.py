"""Fitting every candidate of a grid on every split, and keeping what it predicts for the held-out rows.

The work is a nest of maps: over the splits, and for each step over the options of its fit and then over those that
only cut or apply its params. So a step is fitted once for all the candidates that differ only after it.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, tuning
from jaxlin._core.folds import Split
from jaxlin._core.status import Info
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, PyTree
from jaxlin._workflow.lanes import Mapper
from jaxlin._workflow.problem import Problem
from jaxlin._workflow.steps import Step, combine
from jaxlin.model_selection import _grid
from jaxlin.model_selection._grid import Axis

#: The last step's lanes share their input and each other's answers, so they get this many times the usual memory.
_LAST_STEP_BUDGET = 32


class Held(NamedTuple):
    """What C candidates predict for the rows that S splits hold out. The splits' rows lie end to end, T in all."""

    outputs: dict[str, Array]  #: by the last step's function, (C, T, ...); but its "loss" is (C, S)
    rows: np.ndarray  #: (T,) the row of X at each place
    places: list[np.ndarray]  #: for each split, where its rows are among the T
    info: Info  #: (C, S)


def hold_out(
    problem: Problem,
    grid: Sequence[Axis],
    splits: Sequence[Split],
    methods: Sequence[str],
    batch_size: int | None,
    progress: bool | None,
) -> Held:
    """Fit the candidates, in the order of the flattened grid, and apply the last step's `methods`."""
    # Splits with the same training rows share a fit. In a nested study that halves the work.
    shared: dict[object, list[int]] = {}
    for place, split in enumerate(splits):
        shared.setdefault(place if "loss" in methods else split.excluded.tobytes(), []).append(place)
    merged = [
        (Split(_union([splits[i].test for i in each]), splits[each[0]].excluded), each) for each in shared.values()
    ]
    fits, served = zip(*sorted(merged, key=lambda pair: -len(pair[0].test)))
    owner = np.empty(len(splits), int)
    for number, each in enumerate(served):
        owner[each] = number

    most = None if batch_size is None else arguments.count(batch_size, "batch_size")
    outputs, info = problem.solve(lambda exact: _run(exact, grid, fits, methods, most, progress))
    starts = np.cumsum([0, *(len(fit.test) for fit in fits)])
    places = [starts[fit] + np.searchsorted(fits[fit].test, split.test) for split, fit in zip(splits, owner)]
    if "loss" in outputs:
        outputs["loss"] = outputs["loss"][:, owner]
    return Held(outputs, np.concatenate([fit.test for fit in fits]), places, jax.tree.map(lambda a: a[:, owner], info))


def alike_in_size(parts: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """The parts' numbers, largest first, in groups that padding to one length at most doubles."""
    order = sorted(range(len(parts)), key=lambda place: -len(parts[place]))
    while order:
        count = sum(2 * len(parts[place]) >= len(parts[order[0]]) for place in order)
        yield order[:count]
        order = order[count:]


def as_table(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Lists of places as the rows of a table, each padded with its own first entry, and which entries are real."""
    sizes = np.array([len(part) for part in parts])
    real = np.arange(sizes.max()) < sizes[:, None]
    table = np.array([part[0] for part in parts], np.int32)[:, None].repeat(sizes.max(), axis=1)
    table[real] = np.concatenate(parts)
    return table, real


def _run(
    problem: Problem,
    grid: Sequence[Axis],
    fits: Sequence[Split],
    methods: Sequence[str],
    most: int | None,
    progress: bool | None,
) -> tuple[dict[str, Array], Info]:
    """Each variant that needs programs of its own in turn. The candidates come first, in the grid's order."""
    static, found = [axis for axis in grid if axis.is_static], []
    for values in itertools.product(*(axis.values for axis in static)):
        steps = _grid.widest(problem.steps, grid)
        for axis, value in zip(static, values):
            steps[axis.step] = steps[axis.step].with_options({axis.option: value})
        # The width of an unsupervised step's output may depend on the data in a plain call, but not in a lane.
        mapper = Mapper(plain_calls=problem.chain.last.traits.metric is not None)
        nest = _Nest(problem, steps, [axis for axis in grid if not axis.is_static], methods, mapper, most)
        groups = [[fits[place] for place in group] for group in alike_in_size([fit.test for fit in fits])]
        found.append(_joined([nest.over_splits(group, progress) for group in groups], axis=1))
    order = [axis.key for axis in (*static, *(axis for level in nest.levels for axis in level))]
    sizes = {axis.key: len(axis.values) for axis in grid}
    candidates = np.arange(math.prod(sizes.values())).reshape([sizes[key] for key in order])
    candidates = candidates.transpose([order.index(key) for key in sizes]).ravel()
    return jax.tree.map(lambda array: array[candidates], _joined(found, axis=0))


@dataclasses.dataclass
class _Nest:
    """The maps for one variant. Each step has two levels, and a level without axes adds no dimension."""

    problem: Problem
    steps: Mapping[str, Step]
    grid: Sequence[Axis]
    methods: Sequence[str]
    mapper: Mapper
    most: int | None

    def __post_init__(self) -> None:
        self.levels: list[list[Axis]] = []
        for name, step in self.steps.items():
            own = [axis for axis in self.grid if axis.step == name]
            refits = [not a.is_count and (a.option == _grid.TARGETS or step.takes(a.option, ["fit"])) for a in own]
            self.levels += [[a for a, refit in zip(own, refits) if refit == kind] for kind in (True, False)]
        self.counts = [math.prod(len(axis.values) for axis in level) for level in self.levels]

    def over_splits(self, splits: Sequence[Split], progress: bool | None) -> tuple[dict[str, Array], Info]:
        """The outputs (C, T, ...) and the info (C, S)."""
        problem, lanes = self.problem, sum(map(bool, self.levels))
        (test, real), excluded = as_table([s.test for s in splits]), as_table([s.excluded for s in splits])[0]

        def weights(batch: tuple[Array, Array]) -> tuple[Array, Array | None]:
            xp = arrays.namespace(*batch, problem.weights) if arrays.is_traced((batch, problem.weights)) else np
            whole = xp.asarray(problem.weights)[None]
            held = xp.where(_marked(batch[0], len(whole[0])), whole, 0) if "loss" in self.methods else None
            held = held if held is None else xp.where(held.any(1, keepdims=True), held, whole)
            return xp.where(_marked(batch[1], len(whole[0])), 0, whole), held

        def held_out(batch: tuple[Array, Array], results: PyTree) -> tuple[dict[str, Array], Info]:
            outputs, info = results[0], combine(results[1])
            shape = (len(batch[0]), *(count for count, level in zip(self.counts, self.levels) if level))

            def flat(array: Array) -> Array:
                spread = array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
                spread = arrays.namespace(array).broadcast_to(spread, shape + array.shape[len(shape) :])
                return spread.reshape(shape[0], -1, *array.shape[1 + lanes :])

            def rows(array: Array) -> Array:
                return array.swapaxes(1, 2)[np.arange(shape[0])[:, None], batch[0]]

            found = {name: flat(each) if name == "loss" else rows(flat(each)) for name, each in outputs.items()}
            return found, jax.tree.map(flat, info)

        # One split at a time, a chain's earlier steps are plain calls, which share their programs with the final fit.
        plainly = self.mapper.is_eager and len(self.steps) > 1 and problem.table_size >= tuning.current().splits_in_turn
        outputs, info = self.mapper.map(
            lambda both: self.descend(0, problem.X, problem.y, *both),
            (test, excluded),
            self.workspace(0) + (len(self.steps) - 1) * problem.table_size,
            1 if self.most or plainly else None,
            before=weights,
            after=held_out,
            progress=progress,
        )
        outputs = {name: (each if name == "loss" else each[real]).swapaxes(0, 1) for name, each in outputs.items()}
        return outputs, jax.tree.map(lambda array: array.T, info)

    def descend(self, place: int, X: Table, y: Array, train: Array, test: Array) -> tuple[dict[str, Array], list]:
        """The last step's outputs for all rows, and the info of each step from this `place` on."""
        step = list(self.steps.values())[place]

        def fit(options: dict[str, Any]) -> tuple[dict[str, Array], list]:
            targets = options.pop(_grid.TARGETS, y)
            candidate = step.with_options(options)
            params, info = candidate.fit(X, targets, train)

            def apply(options: dict[str, Any]) -> tuple[dict[str, Array], list]:
                count = options.get(step.traits.nested or "")
                kept = params if count is None else step.model.truncate(params, count)
                fitted = candidate.with_options(options).after_fit()
                if place + 1 < len(self.steps):
                    return self.descend(place + 1, fitted.feed(kept, X), targets, train, test)
                data = (X, targets) if step.traits.target else (X,)
                return {
                    name: fitted.call(name, kept, *data, sample_weight=test)
                    if name == "loss"
                    else fitted.call(name, kept, X)
                    for name in self.methods
                }, []

            outputs, later = self.over(2 * place + 1, apply)
            return outputs, [info, *later]

        return self.over(2 * place, fit)

    def over(self, level: int, function: Callable[[dict[str, Any]], PyTree]) -> PyTree:
        """`function` of each combination of one level's options."""
        if not self.levels[level]:
            return function({})
        items, is_last = _grid.combinations(self.levels[level]), level >= len(self.levels) - 2
        if is_last:
            return self.mapper.map(function, items, self.workspace(level + 1) // _LAST_STEP_BUDGET + 1, self.most)
        return self.mapper.map(function, items, self.workspace(level + 1) + self.problem.table_size, self.most and 1)

    def workspace(self, level: int) -> int:
        """The elements that the levels from this one on would work on, if all of their lanes ran together."""
        if level == len(self.levels):
            return self.problem.lane_size
        own = self.problem.table_size if self.levels[level] and level < len(self.levels) - 2 else 0
        return self.counts[level] * (own + self.workspace(level + 1))


def _marked(rows: Array, n: int) -> Array:
    """A mask (S, n) of the `rows` (S, h)."""
    lanes = np.arange(len(rows))[:, None]
    if isinstance(rows, jax.Array):
        return jax.numpy.zeros((len(rows), n), bool).at[lanes, rows].set(True)
    mask = np.zeros((len(rows), n), bool)
    mask[lanes, rows] = True
    return mask


def _union(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))


def _joined(trees: Sequence[PyTree], axis: int) -> PyTree:
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *parts: arrays.namespace(*parts).concatenate(parts, axis), *trees)
