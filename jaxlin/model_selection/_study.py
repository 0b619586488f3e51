"""From held-out predictions to scores, their means and out-of-fold predictions."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jaxlin._core import arrays, status
from jaxlin._core.errors import InputError
from jaxlin._core.status import Status
from jaxlin._core.types import Array
from jaxlin._workflow.lanes import local
from jaxlin._workflow.problem import Problem, narrowed
from jaxlin.model_selection import _grid, _scoring
from jaxlin.model_selection._fitting import Held
from jaxlin.model_selection._grid import Axis
from jaxlin.model_selection._results import Layout, Validation, counted_mean, values_at
from jaxlin.model_selection._scoring import Measure

#: One cross-validation, as the numbers of its splits in each repeat.
Plan = Sequence[Sequence[int]]


@dataclasses.dataclass(frozen=True)
class Study:
    """The fits of a grid's candidates. Results stay in NumPy unless they are traced."""

    problem: Problem
    grid: Sequence[Axis]
    held: Held

    def assess(self, measure: Measure, plans: Sequence[Plan], pooled: bool) -> list[Validation]:
        """The validation of each plan, without its predictions."""
        held, repeats = self.held, [repeat for plan in plans for repeat in plan]
        if pooled and measure.score is None:
            raise InputError("A model's own loss cannot be pooled. Pass a metric, or leave pooled=True out.")
        by_split = None if pooled else self._scores(measure, held.places)
        by_repeat = None
        if pooled or measure.is_root:
            by_repeat = self._scores(measure, [np.concatenate([held.places[s] for s in each]) for each in repeats])
        shape, found, first = tuple(len(axis.values) for axis in self.grid), [], 0
        for plan in plans:
            splits, own = np.concatenate(plan), np.arange(first, first := first + len(plan))
            repeat_of = np.repeat(np.arange(len(plan)), [len(repeat) for repeat in plan])
            info = jax.tree.map(lambda array, splits=splits: array[:, splits], held.info)
            if by_split is not None:
                scores, weights = by_split[0][:, splits], by_split[1][splits]
                scores = status.poison(scores, info.ok & (weights != 0)[None])
                undefined = (scores != scores) & (weights != 0)[None]
                mean = counted_mean(scores, weights)
            if by_repeat is not None:
                whole, mass = by_repeat[0][:, own], by_repeat[1][own]
                sound = info.ok.all(1) if pooled else mean == mean
                whole = status.poison(whole, sound[:, None])
                mean = counted_mean(whole**2, mass) ** 0.5 if measure.is_root else counted_mean(whole, mass)
            if pooled:
                scores, weights, undefined = whole, mass, (whole != whole)[:, repeat_of] & sound[:, None]
            code = arrays.namespace(undefined).where(info.ok & undefined, np.int32(Status.NO_SCORE), info.status)
            results = scores, mean, info._replace(ok=code == 0, status=code)
            scores, mean, info = jax.tree.map(lambda array: array.reshape(shape + array.shape[1:]), results)
            numbers = {axis.key: axis.values for axis in self.grid if not axis.is_static}
            layout = self._layout(measure, splits, pooled)
            found.append(Validation(scores, mean, info, None, narrowed(weights), numbers, layout))
        return found

    def predictions(self, plan: Plan) -> Array:
        """The out-of-fold predictions (*grid, n, ...), or (*grid, repeats, n, ...) if there are several."""
        held, problem, method = self.held, self.problem, _scoring.output_method(self.problem)
        places = np.full((len(plan), problem.X.shape[0]), -1)
        for number, repeat in enumerate(plan):
            for split in repeat:
                places[number, held.rows[held.places[split]]] = held.places[split]
        places = places[0] if len(plan) == 1 else places
        found, known = held.outputs[method][:, places], places >= 0
        if problem.blanked is not None:
            known = known & ~problem.blanked.reshape((1,) * (known.ndim - 1) + (-1,))
        known = known.reshape(1, *known.shape, *(1,) * (found.ndim - known.ndim - 1))
        found = arrays.namespace(found, known).where(known, found, np.nan if found.dtype.kind == "f" else -1)
        found = narrowed(found) if method == "predict_proba" else found
        return found.reshape(*(len(axis.values) for axis in self.grid), *found.shape[1:])

    def report(self, measure: Measure, validation: Validation, warning: str, fatal: bool | None = None) -> None:
        """Warn of an eager call's failures, or raise them if `fatal`: by default, if no candidate is left."""
        code = validation.info.status
        if arrays.is_traced(code) or not code.any():
            return
        fatal = bool(np.isnan(validation.mean).all()) if fatal is None else fatal
        if fatal and measure.function is not None and (code == Status.NO_SCORE).any():
            y, weights = self._truth()
            measure.function(y[0], self.held.outputs[measure.method][0], sample_weight=weights)  # It names bad labels.
        first = values_at(validation, np.intp(0), np.True_) if _grid.TARGETS not in validation.grid else {}
        self.problem.report(code, fatal, warning, first)

    def _scores(self, measure: Measure, parts: Sequence[np.ndarray]) -> tuple[Array, Array]:
        y, weights = self._truth()
        if measure.score is None:
            sums = [weights[part].sum() for part in parts]
            return narrowed(self.held.outputs["loss"]), arrays.namespace(weights).stack(sums)
        return _scoring.score(measure, self.held.outputs[measure.method], y, weights, parts)

    def _truth(self) -> tuple[Array, Array]:
        """The targets (1 or C, T, ...) and the weights (T,) of the held-out rows."""
        problem, rows = self.problem, self.held.rows
        given: Array = np.zeros(problem.X.shape[0]) if problem.y is None else problem.y
        y: Array = next((axis.values for axis in self.grid if axis.option == _grid.TARGETS), given[None])
        return local(y)[:, rows], local(problem.weights)[rows]

    def _layout(self, measure: Measure, splits: np.ndarray, pooled: bool) -> Layout:
        axes = tuple((axis.key, axis.values if axis.is_static else None, axis.simpler) for axis in self.grid)
        folds = self.problem.X.shape[0] / np.mean([len(self.held.places[split]) for split in splits])
        return Layout(axes, measure.higher_is_better, measure.is_root, pooled, float(folds))


def numbered(repeats: Sequence[Sequence[object]], first: int = 0) -> Plan:
    """The plan of splits that lie end to end, from the `first`."""
    ends = np.cumsum([first, *map(len, repeats)]).tolist()
    return [range(start, end) for start, end in zip(ends, ends[1:])]
