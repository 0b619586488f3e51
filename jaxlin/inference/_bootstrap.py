"""Refits of any model or pipeline to resamples of the rows."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, status, transforms
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info
from jaxlin._core.types import Array, Data, PyTree
from jaxlin._numerics import design, loop
from jaxlin._workflow import draws, memory
from jaxlin._workflow.lanes import Mapper, local
from jaxlin._workflow.problem import Problem, as_problem
from jaxlin._workflow.steps import Model, combine
from jaxlin.pipeline import Pipeline

_BUDGET = 4  # Resamples share passes over X, which is worth this many times the usual memory.


def bootstrap(
    model: Model,
    X: Data,
    y: Data | None = None,
    *,
    key: jax.Array,
    n_resamples: int = 1000,
    groups: Data | None = None,
    sample_weight: Data | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> tuple[dict[str, Any], Info]:
    """Refit a model or a pipeline to resamples of the rows, as a `vmap` over weights.

    A resample whose fit fails, as when it happens to be separable, has NaN params and brings a warning. Components
    come back in the order and with the signs that best match those of the fit to all rows.

    Parameters
    ----------
    model : a model or a pipeline
    X : shape (n, d)
    y : shape (n, ...), for a supervised model
    key : random key
    n_resamples : int
    groups : shape (n,), optional
        Any labels, such as speakers. Whole groups are drawn, as many as there are.
    sample_weight : shape (n,), optional
        Whole counts, and each resample has as many rows as they sum to. With `groups`, any weights, which rows keep.
    batch_size : int, optional
        The most resamples to fit at once. By default it follows from the size of X.
    progress : bool, optional
        Whether long work shows a bar. By default it does on a terminal and in a notebook.
    **options
        Options of the model.

    Returns
    -------
    params, info
        Each array has a leading axis of `n_resamples`.
    """
    problem, seed = as_problem(model, X, y, sample_weight, options), arguments.seed(key)
    numbers = np.arange(arguments.count(n_resamples, "n_resamples"), dtype=np.int32)
    most = None if batch_size is None else arguments.count(batch_size, "batch_size")
    if groups is None and sample_weight is not None:
        draw = _of_counts(seed, _counts(problem))
    else:
        draw = _of_groups(seed, problem.weights, None if groups is None else problem.members(groups)[0])

    def refit(problem: Problem) -> tuple[dict[str, PyTree], Info]:
        mapper, reference = Mapper(), None
        if any(hasattr(step.model, "align") for step in problem.steps.values()):
            # As a lane, the fit to all rows has the shapes of the others, whatever its rank.
            whole = mapper.map(lambda weights: _fit(problem, weights, None)[0], problem.weights[None], 1)
            reference = jax.tree.map(lambda array: array[0], whole)
        return mapper.map(
            lambda weights: _fit(problem, weights, reference),
            numbers,
            (problem.lane_size + (len(problem.steps) - 1) * problem.table_size) // _BUDGET + 1,
            most,
            before=draw,
            after=lambda _, found: (found[0], combine(found[1])),
            progress=progress,
        )

    params, info = problem.solve(refit)
    if not arrays.is_traced(info):
        problem.report(info.status, not info.ok.any(), "Resamples that failed have NaN params.", {})
    params, info = arrays.to_device((params, info))
    if not isinstance(model, Pipeline):
        return params[next(iter(params))], info
    return memory.remember(problem.chain.steps, problem.coded | params, problem.X.columns), info


def _counts(problem: Problem) -> Array:
    """The weights, unless they are trials: redrawing those without their successes would miss the variance."""
    if problem.n_classes is None or problem.y is None:
        return problem.weights
    y, weights = local(problem.y), local(problem.weights)
    are_trials = ((y % 1 > 0).reshape(len(y), -1).any(1) & (weights > 1)).any()
    if not arrays.is_traced(are_trials) and are_trials:
        raise InputError(
            "y holds shares and sample_weight their trials, so it is unclear what to resample. To resample trials, "
            "give each outcome a row with its label and its count. To resample rows, pass groups=np.arange(len(y))."
        )
    return status.poison(weights, ~are_trials)


def _fit(problem: Problem, weights: Array, reference: Mapping[str, PyTree] | None) -> tuple[dict[str, PyTree], list]:
    """Each step's params and info. Components are aligned before later steps learn from them."""
    X, params, infos = problem.X, {}, []
    for name, step in problem.steps.items():
        params[name], info = step.fit(X, problem.y, weights)
        if reference is not None and hasattr(step.model, "align"):
            params[name] = step.model.align(params[name], reference[name])
        infos.append(info)
        if len(infos) < len(problem.steps):
            X = step.after_fit().feed(params[name], X)
    return params, infos


def _of_groups(seed: Array, weights: Array, groups: np.ndarray | None) -> Callable[[Array], Array]:
    """A function from the numbers (B,) of resamples to their weights (B, n). Without groups, each row is one."""
    members, size = slice(None), len(weights)
    weights = local(weights)
    if groups is not None:
        # Groups without weight are deleted ones, so they are not drawn.
        is_present = np.bincount(groups, None if arrays.is_traced(weights) else weights) > 0
        members, size = np.maximum(is_present.cumsum() - 1, 0)[groups], int(is_present.sum())
        if size < 2:
            raise InputError("groups must hold at least two groups to draw from.")

    def draw(numbers: Array) -> Array:
        picks = (draws.bits(seed, numbers, size) % np.uint32(size)).astype(np.int32)
        if arrays.is_traced(picks):
            counts: Array = jax.vmap(lambda each: jnp.bincount(each, length=size))(picks)
        else:
            counts = np.stack([np.bincount(each, minlength=size) for each in picks])
        each = arrays.namespace(counts, weights).asarray(weights)[None]
        return counts[:, members].astype(each.dtype) * each

    return draw


def _of_counts(seed: Array, counts: Array) -> Callable[[Array], Array]:
    """The same for rows that each stand for several: multinomial draws."""
    if not arrays.is_traced(counts):
        counts = arrays.to_host(counts).astype(np.float64)
        if (counts % 1 != 0).any():
            raise InputError("sample_weight counts the rows to resample from, so it must hold whole numbers.")
    if not transforms.is_eager():
        key = arguments.key_of(seed)
        return jax.vmap(lambda number: _multinomial(jax.random.fold_in(key, number), jnp.asarray(counts)))
    words, total = np.asarray(seed).tolist(), int(counts.sum())

    def draw(numbers: np.ndarray) -> np.ndarray:
        generators = (np.random.default_rng([*words, number]) for number in numbers.tolist())
        return np.array([each.multinomial(total, counts / total) for each in generators], np.float64)

    return draw


def _multinomial(key: jax.Array, counts: jax.Array) -> jax.Array:
    """A multinomial draw (n,) with these expected counts, in a few passes rather than one step for each row.

    Given their total, independent Poisson counts are multinomial. So are sums of such draws, which are added up, each
    a little short of what remains, until the total is met.
    """
    share, _, valid = design.shares(counts)
    valid &= (counts == counts.round()).all()
    total = jnp.where(valid, counts.astype(jnp.int32).sum(dtype=jnp.int32), 0)

    def add(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        key, drawn = state
        key, own = jax.random.split(key)
        remaining = total - drawn.sum(dtype=jnp.int32)
        left = remaining.astype(share.dtype)
        more = jax.random.poisson(own, share * jnp.maximum(left - 2 * jnp.sqrt(left), 0.8 * left), dtype=jnp.int32)
        # With some of XLA's code generators, JAX's sampler now and then returns -1.
        fits = (more.sum(dtype=jnp.int32) <= remaining) & (more >= 0).all()
        return key, jnp.where(fits, drawn + more, drawn)

    start = key, jnp.zeros(len(counts), jnp.int32)
    drawn = loop.while_loop(lambda state: state[1].sum(dtype=jnp.int32) < total, add, start)[1]
    return status.poison(drawn.astype(counts.dtype), valid)
