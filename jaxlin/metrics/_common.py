"""What every metric does before and after its formula."""

from typing import TypeVar

import numpy as np

from jaxlin._core import arguments, arrays, status, transforms
from jaxlin._core.call import program
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import counting, design

T = TypeVar("T")

#: The decorator of a metric's program. The prediction comes first, since it sets the precision.
measure = program(dict.fromkeys(["prediction", "other", "y", "weights", "groups"], "n"), numpy=True, float64=True)


def predictions(prediction: Data, name: str = "prediction") -> Table:
    """Predictions (n,) or (n, K). A single column counts as a vector."""
    table = arguments.targets(prediction, name, None)
    if table.shape[1:] == (1,):
        table.values = table.values[:, 0]
    return table


def may_be_rounded(table: Table) -> bool:
    """Whether this is float64 on the host that is about to become a constant of the caller's trace."""
    return isinstance(table.values, np.ndarray) and table.values.dtype == np.float64 and not transforms.is_eager()


def mean(weights: Array, values: Array) -> Array:
    """The weighted mean of `values` (n, ...) over the rows."""
    if counting.is_unweighted(weights):
        return values.mean(0, dtype=None if values.ndim == 1 else np.float64)  # NumPy sums a vector pairwise.
    weights = weights.astype(np.float64, copy=False) if isinstance(weights, np.ndarray) else weights
    share = (weights / weights.sum()).reshape(-1, *[1] * (values.ndim - 1))
    return (share * design.usable(weights, values)).sum(0)


def usable(weights: Array, values: Array) -> Array:
    """`values` (n, ...) without the NaN and infinities of rows that have no weight."""
    return values if counting.is_unweighted(weights) else design.usable(weights, values)


def anywhere(weights: Array, flags: Array) -> Array:
    """Whether a flag (n, ...) is set in any row that has weight."""
    if isinstance(flags, np.ndarray) and not flags.any():
        return np.False_
    return ((flags if flags.ndim == 1 else flags.any(1)) & (weights != 0)).any()


def conclude(
    value: T, weights: Array, failed: Array, *checks: tuple[Array, Status], rounding: Array = 0.0
) -> Outcome[T]:
    """NaN for a `failed` prediction, which is no error, and NaN with a status for bad input."""
    checked = arrays.namespace(weights) is np  # Weights on the host were checked as arguments.
    code = status.first_failure((not checked and ~design.shares(weights)[2], Status.BAD_WEIGHTS), *checks)
    return Outcome(status.poison(value, ~failed & (code == np.int32(Status.OK))), code, rounding)
