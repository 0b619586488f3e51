"""What PCA, ICA and PLS share: counting, cutting, matching and applying components."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, names, padding, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics import linalg, loop
from jaxlin._numerics.moments import Moments


def component_count(n_components: Data | None, shape: tuple[int, ...]) -> int:
    """`n_components`, which is at most the smaller side of X and defaults to it."""
    return min(shape) if n_components is None else arguments.count(n_components, "n_components", high=min(shape))


def screen(valid_weights: Array, moments: Moments, *more: tuple[Array, Status]) -> Array:
    """The status of a reducer's input, from the `moments` of X and any `more` checks."""
    return status.first_failure(
        (~valid_weights, Status.BAD_WEIGHTS),
        (~moments.finite, Status.BAD_VALUES),
        *more,
        (~moments.accurate, Status.NEEDS_X64),
        (~moments.varies.any(), Status.NO_VARIANCE),
    )


def seed_or_none(key: Data | None) -> Array | None:
    """The words of a checked key. None stays None, and `normal` then draws the same numbers every time."""
    return None if key is None else arguments.seed(key)


def normal(seed: Array | None, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """Gaussian numbers, which are the same in both precisions."""
    if seed is None:
        return linalg.fixed_normal(shape, dtype)
    return jax.random.normal(arguments.key_of(seed), shape, jnp.float32).astype(dtype)


def trim(params: Params, count: Array, axes: Mapping[str, str]) -> Params:
    """Cut every axis named k down to `count`, if that is concrete. Traced, the rest stays as zeros."""
    if isinstance(count, jax.core.Tracer):
        return params
    k = int(arrays.to_host(count))
    if not arrays.is_traced(params):
        return padding.trim_params(params, axes, k=k)
    return {name: p[tuple(slice(k if a == "k" else None) for a in axes[name])] for name, p in params.items()}


def truncate(params: Params, n_components: Data, axes: Mapping[str, str]) -> Params:
    """Checked params with zeros past the first `n_components` along every leading axis k. The count may be traced."""
    counted = tuple(name for name in params if axes[name].startswith("k"))
    if not isinstance(n_components, jax.core.Tracer):
        n_components = np.int32(arguments.count(n_components, "n_components", high=len(params[counted[0]])))
    return _zero_past(params, n_components, counted=counted)


@program(numpy=True)
def _zero_past(params: Params, count: Array, *, counted: tuple[str, ...]) -> Outcome[Params]:
    xp, k = arrays.namespace(count, *params.values()), len(params[counted[0]])
    kept, valid = xp.arange(k, dtype=count.dtype) < count, (count >= 1) & (count <= k) & (count == xp.round(count))
    cut = {name: xp.where(kept.reshape(k, *[1] * (params[name].ndim - 1)), params[name], 0) for name in counted}
    return Outcome(params | status.poison(cut, valid), rounding=held_rounding(params))


def held_rounding(params: Params) -> np.float32:
    """The `Outcome.rounding` of params that are rearranged: those that are float64 stay so."""
    return np.float32(any(value.dtype == np.float64 for value in params.values()))


def project(X: Array, mean: Array, directions: Array) -> Array:
    """(X - mean) @ directions.T, shape (n, k)."""
    if isinstance(X, Sparse):
        return X @ directions.T - (directions @ mean)[None]
    if isinstance(X, np.ndarray) and X.size > 1 << 17 and X.dtype == mean.dtype == directions.dtype:
        # Centring the scores instead is twice as fast, and as good unless the mean dwarfs them.
        spread = abs((X[:: len(X) // 32 + 1] - mean) @ directions.T).mean(0)
        if (np.sqrt(directions**2 @ mean**2) <= 16 * spread).all():
            scores = np.matmul(X, directions.T, out=arrays.empty((len(X), len(directions)), X.dtype))
            scores -= directions @ mean
            return scores
    return arrays.by_rows(lambda X: (X - mean[None]) @ directions.T, X, mean)


def expand(Z: Array, mean: Array, directions: Array) -> Outcome[jax.Array]:
    """The whole of a program for Z @ directions + mean (n, d). It is one product: a sum would take a second pass."""
    xp = arrays.namespace(Z, mean)
    rows = xp.concatenate([directions, mean[None]])
    code = status.first_failure(status.finite(Z).status, status.finite(rows).status)
    if xp is jnp:
        return Outcome(jnp.pad(Z, [(0, 0), (0, 1)], constant_values=1) @ rows, code, held_rounding({"mean": mean}))
    dtype = np.promote_types(Z.dtype, mean.dtype) if jax.enable_x64.value else mean.dtype
    scores = np.ones((len(Z), len(rows)), dtype)
    scores[:, :-1] = Z
    X: Array = np.matmul(scores, rows, out=arrays.empty((len(Z), len(mean)), dtype))
    return Outcome(X, code, held_rounding({"mean": mean}))


def applied(result: Array, rounding: Callable[[], Array]) -> Array:
    """NEEDS_X64 if compiled code applied params in float32 despite their `rounding`. NumPy keeps their precision."""
    return status.of_rounding(result, rounding()) if isinstance(result, jax.Array) else np.int32(Status.OK)


def rounding(whitening: Array, size: Array) -> Array:
    """float32's error in each score (k,) of unit variance, for `whitening` (k, d) and values of this `size` (d,)."""
    xp = arrays.namespace(whitening, size)
    return status.FLOAT32_EPS / 2 * xp.sqrt(((arrays.constant(whitening * size[None])) ** 2).sum(1))


def comparable(params: Params, reference: Params, model: str, axes: Mapping[str, str]) -> tuple[Params, Params]:
    """Two sets of a model's params, checked to describe the same columns."""
    found, other = arguments.params(params, model, axes), arguments.params(reference, model, axes, "reference")
    columns = names.columns_of(params), names.columns_of(reference)
    if len(found["mean"]) != len(other["mean"]) or (None not in columns and columns[0] != columns[1]):
        raise InputError("params and reference must be fitted on the same columns, in the same order.")
    return found, other


def match(similarity: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Pair k components with those of a reference, the most alike first, given their signed `similarity` (k, r).

    Returns the order (k,) and the signs (k,) that put them in the reference's places. Any left over come last.
    """
    k = len(similarity)
    similarity = jnp.pad(similarity[:, :k], [(0, 0), (0, max(k - similarity.shape[1], 0))])
    place = jnp.arange(k, dtype=jnp.int32)

    def pair(state: tuple[jax.Array, jax.Array], _: jax.Array) -> tuple[tuple[jax.Array, jax.Array], None]:
        free, order = state
        own, theirs = jnp.divmod(free.argmax().astype(jnp.int32), k)
        taken = (place == own)[:, None] | (place == theirs)[None]
        return (jnp.where(taken, -1, free), jnp.where(place == theirs, own, order)), None

    (_, order), _ = loop.scan(pair, (jnp.nan_to_num(jnp.abs(arrays.constant(similarity))), place), place)
    return order, jnp.where(similarity[order, place] < 0, -1, 1).astype(similarity.dtype)
