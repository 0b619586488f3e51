"""How rows were sampled, which sets the variance of an estimate: what the weights mean, and which rows go together."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, categories, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data


class Sampling(NamedTuple):
    """The arguments `sample_weight`, `weighting` and `groups`, converted."""

    weights: Array  #: (n,)
    weighting: str | None
    groups: Array | None  #: (n,) whole numbers, which on the host run from 0


def read(sample_weight: Data | None, weighting: str | None, groups: Data | None, beside: Table) -> Sampling:
    """The sampling of a table's rows. Weights that are not counts must be explained by `weighting`."""
    weights = arguments.weights(sample_weight, beside)
    arguments.choice(weighting, "weighting", (None, "frequency", "probability"))
    if sample_weight is not None and isinstance(weights, np.ndarray) and is_ambiguous(weights, weighting):
        raise InputError(
            "sample_weight is not whole, so it is unclear how many rows were observed. Pass "
            'weighting="probability" for survey or inverse-probability weights, or weighting="frequency" to count '
            "a weight as that many rows."
        )
    if groups is None:
        return Sampling(weights, weighting, None)
    tables.require_same_order(beside.index, frames.row_index(groups), f"{beside.name} and groups")
    numbers = groups if isinstance(groups, jax.core.Tracer) else categories.number(groups, "groups")[0]
    if numbers.shape != weights.shape:
        raise InputError(f"groups must have shape {weights.shape}, with an entry for each row, not {numbers.shape}.")
    if isinstance(numbers, np.ndarray) and isinstance(weights, np.ndarray) and not np.ptp(numbers[weights > 0]):
        raise InputError("groups has only one group with weight. Clustered errors need at least two, and better 30.")
    return Sampling(weights, weighting, numbers)


def is_ambiguous(weights: Array, weighting: str | None) -> Array:
    """Whether weights are fractional, and nothing says what they mean. It serves compiled code too."""
    xp = arrays.namespace(weights)
    return weighting is None and (abs(weights - xp.round(weights)) > 1e-6 * weights).any()
