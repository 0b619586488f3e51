"""Logistic regression: P(y = 1) = σ(z), for the logit z = x · w + b + offset.

`fit` minimises J = mean cross-entropy + l2/(2n) ‖w‖² + l1/n ‖w‖₁. The intercept is not penalised, and `l2`
is scikit-learn's 1/C. Params are ``{"w": (d,), "b": ()}``.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.arguments import Range
from jaxlin._core.call import program
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._solvers.glm import calls, problem
from jaxlin._solvers.glm.family import Family, Terms, log1p

AXES = {"w": "d", "b": ""}
TRAITS = Traits(
    target="labels",
    metric="log_loss",
    ranks_by="transform",
    logits=True,
    numbers=("l1", "l2", "tol", "threshold"),
    penalties=("l1", "l2"),
    per_row=("offset",),
)

_THRESHOLD = Range("from 0 to 1", lambda t: (t >= 0) & (t < 1 + 1e-6))  # Just above 1 is how to say: never.
_ROWS = {"X": "nd", "offset": "n", "w": "d", "value": "n"}


def _terms(z: jax.Array, y: jax.Array) -> Terms:
    """The cross-entropy -y log σ(z) - (1 - y) log σ(-z), with its derivatives σ(z) - y and σ(z) σ(-z).

    All three are written in the odds of the less likely class, so that nothing cancels far into the tails.
    """
    sign = jnp.where(z > 0, 1, -1).astype(z.dtype)
    odds, share = jnp.exp(-sign * z), jnp.where(z > 0, 1 - y[None], y[None])
    chance = odds / (1 + odds)
    return Terms(
        loss=(share * sign * z + log1p(odds))[0], residual=sign * (share - chance), curvature=chance / (1 + odds)
    )


def _is_proportion(y: Array, n_classes: int) -> Array:
    return (y >= 0) & (y <= 1)


def _membership(y: jax.Array, n_classes: int) -> jax.Array:
    return jnp.stack([1 - y, y])


#: The binomial likelihood.
FAMILY = Family("logistic", n_classes=2, n_logits=1, is_valid=_is_proportion, membership=_membership, terms=_terms)


def init(X: Data) -> Params:
    """Zeros for data X (n, d): ``{"w": (d,), "b": ()}``."""
    return calls.zeros(X, ())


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
    firth: bool = False,
) -> jax.Array:
    """The objective J, a scalar, for X (n, d) and y (n,). The options are those of `fit`."""
    found, table = arguments.fitted(params, X, "logistic", AXES, sparse=True)
    inputs, weights, form = problem.convert(
        FAMILY,
        *_data(table, y, sample_weight),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
        firth=firth,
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
    firth: bool = False,
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and y (n,), with the options of `loss`.

    Returns the new params, the new state, and the loss before the step.
    """
    found, table = arguments.fitted(params, X, "logistic", AXES, sparse=True)
    converted = problem.convert(
        FAMILY,
        *_data(table, y, sample_weight),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
        firth=firth,
    )
    return calls.grad_step(names.with_columns(found, names.columns_of(params)), opt_state, *converted, optimizer)


def fit(
    X: Data,
    y: Data,
    *,
    l2: Data = 0.0,
    l1: Data | None = None,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
    start: Params | None = None,
    optimizer: Optimizer | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
) -> tuple[Params, Info]:
    """Minimise J. The columns need no scaling, and may be constant or collinear.

    Parameters
    ----------
    X : shape (n, d)
        Dense or sparse. With d = 0, the fit has only an intercept.
    y : shape (n,)
        Labels 0 and 1, or proportions whose trials are the `sample_weight`. `jaxlin.labels.encode` converts other
        labels.
    l2, l1 : scalar, shape (d,), or a Series by column name
        The penalties. `l1` gives exact zeros; `l1_grid` suggests values for it.
    sample_weight : shape (n,), optional
        Frequencies: weight 2 equals a repeated row, weight 0 a deleted one, and n is their sum.
    class_weight : "balanced", shape (2,) or dict, optional
        Multiplies the sample weights. "balanced" gives each class half of the total weight.
    offset : shape (n,), optional
        A known part of each logit. Pass it to `predict` too.
    fit_intercept : bool
        If false, b is 0.
    firth : bool
        Add Firth's penalty, which reduces small-sample bias and keeps separated fits finite.
    start : params, optional
        A warm start.
    optimizer : optax optimizer, optional
        Run the textbook loop with it instead: from zero, compute dw and db, update, and stop once
        ‖dw‖ < tol and |db| < tol. It returns the last iterate if it runs out of iterations.
    tol : scalar, optional
        J ends within about tol² of its optimum, relatively. The default follows the precision.
        With an optimizer it is the bound on the gradient, 1e-4 by default.
    max_iter : int
        The most gradients for a stage of the solver to evaluate.
    allow_unconverged : bool
        Return the last iterate, with a warning, instead of failing after `max_iter`.

    Returns
    -------
    params : {"w": (d,), "b": ()}
    info : Info

    Examples
    --------
    >>> from jaxlin import logistic
    >>> params, info = logistic.fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[3, 1, 1, 3])
    >>> print(logistic.predict_proba(params, [[0], [1]]).round(2))
    [0.25 0.75]
    """
    table = arguments.matrix(X, least_columns=0, sparse=True)
    inputs, weights, form = problem.convert(
        FAMILY,
        *_data(table, y, sample_weight),
        l2=l2,
        l1=l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
        firth=firth,
    )
    start = calls.warm_start(start, table, FAMILY, AXES)
    return calls.fit(inputs, weights, form, start, optimizer, tol, max_iter, allow_unconverged)


def l1_grid(
    X: Data,
    y: Data,
    *,
    size: int = 50,
    ratio: float = 0.01,
    l1: Data = 1.0,
    l2: Data = 0.0,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
) -> jax.Array:
    """Values of `l1` for a path, shape (size,), for X (n, d) and y (n,).

    They fall geometrically from the least that makes every weight zero, to `ratio` times that. Here `l1` holds
    penalty factors (d,): the path is then ``fit(l1=value * factors)``, and a factor of 0 keeps its column in every
    fit. The other options are those of `fit`.
    """
    table = arguments.matrix(X, sparse=True)
    converted = problem.convert(
        FAMILY,
        *_data(table, y, sample_weight),
        l2=l2,
        l1=1.0 if l1 is None else l1,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
    )
    return calls.l1_grid(*converted, size, ratio)


def transform(params: Params, X: Data, *, offset: Data | None = None) -> jax.Array:
    """The logits, shape (n,), for X (n, d). Rank by these: probabilities round to 0 and 1."""
    return _logits(*_rows(params, X, offset))


def predict_proba(params: Params, X: Data, *, offset: Data | None = None) -> jax.Array:
    """P(y = 1), shape (n,), for X (n, d)."""
    return _probabilities(*_rows(params, X, offset))


def predict(params: Params, X: Data, *, threshold: Data = 0.5, offset: Data | None = None) -> jax.Array:
    """Labels, shape (n,), for X (n, d): 1 where P(y = 1) ≥ `threshold`.

    NaN in a row or in the params raises `InputError`. Under `jit` or `vmap` it gives the label -1, which
    `jaxlin.metrics` scores as NaN.
    """
    return _labels(*_rows(params, X, offset), arguments.number(threshold, "threshold", _THRESHOLD))


def _data(table: Table, y: Data, sample_weight: Data | None) -> tuple[Table, Table, Array]:
    return table, arguments.vector(y, "y", table), arguments.weights(sample_weight, table)


def _rows(params: Params, X: Data, offset: Data | None) -> tuple[Params, Table, Table | None]:
    found, table = arguments.fitted(params, X, "logistic", AXES, sparse=True)
    return found, table, problem.offsets(offset, table, FAMILY)


_logits = program(_ROWS, numpy=True)(calls.logits)


@program(_ROWS, numpy=True)
def _probabilities(params: Params, X: Array, offset: Array | None) -> Outcome[jax.Array]:
    z, code, _ = calls.logits(params, X, offset)
    p = 1 / (1 + np.exp(-z)) if isinstance(z, np.ndarray) else status.poison(jax.nn.sigmoid(z), jnp.isfinite(z))
    return Outcome(p, code)


@program(_ROWS, numpy=True)
def _labels(params: Params, X: Array, offset: Array | None, threshold: Array) -> Outcome[jax.Array]:
    p, code, _ = _probabilities.function(params, X, offset)
    xp, valid = arrays.namespace(p, threshold), _THRESHOLD.holds(threshold)
    dtype = p.dtype if jax.enable_x64.value else np.float32  # as `predict_proba` returns them
    labels = (p.astype(dtype) >= threshold.astype(dtype)).astype(np.int32)
    return Outcome(xp.where(valid & ~xp.isnan(p), labels, -1), status.first_failure((~valid, Status.BAD_OPTION), code))
