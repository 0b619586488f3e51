"""How a fit fails: compiled code computes a status, and the host turns it into an error with a remedy."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._convert import describe_nonfinite, is_on_host, to_host
from jaxlin._core.status import Info, Status, check, explain
from jaxlin._errors import ConvergenceWarning, InputError
from jaxlin._types import Converted, Data, Params


def first_failure(*checks: Any) -> jax.Array:
    """The status of the first check that failed, or OK. A check is a (failed, status) pair, or a status."""
    status = jnp.int32(Status.OK)
    for each in reversed(checks):
        failed, code = each if isinstance(each, tuple) else (each != Status.OK, each)
        status = jax.lax.select(jnp.asarray(failed), jnp.int32(code), status)
    return status


def of_weights(valid: jax.Array) -> jax.Array:
    """The status for weights that `_rows.shares` has judged."""
    return first_failure((~valid, Status.BAD_WEIGHTS))


def poison(tree: Any, keep: jax.Array) -> Any:
    """Turn every leaf into NaN unless `keep`. A product, so that gradients turn into NaN too."""
    return jax.tree.map(lambda x: x * jnp.where(keep, 1, jnp.nan).astype(x.dtype), tree)


def most_likely(scores: jax.Array) -> jax.Array:
    """The column (n,) of each row's highest score, or -1 if the row is not finite: argmax would pick NaN."""
    return jnp.where(jnp.isfinite(scores).all(1), scores.argmax(1).astype(jnp.int32), -1)


def finish(
    params: Params, status: jax.Array, n_iter: Any, loss: jax.Array, allow_unconverged: bool = False
) -> tuple[Params, Info]:
    """The last line of a compiled fit: NaN params and loss unless it succeeded."""
    ok = status == Status.OK
    params, loss = poison((params, loss), ok | (allow_unconverged & (status == Status.NO_CONVERGENCE)))
    return params, Info(ok, status, jnp.asarray(n_iter, jnp.int32), loss)


def report(
    info: Info, data: Mapping[str, Data], weights: Converted | None = None, allow_unconverged: bool = False
) -> None:
    """The last step of a public fit: raise or warn if the status is concrete.

    `data` holds the arguments as the user passed them, by name, so that a message can name a column.
    """
    if isinstance(info.status, jax.core.Tracer):
        return
    status = to_host(info.status)
    if not status.any():
        return
    if allow_unconverged and (status == Status.NO_CONVERGENCE).all():
        message = f"The fit did not converge in {info.n_iter} iterations; these params are the last iterate."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return
    if np.isin(status, (Status.BAD_VALUES, Status.BAD_LABELS)).any():
        _raise_for_nonfinite(data, weights)
    check(info)


def judge(result: Any, status: Any = Status.OK) -> tuple[Any, jax.Array]:
    """The last line of any other compiled function: NaN for bad input, and BAD_VALUES unless it is finite."""
    if status is Status.OK:
        return result, first_failure((~jnp.isfinite(result).all(), Status.BAD_VALUES))
    status = first_failure(status, (~jnp.isfinite(result).all(), Status.BAD_VALUES))
    return poison(result, status == Status.OK), status


def checked(
    outcome: tuple[Any, jax.Array], params: Any, data: Mapping[str, Data], weights: Converted | None = None
) -> Any:
    """Unwrap the (result, status) of a compiled function, raising if the status is concretely a failure."""
    result, status = outcome
    if isinstance(status, jax.core.Tracer) or (code := Status(int(to_host(status)))) == Status.OK:
        return result
    if any(is_on_host(leaf) and np.isnan(leaf).any() for leaf in jax.tree.leaves(params)):
        raise InputError("params hold NaN: they come from a fit that failed. jaxlin.check(info) says why.")
    _raise_for_nonfinite(data, weights)
    raise InputError(explain(code))


def _raise_for_nonfinite(data: Mapping[str, Data], weights: Converted | None) -> None:
    for name, values in data.items():
        if where := describe_nonfinite(values, name, weights):
            raise InputError(f"{where} Drop that row or fill the value in.")
