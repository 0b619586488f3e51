"""Softmax (multinomial logistic) regression: P(y = k) ∝ exp(zₖ), for the logits zₖ = x · wₖ + bₖ + offsetₖ.

`fit` minimises J = mean cross-entropy + l2/(2n) ‖w‖² + l1/n ‖w‖₁, as `jaxlin.logistic` does. Params are
``{"w": (d, K), "b": (K,)}``. Adding a number to every class changes nothing, so b sums to zero over the
classes, and without `l1` so does each row of w.
"""

from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info, Outcome
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._solvers.glm import calls, problem
from jaxlin._solvers.glm.family import Family, Terms, log1p

AXES = {"w": "dK", "b": "K"}
TRAITS = Traits(
    target="labels",
    metric="log_loss",
    ranks_by="transform",
    logits=True,
    numbers=("l1", "l2", "tol"),
    penalties=("l1", "l2"),
    per_row=("offset",),
)

_ROWS = {"X": "nd", "offset": "n", "w": "d", "value": "n"}


def _terms(z: jax.Array, y: jax.Array) -> Terms:
    """The cross-entropy log Σ exp(zₖ) - z_y, with its derivatives p - y and p(1 - p).

    For labels, 1 - p of a row's own class is the sum of the others, so that nothing cancels far into the tails.
    """
    own = _membership(y, len(z))
    gaps = z - _over_classes(own * z)
    top = jax.lax.stop_gradient(gaps.max(0, keepdims=True))
    if y.ndim == 2:
        odds = jnp.exp(gaps - top)
        p = odds / _over_classes(odds)
        return Terms((top + jnp.log(_over_classes(odds)))[0], p - own, p * (1 - p))
    rivals = jnp.where(own == 1, 0, jnp.exp(gaps - top))
    rest, mine = _over_classes(rivals), jnp.exp(-top)
    residual = jnp.where(own == 1, -rest, rivals) / (rest + mine)
    return Terms((top + log1p(rest + (mine - 1)))[0], residual, jnp.abs(residual) * (1 - jnp.abs(residual)))


def _over_classes(values: jax.Array) -> jax.Array:
    # A product, because XLA's CPU sums along a leading axis are several times slower.
    return jnp.ones((1, len(values)), values.dtype) @ values


def _is_valid(y: Array, n_classes: int) -> Array:
    if y.ndim == 2:
        return (y.min(1) >= 0) & (abs(y.sum(1) - 1) < 1e-2)
    return arguments.is_label(_discrete(y) if isinstance(y, jax.Array) else y, n_classes)


def _membership(y: jax.Array, n_classes: int) -> jax.Array:
    if y.ndim == 1:
        return (y[None] == jnp.arange(n_classes, dtype=y.dtype)[:, None]).astype(y.dtype)
    total = y.sum(1, keepdims=True)
    return (y / jnp.where(total > 0, total, 1)).T


@jax.custom_jvp
def _discrete(y: jax.Array) -> jax.Array:
    return y


@_discrete.defjvp
def _discrete_jvp(primals: object, tangents: object) -> NoReturn:
    raise InputError("softmax has no derivative with respect to class labels. Pass soft labels of shape (n, K).")


def family(n_classes: int) -> Family:
    """The multinomial likelihood."""
    return Family("softmax", n_classes, n_classes, is_valid=_is_valid, membership=_membership, terms=_terms)


def init(X: Data, *, n_classes: int) -> Params:
    """Zeros for data X (n, d): ``{"w": (d, K), "b": (K,)}``."""
    return calls.zeros(X, (arguments.count(n_classes, "n_classes", low=2),))


def loss(
    params: Params,
    X: Data,
    y: Data,
    *,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
) -> jax.Array:
    """The objective J, a scalar, for X (n, d) and y (n,) or (n, K). The options are those of `fit`."""
    found, table = arguments.fitted(params, X, "softmax", AXES, sparse=True)
    inputs, weights, form = problem.convert(
        *_data(table, y, sample_weight, len(found["b"])),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
    )
    return calls.loss(found, inputs, weights, form=form)


def grad_step(
    params: Params,
    opt_state: OptState,
    X: Data,
    y: Data,
    *,
    optimizer: Optimizer,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and y (n,) or (n, K), with the options of `loss`.

    Returns the new params, the new state, and the loss before the step.
    """
    found, table = arguments.fitted(params, X, "softmax", AXES, sparse=True)
    converted = problem.convert(
        *_data(table, y, sample_weight, len(found["b"])),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
    )
    return calls.grad_step(names.with_columns(found, names.columns_of(params)), opt_state, *converted, optimizer)


def fit(
    X: Data,
    y: Data,
    *,
    n_classes: int | None = None,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    start: Params | None = None,
    optimizer: Optimizer | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
) -> tuple[Params, Info]:
    """Minimise J. The options not listed here are those of `jaxlin.logistic.fit`.

    Parameters
    ----------
    X : shape (n, d)
    y : shape (n,) or (n, K)
        Labels 0 to K-1, each of which must occur, or soft labels: rows that sum to 1. `jaxlin.labels.encode`
        converts other labels.
    n_classes : int, optional
        K. It is read from y unless y holds labels that are traced.
    class_weight : "balanced", shape (K,) or dict, optional
    offset : shape (n, K), optional

    Returns
    -------
    params : {"w": (d, K), "b": (K,)}
    info : Info

    Examples
    --------
    >>> from jaxlin import softmax
    >>> params, info = softmax.fit([[-3], [-2], [0], [0], [2], [3]], [0, 0, 1, 1, 2, 2], l2=0.1)
    >>> print(softmax.predict(params, [[-4], [0], [4]]))
    [0 1 2]
    """
    table = arguments.matrix(X, least_columns=0, sparse=True)
    if start is not None and n_classes is None:
        n_classes = len(arguments.params(start, "softmax", AXES, "start")["b"])
    inputs, weights, form = problem.convert(
        *_data(table, y, sample_weight, n_classes),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
    )
    start = calls.warm_start(start, table, form.family, AXES)
    return calls.fit(inputs, weights, form, start, optimizer, tol, max_iter, allow_unconverged)


def l1_grid(
    X: Data,
    y: Data,
    *,
    size: int = 50,
    ratio: float = 0.01,
    n_classes: int | None = None,
    l1: Data = 1.0,
    l2: Data = 0.0,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
) -> jax.Array:
    """Values of `l1` for a path, shape (size,), for X (n, d) and y. See `jaxlin.logistic.l1_grid`."""
    table = arguments.matrix(X, sparse=True)
    converted = problem.convert(
        *_data(table, y, sample_weight, n_classes),
        l2=l2,
        l1=1.0 if l1 is None else l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
    )
    return calls.l1_grid(*converted, size, ratio)


def transform(params: Params, X: Data, *, offset: Data | None = None) -> jax.Array:
    """The logits, shape (n, K), for X (n, d)."""
    return _logits(*_rows(params, X, offset))


def predict_proba(params: Params, X: Data, *, offset: Data | None = None) -> jax.Array:
    """Each class's probability, shape (n, K), for X (n, d)."""
    return _probabilities(*_rows(params, X, offset))


def predict(params: Params, X: Data, *, offset: Data | None = None) -> jax.Array:
    """The most probable label, shape (n,), for X (n, d). NaN is treated as in `jaxlin.logistic.predict`."""
    return _labels(*_rows(params, X, offset))


def _data(
    table: Table, y: Data, sample_weight: Data | None, n_classes: int | None
) -> tuple[Family, Table, Table, Array]:
    targets, weights = arguments.targets(y, "y", table), arguments.weights(sample_weight, table)
    if targets.shape[1:] == (1,):
        targets.values = targets.values[:, 0]
    if len(targets.shape) == 1:
        return family(arguments.class_count(n_classes, targets.values, weights)), table, targets, weights
    if n_classes not in (None, targets.shape[1]):
        raise InputError(f"y holds soft labels for {targets.shape[1]} classes, but there are {n_classes}.")
    return family(targets.shape[1]), table, targets, weights


def _rows(params: Params, X: Data, offset: Data | None) -> tuple[Params, Table, Table | None]:
    found, table = arguments.fitted(params, X, "softmax", AXES, sparse=True)
    return found, table, problem.offsets(offset, table, family(len(found["b"])))


_logits = program(_ROWS, numpy=True)(calls.logits)


@program(_ROWS, numpy=True)
def _probabilities(params: Params, X: Array, offset: Array | None) -> Outcome[jax.Array]:
    z, code, _ = calls.logits(params, X, offset)
    z = np.ascontiguousarray(z.T) if isinstance(z, np.ndarray) else z.T  # NumPy is slow along short rows.
    odds = arrays.namespace(z).exp(z - arrays.constant(z.max(0, keepdims=True)))
    return Outcome((odds / odds.sum(0, keepdims=True)).T, code)


@program(_ROWS, numpy=True)
def _labels(params: Params, X: Array, offset: Array | None) -> Outcome[jax.Array]:
    z, code, _ = calls.logits(params, X, offset)
    return Outcome(status.most_likely(z), code)
