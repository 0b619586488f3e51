"""Partial least squares: orthogonal scores of X, each of maximal covariance with Y, and regression on them.

For centred X and Y, with Cₐ = cov(Yₐ, X) for what the earlier components leave of Y, component a has

    weights     wₐ = the top right singular vector of Cₐ
    rotations   rₐ = wₐ - Σᵢ (pᵢ·wₐ) rᵢ, over the earlier components, and scores tₐ = X rₐ
    loadings    pₐ = cov(tₐ, X) / var(tₐ)
    y_loadings  qₐ = cov(tₐ, Y) / var(tₐ), which leave Cₐ₊₁ = Cₐ - qₐ cov(tₐ, X)

This is Dayal and MacGregor's kernel algorithm, which has the answers of NIPALS.
A target of shape (n,) is PLS1, and drops the axis m below. For class labels, see `jaxlin.plsda`.

Params
------
w : (d, m), b : (m,)
    The regression in the data's own units: the prediction is X @ w + b.
mean, scale : (d,), y_mean, y_scale : (m,)
    The standardisation in which the next four are stated. Without `scale`, the scales are 1.
weights : (k, d)
    Unit vectors that give the scores from the deflated X. Each one's largest entry is positive.
rotations : (k, d)
    Vectors that give the same scores from X itself.
loadings : (k, d), y_loadings : (k, m)
    The regressions of X and of Y on the scores.
explained_variance_ratio, y_explained_variance_ratio : (k,)
    The share of the variance of X and of Y that each component explains.

Components past the numerical rank are zero, and add nothing.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, sparse, status
from jaxlin._core import folds as fold_forms
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._numerics import design, linalg, loop, optimizers
from jaxlin._numerics.moments import Moments
from jaxlin._solvers import outliers as limits
from jaxlin._solvers import reduction
from jaxlin._solvers.outliers import Outliers
from jaxlin._solvers.pls import directions, precision, products
from jaxlin._solvers.pls import folds as fold_solver
from jaxlin._solvers.pls.products import Components, Covariances, Problem, Scaling

TRAITS = Traits(target="values", metric="rmse", sizes=("n_components",), nested="n_components")
AXES = {
    "w": "dm",
    "b": "m",
    "mean": "d",
    "scale": "d",
    "y_mean": "m",
    "y_scale": "m",
    "weights": "kd",
    "rotations": "kd",
    "loadings": "kd",
    "y_loadings": "km",
    "explained_variance_ratio": "k",
    "y_explained_variance_ratio": "k",
}
_PLS1_AXES = {entry: letters.replace("m", "") for entry, letters in AXES.items()}
_ROWS = {"X": "n", "Y": "n", "weights": "n", "params.weights": "", "value.weights": ""}


def init(
    X: Data,
    Y: Data,
    *,
    n_components: int,
    key: jax.Array | None = None,
    scale: bool = True,
    sample_weight: Data | None = None,
) -> Params:
    """Random weights (k, d) for X (n, d) and Y (n,) or (n, m), with the entries that follow from them."""
    data, k, scale = _read(X, Y, sample_weight, n_components, scale)
    params = _init(*data, reduction.seed_or_none(key), k=k, scale=scale)
    return names.with_columns(params, data[0].columns)


def loss(params: Params, X: Data, Y: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """-Σ ‖cov(tₐ, Y)‖² over the scores tₐ, a scalar, for X (n, d) and Y (n,) or (n, m).

    Each term holds the earlier components fixed under differentiation, as the fit does.
    """
    return _loss(*_read_with(params, X, Y, sample_weight))


def grad_step(
    params: Params, opt_state: OptState, X: Data, Y: Data, *, optimizer: Optimizer, sample_weight: Data | None = None
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d) and Y (n,) or (n, m).

    Returns the new params, the new state, and the loss before the step. The weights are orthonormal again,
    the scales stay, and every other entry is recomputed from this data.
    """
    found, *data = _read_with(params, X, Y, sample_weight)
    found = names.with_columns(found, names.columns_of(params))
    return optimizers.keeping_names(_grad_step, found, opt_state, *data, optimizer=arguments.optimizer(optimizer))


def fit(
    X: Data, Y: Data, *, n_components: int, scale: bool = True, sample_weight: Data | None = None
) -> tuple[Params, Info]:
    """Extract the components and regress Y on them.

    Parameters
    ----------
    X : shape (n, d), dense or sparse
    Y : shape (n,) or (n, m)
    n_components : int
        k. `predict` serves every smaller count from the same fit.
    scale : bool
        Give each column of X and Y unit variance first. They are always centred.
    sample_weight : shape (n,), optional

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> from jaxlin import pls
    >>> params, _ = pls.fit([[0, 0], [1, 0], [0, 1], [2, 2]], [1, 3, 0, 3], n_components=2)
    >>> print(params["w"].round(3))
    [ 2. -1.]
    """
    data, k, scale = _read(X, Y, sample_weight, n_components, scale)
    params, info = _solve(*data, k=k, scale=scale)
    return names.with_columns(params, data[0].columns), info


def transform(params: Params, X: Data) -> jax.Array:
    """The scores, shape (n, k), of X (n, d)."""
    return _transform(*arguments.fitted(params, X, "pls", _axes_of(params), sparse=True))


def inverse_transform(params: Params, scores: Data) -> jax.Array:
    """The part of X (n, d) that `scores` (n, k) describe, in the data's units."""
    found = _checked(params)
    return _inverse_transform(found, arguments.rows(scores, len(found["weights"]), name="scores"))


def predict(params: Params, X: Data, *, n_components: Data | None = None) -> jax.Array:
    """Predictions, shape (n,) or (n, m), for X (n, d), from the first `n_components`, which may be traced."""
    params = params if n_components is None else truncate(params, n_components)
    return _predict(*arguments.fitted(params, X, "pls", _axes_of(params), sparse=True))


def truncate(params: Params, n_components: Data) -> Params:
    """The params of a fit with fewer components, in the same shapes. `n_components` may be traced."""
    cut = reduction.truncate(_checked(params), n_components, AXES)
    return names.with_columns(_regress_again(cut), names.columns_of(params))


def align(params: Params, reference: Params) -> Params:
    """The same model, with each component's sign chosen to agree with that of `reference`, as across resamples."""
    found, other = reduction.comparable(params, reference, "pls", _axes_of(params))
    if len(other["weights"]) < len(found["weights"]):
        raise InputError("reference must have at least as many components as params.")
    return names.with_columns(_align(found, other["weights"]), names.columns_of(params))


def outliers(
    params: Params, X: Data, *, reference: Data | None = None, level: Data = 0.95, sample_weight: Data | None = None
) -> Outliers:
    """Hotelling's T² and the residual Q of each row of X (n, d), with their limits, as in `jaxlin.pca.outliers`.

    Q is in the units of the fit, so with `scale` it is that of the standardised columns.
    """
    found = _checked(params)
    model = {entry: found[entry] for entry in ("mean", "rotations", "loadings")} | {"unit": found["scale"]}
    return limits.measure(model, names.columns_of(params), X, reference, sample_weight, level)


def vip(params: Params) -> jax.Array:
    """Each column's importance in the projection, shape (d,). The mean of their squares is 1."""
    return _vip(_checked(params))


def cross_val_predict(
    X: Data, Y: Data, *, n_components: int, folds: Data, scale: bool = True, sample_weight: Data | None = None
) -> tuple[jax.Array, Info]:
    """Predict each row from a fit that held its fold out, for every count of components.

    Parameters
    ----------
    X : shape (n, d), dense or sparse
    Y : shape (n,) or (n, m)
    n_components : int
    folds : int, shape (n,), or a scikit-learn splitter or its splits
        They must hold each row out once. `numpy.arange(n)` is leave-one-out. It sets shapes, so it cannot be traced.
    scale, sample_weight
        As in `fit`. Means and scales come from each fold's training rows.

    Returns
    -------
    predictions : shape (k, n) or (k, n, m)
        `predictions[a - 1]` uses a components.
    info : Info
        Its `loss` is the out-of-fold mean squared error with all k.
    """
    data, k, scale = _read(X, Y, sample_weight, n_components, scale)
    arranged, even = fold_solver.arrange(fold_forms.numbered(folds, data[0].shape[0], y=data[1].values)[0])
    # The short program would decline a fold that is too large for the table.
    found, info = _cross_val_predict(*data, arranged, k=k, scale=scale, even=even, **{} if even else {"fallback": True})
    return found["predicted"], info


def _read(X: Data, Y: Data, sample_weight: Data | None, n_components: int, scale: bool) -> tuple[tuple, int, bool]:
    """The arguments of a fit: (X, Y, weights, X's resolution), k and `scale`."""
    table = arguments.matrix(X, sparse=True)
    k = arguments.count(n_components, "n_components", high=min(table.shape))
    targets = arguments.targets(Y, "Y", table)
    targets.learned = True
    data = table, targets, arguments.weights(sample_weight, table), table.resolution
    return data, k, arguments.flag(scale, "scale")


def _read_with(
    params: Params, X: Data, Y: Data, sample_weight: Data | None
) -> tuple[Params, Table, Table, Array, Array]:
    X = sparse.sparse(X) if sparse.is_sparse(X) else X  # Unlike a prediction, the loss needs the index by column.
    found, table = arguments.fitted(params, X, "pls", _axes_of(params), sparse=True)
    targets = arguments.targets(Y, "Y", table, trailing=found["b"].shape)
    return found, table, targets, arguments.weights(sample_weight, table), table.resolution


def _axes_of(params: Params) -> dict[str, str]:
    return _PLS1_AXES if isinstance(params, Mapping) and np.ndim(params.get("b", 0)) == 0 else AXES


def _checked(params: Params) -> Params:
    return arguments.params(params, "pls", _axes_of(params))


def _extract(
    covariances: Covariances, x: Scaling, resolution: Array, k: int, given: jax.Array | None = None
) -> Components:
    """The recursion at the top of this file. `given` weights (k, d) hold earlier components fixed in derivatives."""
    (m, d), dtype, refresh = covariances.cross.shape, x.unit.dtype, covariances.refresh

    def step(state: tuple[Components, jax.Array], a: jax.Array) -> tuple[tuple[Components, jax.Array], Components]:
        done, C = state if given is None else jax.lax.stop_gradient(state)
        w, new = directions.orthonormal(directions.strongest(C) if given is None else given[a], done.weights)
        r = w - (done.loadings @ w) @ done.rotations

        u, v = r[None], jnp.zeros((1, m), dtype)
        if refresh != "never":  # The residuals Y - X Rᵀ Q go through the same product.
            u = jnp.concatenate([u, -done.y_loadings.T @ done.rotations])
            v = jnp.concatenate([v, jnp.eye(m, dtype=dtype)])
        image, variance, mean = covariances.product(u, v)
        # Rounding leaves in the scores a little of a constant and of the earlier scores, which is no new dimension.
        stale = 0.0 if refresh == "never" else mean**2 + done.explained(image[0])
        real, doubtful, faint = precision.rank_test(r, variance, stale, x, resolution)
        if refresh != "never":  # Deflation keeps its early rounding errors, which a faint component would magnify.
            C = jnp.where(faint | (refresh == "always"), image[1:], C)

        real &= new
        inverse = jnp.where(real, 1 / jnp.where(real, variance, 1), 0)
        w, r, variance = (jnp.where(real, part, 0) for part in (w, r, variance))
        p, q = image[0] * inverse, C @ r * inverse
        found = Components(w, r, p, q, variance, doubtful & new)
        done = jax.tree.map(lambda rows, row: rows.at[a].set(row), done, found)
        C -= jnp.outer(q, image[0])
        C -= jnp.einsum("kd,md->km", done.weights, C).T @ done.weights  # Only rounding is left along the weights.
        return (done, jnp.where(real, C, 0)), found

    none = Components._make([jnp.zeros(s, dtype) for s in [(k, d)] * 3 + [(k, m), (k,)]] + [jnp.zeros(k, bool)])
    (done, _), each = loop.scan(step, (none, covariances.cross), jnp.arange(k, dtype=jnp.int32))
    return done if given is None else each  # They are equal, but the first has lost the gradients of `given`.


def _describe(
    found: Components, x: Scaling, y: Scaling, scale: bool, trailing: tuple[int, ...]
) -> tuple[Params, jax.Array]:
    """The params and the loss. Without `scale`, both go back from the common units to the data's own."""
    x_unit, y_unit = (1, 1) if scale else (x.unit[0], y.unit[0])

    def explained(loadings: jax.Array, deviation: jax.Array) -> jax.Array:
        total = (deviation**2).sum()
        return found.variance * (loadings**2).sum(1) / jnp.where(total > 0, total, 1)

    params = {
        "mean": x.mean,
        "scale": x.unit / x_unit,
        "y_mean": y.mean.reshape(trailing),
        "y_scale": (y.unit / y_unit).reshape(trailing),
        "weights": found.weights,
        "rotations": found.rotations,
        "loadings": found.loadings,
        "y_loadings": (found.y_loadings * y_unit / x_unit).reshape(-1, *trailing),
        "explained_variance_ratio": explained(found.loadings, x.deviation),
        "y_explained_variance_ratio": explained(found.y_loadings, y.deviation),
    }
    return _regress(params), -((found.y_loadings * found.variance[:, None] * x_unit * y_unit) ** 2).sum()


def _regress(params: Params) -> Params:
    """The params with w = RᵀQ and b, in the data's units."""
    slopes = (params["rotations"] / params["scale"][None]).T @ params["y_loadings"]
    w = slopes * params["y_scale"][None]
    return params | {"w": w, "b": params["y_mean"] - params["mean"] @ w}


def _flip(params: Params, signs: Array) -> Params:
    """The same model, with each component multiplied by its sign."""
    entries = "weights", "rotations", "loadings", "y_loadings"
    return params | {entry: params[entry] * signs.reshape(-1, *[1] * (params[entry].ndim - 1)) for entry in entries}


def _solve(X: Table, Y: Table, weights: Array, resolution: Array, *, k: int, scale: bool) -> tuple[Params, Info]:
    """The fit from the host's covariances if that is provably accurate, and otherwise from the rows."""
    if measured := products.on_host(X, Y, weights, k):
        fitted, accurate = _fit_moments(*measured, resolution, k=k, scale=scale, trailing=Y.shape[1:])
        if accurate:
            return fitted
    return _fit(X, Y, weights, resolution, k=k, scale=scale)


@program()
def _fit_moments(
    of_x: Moments, of_y: Moments, cross: jax.Array, resolution: Array, *, k: int, scale: bool, trailing: tuple[int, ...]
) -> Outcome[tuple[tuple[Params, Info], jax.Array]]:
    x, y = products.scaling(of_x, scale), products.scaling(of_y, scale)
    covariances = products.through_correlations(of_x.scatter, x, cross * jnp.outer(y.deviation, x.deviation))
    found = _extract(covariances, x, resolution, k)
    params, value = _describe(found, x, y, scale, trailing)
    is_held = (value.dtype == jnp.float64) | (precision.of_fit(found, x, y, False) <= status.EAGER_ROUNDING)
    accurate = products.is_accurate(found, x) & is_held & jnp.isfinite(params["b"]).all()
    fitted = status.conclude(_flip(params, linalg.signs(found.weights)), np.int32(Status.OK), k, value).value
    return Outcome((fitted, accurate))


@program(AXES | {"X": "nd", "Y": "n", "weights": "n", "value.weights": "kd"}, cost=lambda **_: 2)
def _fit(
    X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, *, k: int, scale: bool, fallback: bool
) -> Outcome[tuple[Params, Info]]:
    full = products.wants_covariance(X, Y[0].size, k)
    problem = products.measure(X, Y, weights, resolution, scale, fallback, full)
    found, accurate = products.solve(_extract, k, fallback, problem)
    params, value = _describe(found, problem.x, problem.y, scale, Y.shape[1:])
    params = _flip(params, linalg.signs(found.weights))
    code = status.first_failure(problem.status, (~(accurate & jnp.isfinite(params["b"]).all()), Status.NEEDS_X64))
    return status.conclude(params, code, k, value, precision.of_fit(found, problem.x, problem.y, fallback))


def _with_weights(
    given: jax.Array, problem: Problem, scale: bool, trailing: tuple[int, ...]
) -> Outcome[tuple[Params, jax.Array]]:
    """The params and the loss that follow from `given` weights (k, d)."""
    covariances = products.through_rows(problem.design.differentiable(), len(given))
    found = _extract(covariances, problem.x, problem.resolution, len(given), given)
    rounding = precision.of_fit(found, problem.x, problem.y, True)
    unusable = ~jnp.isfinite(given).all(), Status.BAD_VALUES
    code = status.first_failure(problem.status, unusable, status.of_rounding(given, rounding))
    return Outcome(
        status.poison(_describe(found, problem.x, problem.y, scale, trailing), code == Status.OK), code, rounding
    )


@program(_ROWS)
def _init(
    X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, seed: Array | None, *, k: int, scale: bool
) -> Outcome[Params]:
    problem = products.measure(X, Y, weights, resolution, scale, True)
    found = _with_weights(reduction.normal(seed, (k, X.shape[1]), Y.dtype), problem, scale, Y.shape[1:])
    return Outcome(found.value[0], *found[1:])


def _follow(
    params: Params, X: Array, Y: jax.Array, weights: jax.Array, resolution: Array
) -> Outcome[tuple[Params, jax.Array]]:
    """Everything that follows from the weights and the scales in `params`."""
    units = jax.lax.stop_gradient((params["scale"], params["y_scale"].ravel()))
    problem = products.measure(X, Y, weights, resolution, True, True).restated(*units)
    return _with_weights(params["weights"], problem, True, Y.shape[1:])


@program(_ROWS)
def _loss(params: Params, X: Array, Y: jax.Array, weights: jax.Array, resolution: Array) -> Outcome[jax.Array]:
    found = _follow(params, X, Y, weights, resolution)
    return Outcome(found.value[1], found.status)


@program()
def _grad_step(
    params: Params,
    state: OptState,
    X: Array,
    Y: jax.Array,
    weights: jax.Array,
    resolution: Array,
    *,
    optimizer: Optimizer,
) -> Outcome[tuple[Params, OptState, jax.Array]]:
    data = X, Y, weights, resolution
    moved, state, value, _ = optimizers.descend(lambda p: _follow(p, *data).value[1], params, state, optimizer)
    found = _follow(params | {"weights": moved["weights"]}, *data)
    return Outcome((found.value[0], state, value), *found[1:])


@program({"X": "n", "value": "n"}, numpy=True)
def _transform(params: Params, X: Array) -> Outcome[jax.Array]:
    scores = reduction.project(X, params["mean"], params["rotations"] / params["scale"][None])
    return status.finite(scores, reduction.applied(scores, lambda: precision.of_scores(params, scores)))


@program({"scores": "n", "value": "n"}, numpy=True)
def _inverse_transform(params: Params, scores: Array) -> Outcome[jax.Array]:
    return reduction.expand(scores, params["mean"], params["loadings"] * params["scale"][None])


@program({"X": "n", "value": "n"}, numpy=True)
def _predict(params: Params, X: Array) -> Outcome[jax.Array]:
    centred = reduction.project(X, params["mean"], params["w"].reshape(X.shape[1], -1).T)
    predicted = (centred if params["b"].ndim else centred[:, 0]) + params["y_mean"][None]
    code = reduction.applied(predicted, lambda: precision.of_predictions(params, centred))
    return status.finite(predicted, code, reduction.held_rounding(params))


@program(numpy=True)
def _regress_again(params: Params) -> Outcome[Params]:
    return Outcome(_regress(params), rounding=reduction.held_rounding(params))


@program(numpy=True)
def _align(params: Params, reference: Array) -> Outcome[Params]:
    agreement = (params["weights"] * reference[: len(params["weights"])]).sum(1)
    signs = 1 - 2 * (agreement < 0).astype(params["weights"].dtype)
    return Outcome(_flip(params, signs), rounding=reduction.held_rounding(params))


@program(numpy=True)
def _vip(params: Params) -> Outcome[jax.Array]:
    explained, squares = params["y_explained_variance_ratio"], params["weights"] ** 2
    xp, total = arrays.namespace(explained, squares), explained.sum()
    return status.finite(xp.sqrt(squares.shape[1] * explained @ squares / xp.where(total == 0, 1, total)))


@program({"X": "nd", "Y": "n", "weights": "n", "fold": "n", "place": "n", "predicted": "kn"}, cost=lambda **_: 16)
def _cross_val_predict(
    X: Array,
    Y: jax.Array,
    weights: jax.Array,
    resolution: Array,
    folds: fold_solver.Folds,
    *,
    k: int,
    scale: bool,
    even: bool,
    fallback: bool,
) -> Outcome[tuple[Params, Info]]:
    task, targets = fold_solver.Task(_extract, k, scale, even, fallback), Y.reshape(len(Y), -1)
    predicted, code, rounding = fold_solver.predict(task, X, targets, weights, resolution, folds)
    share = design.shares(weights)[0]
    error = (share @ design.usable(share, predicted[-1] - targets) ** 2).mean()
    return status.conclude({"predicted": predicted.reshape(k, *Y.shape)}, code, k, error, rounding)
