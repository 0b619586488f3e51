"""Rows of zero weight, which change a shape and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs
from jaxlin._convert import to_numeric
from jaxlin._errors import InputError
from jaxlin._types import Converted, Data


def pad_rows(*arrays: Data, multiple: int, sample_weight: Data | None = None) -> tuple[Converted, ...]:
    """Pad arrays (n, ...) until their rows number a `multiple`, and return them followed by their weights.

    The new rows repeat the last one with weight 0, so a fit that is given the weights is unchanged. Use it to
    shard rows evenly, or to let data sets of different sizes share one compilation.

    Examples
    --------
    >>> import jaxlin
    >>> X, y, weights = jaxlin.pad_rows([[1.0], [2.0], [3.0]], [0, 1, 1], multiple=4)
    >>> print(X.shape, y, weights)
    (4, 1) [0 1 1 1] [1. 1. 1. 0.]
    """
    tables = [to_numeric(array, f"Array {i}") for i, array in enumerate(arrays)]
    lengths = {table.shape[:1] for table in tables}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError(f"The arrays must have the same rows, but have shapes {[t.shape for t in tables]}.")
    n = len(tables[0])
    extra = -n % _inputs.count(multiple, "multiple")
    weights = _inputs.vector(np.ones(n, np.float32) if sample_weight is None else sample_weight, "sample_weight", n)

    def extend(array: Converted, rows: Converted) -> Converted:
        return (jnp if isinstance(array, jax.Array) else np).concatenate([array, rows.repeat(extra, axis=0)])

    return *(extend(table, table[-1:]) for table in tables), extend(weights, np.zeros(1, weights.dtype))
