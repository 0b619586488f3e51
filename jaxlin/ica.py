"""Independent component analysis: x = As + mean, and s = W(x - mean).

FastICA: whiten the data, then rotate it to maximise Σ |E G(sᵢ) - E G(ν)|, where ν is Gaussian and G is the
contrast. That finds sub- and super-Gaussian sources alike.

Params
------
mean : (d,)
unmixing : (k, d)
    W. The sources have unit variance, and come in falling order of non-Gaussianity (by deflation, in the
    order found). Each is positively correlated with the channel that it correlates with most.
mixing : (d, k)
    A.
non_gaussianity : (k,)
    |E G(s) - E G(ν)|. Sources near 0 are Gaussian, and any rotation of them would do as well.
whitening : (k, d), dewhitening : (d, k)
    The map into the whitened space in which the sources rotate, and back.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, status, tables, transforms, tuning
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.programs import precise
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Optimizer, OptState, Params, PyTree
from jaxlin._numerics import design, linalg, optimizers
from jaxlin._solvers import ica as solver
from jaxlin._solvers import icasso, reduction, whitening
from jaxlin._solvers.ica import Contrast, Method, White
from jaxlin._solvers.icasso import Stability
from jaxlin._solvers.whitening import Whitened

TRAITS = Traits(numbers=("tol",), sizes=("n_components",))
AXES = {"mean": "d", "unmixing": "kd", "mixing": "dk", "non_gaussianity": "k", "whitening": "kd", "dewhitening": "dk"}


def _logcosh(s: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    slope = jnp.tanh(s)
    return jnp.abs(s) - jnp.log(1 + jnp.abs(slope)) - 0.3745672074914380, slope, 1 - slope**2


def _exp(s: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    bell = jnp.exp(-(s**2) / 2)
    return 0.5**0.5 - bell, s * bell, (1 - s**2) * bell


def _cube(s: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return (s**4 - 3) / 4, s**3, 3 * s**2


#: Each gives G(s) - E G(ν), G'(s) and G''(s).
_CONTRASTS: dict[str, Contrast] = {"logcosh": _logcosh, "exp": _exp, "cube": _cube}

#: A JAX function that treats each entry of an array apart.
Elementwise = Callable[[jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class _Differentiated:
    """The same three for the caller's own G, by automatic differentiation and the trapezoid rule."""

    G: Elementwise

    def __call__(self, s: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        ones, nodes = jnp.ones_like(s), jnp.linspace(-10, 10, 401, dtype=s.dtype)
        (value, slope), (_, bend) = jax.jvp(lambda s: jax.jvp(self.G, (s,), (ones,)), (s,), (ones,))
        if value.shape != s.shape:
            raise InputError("contrast must return G(s) for each entry of s, in the same shape.")
        return value - self.G(nodes) @ jax.nn.softmax(-(nodes**2) / 2), slope, bend


def init(
    X: Data,
    *,
    n_components: int | None = None,
    key: jax.Array | None = None,
    contrast: str | Elementwise = "logcosh",
    sample_weight: Data | None = None,
) -> Params:
    """A random rotation of the whitened X (n, d), as params with k sources. The options are those of `fit`."""
    table = arguments.matrix(X)
    weights, k = arguments.weights(sample_weight, table), reduction.component_count(n_components, table.shape)
    seed, G = reduction.seed_or_none(key), _contrast(contrast)
    params, rank = _init(table, weights, table.resolution, seed, k=k, contrast=G)
    return names.with_columns(reduction.trim(params, rank, AXES), table.columns)


def loss(
    params: Params,
    X: Data,
    *,
    contrast: str | Elementwise = "logcosh",
    algorithm: str = "parallel",
    sample_weight: Data | None = None,
) -> jax.Array:
    """Minus the total non-Gaussianity of the sources of X (n, d), a scalar.

    `unmixing` is first projected onto the rotations of the whitened space, so its gradient vanishes at a fit.
    That space is held fixed: the other params have no gradient.
    """
    found, table = arguments.fitted(params, X, "ica", AXES)
    weights = arguments.weights(sample_weight, table)
    return _loss(found, table, weights, contrast=_contrast(contrast), deflate=_deflates(algorithm))


def grad_step(
    params: Params,
    opt_state: OptState,
    X: Data,
    *,
    optimizer: Optimizer,
    contrast: str | Elementwise = "logcosh",
    algorithm: str = "parallel",
    sample_weight: Data | None = None,
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d).

    Returns the new params, the new state, and the loss before the step. The sources stay white under the
    whitening that `init` found, and keep their order and signs.
    """
    found, table = arguments.fitted(params, X, "ica", AXES)
    found, weights = names.with_columns(found, names.columns_of(params)), arguments.weights(sample_weight, table)
    G, deflate, optimizer = _contrast(contrast), _deflates(algorithm), arguments.optimizer(optimizer)
    return optimizers.keeping_names(
        _grad_step, found, opt_state, table, weights, optimizer=optimizer, contrast=G, deflate=deflate
    )


def fit(
    X: Data,
    *,
    n_components: int | None = None,
    contrast: str | Elementwise = "logcosh",
    algorithm: str = "parallel",
    key: jax.Array | None = None,
    sample_weight: Data | None = None,
    tol: Data | None = None,
    max_iter: int = 5000,
    allow_unconverged: bool = False,
) -> tuple[Params, Info]:
    """Find independent sources. The result is a local minimum of `loss`, never a saddle.

    Parameters
    ----------
    X : shape (n, d)
    n_components : int, optional
        Separate this many leading principal components. There are never more sources than the numerical
        rank, which is the default. Under `jit` or `vmap`, those past the rank stay as zeros.
    contrast : "logcosh", "exp", "cube" or a function
        G(s) is log cosh s, -exp(-s²/2), s⁴/4, or your own smooth JAX function of each entry of an array.
    algorithm : "parallel" or "deflation"
        Find the sources together, or one after another.
    key : random key, optional
        Chooses the start. Without one the result is deterministic. For restarts, `vmap` over keys and take
        the lowest `info.loss`.
    sample_weight : shape (n,), optional
    tol : scalar, optional
        Stop once no pair of sources has more than about this angle left to turn: 3e-4 in float32, 1e-5 in float64.
    max_iter : int
        The most passes over the data, for each source by deflation.
    allow_unconverged : bool
        Return the last iterate, with a warning, instead of failing after `max_iter`.

    Returns
    -------
    params : dict
    info : Info

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import ica
    >>> mixing = np.array([[1.0, 2.0], [1.0, -1.0]])
    >>> params, _ = ica.fit(np.random.default_rng(0).laplace(size=(5000, 2)) @ mixing.T)
    >>> print(ica.amari_distance(params["unmixing"], mixing) < 0.05)
    True
    """
    table = arguments.matrix(X)
    weights, k = arguments.weights(sample_weight, table), reduction.component_count(n_components, table.shape)
    if tol is None:
        tol = 1e-5 if table.values.dtype == np.float64 and jax.enable_x64.value else 3e-4
    tol = arguments.number(tol, "tol", arguments.NOT_NEGATIVE)
    (params, info), rank = _FITS[k == table.shape[1]](
        table,
        weights,
        table.resolution,
        whitening.on_host(table, weights, k, tol),
        reduction.seed_or_none(key),
        tol,
        arguments.limit(max_iter),
        k=k,
        whole=k == table.shape[1],
        contrast=_contrast(contrast),
        deflate=_deflates(algorithm),
        stride=solver.sample_stride(table.shape[0], k),
        allow_unconverged=arguments.flag(allow_unconverged, "allow_unconverged"),
    )
    return names.with_columns(reduction.trim(params, rank, AXES), table.columns), info


def transform(params: Params, X: Data) -> jax.Array:
    """The sources, shape (n, k), of X (n, d)."""
    return _transform(*arguments.fitted(params, X, "ica", AXES))


def inverse_transform(params: Params, S: Data) -> jax.Array:
    """The data, shape (n, d), that the sources S (n, k) mix into."""
    found = arguments.params(params, "ica", AXES)
    return _inverse_transform(found, arguments.rows(S, len(found["unmixing"]), name="S"))


def remove_sources(params: Params, X: Data, sources: Data) -> jax.Array:
    """X (n, d) without what the chosen sources contribute to it, such as an artefact.

    `sources` is a list of their indices, or a boolean mask (k,), which may be traced.
    """
    found, table = arguments.fitted(params, X, "ica", AXES)
    k, sources = len(found["unmixing"]), tables.to_numeric(sources, "sources")
    if sources.dtype.kind != "b" and not isinstance(sources, jax.core.Tracer):
        indices = [arguments.count(i, "each of sources", low=0, high=k - 1) for i in np.ravel(sources).tolist()]
        sources = np.isin(np.arange(k), indices)
    if sources.dtype.kind != "b" or sources.shape != (k,):
        raise InputError(f"sources must be concrete indices, or a boolean mask of shape ({k},).")
    return _remove_sources(found, table, sources)


def align(params: Params, reference: Params) -> Params:
    """`params`, with their sources in the order and with the signs of the most correlated ones in `reference`.

    Use it before comparing fits, such as those of restarts or resamples.
    """
    return names.with_columns(_align(*reduction.comparable(params, reference, "ica", AXES)), names.columns_of(params))


def stability(
    params: Params,
    X: Data,
    *,
    key: jax.Array,
    n_runs: int = 20,
    resample: bool = False,
    contrast: str | Elementwise = "logcosh",
    algorithm: str = "parallel",
    sample_weight: Data | None = None,
    tol: Data | None = None,
    max_iter: int = 5000,
) -> Stability:
    """Fit X (n, d) again from random starts, and score how well each source of `params` comes back, as ICASSO does.

    Parameters
    ----------
    params : dict
        From `fit` on X, with the same options as here.
    X : shape (n, d)
    key : random key
    n_runs : int
        The number of fits, which run as lanes.
    resample : bool
        Also weight the rows afresh in each run, by the Bayesian bootstrap. Restarts alone show which sources depend
        on the start. Resamples also show which are an accident of the sample, as Gaussian ones are.

    Returns
    -------
    Stability
        With the fields `score` (k,) and `similarity` (n_runs, k).

    Examples
    --------
    >>> import jax, numpy as np
    >>> from jaxlin import ica
    >>> X = np.random.default_rng(0).laplace(size=(5000, 2)) @ [[1.0, 1.0], [2.0, -1.0]]
    >>> print(ica.stability(ica.fit(X)[0], X, key=jax.random.key(0)).score > 0.9)
    [ True  True]
    """
    found, table = arguments.fitted(params, X, "ica", AXES)
    weights, n_runs = arguments.weights(sample_weight, table), arguments.count(n_runs, "n_runs", low=2)
    seeds, weights = icasso.draw(
        table, weights, arguments.seed(key), n_runs=n_runs, resample=arguments.flag(resample, "resample")
    )

    def run(X: Table, seed: jax.Array, weights: Array) -> tuple[jax.Array, jax.Array]:
        again, info = fit(
            X,
            n_components=len(found["unmixing"]),
            contrast=contrast,
            algorithm=algorithm,
            key=seed,
            sample_weight=weights,
            tol=tol,
            max_iter=max_iter,
        )
        return again["unmixing"], info.status

    def runs(X: Table) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(functools.partial(run, X), (0, 0 if resample else None))(seeds, weights)

    unmixings, codes = runs(table)
    if transforms.is_eager() and tuning.has_float64() and (arrays.to_host(codes) == Status.NEEDS_X64).any():
        with jax.enable_x64(True):  # Lanes cannot change precision by themselves.
            unmixings, codes = runs(
                dataclasses.replace(table, values=table.values.astype(np.float64), rounding=float(table.resolution))
            )
    return icasso.score(found, unmixings, codes)


def amari_distance(unmixing: Data, mixing: Data) -> jax.Array:
    """How far `unmixing` (k, d) is from undoing `mixing` (d, k), up to the order and scale of the sources.

    It is a scalar from 0, for a perfect separation, to 1.
    """
    W, A = arguments.matrix(unmixing, "unmixing"), arguments.matrix(mixing, "mixing")
    if W.shape != A.shape[::-1]:
        raise InputError(f"unmixing has shape {W.shape}, so mixing must have {W.shape[::-1]}, not {A.shape}.")
    return _amari_distance(W, A)


def _contrast(G: str | Elementwise) -> Contrast:
    return _Differentiated(G) if callable(G) else _CONTRASTS[arguments.choice(G, "contrast", _CONTRASTS)]


def _deflates(algorithm: str) -> bool:
    return arguments.choice(algorithm, "algorithm", ("parallel", "deflation")) == "deflation"


def _fit(
    X: jax.Array,
    weights: jax.Array,
    resolution: jax.Array,
    known: Whitened | None,
    seed: jax.Array | None,
    tol: jax.Array,
    max_iter: jax.Array,
    *,
    k: int,
    whole: bool,
    contrast: Contrast,
    deflate: bool,
    stride: int,
    allow_unconverged: bool,
    fallback: bool,
) -> Outcome[tuple[tuple[Params, Info], jax.Array]]:
    found = whitening.whiten(X, weights, resolution, k, whole, fallback) if known is None or fallback else known
    space, real = found.space, found.real
    rows = design.dense(X, design.shares(weights)[0]).replace(centre=space["mean"])
    code = status.first_failure(found.status, (~(tol >= 0), Status.BAD_OPTION))
    max_iter, method = jnp.where(code == Status.OK, max_iter, 0), Method(contrast, stride, fallback)
    white = White(rows, space["whitening"])
    if deflate or 2 * k <= X.shape[1] or X.size < 1 << 21:  # Otherwise a whitened copy would rival X in size.
        centred = design.usable(rows.share, X) - rows.centre[None]
        white = White(design.dense(design.usable(rows.share, centred @ space["whitening"].T), rows.share))
    start = _within_rank(reduction.normal(seed, (k, k), X.dtype), real)
    search = solver.by_deflation if deflate else solver.in_parallel
    W, excess, passes, ended = search(method, white, start, real, tol, max_iter)
    W *= linalg.signs(W @ found.correlations)
    params = _describe(space, W, jnp.where(real, jnp.abs(excess), 0), real)
    code, value = status.first_failure(code, ended), -params["non_gaussianity"].sum()
    fitted, code, rounding = status.conclude(params, code, passes, value, found.rounding, allow_unconverged)
    return Outcome((fitted, real.sum(dtype=jnp.int32)), code, rounding)


#: By `whole`. A search among as many sources as columns would grow with padded columns, so it takes none.
_FITS = {
    True: program({"X": "n", "weights": "n"}, cost=lambda **_: 4)(_fit),
    False: program(AXES | {"X": "nd", "weights": "n", "correlations": "kd"}, cost=lambda **_: 4)(_fit),
}


def _within_rank(matrix: jax.Array, real: jax.Array) -> jax.Array:
    return jnp.where(real[:, None] & real[None], matrix, jnp.eye(len(real), dtype=matrix.dtype))


def _describe(space: Params, W: jax.Array, non_gaussianity: jax.Array, real: jax.Array) -> Params:
    W = jnp.where(real[:, None], W, 0)
    found = {"unmixing": W @ space["whitening"], "mixing": space["dewhitening"] @ W.T}
    return space | found | {"non_gaussianity": non_gaussianity}


def _rotation_of(unmixing: jax.Array, held: Params, deflate: bool) -> jax.Array:
    """The rotation nearest to `unmixing` in the space of `held`. By deflation, its earlier sources are fixed too."""
    real = (held["whitening"] != 0).any(1)
    W = _within_rank(unmixing @ held["dewhitening"], real)
    if not deflate:
        return solver.polar(W)
    earlier = jnp.linalg.qr(_within_rank(held["unmixing"] @ held["dewhitening"], real).T)[0]
    W -= jnp.tril(W @ earlier, -1) @ earlier.T
    return W / jnp.linalg.norm(W, axis=1, keepdims=True)


def _rotated(space: Params, W: jax.Array, share: jax.Array, X: jax.Array, contrast: Contrast) -> Params:
    """The params of the rotation W, with the non-Gaussianity that its sources have in X."""
    real = (space["whitening"] != 0).any(1)
    sources = W @ (space["whitening"] @ (design.usable(share, X) - space["mean"][None]).T)
    excess = design.usable(share, contrast(sources)[0].T).T @ share
    return _describe(space, W, jnp.where(real, jnp.abs(excess), 0), real)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _holding(function: Callable[..., jax.Array], held: PyTree, *args: PyTree) -> jax.Array:
    """`function(held, *args)`, with no gradient in `held`. Unlike with `stop_gradient`, its gradient has one."""
    return function(held, *args)


@_holding.defjvp
@precise
def _holding_jvp(function: Callable[..., jax.Array], primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    return _holding(function, *primals), jax.jvp(functools.partial(function, primals[0]), primals[1:], tangents[1:])[1]


@program({"X": "n", "weights": "n"}, cost=lambda **_: 2)
def _init(
    X: jax.Array,
    weights: jax.Array,
    resolution: jax.Array,
    seed: jax.Array | None,
    *,
    k: int,
    contrast: Contrast,
    fallback: bool,
) -> Outcome[tuple[Params, jax.Array]]:
    found = whitening.whiten(X, weights, resolution, k, k == X.shape[1], fallback)
    real, share = found.real, design.shares(weights)[0]
    W = solver.polar(_within_rank(reduction.normal(seed, (k, k), X.dtype), real))
    code = status.first_failure(found.status, status.of_rounding(W, found.rounding))
    params = status.poison(_rotated(found.space, W, share, X, contrast), code == Status.OK)
    return Outcome((params, real.sum(dtype=jnp.int32)), code, found.rounding)


@program({"X": "n", "weights": "n"})
def _loss(params: Params, X: jax.Array, weights: jax.Array, *, contrast: Contrast, deflate: bool) -> Outcome[jax.Array]:
    def total(held: Params, unmixing: jax.Array, share: jax.Array, X: jax.Array) -> jax.Array:
        return _rotated(held, _rotation_of(unmixing, held, deflate), share, X, contrast)["non_gaussianity"].sum()

    share, _, valid = design.shares(weights)
    value = -_holding(total, params, params["unmixing"], share, X)
    code = status.first_failure((~valid, Status.BAD_WEIGHTS), status.of_rounding(value, _rounding(params)))
    return status.finite(value, code)


@program()
def _grad_step(
    params: Params,
    opt_state: OptState,
    X: jax.Array,
    weights: jax.Array,
    *,
    optimizer: Optimizer,
    contrast: Contrast,
    deflate: bool,
) -> Outcome[tuple[Params, OptState, jax.Array]]:
    def objective(params: Params) -> jax.Array:
        return _loss.function(params, X, weights, contrast=contrast, deflate=deflate).value

    share, _, valid = design.shares(weights)
    moved, opt_state, value, _ = optimizers.descend(objective, params, opt_state, optimizer)
    W = _rotation_of(moved["unmixing"], params | {"unmixing": moved["unmixing"]}, deflate)
    code = status.first_failure((~valid, Status.BAD_WEIGHTS), status.of_rounding(value, _rounding(params)))
    code = status.finite(value, code).status
    params = status.poison(_rotated(params, W, share, X, contrast), code == Status.OK)
    return Outcome((params, opt_state, value), code, reduction.held_rounding(params))


@program({"X": "n", "value": "n"}, numpy=True)
def _transform(params: Params, X: Array) -> Outcome[jax.Array]:
    sources = reduction.project(X, params["mean"], params["unmixing"])
    return status.finite(sources, reduction.applied(sources, lambda: _rounding(params)))


@program({"S": "n", "value": "n"}, numpy=True)
def _inverse_transform(params: Params, S: Array) -> Outcome[jax.Array]:
    return reduction.expand(S, params["mean"], params["mixing"].T)


@program({"X": "n", "value": "n"}, numpy=True)
def _remove_sources(params: Params, X: Array, removed: Array) -> Outcome[jax.Array]:
    mean, mixing = params["mean"], arrays.namespace(removed, X).where(removed[None], params["mixing"], 0)
    rest = arrays.by_rows(lambda X: X - ((X - mean[None]) @ params["unmixing"].T) @ mixing.T, X, mean)
    return status.finite(rest, reduction.applied(rest, lambda: _rounding(params)), reduction.held_rounding(params))


@program()
def _align(params: Params, reference: Params) -> Outcome[Params]:
    order, signs = reduction.match(icasso.correlations(reference, params["unmixing"]))
    moved = {"unmixing": params["unmixing"][order] * signs[:, None], "mixing": params["mixing"][:, order] * signs[None]}
    moved["non_gaussianity"] = params["non_gaussianity"][order]
    return Outcome(params | moved, rounding=reduction.held_rounding(params))


@program(numpy=True)
def _amari_distance(W: Array, A: Array) -> Outcome[jax.Array]:
    P, k = abs(W @ A), len(W)
    P /= P.max(1, keepdims=True)
    return status.finite(((P.sum(1) - 1).sum() + (P.sum(0) / P.max(0) - 1).sum()) / max(2 * k * (k - 1), 1))


def _rounding(params: Params) -> jax.Array:
    """float32's error in the sources."""
    return reduction.rounding(params["whitening"], jnp.hypot(params["mean"], linalg.length(params["mixing"]))).max()
