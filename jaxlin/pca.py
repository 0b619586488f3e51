"""Principal component analysis: the leading eigenvectors of the covariance.

    covariance  S = 1/n Σ (x - mean)(x - mean)ᵀ
    components  S vₐ = λₐ vₐ, with λ₁ ≥ λ₂ ≥ ... the explained variances
    scores      zₐ = vₐ · (x - mean), which whitening divides by √λₐ
    loss        1/n Σ ‖x - mean - Σₐ zₐ vₐ‖², which at the fit is tr S - Σₐ λₐ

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

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params
from jaxlin._numerics import design, linalg, loop, moments, optimizers
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.sparse import MOST_GRAM_COLUMNS, design_of
from jaxlin._numerics.spectrum import Axes
from jaxlin._solvers import eigen, host_eigen, reduction, sensitivity
from jaxlin._solvers import outliers as _outliers
from jaxlin._solvers.outliers import Outliers

TRAITS = Traits(numbers=("variance", "ddof"), sizes=("n_components", "variance"), nested="n_components")
AXES = {"mean": "d", "components": "kd", "explained_variance": "k", "explained_variance_ratio": "k", "scale": "k"}

_SHARE = arguments.Range("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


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
    return optimizers.keeping_names(
        _grad_step, found, opt_state, table, weights, optimizer=arguments.optimizer(optimizer)
    )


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
    if n_components is not None and variance is not None:
        raise InputError("Pass n_components or variance, not both.")
    if isinstance(n_components, float) and 0 < n_components < 1:
        raise InputError(f"n_components is a count. For a share of the variance, pass variance={n_components}.")
    variance = None if variance is None else arguments.number(variance, "variance", _SHARE)
    ddof, k = arguments.number(ddof, "ddof", arguments.NOT_NEGATIVE), reduction.component_count(n_components, (n, d))
    if table.is_sparse and n_components is None and d > MOST_GRAM_COLUMNS:
        raise InputError(
            f"X is sparse and has {d} columns, so all its components would be too large. Pass n_components."
        )
    if isinstance(ddof, np.ndarray) and isinstance(weights, np.ndarray) and ddof and ddof >= weights.sum():
        raise InputError(f"ddof must be below the total weight of the rows, {weights.sum():g}, but is {ddof:g}.")
    params, info = _solve(table, weights, variance, ddof, k)
    return names.with_columns(params, table.columns), info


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


def _solve(X: Table, weights: Array, variance: Array | None, ddof: Array, k: int) -> tuple[Params, Info]:
    """The fit from the host's covariance if that is provably accurate, and otherwise from a compiled program."""
    is_hard = False
    if host_eigen.serves(X, k, (weights, variance, ddof)):
        with np.errstate(all="ignore"):
            for spread, found in host_eigen.attempts(X, weights, k):
                axes, accurate = _select(found, variance)
                left_over, is_clear = _left_over(axes, found, spread)
                if accurate and is_clear:
                    n = weights.sum(dtype=float) if ddof else 1
                    rows = slice(None if variance is None else np.count_nonzero(axes.deviations))
                    return _deliver(
                        X, Axes(axes.vectors[rows], axes.deviations[rows]), spread, n / (n - ddof), left_over
                    )
                is_hard = True
    n, d = X.shape
    solve, count = (_FITS["k"], k) if k < min(n, d) else (_FITS["d" if d <= n else "n"], None)
    (params, info), kept = solve(X, weights, X.resolution, variance, ddof, k=count, fallback=is_hard)
    return params if variance is None else reduction.trim(params, kept, AXES), info


def _fit(
    X: jax.Array | Sparse,
    weights: jax.Array,
    resolution: jax.Array,
    variance: jax.Array | None,
    ddof: jax.Array,
    *,
    k: int | None,
    fallback: bool,
) -> Outcome[tuple[tuple[Params, Info], jax.Array]]:
    """The fit, and how many of its components have any variance."""
    share, n, valid = design.shares(weights)
    rows, k = design_of(X, share), k or min(X.shape)
    spread = moments.measure(rows, eigen.needs_covariance(rows, k), fallback)
    in_range = _SHARE.holds(variance) & (ddof >= 0) & (ddof < n)
    code = reduction.screen(valid, spread, (~in_range, Status.BAD_OPTION))

    # The axes are the leading eigenvectors of the covariance of Z.
    Z = rows.replace(centre=spread.mean, scale=spread.common_unit)
    found = eigen.principal(rows, spread, Z.scale, eigen.rank_noise(spread, resolution), k, code == Status.OK, fallback)
    axes, accurate = _select(found, variance)
    axes = sensitivity.of_axes(axes, Z)

    left_over, is_clear = _left_over(axes, found, spread)
    if fallback:  # Where the difference cancels, the rows have to give it.
        rough, fixed = jax.lax.stop_gradient((left_over, (axes.vectors, Z, X)))
        exact = loop.otherwise(is_clear | (code != Status.OK), rough, lambda: _mean_residual(*fixed))
        left_over = exact + (left_over - rough)
    failure = Status.NEEDS_X64 if Z.dtype == jnp.float32 else Status.NO_CONVERGENCE
    code = status.first_failure(code, (~(accurate & (is_clear | fallback)), failure))
    fitted, code, rounding = _conclude(axes, spread, n / (n - ddof), left_over, code, found.passes)
    return Outcome((fitted, (axes.deviations > 0).sum(dtype=jnp.int32)), code, rounding)


#: With every component kept, they number as many as the rows or the columns, and are padded and trimmed like those.
_FITS = {
    count: program({name: axes.replace("k", count) for name, axes in AXES.items()} | {"X": "nd", "weights": "n"})(_fit)
    for count in "knd"
}


def _select(found: eigen.Found, variance: Array | None) -> tuple[Axes, Array]:
    """The axes with their signs fixed, and whether those that are kept are accurate.

    Axes that `variance` drops are zero. Without it, those past the rank complete an orthonormal set.
    """
    V, deviations = found.axes
    xp = arrays.namespace(V)

    def completed() -> Array:
        """Householder's row j has no entry in constant columns after the jth, and so none in padding."""
        return xp.where(deviations[:, None] > 0, V, xp.linalg.qr(V.T)[0].T)

    if variance is None:
        is_full = deviations[-1] > 0
        V = jax.lax.cond(is_full, lambda: V, completed) if xp is jnp else V if is_full else completed()
        return Axes(V * linalg.signs(V), deviations), found.accurate.all()
    left_over = xp.triu(xp.broadcast_to(deviations**2, (len(V),) * 2)).sum(1)
    kept = (left_over >= (1 - variance) * left_over[0]) & (deviations > 0)
    accurate = found.accurate | (left_over < (1 - variance - 1e-5) * left_over[0])
    return Axes(xp.where(kept[:, None], V * linalg.signs(V), 0), xp.where(kept, deviations, 0)), accurate.all()


def _left_over(axes: Axes, found: eigen.Found, spread: Moments) -> tuple[Array, Array]:
    """The loss, which is the variance that the axes leave over, and whether it stands clear of rounding."""
    total, is_whole = _total_variance(spread), (axes.deviations > 0).sum(dtype=np.int32) >= found.most
    left_over = arrays.namespace(total).where(is_whole, 0, total - (axes.deviations**2).sum())
    return left_over, is_whole | (left_over > found.least_share / 2 * total)


def _total_variance(spread: Moments) -> Array:
    return (arrays.namespace(spread.unit).where(spread.varies, spread.scale / spread.common_unit, 0) ** 2).sum()


def _describe(axes: Axes, spread: Moments, correction: Array = 1.0) -> Params:
    """The params of axes in the columns' common unit. The variances are multiplied by `correction`."""
    scale = axes.deviations * spread.common_unit[0] * correction**0.5
    return {
        "mean": spread.mean,
        "components": axes.vectors,
        "explained_variance": scale**2,
        "explained_variance_ratio": axes.deviations**2 / _total_variance(spread),
        "scale": scale,
    }


def _conclude(
    axes: Axes, spread: Moments, correction: Array, left_over: Array, code: Array, passes: Array
) -> Outcome[tuple[Params, Info]]:
    params, unit, xp = _describe(axes, spread, correction), spread.common_unit[0], arrays.namespace(left_over)
    scale, error = params["scale"], _score_errors(params, spread.size, spread.unit)
    out_of_range = (scale > 0) & ((scale < 1e-18) | (scale > 1e18))  # Its square is, in float32.
    error = xp.where(out_of_range, xp.maximum(error, status.TRACED_ROUNDING), error).max()
    return status.conclude(params, code, passes, left_over * unit * unit, error)


@program(numpy=True)
def _deliver(
    X: Array, axes: Axes, spread: Moments, correction: Array, left_over: Array
) -> Outcome[tuple[Params, Info]]:
    """The host's answer, in the precision that X and its rounding call for."""
    return _conclude(axes, spread, correction, left_over, np.int32(Status.OK), 1)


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
    params = _describe(Axes(vectors, jnp.sqrt(share @ scores**2)), spread)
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


def _score_errors(params: Params, size: Array, spread: Array, whiten: bool = False) -> Array:
    """float32's relative error in each score (k,), for columns whose values have this `size` and `spread` (d,).

    Smooth spectra run into the rounding of any float32 data. So unless the scores are whitened, only an error that is
    due to a large offset counts as enough to fail a traced call.
    """
    xp, whitening = arrays.namespace(size), _whitening(params)
    error, centred = reduction.rounding(whitening, size), reduction.rounding(whitening, spread)
    return error if whiten else xp.where(error > 10 * centred, error, xp.minimum(error, status.TRACED_ROUNDING))


def _rounding(params: Params, whiten: bool) -> jax.Array:
    """The largest of `_score_errors`, from the params alone."""
    spread = jnp.abs(params["components"] * params["scale"][:, None]).max(0)
    return _score_errors(params, jnp.hypot(params["mean"], spread), spread, whiten).max()
