"""What every metric does before and after its formula."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _rows, _status
from jaxlin._status import Status
from jaxlin._types import Converted, Data


def convert(y: Data, prediction: Data, sample_weight: Data | None, trailing: Any = ()) -> tuple[Converted, ...]:
    """Labels (n,), predictions and weights, in the predictions' precision."""
    found = _inputs.targets(prediction, "prediction", None, None, trailing=trailing)
    return _inputs.vector(y, "y", len(found), found.dtype), found, _inputs.weights(sample_weight, found)


def run(program: Any, y: Data, arrays: tuple[Converted, ...], **static: Any) -> Any:
    """Call a compiled metric and raise for a concrete failure."""
    return _status.checked(program(*arrays, **static), None, {"y": y}, arrays[2])


def frequencies(weights: jax.Array | None, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights (n,), and whether they are valid."""
    return jnp.ones_like(y) if weights is None else weights, _rows.shares(weights, y)[2]


def anywhere(weights: jax.Array, flags: jax.Array) -> jax.Array:
    """Whether a flag (n, ...) is set in any row that has weight."""
    return (flags.reshape(len(flags), -1).any(1) & (weights != 0)).any()


def conclude(value: Any, failed: jax.Array, valid_weights: jax.Array, *checks: tuple[Any, Status]) -> Any:
    """NaN for a failed prediction, which is no error, and NaN with a status for bad input."""
    status = _status.first_failure((~valid_weights, Status.BAD_WEIGHTS), *checks)
    return _status.poison(value, ~failed & (status == Status.OK)), status
