"""Running every candidate of a grid on every split, in batches of bounded size.

The last step's numbers are lanes of a `vmap`, which read their input once. Earlier steps' numbers take turns
in the same program. Options that change a shape or an algorithm each get their own program.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jaxlin import _inputs, _status
from jaxlin._compile import compiled
from jaxlin._convert import to_float
from jaxlin._errors import InputError
from jaxlin._status import Info, Status
from jaxlin._types import Converted, Data
from jaxlin.model_selection._scoring import Scorer, output_method
from jaxlin.pipeline import Pipeline, is_traced

_MOST_LANES = 64
_LANE_ELEMENTS = 1 << 25


class Axis(NamedTuple):
    """One option's candidate values."""

    key: str
    step: str
    option: str
    values: Any  #: an array if they are traced, and otherwise a tuple
    is_count: bool  #: of components, served by truncating one fit


class Study(NamedTuple):
    """The data, with splits that each exclude up to two folds from training and score on some rows."""

    X: Converted
    y: Converted | None
    weights: Converted | None
    folds: np.ndarray  #: (2, n) each row's outer and inner fold
    members: np.ndarray  #: (outer + inner folds, h) the rows of each, padded with n


def axes(model: Pipeline, grid: Mapping[str, Data] | None, dtype: Any) -> list[Axis]:
    """The grid's axes, in its own order."""
    if not isinstance(grid, Mapping | None):
        raise InputError('grid must be a dict from option names to values, such as {"l2": [0.1, 1, 10]}.')
    found = []
    for key, values in (grid or {}).items():
        name, option = model.locate(key)
        if (
            isinstance(values, str)
            or not hasattr(values, "__len__")
            or getattr(values, "ndim", 1) == 0
            or not len(values)
        ):
            raise InputError(f"grid[{key!r}] must be a sequence of at least one value.")
        is_count = option == "n_components" and hasattr(model.steps[name].model, "truncate")
        listed = (
            None
            if isinstance(values, jax.core.Tracer)
            else np.asarray(values).tolist()
            if hasattr(values, "dtype") and option != "key"
            else list(values)
        )
        if is_count:
            values = np.array([_inputs.count(value, key) for value in listed or [values]], np.int32)
        elif option == "key":
            values = jnp.stack([_inputs.key(each) for each in listed]) if listed else values
        elif listed is None or all(is_traced(option, v) and not isinstance(v, dict) for v in listed):
            values = to_float(values, f"grid[{key!r}]", dtype)
        else:
            values = tuple(listed)
        found.append(Axis(key, name, option, values, is_count))
    return found


def widest(model: Pipeline, grid: list[Axis]) -> Pipeline:
    """The model with the largest of each count of components, from which the others are cut."""
    return model.with_options(**{axis.key: int(axis.values.max()) for axis in grid if axis.is_count})


def fit_at(
    model: Pipeline, values: Mapping[tuple[str, str, bool], Any], X: Data, y: Data, weights: Data, fitted: Any
) -> Any:
    """Fit the `widest` model at some traced values, keyed by (step, option, is_count). Returns it too."""
    model = model.with_options(
        **{f"{name}__{option}": v for (name, option, is_count), v in values.items() if not is_count}
    )
    counts = {name: value for (name, _, is_count), value in values.items() if is_count}
    return model, *model.resume(X, y, weights, fitted, counts)


def run(
    model: Pipeline,
    grid: list[Axis],
    study: Study,
    splits: np.ndarray,
    scorer: Scorer,
    keep: bool,
    batch_size: int | None,
) -> tuple[jax.Array, Info, jax.Array | None, jax.Array]:
    """Scores, infos and kept predictions of shape (*grid, splits, ...), and each split's held-out weight.

    A split is (outer fold, inner fold or -1, the row of `study.members` to score on).
    """
    last = list(model.steps)[-1]
    for axis in grid:
        if not model.steps[axis.step].takes(axis.option, ("fit", "transform", scorer.method)):
            raise InputError(
                f"{axis.key!r} has no effect on this metric. Pass one that scores labels, like metrics.f1."
            )
    static = [axis for axis in grid if isinstance(axis.values, tuple)]
    traced = [axis for axis in grid if not isinstance(axis.values, tuple)]
    turns, lanes = [a for a in traced if a.step != last], [a for a in traced if a.step == last]
    n_turns, n_lanes = (math.prod(len(axis.values) for axis in group) for group in (turns, lanes))
    most = (
        min(_MOST_LANES, max(1, _LANE_ELEMENTS // sum(study.X.shape)))
        if batch_size is None
        else _inputs.count(batch_size, "batch_size")
    )
    n_batches = -(-n_lanes // most)
    batches = np.resize(np.arange(n_lanes, dtype=np.int32), (n_batches, -(-n_lanes // n_batches)))
    jobs = np.repeat(np.arange(n_turns, dtype=np.int32), n_batches), np.tile(batches, (n_turns, 1))

    # Leading steps that no number of the grid reaches are fitted once for each split.
    reached = [i + axis.is_count for axis in traced for i, name in enumerate(model.steps) if name == axis.step]
    shared = min(reached, default=0)
    layout = tuple(tuple((a.step, a.option, a.is_count) for a in group) for group in (turns, lanes))
    values = [[axis.values for axis in group] for group in (turns, lanes)]
    variants = [
        widest(model, grid).with_options(**{axis.key: value for axis, value in zip(static, chosen)})
        for chosen in itertools.product(*(axis.values for axis in static))
    ]
    inputs = jax.tree.leaves((jax.device_put(np.int32(0)) + 0, variants, values, study))
    eager = not any(isinstance(leaf, jax.core.Tracer) for leaf in inputs)

    with tqdm(
        total=len(variants) * len(splits) * len(jobs[0]), unit="batch", delay=2, leave=False, disable=not eager
    ) as bar:
        each = _each if eager else jax.lax.map

        def on_split(variant: Pipeline, split: jax.Array) -> Any:
            train, test, fitted = _prepare(variant, study, split, shared=shared)

            def on_job(job: tuple[jax.Array, jax.Array]) -> Any:
                found = _batch(
                    variant, values, job, study[:2], train, test, fitted, layout=layout, scorer=scorer, keep=keep
                )
                if eager:
                    jax.block_until_ready(found)
                    bar.update()
                return found

            return each(on_job, jobs), test[3]

        found = [each(functools.partial(on_split, variant), splits) for variant in variants]

    order = static + turns + lanes
    stack = np.stack if eager else jnp.stack

    def arrange(*parts: Any) -> Any:
        """From (variants, splits, jobs, lanes, ...) to (*grid, splits, ...)."""
        whole = stack(parts)
        rest = whole.shape[4:]
        whole = whole.reshape(len(parts), len(splits), n_turns, -1, *rest)[:, :, :, :n_lanes]
        whole = whole.swapaxes(0, 1).reshape(len(splits), *(len(axis.values) for axis in order), *rest)
        places = [1 + [a.key for a in order].index(axis.key) for axis in grid]
        return whole.transpose(*places, 0, *range(1 + len(grid), whole.ndim))

    return *jax.tree.map(arrange, *(results for results, _ in found)), found[0][1]


def _each(function: Callable[[Any], Any], items: Any) -> Any:
    """`lax.map`, on the host."""
    count = len(jax.tree.leaves(items)[0])
    results = [function(jax.tree.map(lambda array, i=i: array[i], items)) for i in range(count)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


@compiled
def _prepare(model: Pipeline, study: Study, split: jax.Array, *, shared: int) -> Any:
    """A split's training weights, its held-out rows, and the fits of the first `shared` steps."""
    X, y, weights, (outer, inner), members = study
    weights = jnp.ones(len(X), X.dtype) if weights is None else weights
    train = jnp.where((outer == split[0]) | (inner == split[1]), 0, weights)
    rows = members[split[2]]
    scored = jnp.where((split[1] >= 0) & (outer == split[0]), 0, weights).at[rows].get(mode="fill", fill_value=0)
    test = *jax.tree.map(lambda a: a.at[rows].get(mode="clip"), (X, y)), scored, scored.sum()
    fitted: dict[str, Any] = {}
    if shared:
        params, info = Pipeline(dict(list(model.steps.items())[:shared])).resume(X, y, train, {}, {})
        fitted = {name: (params[name], info) for name in params}
    return train, test, fitted


@compiled
def _batch(
    model: Pipeline,
    values: Any,
    job: Any,
    data: Any,
    train: jax.Array,
    test: Any,
    fitted: Any,
    *,
    layout: Any,
    scorer: Scorer,
    keep: bool,
) -> tuple[jax.Array, Info, jax.Array | None]:
    (X, y), (X_test, y_test, scored, mass) = data, test

    def pick(group: int, flat: jax.Array) -> dict[Any, jax.Array]:
        places = jnp.unravel_index(flat, [len(v) for v in values[group]]) if values[group] else ()
        return {key: v[place] for key, v, place in zip(layout[group], values[group], places)}

    def lane(index: jax.Array) -> tuple[jax.Array, Info, jax.Array | None]:
        chosen, params, info = fit_at(model, pick(0, job[0]) | pick(1, index), X, y, train, fitted)
        score = scorer.score(chosen, params, X_test, y_test, scored)
        status = _status.first_failure(info.status, (jnp.isnan(score) & (mass != 0), Status.NO_SCORE))
        kept = chosen.apply(output_method(chosen), params, X_test) if keep else None
        return _status.poison(score, info.ok), info._replace(ok=status == Status.OK, status=status), kept

    return jax.vmap(lane)(job[1])
