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

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _axes, _inputs, _linalg, _loop, _moments, _reducer, _rotation, _rows, _status
from jaxlin._compile import compiled, compiled_rowwise
from jaxlin._convert import to_numeric
from jaxlin._errors import InputError
from jaxlin._haste import compiled_fit
from jaxlin._rotation import CONTRASTS, Task, White
from jaxlin._status import Info, Status
from jaxlin._types import Data, Optimizer, OptState, Params

_SHAPES = {
    "mean": "d",
    "unmixing": "kd",
    "mixing": "dk",
    "non_gaussianity": "k",
    "whitening": "kd",
    "dewhitening": "dk",
}


def init(
    X: Data,
    *,
    n_components: int | None = None,
    key: jax.Array | None = None,
    contrast: str = "logcosh",
    sample_weight: Data | None = None,
) -> Params:
    """A random rotation of the whitened X (n, d), as params with k sources. The options are those of `fit`."""
    data = _inputs.matrix(X)
    weights, k = _inputs.weights(sample_weight, data), _reducer.component_count(n_components, data.shape)
    outcome = _init(data, weights, _reducer.key_or_default(key), k=k, contrast=_method(contrast)["contrast"])
    params, rank = _status.checked(outcome, None, {"X": X}, weights)
    return _reducer.trim(params, rank, _SHAPES)


def loss(
    params: Params,
    X: Data,
    *,
    contrast: str = "logcosh",
    algorithm: str = "parallel",
    sample_weight: Data | None = None,
) -> jax.Array:
    """Minus the total non-Gaussianity of the sources of X (n, d), a scalar.

    `unmixing` is first projected onto the rotations of the whitened space, so its gradient vanishes at a fit.
    """
    params = _inputs.params(params, "ica", _SHAPES)
    data, weights = _reducer.rows(params, X, sample_weight)
    return _status.checked(_loss(params, data, weights, **_method(contrast, algorithm)), params, {"X": X}, weights)


def grad_step(
    params: Params,
    opt_state: OptState,
    X: Data,
    *,
    optimizer: Optimizer,
    contrast: str = "logcosh",
    algorithm: str = "parallel",
    sample_weight: Data | None = None,
) -> tuple[Params, OptState, jax.Array]:
    """One step of an optax optimizer on `loss`, for X (n, d).

    Returns the new params, the new state, and the loss before the step. The sources stay white under the
    whitening that `init` found, and keep their order and signs.
    """
    params = _inputs.params(params, "ica", _SHAPES)
    data, weights = _reducer.rows(params, X, sample_weight)
    static = _method(contrast, algorithm) | {"optimizer": _loop.require_optimizer(optimizer)}
    return _status.checked(_grad_step(params, opt_state, data, weights, **static), params, {"X": X}, weights)


def fit(
    X: Data,
    *,
    n_components: int | None = None,
    contrast: str = "logcosh",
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
    contrast : "logcosh", "exp" or "cube"
        G(s) is log cosh s, -exp(-s²/2) or s⁴/4.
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
    data = _inputs.matrix(X)
    weights, k = _inputs.weights(sample_weight, data), _reducer.component_count(n_components, data.shape)
    tol = _inputs.number((3e-4 if data.dtype == jnp.float32 else 1e-5) if tol is None else tol, "tol", data.dtype)
    lenient = _inputs.flag(allow_unconverged, "allow_unconverged")
    static = _method(contrast, algorithm) | {"k": k, "allow_unconverged": lenient}
    params, info, rank = _fit(data, weights, _reducer.key_or_default(key), tol, _inputs.limit(max_iter), **static)
    _status.report(info, {"X": X}, weights, lenient)
    return _reducer.trim(params, rank, _SHAPES), info


def transform(params: Params, X: Data) -> jax.Array:
    """The sources, shape (n, k), of X (n, d)."""
    params = _inputs.params(params, "ica", _SHAPES)
    return _status.checked(_transform(params, _inputs.matrix(X, width=len(params["mean"]))), params, {"X": X})


def inverse_transform(params: Params, S: Data) -> jax.Array:
    """The data, shape (n, d), that the sources S (n, k) mix into."""
    params = _inputs.params(params, "ica", _SHAPES)
    return _status.checked(_inverse(params, _inputs.matrix(S, "S", width=len(params["unmixing"]))), params, {"S": S})


def remove_sources(params: Params, X: Data, sources: Data) -> jax.Array:
    """X (n, d) without what the chosen sources contribute to it, such as an artefact.

    `sources` is a list of their indices, or a boolean mask (k,), which may be traced.
    """
    params = _inputs.params(params, "ica", _SHAPES)
    k = len(params["unmixing"])
    sources = to_numeric(sources, "sources")
    if sources.dtype.kind != "b":
        if isinstance(sources, jax.core.Tracer):
            raise InputError(f"sources must be concrete indices, or a boolean mask of shape ({k},).")
        indices = [_inputs.count(i, "each of sources", low=0, high=k - 1) for i in np.ravel(sources).tolist()]
        sources = np.isin(np.arange(k), indices)
    data = _inputs.matrix(X, width=len(params["mean"]))
    return _status.checked(_remove(params, data, _inputs.vector(sources, "sources", k, data.dtype)), params, {"X": X})


def amari_distance(unmixing: Data, mixing: Data) -> jax.Array:
    """How far `unmixing` (k, d) is from undoing `mixing` (d, k), up to the order and scale of the sources.

    It is a scalar from 0, for a perfect separation, to 1.
    """
    W, A = _inputs.matrix(unmixing, "unmixing"), _inputs.matrix(mixing, "mixing")
    if W.shape != A.shape[::-1]:
        raise InputError(f"unmixing has shape {W.shape}, so mixing must have {W.shape[::-1]}, not {A.shape}.")
    return _status.checked(_amari(W, A), None, {"unmixing": unmixing, "mixing": mixing})


def _method(contrast: str, algorithm: str = "parallel") -> dict[str, Any]:
    deflate = _inputs.choice(algorithm, "algorithm", ("parallel", "deflation")) == "deflation"
    return {"contrast": _inputs.choice(contrast, "contrast", CONTRASTS), "deflate": deflate}


@compiled_fit
def _fit(
    X: jax.Array,
    weights: jax.Array | None,
    key: jax.Array | None,
    tol: jax.Array,
    max_iter: jax.Array,
    *,
    k: int,
    contrast: str,
    deflate: bool,
    allow_unconverged: bool,
) -> tuple[Params, Info, jax.Array]:
    share, space, scale, status = _whiten(X, weights, k)
    status = _status.first_failure(status, (~(tol >= 0), Status.BAD_OPTION))
    max_iter = jnp.where(status == Status.OK, max_iter, 0)
    real = _real(space)
    white = White(share, X, space["mean"], space["whitening"])
    if deflate or 2 * k <= X.shape[1] or X.size < 1 << 21:  # Otherwise a whitened copy would rival X in size.
        scores = _rows.project(_rows.usable(share, X), space["mean"], space["whitening"])
        white = White(share, _rows.usable(share, scores))
    pairs = real[:, None] & real[None] & ~jnp.eye(k, dtype=bool)
    start = _random_rotation(key, real, X.dtype)

    if deflate:
        place = jnp.arange(k)

        def extract(W: jax.Array, i: jax.Array) -> tuple[jax.Array, tuple]:
            later = (place == i)[:, None] & (place > i)[None]
            task = Task((place == i)[None].astype(X.dtype), pairs & (later | later.T))
            W, excess, n_iter, converged = _rotation.optimise(contrast, white, W, task, tol, max_iter)
            return W, (excess[i], n_iter, converged)

        W, (excess, n_iter, converged) = jax.lax.scan(extract, start, place)
        excess = jnp.where(real, jnp.abs(excess), 0)
    else:
        W, excess, n_iter, converged = _rotation.optimise(contrast, white, start, Task(None, pairs), tol, max_iter)
        excess = jnp.where(real, jnp.abs(excess), 0)
        order = jax.lax.top_k(jnp.where(real, excess, -1), k)[1]
        W, excess = W[order], excess[order]

    W *= _linalg.signs((space["dewhitening"] @ W.T).T / scale[None])
    status = _status.first_failure(status, (~converged.all(), Status.NO_CONVERGENCE))
    return *_status.finish(
        _describe(space, W, excess), status, n_iter.max(), -excess.sum(), allow_unconverged
    ), real.sum()


def _whiten(X: jax.Array, weights: jax.Array | None, k: int) -> tuple[jax.Array, Params, jax.Array, jax.Array]:
    """The shares, the whitened space, the columns' scales, and the status of the data."""
    share, _, valid = _rows.shares(weights, X)
    moments = _moments.moments(share, X, full=_axes.needs_covariance(X, k))
    run = _reducer.screen(valid, moments.frame) == Status.OK
    # When no direction is dropped, any units give the same space, and each column's own are the safest.
    unit = moments.frame.unit if k == X.shape[1] else moments.frame.common_unit
    (vectors, deviations), _, final = _axes.principal(_axes.Centred(share, X, moments, unit), k, run)
    real = deviations > 0
    axes = _axes.Axes(jnp.where(real[:, None], vectors * _linalg.signs(vectors), 0), deviations)
    vectors, deviations = _axes.attach(True, axes, share, X, moments.mean, unit)
    inverse = 2 * vectors.T - vectors.T @ (vectors @ vectors.T)  # Right to first order, for the derivative.
    space = {
        "mean": moments.mean,
        "whitening": vectors / jnp.where(real, deviations, 1)[:, None] / unit[None],
        "dewhitening": inverse * deviations[None] * unit[:, None],
    }
    return share, space, moments.scale, _reducer.screen(valid, moments.frame, final=final)


def _real(params: Params) -> jax.Array:
    """Which sources lie within the rank, shape (k,)."""
    return (params["whitening"] != 0).any(1)


def _within_rank(matrix: jax.Array, real: jax.Array) -> jax.Array:
    return jnp.where(real[:, None] & real[None], matrix, jnp.eye(len(real), dtype=matrix.dtype))


def _random_rotation(key: jax.Array | None, real: jax.Array, dtype: Any) -> jax.Array:
    return _linalg.polar(_within_rank(_linalg.normal(key, (len(real), len(real)), dtype), real))


def _describe(space: Params, W: jax.Array, non_gaussianity: jax.Array) -> Params:
    W = jnp.where(_real(space)[:, None], W, 0)
    found = {"unmixing": W @ space["whitening"], "mixing": space["dewhitening"] @ W.T}
    return space | found | {"non_gaussianity": non_gaussianity}


def _rotation_of(params: Params, deflate: bool) -> jax.Array:
    """The rotation nearest to `unmixing`. By deflation, each source takes the earlier ones as fixed."""
    W = _within_rank(params["unmixing"] @ jax.lax.stop_gradient(params["dewhitening"]), _real(params))
    if not deflate:
        return _linalg.polar(W)
    earlier = jnp.linalg.qr(jax.lax.stop_gradient(W).T)[0]
    W -= jnp.tril(W @ earlier, -1) @ earlier.T
    return W / jnp.linalg.norm(W, axis=1, keepdims=True)


def _non_gaussianity(space: Params, W: jax.Array, share: jax.Array, X: jax.Array, contrast: str) -> jax.Array:
    white = White(share, X, *jax.lax.stop_gradient((space["mean"], space["whitening"])))
    excess = CONTRASTS[contrast](white.sources(W, share, X, _rows.usable))[0] @ share
    return jnp.where(_real(space), jnp.abs(excess), 0)


@compiled
def _init(X: jax.Array, weights: jax.Array | None, key: jax.Array | None, *, k: int, contrast: str) -> Any:
    share, space, _, status = _whiten(X, weights, k)
    W = _random_rotation(key, _real(space), X.dtype)
    params = _describe(space, W, _non_gaussianity(space, W, share, X, contrast))
    return (_status.poison(params, status == Status.OK), _real(space).sum()), status


@compiled
def _loss(params: Params, X: jax.Array, weights: jax.Array | None, *, contrast: str, deflate: bool) -> Any:
    share, _, valid = _rows.shares(weights, X)
    total = _non_gaussianity(params, _rotation_of(params, deflate), share, X, contrast).sum()
    return _status.judge(-total, _status.of_weights(valid))


@compiled
def _grad_step(
    params: Params,
    opt_state: OptState,
    X: jax.Array,
    weights: Any,
    *,
    optimizer: Optimizer,
    contrast: str,
    deflate: bool,
) -> Any:
    def objective(params: Params) -> jax.Array:
        return _loss(params, X, weights, contrast=contrast, deflate=deflate)[0]

    share, _, valid = _rows.shares(weights, X)
    moved, opt_state, value, _ = _loop.descend(objective, params, opt_state, optimizer)
    W = _rotation_of(params | {"unmixing": moved["unmixing"]}, deflate)
    params = _describe(params, W, _non_gaussianity(params, W, share, X, contrast))
    status = _status.judge(value, _status.of_weights(valid))[1]
    return (_status.poison(params, status == Status.OK), opt_state, value), status


@compiled_rowwise
def _transform(params: Params, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(_rows.project(X, params["mean"], params["unmixing"]))


@compiled_rowwise
def _inverse(params: Params, S: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(_rows.expand(S, params["mean"], params["mixing"].T))


@compiled_rowwise
def _remove(params: Params, X: jax.Array, removed: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _status.judge(X - _transform(params, X)[0] @ (params["mixing"] * removed[None]).T)


@compiled
def _amari(W: jax.Array, A: jax.Array) -> tuple[jax.Array, jax.Array]:
    P, k = jnp.abs(W @ A), len(W)
    P /= P.max(1, keepdims=True)
    return _status.judge(((P.sum(1) - 1).sum() + (P.sum(0) / P.max(0) - 1).sum()) / max(2 * k * (k - 1), 1))
