"""Standardisation, PCA and PLS from one pass, through moments that merge in any order.

The moments are kept in float64 whatever the data's precision. A covariance squares the condition number, and
there is no second pass to make up for that.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _axes, _covariation, _inputs, _moments, _reducer, _rows, _status
from jaxlin import pca as _pca
from jaxlin import pls as _pls
from jaxlin._compile import compiled
from jaxlin._errors import InputError
from jaxlin._moments import Frame, Moments
from jaxlin._status import Info, Status
from jaxlin._types import Converted, Data, Params
from jaxlin.streaming._batches import Batches

_COVARIANCE_NOISE = 3e-8  # The root of float64's rounding errors in a covariance.


class Totals(NamedTuple):
    """All that the reducers need to know of some rows. It can stand in for their source."""

    weight: float  #: the total
    mean: np.ndarray  #: (d + m,) of X's columns, then Y's
    covariance: np.ndarray  #: (d + m, d + m) divided by the weight, or its diagonal alone
    n_rows: int
    y_shape: tuple[int, ...] | None  #: () for a target (n,), (m,) for (n, m), and None without one
    dtype: np.dtype  #: of the data, and so of the params

    def moments(self, columns: slice = slice(None)) -> Moments:
        """These columns' moments, in the frame of their own means and deviations. It needs x64 on."""
        full = self.covariance.ndim == 2
        covariance = self.covariance[columns, columns] if full else self.covariance[columns]
        spread = np.sqrt(np.maximum(np.diagonal(covariance) if full else covariance, 0))
        unit = np.where(spread > 0, spread, 1)
        scatter = covariance / (np.outer(unit, unit) if full else unit**2)
        frame: Any = self.mean[columns], unit, spread > 0, np.zeros(len(unit), bool), np.True_
        return jax.device_put(Moments(Frame(*frame), jnp.zeros(len(unit)), scatter))


def totals(source: Any, *, supervised: bool = False, weighted: bool = False, progress: bool = True) -> Totals:
    """Read a source of X (n, d), or if `supervised` of X and Y, once. Use `merge` to join several parts."""
    return _totals(source, supervised, weighted, progress, full=True)


def merge(*parts: Totals) -> Totals:
    """The totals of the rows of all parts together, by Chan's update. The order does not matter."""
    if len({(part.covariance.shape, part.y_shape) for part in parts}) != 1:
        raise InputError("merge needs one or more totals, all with the same columns.")
    return functools.reduce(_merge, parts)


def standardize(source: Any, *, weighted: bool = False, progress: bool = True) -> tuple[Params, Info]:
    """`jaxlin.standardize.fit` in one pass over a source of X (n, d)."""
    found = _totals(source, False, weighted, progress, full=False)
    with jax.enable_x64(True):
        frame = found.moments().frame
    return _deliver(
        {"mean": frame.centre, "scale": frame.unit},
        _status.finish({}, jnp.int32(Status.OK), 0, jnp.zeros(()))[1],
        found.dtype,
    )


def pca(
    source: Any,
    *,
    n_components: int | None = None,
    variance: Data | None = None,
    ddof: Data = 0,
    weighted: bool = False,
    progress: bool = True,
) -> tuple[Params, Info]:
    """`jaxlin.pca.fit` in one pass over a source of X (n, d). It holds a matrix of size d × d.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import streaming
    >>> batches = (np.array([[x, 1.0], [x, -1.0]]) for x in (2, -2))
    >>> print(streaming.pca(batches)[0]["explained_variance"])
    [4. 1.]
    """
    found = _totals(source, False, weighted, progress, full=True)
    with jax.enable_x64(True):
        numbers, k = _pca._options((found.n_rows, len(found.mean)), np.float64, n_components, variance, ddof)
        params, info, count = _fit_pca(found.moments(), found.weight, float(np.finfo(found.dtype).eps), *numbers, k=k)
        params = _reducer.trim(params, count, _pca._SHAPES)
    return _deliver(params, info, found.dtype)


def pls(
    source: Any, *, n_components: int, scale: bool = True, weighted: bool = False, progress: bool = True
) -> tuple[Params, Info]:
    """`jaxlin.pls.fit` in one pass over a source of X (n, d) and Y (n,) or (n, m)."""
    found = _totals(source, True, weighted, progress, full=True)
    d = len(found.mean) - int(np.prod(found.y_shape or ()))
    k = _inputs.count(n_components, "n_components", high=min(found.n_rows, d))
    with jax.enable_x64(True):
        moments, eps = ((found.moments(slice(d)), found.moments(slice(d, None))), float(np.finfo(found.dtype).eps))
        params, info = _fit_pls(
            *moments, found.covariance[:, :d], eps, k=k, scale=_inputs.flag(scale, "scale"), trailing=found.y_shape
        )
    return _deliver(params, info, found.dtype)


def of_block(X: Converted, Y: Converted | None, weights: Converted, full: bool) -> Totals:
    """The totals of one block."""
    with jax.enable_x64(True):
        count, mean, covariance = map(np.asarray, _measure(X, Y, weights, full=full))
    return Totals(float(count), mean, covariance, 0, None if Y is None else Y.shape[1:], X.dtype)


def finished(found: Totals, batches: Batches) -> Totals:
    """The totals of a whole pass."""
    if found.weight == 0:
        raise InputError("Every row of the source has weight 0.")
    return found._replace(n_rows=batches.n_rows)


def _totals(source: Any, supervised: bool, weighted: bool, progress: bool, full: bool) -> Totals:
    if isinstance(source, Totals):
        if supervised != (source.y_shape is not None):
            raise InputError(f"This model needs totals that were made with supervised={supervised}.")
        return source
    batches = Batches(source, supervised, weighted, progress)
    return finished(functools.reduce(_merge, (of_block(*block, full) for block in batches)), batches)


def _merge(a: Totals, b: Totals) -> Totals:
    both: dict[str, Any] = {"n_rows": a.n_rows + b.n_rows, "dtype": np.promote_types(a.dtype, b.dtype)}
    if not (a.weight and b.weight):
        return (a if a.weight else b)._replace(**both)
    share, gap = b.weight / (a.weight + b.weight), b.mean - a.mean
    between = share * (1 - share) * (np.outer(gap, gap) if a.covariance.ndim == 2 else gap**2)
    covariance = (1 - share) * a.covariance + share * b.covariance + between
    return a._replace(weight=a.weight + b.weight, mean=a.mean + share * gap, covariance=covariance, **both)


def _deliver(params: Params, info: Info, dtype: np.dtype) -> tuple[Params, Info]:
    _status.report(info, {})
    params, loss = jax.tree.map(lambda array: np.asarray(array).astype(dtype), (params, info.loss))
    return jax.device_put((params, info._replace(loss=loss)))


@compiled
def _measure(X: jax.Array, Y: jax.Array | None, weights: jax.Array, *, full: bool) -> tuple[jax.Array, ...]:
    joint = (X if Y is None else jnp.concatenate([X, Y.reshape(len(Y), -1)], axis=1)).astype(jnp.float64)
    share, count, _ = _rows.shares(weights.astype(jnp.float64), joint)
    found = _moments.moments(share, joint, full=full)
    unit = found.frame.unit
    return count, found.mean, found.scatter * (jnp.outer(unit, unit) if full else unit**2)


def _noise(frame: Frame, eps: jax.Array) -> jax.Array:
    return eps * frame.size + _COVARIANCE_NOISE * frame.unit * frame.varies


@compiled
def _fit_pca(moments: Moments, n: jax.Array, eps: jax.Array, variance: Any, ddof: jax.Array, *, k: int) -> Any:
    unit, yes = moments.frame.common_unit, jnp.asarray(True)

    def covariance_in(basis: jax.Array, scale: jax.Array) -> jax.Array:
        scaled = basis * (moments.frame.unit * moments.frame.varies / unit)[None] / scale[:, None]
        return scaled @ moments.scatter @ scaled.T

    found = _axes.resolve(
        _axes.covariance_of(moments, unit), None, covariance_in, _noise(moments.frame, eps) / unit, k, yes
    )
    axes, count = _pca._select(found.axes, variance)
    return *_pca._conclude(
        found._replace(axes=axes), moments, n, yes, variance, ddof
    ), count if variance is not None else k


@compiled
def _fit_pls(
    of_x: Moments, of_y: Moments, covariance: jax.Array, eps: jax.Array, *, k: int, scale: bool, trailing: tuple
) -> Any:
    x, y = _covariation.scaling(of_x, scale), _covariation.scaling(of_y, scale)
    x = x._replace(noise=jnp.where(of_x.frame.varies, _noise(of_x.frame, eps) / x.unit, 0))

    def product(u: jax.Array, v: jax.Array) -> jax.Array:
        return jnp.concatenate([u / x.unit[None], v / y.unit[None]], axis=1) @ covariance / x.unit[None]

    status = _status.first_failure((~of_x.frame.varies.any(), Status.NO_VARIANCE))
    return _pls._conclude(_covariation.extract(product, x, len(y.unit), k), x, y, status, scale, trailing)
