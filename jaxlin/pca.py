"""Principal component analysis: the eigenvectors of S = 1/n Σ (x - mean)(x - mean)ᵀ.

Params
------
mean : (d,)
components : (k, d)
    Orthonormal, in falling order of variance. Each one's largest loading is positive.
explained_variance, explained_variance_ratio : (k,)
    Exactly 0 for a component past the numerical rank.
scale : (k,)
    The root of the explained variance, by which whitening divides.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _linalg, _reducer, _status
from jaxlin._axes import Found
from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._moments import Moments
from jaxlin._numerics import design, loop, moments, optimizers, spectrum
from jaxlin._numerics.sparse import MOST_GRAM_COLUMNS, design_of
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen, reduction, sensitivity
from jaxlin._solvers import outliers as _outliers
from jaxlin._solvers.outliers import Outliers

TRAITS = Traits(numbers=("variance", "ddof"), sizes=("n_components", "variance"), nested="n_components")
AXES = {"mean": "d", "components": "kd", "explained_variance": "k", "explained_variance_ratio": "k", "scale": "k"}


def init(X: Data, *, n_components: int, key: jax.Array | None = None, sample_weight: Data | None = None) -> Params:
    """Random orthonormal components (k, d) for X (n, d), with the entries that follow from them."""
    table = arguments.matrix(X, sparse=True)
    weights, k = arguments.weights(sample_weight, table), reduction.component_count(n_components, table.shape)
    return names.with_columns(_init(table, weights, reduction.seed_or_none(key), k=k), table.columns)


def loss(params: Params, X: Data, *, sample_weight: Data | None = None) -> jax.Array:
    """The mean squared distance from the rows of X (n, d) to their projections, a scalar."""
    found, table = arguments.fitted(params, X, "pca", AXES, sparse=True)
    return _loss(found, table, arguments.weights(sample_weight, table))


def grad_step(
    params: Params, opt_state: OptState, X: Data, *, optimizer: Optimizer, sample_weight: Data | None = None
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d).

    Returns the new params, the new state, and the loss before the step. The components are orthonormal
    again, and the mean and the variances are those of X. Their order and signs are left as they are.
    """
    found, table = arguments.fitted(params, X, "pca", AXES, sparse=True)
    found, weights = names.with_columns(found, names.columns_of(params)), arguments.weights(sample_weight, table)
    return _grad_step(found, opt_state, table, weights, optimizer=arguments.optimizer(optimizer))


def fit(
    X: Data,
    *,
    n_components: int | None = None,
    variance: Data | None = None,
    ddof: Data = 0,
    sample_weight: Data | None = None,
) -> tuple[Params, Info]:
    """Find the principal components. The method follows from the shapes.

    Parameters
    ----------
    X : shape (n, d), dense or sparse
    n_components : int, optional
        k, by default min(n, d).
    variance : scalar in (0, 1], optional
        Instead, keep the fewest components whose left-over share of the variance is below 1 - variance.
        Under `jit` or `vmap` the arrays keep their full width, and the dropped components are zero.
    ddof : scalar
        Variances divide by n - ddof. 1 gives those of R and scikit-learn.
    sample_weight : shape (n,), optional
        Frequencies, whose sum is n.

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> from jaxlin import pca
    >>> params, _ = pca.fit([[2, 1], [2, -1], [-2, 1], [-2, -1]], variance=0.75)
    >>> print(params["components"].shape, f"{params['explained_variance_ratio'][0]:.0%}")
    (1, 2) 80%
    """
    table = arguments.matrix(X, sparse=True)
    weights, (n, d) = arguments.weights(sample_weight, table), table.shape
    variance, ddof, k = eigen.options(table.shape, n_components, variance, ddof)
    if table.is_sparse and n_components is None and d > MOST_GRAM_COLUMNS:
        raise InputError(
            f"X is sparse and has {d} columns, so all its components would be too large. Pass n_components."
        )
    if isinstance(ddof, np.ndarray) and isinstance(weights, np.ndarray) and ddof and ddof >= weights.sum():
        raise InputError(f"ddof must be below the total weight of the rows, {weights.sum():g}, but is {ddof:g}.")
    solve = _FITS["k" if k < min(n, d) else "d" if d <= n else "n"]
    params, info, count = solve(table, weights, table.resolution, variance, ddof, k=k if k < min(n, d) else None)
    return names.with_columns(params if variance is None else reduction.trim(params, count, AXES), table.columns), info


def transform(params: Params, X: Data, *, whiten: bool = False) -> jax.Array:
    """The scores, shape (n, k), of X (n, d). Whitened, they have unit variance, or are 0 past the rank."""
    return _transform(*arguments.fitted(params, X, "pca", AXES, sparse=True), whiten=arguments.flag(whiten, "whiten"))


def inverse_transform(params: Params, Z: Data, *, whiten: bool = False) -> jax.Array:
    """The points, shape (n, d), that have the scores Z (n, k)."""
    found = arguments.params(params, "pca", AXES)
    scores = arguments.rows(Z, len(found["scale"]), name="Z")
    return _inverse_transform(found, scores, whiten=arguments.flag(whiten, "whiten"))


def reconstruction_error(params: Params, X: Data) -> jax.Array:
    """Each row's squared distance to its projection, shape (n,), for X (n, d)."""
    return _reconstruction_error(*arguments.fitted(params, X, "pca", AXES, sparse=True))


def outliers(
    params: Params, X: Data, *, reference: Data | None = None, level: Data = 0.95, sample_weight: Data | None = None
) -> Outliers:
    """Hotelling's T² and the residual Q of each row of X (n, d), with their limits.

    Parameters
    ----------
    params : dict
    X : shape (n, d)
    reference : shape (m, d), optional
        The rows that the params were fitted on, if X holds new ones. By default X itself is taken to be those.
    level : scalar in (0, 1)
        The share of ordinary rows that lie below each limit.
    sample_weight : shape (m,), optional
        The frequencies of the rows that the params were fitted on.

    Returns
    -------
    Outliers
        With the fields `t2` (n,), `q` (n,), `t2_limit` and `q_limit`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import pca
    >>> X = np.random.default_rng(0).standard_normal((200, 3)) * [5, 3, 0.1]
    >>> found = pca.outliers(pca.fit(X, n_components=2)[0], [[30, 0, 0], [0, 0, 1]], reference=X)
    >>> print(found.t2 > found.t2_limit, found.q > found.q_limit)
    [ True False] [False  True]
    """
    found = arguments.params(params, "pca", AXES)
    xp = arrays.namespace(*found.values())
    model = _as_model(found, xp.where(found["scale"][:, None] != 0, found["components"], 0))
    return _outliers.measure(model, names.columns_of(params), X, reference, sample_weight, level)


def truncate(params: Params, n_components: Data) -> Params:
    """The params of a fit with fewer components, in the same shapes: the rest become zero.

    `n_components` may be traced, so one fit serves a whole grid of counts.
    """
    cut = reduction.truncate(arguments.params(params, "pca", AXES), n_components, AXES)
    return names.with_columns(cut, names.columns_of(params))


def align(params: Params, reference: Params) -> Params:
    """`params`, with their components in the order and with the signs of the most parallel ones in `reference`.

    Use it before comparing fits, such as those of resamples. The variances need no longer fall.
    """
    found, other = reduction.comparable(params, reference, "pca", AXES)
    return names.with_columns(_align(found, other["components"]), names.columns_of(params))


def _fit(
    X: jax.Array | Sparse,
    weights: jax.Array,
    resolution: jax.Array,
    variance: jax.Array | None,
    ddof: jax.Array,
    *,
    k: int | None,
    fallback: bool,
) -> Outcome[tuple[Params, Info, jax.Array]]:
    share, n, valid = design.shares(weights)
    rows, k = design_of(X, share), k or min(X.shape)
    spread = moments.measure(rows, eigen.needs_covariance(rows, k), fallback)
    code = reduction.screen(valid, spread, (~eigen.in_range(n, variance, ddof), Status.BAD_OPTION))

    # The axes are the leading eigenvectors of the covariance of Z.
    Z = rows.replace(centre=spread.mean, scale=spread.common_unit)
    found = eigen.principal(rows, spread, Z.scale, eigen.rank_noise(spread, resolution), k, code == Status.OK, fallback)
    axes, kept, accurate = eigen.select(found, spread, variance)
    axes = sensitivity.of_axes(axes, Z)

    # The loss is the variance that they leave over. Where that difference cancels, the rows have to give it.
    total = eigen.total_variance(spread)
    is_whole = (axes.deviations > 0).sum(dtype=jnp.int32) >= eigen.rank_bound(rows, spread)
    left_over = jnp.where(is_whole, 0, total - (axes.deviations**2).sum())
    is_clear = is_whole | (left_over > spectrum.least_share(Z.dtype) / 2 * total) | (code != Status.OK)
    if fallback:
        rough, fixed = jax.lax.stop_gradient((left_over, (axes.vectors, Z, X)))
        exact = loop.otherwise(is_clear, rough, lambda: _mean_residual(*fixed))
        left_over = exact + (left_over - rough)
    failure = Status.NEEDS_X64 if Z.dtype == jnp.float32 else Status.NO_CONVERGENCE
    code = status.first_failure(code, (~(accurate & (is_clear | fallback)), failure))
    return eigen.conclude(axes, spread, n / (n - ddof), kept, code, found.passes, left_over)


#: With every component kept, they number as many as the rows or the columns, and are padded and trimmed like those.
_FITS = {
    count: program({name: axes.replace("k", count) for name, axes in AXES.items()} | {"X": "nd", "weights": "n"})(_fit)
    for count in "knd"
}


def _mean_residual(components: jax.Array, Z: design.Design, X: jax.Array | Sparse) -> jax.Array:
    model = {"mean": Z.centre, "unit": Z.scale, "rotations": components, "loadings": components}

    def mean(X: jax.Array | Sparse, share: jax.Array) -> jax.Array:
        return share @ design.present(share, _outliers.distances(model, X)[1])

    return mean(X, Z.share) if Z.is_sparse else Z.sum_blocks(lambda block: mean(block.X, block.share))


def _nearest(components: jax.Array, X: jax.Array | Sparse, weights: jax.Array) -> Outcome[Params]:
    """The valid params that are nearest to these components."""
    share, _, valid = design.shares(weights)
    rows = design_of(X, share)
    spread = moments.measure(rows, False, True)
    basis, factor = jnp.linalg.qr(components.T)
    vectors = basis.T * jnp.sign(jnp.diagonal(factor))[:, None]
    scores = design.present(share, rows.replace(centre=spread.mean, scale=spread.common_unit).matmul(vectors).T)
    code = reduction.screen(valid, spread)
    params = eigen.describe(Axes(vectors, jnp.sqrt(share @ scores**2)), spread)
    return Outcome(status.poison(params, code == Status.OK), code)


@program({"X": "n", "weights": "n"})
def _init(X: jax.Array | Sparse, weights: jax.Array, seed: jax.Array | None, *, k: int) -> Outcome[Params]:
    return _nearest(reduction.normal(seed, (k, X.shape[1]), weights.dtype), X, weights)


@program({"X": "n", "weights": "n"}, numpy=True)
def _loss(params: Params, X: Array, weights: Array) -> Outcome[jax.Array]:
    share, _, valid = design.shares(weights)
    errors = _outliers.distances(_as_model(params, params["components"]), X, share)[1]
    value = share.astype(errors.dtype) @ errors
    precision = reduction.applied(value, lambda: _rounding(params, False))
    return status.finite(value, status.first_failure((~valid, Status.BAD_WEIGHTS), precision))


@program()
def _grad_step(
    params: Params, opt_state: OptState, X: jax.Array | Sparse, weights: jax.Array, *, optimizer: Optimizer
) -> Outcome[tuple[Params, OptState, jax.Array]]:
    def objective(params: Params) -> jax.Array:
        return _loss.function(params, X, weights).value

    moved, opt_state, value, _ = optimizers.descend(objective, params, opt_state, optimizer)
    nearest = _nearest(moved["components"], X, weights)
    return Outcome((params | nearest.value, opt_state, value), status.finite(value, nearest.status).status)


@program({"X": "n", "value": "n"}, numpy=True)
def _transform(params: Params, X: Array, *, whiten: bool) -> Outcome[jax.Array]:
    scores = reduction.project(X, params["mean"], _whitening(params) if whiten else params["components"])
    return status.finite(scores, reduction.applied(scores, lambda: _rounding(params, whiten)))


@program({"Z": "n", "value": "n"}, numpy=True)
def _inverse_transform(params: Params, Z: Array, *, whiten: bool) -> Outcome[jax.Array]:
    components = params["components"] * params["scale"][:, None] if whiten else params["components"]
    return reduction.expand(Z, params["mean"], components)


@program({"X": "n", "value": "n"}, numpy=True)
def _reconstruction_error(params: Params, X: Array) -> Outcome[jax.Array]:
    errors = _outliers.distances(_as_model(params, params["components"]), X)[1]
    return status.finite(errors, reduction.applied(errors, lambda: _rounding(params, False)))


@program()
def _align(params: Params, reference: jax.Array) -> Outcome[Params]:
    order, signs = reduction.match(params["components"] @ reference.T)
    moved = {name: params[name][order] for name in AXES if name != "mean"}
    moved["components"] *= signs[:, None]
    return Outcome(params | moved, rounding=reduction.held_rounding(params))


def _as_model(params: Params, components: Array) -> Params:
    unit = arrays.namespace(params["mean"]).ones_like(params["mean"])
    return {"mean": params["mean"], "unit": unit, "rotations": components, "loadings": components}


def _whitening(params: Params) -> Array:
    xp, null = arrays.namespace(params["scale"]), params["scale"] == 0
    return params["components"] * xp.where(null, 0, 1 / xp.where(null, 1, params["scale"]))[:, None]


def _rounding(params: Params, whiten: bool) -> Array:
    """float32's error in the scores, relative to their deviations."""
    spread = jnp.abs(params["components"] * params["scale"][:, None]).max(0)
    size = jnp.hypot(params["mean"], spread)
    return (reduction.rounding(_whitening(params), size) if whiten else eigen.rounding(params, size, spread)).max()


# The last steps of PCA, as streaming still calls them.
_SHAPES = {"mean": "d", "components": "kd", "explained_variance": "k", "explained_variance_ratio": "k", "scale": "k"}


def _options(shape: tuple[int, int], dtype: Any, n_components: int | None, variance: Data, ddof: Data) -> Any:
    if n_components is not None and variance is not None:
        raise InputError("Pass n_components or variance, not both.")
    if isinstance(n_components, float) and 0 < n_components < 1:
        raise InputError(f"n_components is a count. For a share of the variance, pass variance={n_components}.")
    share = None if variance is None else _inputs.number(variance, "variance", dtype)
    return (share, _inputs.number(ddof, "ddof", dtype)), _reducer.component_count(n_components, shape)


def _select(axes: Axes, variance: jax.Array | None) -> tuple[Axes, jax.Array]:
    """Fix the signs, and zero the components that the variance threshold drops."""
    vectors, deviations = axes.vectors * _linalg.signs(axes.vectors), axes.deviations
    if variance is None:
        return Axes(vectors, deviations), jnp.int32(len(vectors))
    left_over = jax.lax.cumsum(deviations**2, reverse=True)
    kept = (left_over >= (1 - variance) * left_over[0]) & (deviations > 0)
    return Axes(jnp.where(kept[:, None], vectors, 0), jnp.where(kept, deviations, 0)), kept.sum()


def _conclude(
    found: Found, moments: Moments, n: jax.Array, valid: jax.Array, variance: Any, ddof: jax.Array
) -> tuple[Params, Info]:
    axes, n_iter, final = found
    params = _describe(axes, moments, n / (n - ddof))
    total = _total_variance(moments)
    unit = moments.frame.common_unit[0]
    left_over = jnp.maximum(total - (axes.deviations**2).sum(), 0) * unit * unit
    in_range = (ddof >= 0) & (ddof < n) & (True if variance is None else (variance > 0) & (variance <= 1))
    status = _reducer.screen(valid, moments.frame, (~in_range, Status.BAD_OPTION), final=final)
    return _status.finish(params, status, n_iter, left_over)


def _describe(axes: Axes, moments: Moments, correction: Any = 1.0) -> Params:
    scale = axes.deviations * moments.frame.common_unit[0] * correction**0.5
    return {
        "mean": moments.mean,
        "components": axes.vectors,
        "explained_variance": scale**2,
        "explained_variance_ratio": axes.deviations**2 / _total_variance(moments),
        "scale": scale,
    }


def _total_variance(moments: Moments) -> jax.Array:
    return (jnp.where(moments.frame.varies, moments.scale / moments.frame.common_unit, 0) ** 2).sum()
