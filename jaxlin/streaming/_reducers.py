"""Standardisation, PCA and PLS in one pass: the in-memory fits, on a few rows with the source's moments."""

from contextlib import AbstractContextManager

import jax
import numpy as np

import jaxlin.pca
import jaxlin.pls
import jaxlin.standardize
from jaxlin._core import arguments
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info
from jaxlin._core.types import Data, Params
from jaxlin.streaming._source import Reader, Source
from jaxlin.streaming._totals import Totals, accumulate, stand_in


def totals(source: Source, *, supervised: bool = False, weighted: bool = False, progress: bool | None = None) -> Totals:
    """Read a source of X (n, d), or if `supervised` of X and Y, once. Use `merge` to join several parts."""
    return _read(source, arguments.flag(supervised, "supervised"), weighted, progress)


def standardize(source: Source, *, weighted: bool = False, progress: bool | None = None) -> tuple[Params, Info]:
    """`jaxlin.standardize.fit` in one pass over a source of X (n, d)."""
    found = _read(source, False, weighted, progress, full=False)
    X, _, weights = stand_in(found)
    with _precision_of(found):
        return jaxlin.standardize.fit(X, sample_weight=weights)


def pca(
    source: Source,
    *,
    n_components: int | None = None,
    variance: Data | None = None,
    ddof: Data = 0,
    weighted: bool = False,
    progress: bool | None = None,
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
    _check_count(n_components)
    found = _read(source, False, weighted, progress)
    most = min(found.n_rows, found.width)
    k = most if n_components is None and variance is None else _check_count(n_components, most)
    X, _, weights = stand_in(found, most)
    with _precision_of(found):
        return jaxlin.pca.fit(X, n_components=k, variance=variance, ddof=ddof, sample_weight=weights)


def pls(
    source: Source, *, n_components: int, scale: bool = True, weighted: bool = False, progress: bool | None = None
) -> tuple[Params, Info]:
    """`jaxlin.pls.fit` in one pass over a source of X (n, d) and Y (n,) or (n, m)."""
    k, scale = arguments.count(n_components, "n_components"), arguments.flag(scale, "scale")
    found = _read(source, True, weighted, progress)
    _check_count(k, min(found.n_rows, found.width))
    X, Y, weights = stand_in(found, k)
    with _precision_of(found):
        return jaxlin.pls.fit(X, Y, n_components=k, scale=scale, sample_weight=weights)


def _read(source: Source, supervised: bool, weighted: bool, progress: bool | None, full: bool = True) -> Totals:
    if not isinstance(source, Totals):
        reader = Reader(source, supervised, weighted, progress)
        return accumulate(reader, reader, full)
    if supervised != (source.y_shape is not None):
        raise InputError(f"This model needs totals that were made with supervised={supervised}.")
    return source


def _check_count(n_components: int | None, most: int | None = None) -> int | None:
    return None if n_components is None else arguments.count(n_components, "n_components", high=most)


def _precision_of(found: Totals) -> AbstractContextManager:
    """The stand-in rows are float64, but float32 data gives float32 params even with x64 on."""
    return jax.enable_x64(jax.enable_x64.value and found.dtype == np.float64)
