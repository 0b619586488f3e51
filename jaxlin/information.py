"""Entropy, divergences and mutual information of discrete distributions.

Distributions lie along `axis` and may be counts: they are normalised first. Other axes are batch axes, and
broadcast. Results are in nats unless `base` is given. 0 log 0 is 0, with a finite gradient. A negative,
non-finite or all-zero distribution raises `InputError`, or gives NaN when traced.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _rows, _status
from jaxlin._compile import compiled
from jaxlin._convert import to_float
from jaxlin._core import categories
from jaxlin._errors import InputError
from jaxlin._status import Status
from jaxlin._types import Data


def entropy(p: Data, *, axis: int = -1, base: Data | None = None) -> jax.Array:
    """-Σ p log p, of p's shape without `axis`.

    Examples
    --------
    >>> from jaxlin import information
    >>> print(information.entropy([1, 1, 2], base=2).round(4))
    1.5
    """
    return _measure(_entropy, {"p": p}, axis, base)


def cross_entropy(p: Data, q: Data, *, axis: int = -1, base: Data | None = None) -> jax.Array:
    """-Σ p log q, of the broadcast shape without `axis`. It is infinite if q is 0 where p is not."""
    return _measure(_cross_entropy, {"p": p, "q": q}, axis, base)


def kl_divergence(p: Data, q: Data, *, axis: int = -1, base: Data | None = None) -> jax.Array:
    """Σ p log(p/q), of the broadcast shape without `axis`. It is infinite if q is 0 where p is not."""
    return _measure(_kl_divergence, {"p": p, "q": q}, axis, base)


def js_divergence(p: Data, q: Data, *, axis: int = -1, base: Data | None = None) -> jax.Array:
    """The mean KL divergence of p and q from their mixture, of the broadcast shape without `axis`.

    SciPy's `jensenshannon` is its square root.
    """
    return _measure(_js_divergence, {"p": p, "q": q}, axis, base)


def mutual_information(
    x: Data, y: Data | None = None, *, sample_weight: Data | None = None, base: Data | None = None
) -> jax.Array:
    """The mutual information of a joint table x (..., a, b), shape (...), or of two label vectors (n,).

    Concrete labels may be anything, even text. Traced labels are numbers. `sample_weight` (n,) weights them.
    """
    if y is None:
        table = to_float(x, "x")
        if table.ndim < 2 or 0 in table.shape or sample_weight is not None:
            raise InputError("Pass a table of shape (..., a, b) without sample_weight, or two label vectors.")
        return _status.checked(_of_table(table, _base(base, table.dtype)), None, {})
    first, second = (
        v if isinstance(v, jax.core.Tracer) else categories.number(v, n)[0] for v, n in [(x, "x"), (y, "y")]
    )
    if first.ndim != 1 or first.shape != second.shape:
        raise InputError(
            f"x and y must be label vectors of one length, but have shapes {first.shape} and {second.shape}."
        )
    weights = _weights(sample_weight, len(first))
    sizes = [int(v.max()) + 1 for v in (first, second) if isinstance(v, np.ndarray)]
    if len(sizes) == 2 and sizes[0] * sizes[1] <= 4 * len(first) + 4096 and sample_weight is None:
        counts = np.bincount(first * sizes[1] + second, minlength=sizes[0] * sizes[1])
        return mutual_information(counts.reshape(sizes), base=base)
    return _status.checked(_of_labels(first, second, weights, _base(base, weights.dtype)), None, {})


def binned_mutual_information(
    x: Data, y: Data, *, bins: int = 16, sample_weight: Data | None = None, base: Data | None = None
) -> jax.Array:
    """An estimate, a scalar, of the mutual information of two continuous signals (n,).

    Each is cut into `bins` bins of equal weight, so rescaling or any rising map changes nothing. Independent
    signals give about (bins - 1)² / 2n rather than 0. Bins are steps, so the gradient in x and y is zero.
    """
    first = _inputs.targets(x, "x", None, None, trailing=(), keep_spread=True)
    second = _inputs.targets(y, "y", len(first), first.dtype, trailing=(), keep_spread=True)
    weights, bins = _weights(sample_weight, len(first), first.dtype), _inputs.count(bins, "bins", low=2)
    return _status.checked(
        _binned(first, second, weights, _base(base, first.dtype), bins=bins), None, {"x": x, "y": y}, weights
    )


def _base(base: Data | None, dtype: Any) -> Any:
    return None if base is None else _inputs.number(base, "base", dtype)


def _weights(sample_weight: Data | None, n: int, dtype: Any = None) -> Any:
    return _inputs.vector(np.ones(n, bool) if sample_weight is None else sample_weight, "sample_weight", n, dtype)


def _measure(formula: Any, arguments: dict[str, Data], axis: int, base: Data | None) -> jax.Array:
    arrays = [to_float(values, name) for name, values in arguments.items()]
    shapes = [array.shape for array in arrays]
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    axis = _inputs.count(axis, "axis", low=-rank, high=rank - 1) if rank else 0
    if (
        not rank
        or len({s[axis] for s in padded}) > 1
        or not padded[0][axis]
        or any(len(set(s) - {1}) > 1 for s in zip(*padded))
    ):
        raise InputError(
            f"{' and '.join(arguments)} must have the same outcomes along axis {axis}, "
            f"and broadcast, but the shapes are {shapes}."
        )
    return _status.checked(_along(arrays, _base(base, arrays[0].dtype), formula=formula, axis=axis), None, {})


@compiled
def _along(arrays: list[jax.Array], base: jax.Array | None, *, formula: Any, axis: int) -> tuple[jax.Array, jax.Array]:
    rank = max(array.ndim for array in arrays)
    moved = [jnp.moveaxis(a.reshape((1,) * (rank - a.ndim) + a.shape), axis, -1) for a in arrays]
    distributions, valid = zip(*map(_normalised, moved))
    return _conclude(formula(*distributions), valid[0] & valid[-1], base)


def _normalised(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    total = counts.sum(-1)
    return counts * (1 / total)[..., None], (counts.min(-1) >= 0) & (total > 0) & (total < jnp.inf)


def _conclude(nats: jax.Array, valid: jax.Array, base: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    usable = jnp.asarray(True) if base is None else (base > 0) & (base != 1) & (base < jnp.inf)
    status = _status.first_failure((~usable, Status.BAD_OPTION), (~valid.all(), Status.BAD_DISTRIBUTION))
    return _status.poison(nats if base is None else nats / jnp.log(base), valid & usable), status


def _log(p: jax.Array) -> jax.Array:
    """log p, with 0 at 0, where the caller multiplies by 0 or returns infinity."""
    return jnp.log(jnp.where(p > 0, p, 1))


def _entropy(p: jax.Array) -> jax.Array:
    return 0 - (p * _log(p)).sum(-1)


def _cross_entropy(p: jax.Array, q: jax.Array) -> jax.Array:
    return jnp.where((p > 0) & (q == 0), jnp.inf, -p * _log(q)).sum(-1)


def _kl_divergence(p: jax.Array, q: jax.Array) -> jax.Array:
    # Adding q - p changes no total, makes every term positive, and cancels the first order when p is near q.
    near = jnp.abs(p - q) < q / 2
    ratio = jnp.where(near, jnp.log1p(jnp.where(near, p - q, 0) / jnp.where(near, q, 1)), _log(p) - _log(q))
    terms = p * jnp.where(p > 0, ratio, 0) + (q - p)
    return jnp.where(
        (p > 0) & (q == 0), jnp.inf, jnp.where(terms < 0, terms - jax.lax.stop_gradient(terms), terms)
    ).sum(-1)


def _js_divergence(p: jax.Array, q: jax.Array) -> jax.Array:
    return (_kl_divergence(p, (p + q) / 2) + _kl_divergence(q, (p + q) / 2)) / 2


@compiled
def _of_table(table: jax.Array, base: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    joint, valid = _normalised(table.reshape(*table.shape[:-2], -1))
    square = joint.reshape(table.shape)
    independent = square.sum(-1, keepdims=True) * square.sum(-2, keepdims=True)
    return _conclude(_kl_divergence(joint, independent.reshape(joint.shape)), valid, base)


@compiled
def _of_labels(x: jax.Array, y: jax.Array, weights: jax.Array, base: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """Without the table, which could be far larger than the labels."""

    def entropy_of(*keys: jax.Array) -> jax.Array:
        *ordered, mass = jax.lax.sort((*keys, weights), num_keys=len(keys))
        last = jnp.stack([key != jnp.roll(key, -1) for key in ordered]).any(0).at[-1].set(True)
        below = jax.lax.cummax(jnp.where(last, jnp.arange(1, len(mass) + 1), 0))
        return _entropy(jnp.diff(jnp.pad(mass.cumsum(), (1, 0))[below], prepend=0) / mass.sum())

    known = ((weights == 0) | ((x == x) & (y == y))).all()
    nats = jnp.maximum(entropy_of(x) + entropy_of(y) - entropy_of(x, y), 0)
    return _conclude(nats, _normalised(weights)[1] & known, base)


@compiled
def _binned(x: jax.Array, y: jax.Array, weights: jax.Array, base: jax.Array | None, *, bins: int) -> Any:
    def cut(signal: jax.Array) -> jax.Array:
        ordered, mass = jax.lax.sort(jax.lax.stop_gradient((signal, weights)), num_keys=1)
        below = mass.cumsum()
        edges = ordered[jnp.searchsorted(below, below[-1] * jnp.arange(1, bins, dtype=x.dtype) / bins)]
        return jnp.searchsorted(edges, signal, method="compare_all")

    table = _rows.tally(weights, cut(x) * bins + cut(y), bins * bins).reshape(bins, bins)
    finite = ((weights == 0) | (jnp.isfinite(x) & jnp.isfinite(y))).all()
    return _of_table(_status.poison(table, finite & (weights >= 0).all()), base)
