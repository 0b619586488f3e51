"""A permutation test of a cross-validated score, with permutations as lanes."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, errors, sparse, status, transforms
from jaxlin._core.errors import ConvergenceWarning, InputError
from jaxlin._core.folds import Split
from jaxlin._core.progress import track
from jaxlin._core.types import Array, Data
from jaxlin._workflow import draws
from jaxlin._workflow.lanes import local
from jaxlin._workflow.problem import Problem, as_problem
from jaxlin._workflow.steps import Model
from jaxlin.model_selection import _folds, _grid, _scoring
from jaxlin.model_selection._fitting import hold_out
from jaxlin.model_selection._scoring import Metric
from jaxlin.model_selection._study import Study, numbered

_MOST_TARGETS = 1 << 22  # The elements of the permuted targets that an eager call holds at once.
_MOST_REPEATED = 1 << 28  # The elements of X, once its rows are repeated by their weights.
_TIE = 1e-6  # Scores closer than this, relatively, differ only by rounding.


class Permutations(NamedTuple):
    """What `permutation_test` returns."""

    score: jax.Array  #: () the cross-validated `mean` with the true targets
    permuted_scores: jax.Array  #: (n_permutations,) NaN where a fit failed
    p_value: jax.Array  #: () the share of all the scores, the true one included, that are at least as good as it


def permutation_test(
    model: Model,
    X: Data,
    y: Data,
    *,
    folds: Data,
    key: jax.Array,
    n_permutations: int = 999,
    metric: Metric | None = None,
    pooled: bool = False,
    groups: Data | None = None,
    sample_weight: Data | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Permutations:
    """How often chance scores as well: cross-validate again with the targets y (n, ...) shuffled against X (n, d).

    If y varies within every fold, it is shuffled within the folds, so that stratified folds stay stratified. Whole
    weights count as that many rows, and other or traced weights stay with the rows of X. A permutation whose fit fails
    counts against the model, with a warning. The options must be fixed beforehand, and not tuned on these targets.

    Parameters
    ----------
    key : random key
    n_permutations : int
        The least p-value is 1 / (n_permutations + 1).
    groups : shape (n,), optional
        Any labels, such as speakers. If each group has one target, whole groups exchange theirs. Otherwise targets are
        shuffled within each group. A number of `folds` keeps each group's rows together.
    model, X, y, folds, metric, pooled, sample_weight, batch_size, progress, **options
        As in `cross_validate`, with one metric.

    Examples
    --------
    >>> import jax, numpy as np
    >>> from jaxlin import logistic, model_selection
    >>> X, y = np.arange(40.0)[:, None], np.arange(40) > 19
    >>> key = jax.random.key(0)
    >>> found = model_selection.permutation_test(logistic, X, y, folds=4, key=key, n_permutations=19, l2=1.0)
    >>> print(found.p_value)
    0.05
    """
    problem = as_problem(model, X, y, sample_weight, options)
    supervised = next((name for name, step in problem.steps.items() if step.traits.target), None)
    if supervised is None or problem.y is None:
        raise InputError("A permutation test needs y, and a model that learns from it.")
    if any(step.options.get(name) is not None for step in problem.steps.values() for name in step.traits.per_row):
        raise InputError(
            "Shuffling y would part it from the offset too, so even an X of noise would seem to matter. "
            "Use inference.likelihood_ratio_test, or pass the offset as a column to test it together with X."
        )
    measure, *others = _scoring.measures(problem, metric).values()
    if others:
        raise InputError("A permutation test takes one metric.")
    seed, count = arguments.seed(key), arguments.count(n_permutations, "n_permutations") + 1
    repeats, pooled = _folds.splits_for(problem, folds, groups), arguments.flag(pooled, "pooled")
    members = None if groups is None else problem.members(groups)[0]
    problem, repeats, members = _one_row_for_each_count(problem, repeats, members)
    shuffled, splits = _shuffler(problem, repeats, members, seed), [split for repeat in repeats for split in repeat]

    # Number 0 is the true targets, so they go through the same arithmetic as the others.
    chunks = -(-count * local(problem.y).size // _MOST_TARGETS) if transforms.is_eager() else 1
    size, means, codes = -(-count // chunks), [], []
    for start in track(range(0, count, size), progress, unit="batch"):
        axes = [_grid.Axis("y", supervised, _grid.TARGETS, shuffled(np.arange(start, start + size, dtype=np.int32)))]
        held = hold_out(problem, axes, splits, [measure.method], batch_size, progress if chunks == 1 else False)
        study = Study(problem, axes, held)
        (found,) = study.assess(measure, [numbered(repeats)], pooled)
        if start == 0 and not arrays.is_traced(found.mean) and np.isnan(found.mean[0]):
            study.report(measure, jax.tree.map(lambda array: array[0], found), "", fatal=True)
        means.append(found.mean)
        codes.append(found.info.status.max(1))
    xp = arrays.namespace(*means)
    scores = xp.concatenate(means)[:count]
    if xp is np and (code := np.concatenate(codes)[1:count]).any():
        errors.warn(f"Permutations that failed count against the model. {status.explain(code)}", ConvergenceWarning)
    gain = scores - scores[0] if measure.higher_is_better else scores[0] - scores
    p_value = (~(gain < -_TIE * abs(scores[0]))).astype(scores.dtype).mean()
    return arrays.to_device(Permutations(scores[0], scores[1:], status.poison(p_value, ~xp.isnan(scores[0]))))


def _one_row_for_each_count(
    problem: Problem, repeats: list[list[Split]], members: np.ndarray | None
) -> tuple[Problem, list[list[Split]], np.ndarray | None]:
    """Repeat the rows whose whole weights are above 1, since each copy gets a shuffled target of its own."""
    counts, y, X = local(problem.weights), local(problem.y), problem.X.values
    if arrays.is_traced((counts, y)) or counts.max() <= 1 or (counts % 1).any():
        return problem, repeats, members
    if problem.n_classes and (y % 1 > 0).any():  # The weights are then trials, and each row is one observation.
        return problem, repeats, members
    if counts.sum(dtype=float) * problem.table_size > _MOST_REPEATED * len(counts):
        raise InputError(f"sample_weight counts {counts.sum():.0f} rows, which are too many to shuffle one by one.")
    rows = np.repeat(np.arange(len(counts)), np.maximum(counts, 1).astype(int))
    table = dataclasses.replace(problem.X, values=sparse.sparse(X.to_scipy()[rows]) if problem.X.is_sparse else X[rows])
    weights, blanked = np.minimum(counts, 1)[rows], None if problem.blanked is None else problem.blanked[rows]
    repeats = [[Split(*(np.flatnonzero(np.isin(rows, part)) for part in split)) for split in each] for each in repeats]
    problem = dataclasses.replace(problem, X=table, y=y[rows], weights=weights, blanked=blanked)
    return problem, repeats, None if members is None else members[rows]


def _shuffler(
    problem: Problem, repeats: list[list[Split]], members: np.ndarray | None, seed: Array
) -> Callable[[np.ndarray], Array]:
    """A function from the numbers (P,) of permutations to their targets (P, n, ...)."""
    y, weights = local(problem.y), local(problem.weights)
    n, counted = len(y), weights != 0
    fold = np.full(n, -1, np.int32)
    for number, split in enumerate(repeats[0]):
        fold[split.test] = number
    strata = fold + 1
    if len(repeats) > 1 or min(len(split.test) for split in repeats[0]) < 2:
        strata = np.zeros_like(strata)
    else:
        varies = [(y[split.test] != y[split.test[:1]]).any() for split in repeats[0]]
        strata = arrays.namespace(y).where(arrays.namespace(y).stack(varies).all(), strata, 0)
    # Targets move between units, which are rows or whole groups. `source` is a row of each; `unit` is each row's.
    source = unit = np.arange(n)
    if members is not None:
        if arrays.is_traced((y, weights)):
            raise InputError("With groups, y and sample_weight decide what is exchanged, so they cannot be traced.")
        order = np.lexsort((~counted, members))
        first = order[np.searchsorted(members[order], np.arange(members.max() + 1))]
        if (y == y[first][members])[counted].all():
            is_nested = (fold == fold[first][members])[counted].all()
            source, unit, strata = first, members, strata * is_nested
        else:
            strata = members
    strata = arrays.namespace(strata, counted).where(counted, strata, -1)[source]

    def shuffled(numbers: np.ndarray) -> Array:
        noise = draws.bits(seed, numbers, len(source))
        xp = arrays.namespace(noise, strata, y)
        noise = xp.where(numbers[:, None] == 0, np.arange(len(source), dtype=np.uint32)[None], noise)
        drawn = xp.lexsort((noise, xp.broadcast_to(strata, noise.shape)), axis=-1)
        return xp.asarray(y)[source][drawn[:, xp.argsort(xp.argsort(strata, stable=True))][:, unit]]

    return shuffled
