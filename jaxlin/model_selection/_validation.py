"""Cross-validation, the choice of a candidate, and the nested estimate of how good that choice is."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _status, pipeline
from jaxlin._core import folds as _folds
from jaxlin._errors import ConvergenceWarning, InputError
from jaxlin._status import Info, Status
from jaxlin._types import Data
from jaxlin.model_selection import _grid
from jaxlin.model_selection._scoring import scorer_for

_PENALTIES = ("l1", "l2")
_SIZES = ("n_components", "variance")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Validation:
    """What `cross_validate` returns. The grid's axes come first, in its order.

    Attributes
    ----------
    scores : shape (*grid, folds)
        NaN for a fit that failed.
    info : Info, with fields of shape (*grid, folds)
    predictions : shape (*grid, n, ...), or None
        Out of fold: probabilities if the model has them.
    fold_weights : shape (folds,)
        The weight that each fold holds out. Folds without any count for nothing.
    """

    scores: jax.Array
    info: Info
    predictions: jax.Array | None
    fold_weights: jax.Array
    _numbers: dict[str, Any]
    _axes: tuple[tuple[str, tuple | None], ...] = dataclasses.field(metadata={"static": True})
    higher_is_better: bool = dataclasses.field(metadata={"static": True})

    @property
    def grid(self) -> dict[str, Any]:
        """Each option's candidate values."""
        return {key: self._numbers[key] if choices is None else choices for key, choices in self._axes}

    @property
    def mean(self) -> jax.Array:
        """Each candidate's mean score over the folds, shape (*grid,). NaN if it failed on any."""
        return _summarise(self.scores, self.fold_weights)[0]

    @property
    def standard_error(self) -> jax.Array:
        """The standard error of `mean`, shape (*grid,)."""
        return _summarise(self.scores, self.fold_weights)[1]


class Nested(NamedTuple):
    """What `nested_cross_validate` returns."""

    scores: jax.Array  #: (folds,) on each outer fold, of the candidate that the other rows chose
    choices: dict[str, Any]  #: each option's chosen value in each outer fold, (folds,)
    predictions: jax.Array  #: (n, ...) out of fold: probabilities if the model has them
    info: Info  #: of the chosen candidates' fits, (folds,)


def cross_validate(
    model: Any,
    X: Data,
    y: Data | None = None,
    *,
    folds: Data,
    grid: Mapping[str, Data] | None = None,
    metric: Any = None,
    sample_weight: Data | None = None,
    predictions: bool = False,
    batch_size: int | None = None,
    **options: Any,
) -> Validation:
    """Score every candidate of a grid on every fold. Nothing learned from a held-out row reaches its fold.

    A candidate that fails scores NaN, with a warning. If they all fail, the error is raised.

    Parameters
    ----------
    model : a model or a pipeline
    X : shape (n, d)
    y : shape (n, ...), for a supervised model
    folds : shape (n,)
        Each row's fold, as from `stratified_kfold`. It sets shapes, so it cannot be traced.
    grid : dict, optional
        Candidate values by option, named as for a pipeline. Every combination is tried. Counts of PCA or PLS
        components share one fit in each fold.
    metric : a function from `jaxlin.metrics`, or a `Scorer`, optional
        By default log loss for the classifiers, accuracy for `plsda`, RMSE for `pls`, and otherwise `loss`.
    sample_weight : shape (n,), optional
    predictions : bool
        Keep every candidate's out-of-fold predictions.
    batch_size : int, optional
        The most candidates to fit at once, by default up to 64.
    **options
        Options of the model that all candidates share.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import logistic, model_selection
    >>> X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    >>> folds = model_selection.stratified_kfold(y, 3)
    >>> found = model_selection.cross_validate(logistic, X, y, folds=folds, grid={"l2": [1, 100]})
    >>> print(found.scores.shape, model_selection.choose(found))
    (2, 3) {'l2': 1.0}
    """
    model, axes, arrays = _convert(model, X, y, sample_weight, grid, options)
    scorer, keep = scorer_for(model, metric), _inputs.flag(predictions, "predictions")
    numbers, count = _folds.numbered(folds, len(arrays[0]))
    members, places = _folds.members(numbers, len(numbers))
    study = _grid.Study(*arrays, np.stack([numbers, numbers]), members)
    splits = np.array([(fold, -1, fold) for fold in range(count)], np.int32)
    scores, info, kept, mass = _grid.run(model, axes, study, splits, scorer, keep, batch_size)
    _report(info, X, y, arrays[2])
    if kept is not None:
        kept = kept.reshape(-1, members.size, *kept.shape[len(axes) + 2 :])[:, places]
        kept = kept.reshape(*scores.shape[:-1], *kept.shape[1:])
    return jax.device_put(_validation(scores, info, kept, mass, axes, scorer.higher_is_better))


def choose(validation: Validation, *, rule: str = "best") -> dict[str, Any]:
    """The options of the candidate to use. One that failed on any fold is never chosen.

    `rule` is "best" for the best mean score, or "one_standard_error" for the simplest candidate within one
    standard error of that. Simpler means fewer components, a larger penalty, or else earlier in its list,
    and the grid's first option counts most.
    """
    place, any_sound = _best(validation, rule=_rule(rule))
    if not isinstance(any_sound, jax.core.Tracer) and not any_sound:
        _status.check(validation.info)
    return _values_at(validation, place, any_sound)


def tune(
    model: Any, X: Data, y: Data | None = None, *, rule: str = "best", **arguments: Any
) -> tuple[Any, dict[str, Any], Validation]:
    """Cross-validate, choose by `rule`, and fit the choice to all of X (n, d) and y (n, ...).

    It takes the arguments of `cross_validate`, and returns the params, the chosen options and the
    validation. The chosen candidate's score is optimistic: `nested_cross_validate` gives an honest one.
    """
    validation = cross_validate(model, X, y, **arguments)
    choice, weights = choose(validation, rule=rule), arguments.get("sample_weight")
    own = ("folds", "grid", "metric", "sample_weight", "predictions", "batch_size")
    options = {key: value for key, value in arguments.items() if key not in own}
    chain, axes, _ = _convert(model, X, y, weights, arguments.get("grid"), options)
    if isinstance(validation.scores, jax.core.Tracer):
        values = {(axis.step, axis.option, axis.is_count): choice[axis.key] for axis in axes}
        params = _grid.fit_at(_grid.widest(chain, axes), values, X, y, weights, {})[1]
    else:
        params = chain.fit(X, y, sample_weight=weights, **choice)[0]
    return params if isinstance(model, pipeline.Pipeline) else params.popitem()[1], choice, validation


def nested_cross_validate(
    model: Any,
    X: Data,
    y: Data | None = None,
    *,
    folds: Data,
    grid: Mapping[str, Data],
    inner_folds: Data | None = None,
    rule: str = "best",
    metric: Any = None,
    sample_weight: Data | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Nested:
    """Score the whole of `tune` on rows that it never saw. The arguments are those of `cross_validate`.

    For each of the `folds` (n,), the other rows choose a candidate by `rule`, in a cross-validation over
    `inner_folds` (n,). By default those are the remaining outer folds, which keeps groups and strata intact.
    """
    model, axes, arrays = _convert(model, X, y, sample_weight, grid, options)
    scorer, n, rule = scorer_for(model, metric), len(arrays[0]), _rule(rule)
    outer, n_outer = _folds.numbered(folds, n)
    inner = outer if inner_folds is None else _folds.numbered(inner_folds, n, "inner_folds")[0]
    within = [np.unique(inner[outer != fold]) for fold in range(n_outer)]
    if min(map(len, within)) < 2:
        raise InputError("Each outer fold must leave two inner folds: pass three or more folds, or inner_folds.")
    table, places = _folds.members(np.r_[outer, n_outer + inner], 2 * n)
    study = _grid.Study(*arrays, np.stack([outer, inner]), np.where(table == 2 * n, n, table % n))
    splits = [(fold, -1, fold) for fold in range(n_outer)]
    splits += [(fold, other, n_outer + other) for fold in range(n_outer) for other in within[fold]]
    scores, info, kept, mass = _grid.run(model, axes, study, np.array(splits, np.int32), scorer, True, batch_size)

    owner = np.array([fold if other >= 0 else -1 for fold, other, _ in splits])
    counted = mass[None] * (owner[None] == np.arange(n_outer)[:, None]).astype(mass.dtype)
    whole = _validation(scores, info, kept, counted, axes, scorer.higher_is_better)
    place, any_sound, found = _nest(whole, places[:n], rule=rule)
    if not isinstance(any_sound, jax.core.Tracer):
        _status.report(found.info, {"X": X, "y": y}, arrays[2])
        _warn(info)
    return found._replace(choices=_values_at(whole, place, any_sound))


def _convert(
    model: Any, X: Data, y: Data | None, sample_weight: Data | None, grid: Any, options: dict
) -> tuple[pipeline.Pipeline, list[_grid.Axis], tuple[Any, Any, Any]]:
    chain, arrays = pipeline.bind(model, X, y, sample_weight, options)
    return chain, _grid.axes(chain, grid, arrays[0].dtype), arrays


def _validation(scores: Any, info: Info, kept: Any, mass: Any, axes: list[_grid.Axis], higher: bool) -> Validation:
    numbers = {axis.key: axis.values for axis in axes if not isinstance(axis.values, tuple)}
    layout = tuple((axis.key, None if axis.key in numbers else axis.values) for axis in axes)
    return Validation(scores, info, kept, mass, numbers, layout, higher)


def _rule(rule: str) -> str:
    return _inputs.choice(rule, "rule", ("best", "one_standard_error"))


def _report(info: Info, X: Data, y: Data | None, weights: Any) -> None:
    if not isinstance(info.ok, jax.core.Tracer):
        if not info.ok.all(-1).any():
            _status.report(info, {"X": X} if y is None else {"X": X, "y": y}, weights)
        _warn(info)


def _warn(info: Info) -> None:
    if not info.ok.all():
        message = f"Candidates that failed score NaN, and are never chosen. {_status.explain(info.status)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


@jax.jit
def _summarise(scores: jax.Array, fold_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    counted = jnp.broadcast_to(fold_weights != 0, scores.shape)
    count = (fold_weights != 0).sum().astype(scores.dtype)
    return scores.mean(-1, where=counted), scores.std(-1, where=counted, ddof=1) / jnp.sqrt(count)


@functools.partial(jax.jit, static_argnames="rule")
def _best(validation: Validation, *, rule: str) -> tuple[jax.Array, jax.Array]:
    """The flat index of the chosen candidate, and whether any candidate is sound."""
    mean = validation.mean.ravel()
    sound = ~jnp.isnan(mean)
    cost = jnp.where(sound, jnp.nan_to_num(-mean if validation.higher_is_better else mean), jnp.inf)
    best = cost.argmin()
    slack = jnp.nan_to_num(validation.standard_error.ravel()[best]) if rule == "one_standard_error" else 0
    complexity = jnp.zeros((), jnp.int32)
    for key, values in validation.grid.items():
        option, rank = key.rpartition("__")[2], jnp.arange(len(values), dtype=jnp.int32)
        if option in _PENALTIES + _SIZES and (not isinstance(values, tuple) or None not in values):
            size = jnp.asarray(values).reshape(len(values), -1).sum(1)
            rank = jnp.argsort(jnp.argsort(size, descending=option in _PENALTIES)).astype(jnp.int32)
        complexity = (complexity.reshape(-1, 1) * len(values) + rank[None]).ravel()
    return jnp.where(cost <= cost[best] + slack, complexity, cost.size).argmin(), sound.any()


def _values_at(validation: Validation, place: jax.Array, sound: jax.Array) -> dict[str, Any]:
    """The options at flat indices of shape () or (folds,): plain Python values, unless they are traced."""
    grid, traced = validation.grid, isinstance(place, jax.core.Tracer)
    if not grid:
        return {}
    places = (jnp if traced else np).unravel_index(place, tuple(map(len, grid.values())))
    chosen = {}
    for (key, values), at in zip(grid.items(), places):
        if isinstance(values, tuple) and traced:
            raise InputError(f"{key!r} sets a shape or an algorithm, so it can only be chosen outside jit.")
        if isinstance(values, tuple):
            chosen[key] = values[at] if np.ndim(at) == 0 else [values[i] for i in at]
        elif key.rpartition("__")[2] == "key":
            chosen[key] = values[at]
        elif traced:
            picked: Any = jnp.asarray(values)[at]
            keep = sound.reshape(sound.shape + (1,) * (picked.ndim - sound.ndim))
            chosen[key] = jnp.where(keep, picked, jnp.nan if jnp.issubdtype(picked.dtype, jnp.floating) else -1)
        else:
            picked = np.asarray(np.asarray(values)[at])  # By way of text, so that a float32 0.1 comes back as 0.1.
            chosen[key] = (picked.astype(str).astype(float) if picked.dtype.kind == "f" else picked).tolist()
    return chosen


@functools.partial(jax.jit, static_argnames="rule")
def _nest(whole: Validation, places: jax.Array, *, rule: str) -> tuple[jax.Array, jax.Array, Nested]:
    """`whole` holds the outer splits and then the inner ones, with a row of fold weights for each outer fold."""

    def outer(fold: jax.Array, counted: jax.Array) -> Any:
        place, sound = _best(dataclasses.replace(whole, fold_weights=counted), rule=rule)

        def chosen(array: jax.Array) -> jax.Array:
            return array.reshape(-1, *array.shape[whole.scores.ndim - 1 :])[place, fold]

        score, info, kept = jax.tree.map(chosen, (whole.scores, whole.info, whole.predictions))
        inner_failure = jnp.where(jnp.broadcast_to(counted != 0, whole.scores.shape), whole.info.status, 0).max()
        status = jnp.where(sound, info.status, inner_failure)
        score, kept = _status.poison((score, kept.astype(score.dtype)), status == Status.OK)
        return place, sound, score, kept, info._replace(ok=status == Status.OK, status=status)

    place, sound, scores, kept, info = jax.vmap(outer)(jnp.arange(len(whole.fold_weights)), whole.fold_weights)
    return place, sound, Nested(scores, {}, kept.reshape(-1, *kept.shape[2:])[places], info)
