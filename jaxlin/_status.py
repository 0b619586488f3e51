"""How a fit fails: compiled code computes a status, and the host turns it into an error with a remedy."""

import warnings
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._convert import describe_nonfinite, is_on_host, to_host
from jaxlin._errors import ConvergenceError, ConvergenceWarning, InputError
from jaxlin._types import Converted, Data, Params


class Status(IntEnum):
    """Why a fit ended. `Status(int(info.status)).name` spells it out."""

    OK = 0
    BAD_VALUES = 1
    BAD_LABELS = 2
    MISSING_CLASS = 3
    BAD_WEIGHTS = 4
    BAD_OPTION = 5
    NO_VARIANCE = 6
    BAD_DISTRIBUTION = 7
    BAD_PREDICTION = 8
    NO_SCORE = 9
    NOT_OPTIMUM = 10
    SEPARATION = 11
    NO_CONVERGENCE = 12
    DIVERGED = 13


class Info(NamedTuple):
    """What `fit` returns beside the params. Under `vmap`, each field has one entry for each lane.

    Attributes
    ----------
    ok : bool array, shape ()
        Whether the params are the answer.
    status : int array, shape ()
        A `Status`.
    n_iter : int array, shape ()
        Iterations taken.
    loss : float array, shape ()
        The model's `loss` at the params.
    """

    ok: jax.Array
    status: jax.Array
    n_iter: jax.Array
    loss: jax.Array


_REMEDIES = {
    Status.BAD_VALUES: "The data holds NaN or infinity. Drop or fill those values, or give their rows weight 0.",
    Status.BAD_LABELS: (
        "y must hold the labels 0 to K-1 (0 and 1 for logistic), with none missing. "
        "Encode other labels with jaxlin.labels.encode."
    ),
    Status.MISSING_CLASS: (
        "A class has no row of positive weight in y. Number the classes that occur with jaxlin.labels.encode; "
        "in cross-validation, use stratified folds or merge rare classes."
    ),
    Status.BAD_WEIGHTS: "sample_weight and class_weight must be finite, not negative, and not all zero.",
    Status.BAD_OPTION: (
        "An option is out of range: l2, l1 and tol must be finite and not negative, start finite, "
        "costs not negative, level in (0, 1), base positive and not 1, "
        "threshold in [0, 1], variance in (0, 1], and ddof below the total weight."
    ),
    Status.NO_VARIANCE: "Every column of X is constant over the rows that have weight: there is nothing to fit.",
    Status.BAD_DISTRIBUTION: "Probabilities, counts and weights must be finite, not negative, and not all zero.",
    Status.BAD_PREDICTION: (
        "prediction is of the wrong kind for this metric: labels 0 to K-1 come from predict, and "
        "probabilities, which lie in [0, 1] and sum to 1, from predict_proba."
    ),
    Status.NO_SCORE: (
        "The metric is undefined on a held-out fold, as when it lacks a class or holds a bad value. "
        "Use stratified folds, fewer folds, or another metric."
    ),
    Status.NOT_OPTIMUM: (
        "params are not the unpenalised optimum of this data, so the formulas for standard errors do not hold. "
        "Refit without l2, l1 or class_weight, and pass the same X, y, sample_weight, fit_intercept and firth. "
        "For a penalised fit, use inference.bootstrap."
    ),
    Status.SEPARATION: (
        "The classes are separable, completely or in part, so the likelihood has no finite maximum. "
        "Add a penalty (l2=1.0), pass firth=True to logistic.fit, or drop the columns that separate them."
    ),
    Status.NO_CONVERGENCE: (
        "The fit did not converge. Raise max_iter or tol; outside cross-validation, allow_unconverged=True gives the "
        "last iterate. "
        "If columns are nearly collinear, float32 may be too coarse: standardize and penalise them, or turn on x64."
    ),
    Status.DIVERGED: "The iterates became NaN or infinite. Lower the learning rate, or rescale the data.",
}


def check(info: Any) -> None:
    """Raise the error that an eager `fit` would have, for a fit that ran under `jit` or `vmap`.

    Parameters
    ----------
    info : Info
        From any `fit`, with fields of any shape. The message names the lanes that failed.

    Raises
    ------
    InputError, ConvergenceError

    Examples
    --------
    >>> import jax, jaxlin
    >>> _, info = jax.jit(jaxlin.standardize.fit)(jax.numpy.eye(3))
    >>> jaxlin.check(info)
    """
    if not hasattr(info, "status"):
        raise InputError("check takes the info that fit returns, the second of (params, info).")
    if isinstance(info.status, jax.core.Tracer):
        raise InputError("check needs concrete values: return info from jit or vmap, and check it outside.")
    status = to_host(info.status)
    if status.any():
        raise (InputError if status[status > 0].min() < Status.SEPARATION else ConvergenceError)(explain(status))


def explain(status: Any) -> str:
    """Each kind of failure in a concrete status, with its lanes and its remedy."""
    status = np.asarray(status)
    return "\n".join(_name_lanes(status == code) + _REMEDIES[code] for code in np.unique(status) if code)


def first_failure(*checks: Any) -> jax.Array:
    """The status of the first check that failed, or OK. A check is a (failed, status) pair, or a status."""
    status = jnp.int32(Status.OK)
    for check in reversed(checks):
        failed, code = check if isinstance(check, tuple) else (check != Status.OK, check)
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
    raise InputError(_REMEDIES[code])


def _raise_for_nonfinite(data: Mapping[str, Data], weights: Converted | None) -> None:
    for name, values in data.items():
        if where := describe_nonfinite(values, name, weights):
            raise InputError(f"{where} Drop that row or fill the value in.")


def _name_lanes(failed: np.ndarray) -> str:
    if failed.ndim == 0:
        return ""
    lanes = [str(lane[0] if len(lane) == 1 else tuple(lane)) for lane in np.argwhere(failed).tolist()]
    listed = ", ".join(lanes[:10]) + (", ..." if len(lanes) > 10 else "")
    return f"{len(lanes)} of {failed.size} lanes failed ({listed}): "
