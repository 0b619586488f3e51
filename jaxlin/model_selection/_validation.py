"""Cross-validation, tuning, and the nested estimate of how good a tuned model is."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin._core import arguments, arrays, names, padding, status, tables
from jaxlin._core.errors import InputError
from jaxlin._core.folds import Split
from jaxlin._core.status import Status
from jaxlin._core.types import Array, Data, PyTree
from jaxlin._workflow import chains
from jaxlin._workflow.problem import Problem, as_problem
from jaxlin._workflow.steps import Model, Step
from jaxlin.model_selection import _folds, _grid, _results, _scoring
from jaxlin.model_selection._fitting import Held, hold_out
from jaxlin.model_selection._results import Nested, Validation
from jaxlin.model_selection._scoring import Metric
from jaxlin.model_selection._study import Study, numbered
from jaxlin.pipeline import Pipeline

T = TypeVar("T")

#: One metric, or several as a list or by name.
Metrics = Metric | Sequence[Metric] | Mapping[str, Metric] | None

_FAILED = "Candidates that failed score NaN, and are never chosen."


def cross_validate(
    model: Model,
    X: Data,
    y: Data | None = None,
    *,
    folds: Data,
    grid: Mapping[str, Data] | None = None,
    metric: Metrics = None,
    pooled: bool = False,
    groups: Data | None = None,
    sample_weight: Data | None = None,
    predictions: bool = False,
    batch_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Validation | dict[str, Validation]:
    """Score every candidate of a grid on every fold. Nothing learned from a held-out row reaches its fold.

    A candidate that fails scores NaN, with a warning. If they all fail, the error is raised. A metric that is
    undefined on a fold, as AUC is on one row, counts as a failure: pass `pooled=True`.

    Parameters
    ----------
    model : a model or a pipeline
    X : shape (n, d)
    y : shape (n, ...), for a supervised model
    folds : int, or shape (n,) or (repeats, n), or a scikit-learn splitter or its splits
        A number of folds, which are stratified for a classifier, or each row's fold, as from `stratified_kfold`.
        Rows in fold -1 are never held out. It sets shapes, so it cannot be traced.
    grid : dict, optional
        Candidate values by option, named as for a pipeline. Every combination is tried. Counts of PCA or PLS
        components share one fit in each fold.
    metric : a name or function from `jaxlin.metrics`, or a `Scorer`, or a list or dict of those, optional
        By default log loss for the classifiers, accuracy for `plsda`, RMSE for `pls`, and otherwise `loss`.
    pooled : bool
        Score the out-of-fold predictions of each repeat together, rather than fold by fold.
    groups : shape (n,), optional
        Any labels, such as speakers, whose rows must share a fold.
    sample_weight : shape (n,), optional
    predictions : bool
        Keep every candidate's out-of-fold predictions.
    batch_size : int, optional
        The most candidates to fit at once. By default it follows from the size of X.
    progress : bool, optional
        Whether long work shows a bar. By default it does on a terminal and in a notebook.
    **options
        Options of the model that all candidates share, such as `l2` or an `offset` (n,).

    Returns
    -------
    Validation, or for several metrics a dict of them by name

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import logistic, model_selection
    >>> X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    >>> found = model_selection.cross_validate(logistic, X, y, folds=3, grid={"l2": [1, 100]})
    >>> print(found.scores.shape, model_selection.choose(found))
    (2, 3) {'l2': 1.0}
    """
    problem = as_problem(model, X, y, sample_weight, options)
    return _as_asked(_validate(problem, folds, grid, metric, pooled, groups, predictions, batch_size, progress)[1])


def tune(
    model: Model,
    X: Data,
    y: Data | None = None,
    *,
    folds: Data,
    grid: Mapping[str, Data] | None = None,
    rule: str = "best",
    metric: Metrics = None,
    pooled: bool = False,
    groups: Data | None = None,
    sample_weight: Data | None = None,
    predictions: bool = False,
    batch_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> tuple[dict[str, Any], dict[str, Any], Validation | dict[str, Validation]]:
    """Cross-validate, `choose` by `rule`, and fit the choice to all of X (n, d) and y (n, ...).

    The other arguments are those of `cross_validate`. Of several metrics, the first chooses. The chosen candidate's
    score is optimistic: `nested_cross_validate` gives an honest one.

    Returns
    -------
    params : dict
    choice : dict
        The chosen value of each option in the grid.
    validation : Validation, or a dict of them
    """
    _results.require_rule(rule, pooled)
    X = tables.repeatable(X)
    problem = as_problem(model, X, y, sample_weight, options)
    axes, found = _validate(problem, folds, grid, metric, pooled, groups, predictions, batch_size, progress)
    choice = _results.choose(next(iter(found.values())), rule=rule)
    # The widest fit is cut down to the chosen count, as in the folds, whose programs it shares.
    cut = [axis for axis in axes if axis.is_count and _can_cut(problem.chain.steps[axis.step], choice[axis.key])]
    chosen = problem.chain.with_options(**choice)
    adjust = {a.step: functools.partial(_cut, chosen.steps[a.step], choice[a.key]) for a in cut}
    params = chains.fit(_grid.widest(chosen.steps, cut), X, y, sample_weight, adjust)[0]
    return params if isinstance(model, Pipeline) else params[next(iter(chosen.steps))], choice, _as_asked(found)


def nested_cross_validate(
    model: Model,
    X: Data,
    y: Data | None = None,
    *,
    folds: Data,
    grid: Mapping[str, Data],
    inner_folds: Data | None = None,
    rule: str = "best",
    metric: Metrics = None,
    pooled: bool = False,
    groups: Data | None = None,
    sample_weight: Data | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Nested | dict[str, Nested]:
    """Score the whole of `tune` on rows that it never saw. The other arguments are those of `tune`.

    For each of the `folds`, the other rows choose a candidate by `rule`, in a cross-validation over `inner_folds`,
    which are given for all n rows. By default those are the remaining outer folds, so groups and strata stay intact.
    """
    _results.require_rule(rule, arguments.flag(pooled, "pooled"))
    problem = as_problem(model, X, y, sample_weight, options)
    measures, outer = _scoring.measures(problem, metric), _splits(problem, folds, groups, "folds")
    inner = None if inner_folds is None else _splits(problem, inner_folds, groups, "inner_folds")
    splits, plans = [split for repeat in outer for split in repeat], []
    for repeat in outer:
        for split in repeat:
            within = _within(split, inner or [repeat], default=inner is None)
            plans.append(numbered(within, len(splits)))
            splits += [each for part in within for each in part]
    methods = sorted({_scoring.output_method(problem), *(measure.method for measure in measures.values())})
    axes = _grid.axes(problem, grid, [measure.method for measure in measures.values()])
    study = Study(problem, axes, hold_out(problem, axes, splits, methods, batch_size, progress))

    chooser = next(iter(measures.values()))
    searches = study.assess(chooser, plans, pooled)
    if not arrays.is_traced(searches[0].mean):
        worst = next((s for s in searches if np.isnan(s.mean).all()), max(searches, key=lambda s: s.info.status.any()))
        study.report(chooser, worst, _FAILED)
    place, is_sound = jax.tree.map(_stack, *(_results.best(search, rule) for search in searches))
    failure = _stack(*(search.info.status.max() for search in searches))
    tuned = Study(problem, [], _chosen(study.held, place, arrays.namespace(place).where(is_sound, 0, failure)))
    choices, predictions = _results.values_at(searches[0], place, is_sound), tuned.predictions(numbered(outer))
    found = {}
    for name, measure in measures.items():
        (result,) = tuned.assess(measure, [numbered(outer)], pooled)
        tuned.report(measure, result, _FAILED)
        scores, kept, info, mean = arrays.to_device((result.scores, predictions, result.info, result.mean))
        found[name] = Nested(scores, choices, kept, info, mean)
    return _as_asked(found)


def _validate(
    problem: Problem,
    folds: Data,
    grid: Mapping[str, Data] | None,
    metric: Metrics,
    pooled: bool,
    groups: Data | None,
    predictions: bool,
    batch_size: int | None,
    progress: bool | None,
) -> tuple[list[_grid.Axis], dict[str, Validation]]:
    measures, repeats = _scoring.measures(problem, metric), _splits(problem, folds, groups, "folds")
    methods, plan = {measure.method for measure in measures.values()}, numbered(repeats)
    axes, pooled = _grid.axes(problem, grid, sorted(methods)), arguments.flag(pooled, "pooled")
    if arguments.flag(predictions, "predictions"):
        methods.add(_scoring.output_method(problem))
    splits = [split for repeat in repeats for split in repeat]
    study = Study(problem, axes, hold_out(problem, axes, splits, sorted(methods), batch_size, progress))
    kept, found = study.predictions(plan) if predictions else None, {}
    for name, measure in measures.items():
        (validation,) = study.assess(measure, [plan], pooled)
        study.report(measure, validation, _FAILED)
        found[name] = arrays.to_device(dataclasses.replace(validation, predictions=kept))
    return axes, found


def _splits(problem: Problem, folds: Data, groups: Data | None, name: str) -> list[list[Split]]:
    repeats = _folds.splits_for(problem, folds, groups, name)
    if groups is not None:
        _folds.require_whole_groups(problem, repeats, groups, name)
    return repeats


def _within(outer: Split, inner: Sequence[Sequence[Split]], default: bool) -> list[list[Split]]:
    """The inner splits, of the rows that an outer split trains on."""
    found = [
        [
            Split(test, np.union1d(split.excluded, outer.excluded))
            for split in repeat
            if len(test := np.setdiff1d(split.test, outer.excluded, assume_unique=True))
        ]
        for repeat in inner
    ]
    found = [repeat for repeat in found if repeat]
    if sum(map(len, found)) < 2:
        fix = "pass three or more folds, or inner_folds" if default else "pass more inner_folds"
        raise InputError(f"Each outer fold must leave two inner folds: {fix}.")
    return found


def _chosen(held: Held, place: Array, failure: Array) -> Held:
    """The outer splits, which come first, with as their one candidate the one at `place` (folds,) for each."""
    xp, count = arrays.namespace(place), len(place)
    parts = held.places[:count]
    owner, places = np.repeat(np.arange(count), [len(part) for part in parts]), np.concatenate(parts)
    info = jax.tree.map(lambda array: array[place, np.arange(count)], held.info)
    code = xp.where(failure != 0, failure, info.status)
    outputs = {}
    for name, values in held.outputs.items():
        found = values[place, np.arange(count)] if name == "loss" else values[place[owner], places]
        ok = (code == Status.OK) if name == "loss" else (code == Status.OK)[owner]
        ok = ok.reshape(-1, *(1,) * (found.ndim - 1))
        outputs[name] = (status.poison(found, ok) if found.dtype.kind == "f" else xp.where(ok, found, -1))[None]
    info = jax.tree.map(lambda array: array[None], info._replace(ok=code == Status.OK, status=code))
    return Held(outputs, held.rows[places], [np.flatnonzero(owner == fold) for fold in range(count)], info)


def _can_cut(step: Step, count: Array) -> bool:
    return step.is_built_in or arrays.is_traced(count)


def _cut(step: Step, count: Array, params: PyTree) -> PyTree:
    """Params with fewer components. A traced count cannot change their shapes."""
    fewer = step.model.truncate(params, count)
    if arrays.is_traced((fewer, count)):
        return fewer
    return names.with_columns(padding.trim_params(fewer, step.model.AXES, k=count), names.columns_of(params))


def _stack(*values: Array) -> Array:
    return arrays.namespace(*values).stack(values)


def _as_asked(found: dict[str, T]) -> T | dict[str, T]:
    """The result of a metric that stood alone, or else all of them by name."""
    return found.get("", found)
