"""The sampling error of an AUC, after DeLong, DeLong and Clarke-Pearson (1988).

An AUC is the mean placement of the positives among the negatives, and also that of the negatives among the positives.
So each row has an influence on it, and the variance is the sum of the squared influences.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, sampling
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import counting, normal
from jaxlin.metrics import _common, _ranking


class AucTest(NamedTuple):
    """The paired test of two AUCs. Every field is a scalar."""

    difference: jax.Array  #: the first AUC less the second
    standard_error: jax.Array
    z: jax.Array
    p_value: jax.Array  #: two-sided
    lower: jax.Array  #: of the difference's confidence interval
    upper: jax.Array


def roc_auc_interval(
    y: Data,
    scores: Data,
    *,
    level: Data = 0.95,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
) -> tuple[jax.Array, jax.Array]:
    """DeLong's confidence interval for `roc_auc`, as (lower, upper), cut to [0, 1].

    Parameters
    ----------
    y : shape (n,)
    scores : shape (n,) or (n, K)
        With K classes, the interval is that of the macro average.
    level : scalar
    sample_weight : shape (n,), optional
    weighting : "frequency" or "probability", optional
        What the weights are: numbers of rows, or inverse probabilities of sampling. Fractional weights need it.
    groups : shape (n,), optional
        Labels for rows that are not independent, such as one speaker's recordings.

    Examples
    --------
    >>> from jaxlin import metrics
    >>> lower, upper = metrics.roc_auc_interval([0, 0, 1, 0, 1, 1] * 5, [1, 2, 3, 4, 5, 6] * 5)
    >>> print(f"{lower:.2f} {upper:.2f}")
    0.77 1.00
    """
    found = _run(y, _common.predictions(scores, "scores"), None, level, sample_weight, weighting, groups)
    return found.lower, found.upper


def roc_auc_test(
    y: Data,
    scores: Data,
    other_scores: Data,
    *,
    level: Data = 0.95,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
) -> AucTest:
    """DeLong's test of whether two sets of scores for the same rows have the same AUC. See `roc_auc_interval`."""
    first = _common.predictions(scores, "scores")
    second = arguments.targets(other_scores, "other_scores", first, trailing=first.shape[1:])
    return _run(y, first, second, level, sample_weight, weighting, groups)


def _run(
    y: Data,
    scores: Table,
    other: Table | None,
    level: Data,
    sample_weight: Data | None,
    weighting: str | None,
    groups: Data | None,
) -> AucTest:
    truth, rows = arguments.vector(y, "y", scores), sampling.read(sample_weight, weighting, groups, scores)
    level = arguments.number(level, "level", arguments.FRACTION)
    if isinstance(truth.values, np.ndarray) and isinstance(rows.weights, np.ndarray):
        sizes, classes = _observations(rows.weights, weighting), range((*scores.shape, 2)[1])
        if alone := [k for k in classes if 0 < sizes[truth.values == k].sum() <= 1]:
            raise InputError(f"Class {alone[0]} has one row, and the variance of an AUC needs two of each class.")
        if isinstance(rows.groups, np.ndarray):
            spans = [len(np.unique(rows.groups[(truth.values == k) & (sizes > 0)])) for k in classes]
            if 1 in spans:
                raise InputError(f"Class {spans.index(1)} lies in one group, and the variance of an AUC needs two.")
    scores, other = _ranking.keeping_order(scores), other and _ranking.keeping_order(other)
    return _delong(scores, other, truth, rows.weights, rows.groups, level, weighting=weighting)


def _observations(weights: Array, weighting: str | None) -> Array:
    """How many observations each row is."""
    return (weights != 0).astype(weights.dtype) if weighting == "probability" else weights


@_common.measure
def _delong(
    prediction: Array,
    other: Array | None,
    y: Array,
    weights: Array,
    groups: Array | None,
    level: Array,
    *,
    weighting: str | None,
) -> Outcome[AucTest]:
    xp = arrays.namespace(prediction)
    mass = weights.astype(np.float64) if xp is np else weights
    sizes, numbers = _observations(mass, weighting), None if groups is None else counting.number_rows(groups)

    def placed(scores: Array, positive: Array) -> tuple[Array, Array, Array]:
        sides = xp.stack([positive, ~positive]).astype(mass.dtype)
        totals, counts = sides @ mass, sides @ sizes
        among_positives, among_negatives = counting.midranks(scores, sides * mass[None]) / totals[:, None]
        placement = xp.where(positive, among_negatives, 1 - among_positives)
        auc = (sides[0] * mass * placement).sum() / totals[0]
        if numbers is not None:  # A class needs two groups, as it otherwise needs two rows.
            present = (sides * mass[None]) > 0
            counts = 1 + xp.where(present, numbers[None], 0).max(1) - xp.where(present, numbers[None], 2**30).min(1)
        bessel = 1 if groups is not None else xp.sqrt(counts / (counts - 1))
        return auc, (placement - auc) * ((bessel / totals) @ sides), counts.min() <= 1

    estimate, influence, lacking = _ranking.against_the_rest(placed, prediction, y)
    if other is not None:
        found = _ranking.against_the_rest(placed, other, y)
        estimate, influence = estimate - found[0], influence - found[1]
        prediction = xp.where(xp.isnan(other), np.nan, prediction)
    estimate, influence = estimate.mean(), influence.mean(0)
    if numbers is None:
        variance = (mass * (mass if weighting == "probability" else 1) * influence**2).sum()
    else:
        count = (counting.tally(mass, numbers, y.shape[0]) != 0).sum().astype(mass.dtype)
        variance = (counting.tally(mass * influence, numbers, y.shape[0]) ** 2).sum() * count / (count - 1)
    error = xp.sqrt(variance)
    z, reach = estimate / xp.where(estimate == 0, 1, error), normal.reach(level) * error
    lower, upper = xp.maximum(estimate - reach, 0 if other is None else -1), xp.minimum(estimate + reach, 1)
    return _ranking.conclude(
        AucTest(estimate, error, z, normal.p_value(z), lower, upper),
        prediction,
        y,
        weights,
        lacking,
        (sampling.is_ambiguous(weights, weighting), Status.BAD_WEIGHTS),
        (~arguments.FRACTION.holds(level), Status.BAD_OPTION),
    )
