"""What a cross-validation returns, and the choice of a candidate from it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, status
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info
from jaxlin._core.types import Array
from jaxlin._workflow.lanes import local

RULES = ("best", "one_standard_error")


class Layout(NamedTuple):
    """What a `Validation` knows beside its arrays."""

    #: For each axis: its key, its values unless they are numbers, and 1 or -1 if larger or smaller ones are simpler.
    axes: tuple[tuple[str, tuple | None, int], ...]
    higher_is_better: bool
    is_root: bool  #: whether each score is the root of a mean
    pooled: bool
    folds: float  #: how many folds it takes to hold every row out once


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Validation:
    """What `cross_validate` returns. The grid's axes come first, in its order.

    Attributes
    ----------
    scores : shape (*grid, folds), or (*grid, repeats) if pooled
        NaN for a fit that failed. The folds of several repeats lie end to end.
    mean : shape (*grid,)
        The mean of the scores, or NaN if any failed. For RMSE it is that of all held-out rows together: the RMSECV.
    info : Info, with fields of shape (*grid, folds)
    predictions : shape (*grid, n, ...), or (*grid, repeats, n, ...) for several repeats, or None
        Out of fold: probabilities if the model has them. A row that is never held out has NaN, or the label -1.
    fold_weights : shape (folds,), or (repeats,) if pooled
        The weight behind each score. Folds without any count for nothing.
    """

    scores: jax.Array
    mean: jax.Array
    info: Info
    predictions: jax.Array | None
    fold_weights: jax.Array
    _numbers: dict[str, Array]
    _layout: Layout = dataclasses.field(metadata={"static": True})

    @property
    def grid(self) -> dict[str, Any]:
        """Each option's candidate values."""
        return {key: self._numbers[key] if choices is None else choices for key, choices, _ in self._layout.axes}

    @property
    def higher_is_better(self) -> bool:
        """The metric's direction."""
        return self._layout.higher_is_better

    @property
    def standard_error(self) -> jax.Array:
        """The standard error of `mean`, shape (*grid,), from the spread of the folds. Pooled scores have none: NaN.

        Repeats bring no new rows, so they do not shrink it.
        """
        return arrays.to_device(_standard_error(self))


class Nested(NamedTuple):
    """What `nested_cross_validate` returns."""

    scores: jax.Array  #: (folds,) on each outer fold, of the candidate that the other rows chose; (repeats,) if pooled
    choices: dict[str, Any]  #: each option's chosen value in each outer fold, (folds,)
    predictions: jax.Array  #: (n, ...) out of fold: probabilities if the model has them; (repeats, n, ...) for several
    info: Info  #: of the chosen candidates' fits, (folds,)
    mean: jax.Array  #: () as in `Validation`


def choose(validation: Validation, *, rule: str = "best") -> dict[str, Any]:
    """The options of the candidate to use. One that failed on any fold is never chosen.

    `rule` is "best" for the best mean score, or "one_standard_error" for the simplest candidate within one
    standard error of that. Simpler means fewer components, a larger penalty, or else earlier in its list,
    and the grid's first option counts most.
    """
    if not isinstance(validation, Validation):
        raise InputError('choose takes one Validation. With several metrics, pick one: choose(found["log_loss"]).')
    place, is_sound = best(validation, rule)
    if not arrays.is_traced(is_sound) and not is_sound:
        status.check(validation.info)
    return values_at(validation, place, is_sound)


def require_rule(rule: str, pooled: bool) -> None:
    """Refuse a rule that is unknown, or that cannot be followed."""
    if arguments.choice(rule, "rule", RULES) != "best" and pooled:
        raise InputError("A pooled score has no standard error, so rule must be 'best'.")


def best(validation: Validation, rule: str) -> tuple[Array, Array]:
    """The flat index of the chosen candidate, and whether any candidate is sound."""
    require_rule(rule, validation._layout.pooled)
    mean = arrays.constant(local(validation.mean)).ravel()
    xp = arrays.namespace(mean)
    is_sound = ~xp.isnan(mean)
    cost = xp.where(is_sound, xp.nan_to_num(-mean if validation.higher_is_better else mean), np.inf)
    top = cost.argmin()
    slack = 0 if rule == "best" else xp.nan_to_num(_standard_error(validation).ravel()[top])
    complexity = np.zeros(1, np.int32)
    for (key, _, simpler), values in zip(validation._layout.axes, validation.grid.values()):
        rank = np.arange(len(values), dtype=np.int32)
        if simpler and (key in validation._numbers or all(isinstance(value, int | float) for value in values)):
            size = (np.array(values) if isinstance(values, tuple) else local(values)).reshape(len(values), -1).sum(1)
            rank = (-simpler * size).argsort(stable=True).argsort().astype(np.int32)
        complexity = (complexity[:, None] * len(values) + rank[None]).ravel()
    return xp.where(cost <= cost[top] + slack, complexity, cost.size).argmin(), is_sound.any()


def values_at(validation: Validation, place: Array, is_sound: Array) -> dict[str, Any]:
    """The options at flat indices of shape () or (folds,): plain Python values, unless they are traced."""
    grid, xp, chosen = validation.grid, arrays.namespace(place), {}
    places = xp.unravel_index(place, tuple(map(len, grid.values()))) if grid else ()
    for (key, values), at in zip(grid.items(), places):
        if isinstance(values, tuple):
            if xp is not np:
                raise InputError(f"{key!r} sets a shape or an algorithm, so it can only be chosen outside jit.")
            chosen[key] = values[at] if np.ndim(at) == 0 else [values[i] for i in at]
            continue
        picked = xp.asarray(xp.asarray(values)[at])
        if picked.dtype == np.uint32:  # a random key
            chosen[key] = picked
        elif xp is np:  # By way of text, so that a float32 0.1 comes back as 0.1.
            chosen[key] = (picked.astype(str).astype(float) if picked.dtype.kind == "f" else picked).tolist()
        else:
            keep = is_sound.reshape(is_sound.shape + (1,) * (picked.ndim - is_sound.ndim))
            chosen[key] = xp.where(keep, picked, np.nan if picked.dtype.kind == "f" else -1)
    return chosen


def counted_mean(scores: Array, weights: Array) -> Array:
    """The mean over the last axis of those scores that have any weight behind them."""
    xp, counted = arrays.namespace(scores, weights), (weights != 0).reshape((1,) * (scores.ndim - 1) + (-1,))
    return xp.where(counted, scores, 0).sum(-1) / counted.sum().astype(scores.dtype)


def _standard_error(validation: Validation) -> Array:
    scores, mean, weights = map(local, (validation.scores, validation.mean, validation.fold_weights))
    xp, layout = arrays.namespace(scores, weights), validation._layout
    if layout.pooled:
        return mean * np.nan
    values, count = scores**2 if layout.is_root else scores, (weights != 0).sum().astype(scores.dtype)
    with np.errstate(all="ignore"):
        variance = counted_mean((values - counted_mean(values, weights)[..., None]) ** 2, weights) * count / (count - 1)
        error = xp.sqrt(variance / xp.minimum(count, layout.folds))
        return xp.asarray(error / (2 * xp.where(mean > 0, mean, 1)) if layout.is_root else error)  # the delta method
