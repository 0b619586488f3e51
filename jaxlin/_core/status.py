"""How a call fails: a program computes a status, and the host turns it into an error with a remedy."""

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays
from jaxlin._core.errors import ConvergenceError, InputError
from jaxlin._core.types import Array, Params

T = TypeVar("T")

#: The largest `Outcome.rounding` at which an eager call still returns float32.
EAGER_ROUNDING = 1e-3
#: The largest at which a traced call, which cannot change precision, still succeeds.
TRACED_ROUNDING = 2e-2
#: The relative rounding error of float32.
FLOAT32_EPS = float(np.finfo(np.float32).eps)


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
    NEEDS_X64 = 14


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


class Outcome(NamedTuple, Generic[T]):
    """What every program returns."""

    value: T
    status: Array = np.int32(Status.OK)
    #: The error of holding and applying `value` in float32, relative to the variation that it describes.
    rounding: Array = np.float32(0)


_REMEDIES = {
    Status.BAD_VALUES: (
        "The data holds NaN or infinity. Drop those rows, give them weight 0, or fill the gaps with jaxlin.impute, "
        "which needs a value in each column of the rows that it learns from."
    ),
    Status.BAD_LABELS: (
        "y must hold the labels 0 to K-1 (0 and 1 for logistic), or where a model takes them the shares of each "
        "class, with none missing. Encode other labels with jaxlin.labels.encode."
    ),
    Status.MISSING_CLASS: (
        "A class has no row of positive weight in y. Number the classes that occur with jaxlin.labels.encode; "
        "in cross-validation, use stratified folds or merge rare classes."
    ),
    Status.BAD_WEIGHTS: "sample_weight and class_weight must be finite, not negative, and not all zero.",
    Status.BAD_OPTION: "A traced option is out of range. Make the same call outside jit and vmap to see which.",
    Status.NO_VARIANCE: "Every column of X is constant over the rows that have weight: there is nothing to fit.",
    Status.BAD_DISTRIBUTION: "Probabilities, counts and weights must be finite, not negative, and not all zero.",
    Status.BAD_PREDICTION: (
        "prediction is of the wrong kind for this metric: labels 0 to K-1 come from predict, and "
        "probabilities, which lie in [0, 1] and sum to 1, from predict_proba."
    ),
    Status.NO_SCORE: (
        "The metric is undefined on a held-out fold, as when it lacks a class or has a single row. Pass "
        "pooled=True to score the out-of-fold predictions together, or use stratified folds or fewer folds."
    ),
    Status.NOT_OPTIMUM: (
        "params are not the unpenalised optimum of this data, so the formulas for standard errors do not hold. "
        "Refit without l2, l1 or class_weight, and pass the same X, y, sample_weight, offset, fit_intercept and "
        "firth. For a penalised fit, use inference.bootstrap."
    ),
    Status.SEPARATION: (
        "The classes are separable, completely or in part, so the likelihood has no finite maximum. "
        "Add a penalty (l2=1.0), pass firth=True to logistic.fit, or drop the columns that separate them."
    ),
    Status.NO_CONVERGENCE: (
        "The fit did not converge. Raise max_iter or tol; outside cross-validation, allow_unconverged=True gives the "
        "last iterate. If a column's values span many orders of magnitude, use their logarithms."
    ),
    Status.DIVERGED: "The iterates became NaN or infinite. Lower the learning rate, or rescale the data.",
    Status.NEEDS_X64: (
        "The answer rests on differences that float32 rounds away, as between timestamps or the powers of a year, "
        "and a traced call cannot change precision. Call it outside jit and vmap, centre those columns, or turn on "
        'x64 and pass float64 data: jax.config.update("jax_enable_x64", True).'
    ),
}


def check(info: Info) -> None:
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
    require_ok(arrays.to_host(info.status))


def require_ok(status: np.ndarray) -> None:
    """Raise for a concrete status of any shape, unless all of it is OK."""
    if status.any():
        raise (InputError if status[status > 0].min() < Status.SEPARATION else ConvergenceError)(explain(status))


def explain(status: Array) -> str:
    """Each kind of failure in a concrete status, with its lanes and its remedy."""
    status = np.asarray(status)
    return "\n".join(_name_lanes(status == code) + _REMEDIES[code] for code in np.unique(status) if code)


def first_failure(*checks: tuple[Array, Status] | Array) -> Array:
    """The status of the first check that failed, or OK. A check is a (failed, status) pair, or a status."""
    status: Array = np.int32(Status.OK)
    for check in reversed(checks):
        fails, code = (check[0], np.int32(check[1])) if isinstance(check, tuple) else (check != 0, check)
        if isinstance(fails, jax.Array):
            status = jax.lax.select(fails, code, status)
        elif fails:
            status = code
    return status


def of_rounding(result: Array, rounding: Array) -> Array:
    """NEEDS_X64 if `result` is float32, and the relative `rounding` that it would then have is too large."""
    return first_failure((result.dtype == jnp.float32 and rounding > TRACED_ROUNDING, Status.NEEDS_X64))


def poison(tree: T, keep: Array) -> T:
    """Turn every float into NaN unless `keep`. It multiplies, so that gradients turn into NaN too."""
    xp = arrays.namespace(keep)
    if xp is np and np.all(keep):
        return tree
    return jax.tree.map(lambda x: x * xp.where(keep, xp.ones((), x.dtype), np.nan) if arrays.is_float(x) else x, tree)


def most_likely(scores: Array) -> Array:
    """The column (n,) of each row's highest score, or -1 if the row is not finite: argmax would pick NaN."""
    xp, best = arrays.namespace(scores), scores.argmax(1).astype(np.int32)
    if xp is np and np.isfinite(scores).all():
        return best
    return xp.where(xp.isfinite(scores).all(1), best, -1)


def conclude(
    params: Params,
    status: Array,
    n_iter: Array,
    loss: jax.Array,
    rounding: Array = 0.0,
    allow_unconverged: bool = False,
) -> Outcome[tuple[Params, Info]]:
    """The last line of a fit's program: the params and the loss are NaN unless it succeeded."""
    xp = arrays.namespace(loss)
    status = xp.asarray(first_failure(status, of_rounding(loss, rounding)))
    ok = status == Status.OK
    params, loss = poison((params, loss), ok | (status == Status.NO_CONVERGENCE) if allow_unconverged else ok)
    return Outcome((params, Info(ok, status, xp.asarray(n_iter, np.int32), loss)), status, rounding)


def finite(value: Array, status: Array | None = None, rounding: Array = 0.0) -> Outcome[Array]:
    """The last line of any other program: BAD_VALUES unless `value` is finite, and NaN if `status` is a failure.

    A row that is not finite leaves the others as they are.
    """
    unusable = ~arrays.namespace(value).isfinite(value).all(), Status.BAD_VALUES
    if status is None:
        return Outcome(value, first_failure(unusable), rounding)
    return Outcome(poison(value, status == Status.OK), first_failure(status, unusable), rounding)


def failed(outcome: Outcome, code: Status) -> Outcome:
    """A concrete outcome turned into a failure, on the host."""

    def spoil(part: Info | Array) -> Info | np.ndarray:
        if isinstance(part, Info):
            return Info(np.False_, np.int32(code), part.n_iter, spoil(part.loss))  # type: ignore[arg-type]
        return np.full(part.shape, np.nan if part.dtype.kind == "f" else -1, part.dtype)

    value = jax.tree.map(spoil, outcome.value, is_leaf=lambda part: isinstance(part, Info))
    return outcome._replace(value=value, status=np.int32(code))


def _name_lanes(failing: np.ndarray) -> str:
    if failing.ndim == 0:
        return ""
    lanes = [str(lane[0] if len(lane) == 1 else tuple(lane)) for lane in np.argwhere(failing).tolist()]
    listed = ", ".join(lanes[:10]) + (", ..." if len(lanes) > 10 else "")
    return f"{len(lanes)} of {failing.size} lanes failed ({listed}): "
