"""Entropy, divergences and mutual information of discrete distributions.

Distributions lie along `axis` and may be counts: they are normalised first. Other axes are batch axes, and
broadcast. Results are in nats unless `base` is given. 0 log 0 is 0, with a finite gradient. A negative,
non-finite or all-zero distribution raises `InputError`, or gives NaN when traced.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arguments, arrays, categories, frames, status, tables
from jaxlin._core.arguments import Range
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import counting, design

_BASE = Range("positive, finite and not 1", lambda base: (base > 0) & (base != 1) & (base < np.inf))
_TILE = 1 << 14  # Elements that stay in cache, with their temporaries, while NumPy works on them.
_THIN = 1e-15  # Below this, a probability is not divided by: the quotient or its derivative could overflow.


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

    Concrete labels may be anything, even text, but continuous values are refused. Traced labels are numbers.
    `sample_weight` (n,) weights them.
    """
    if y is None:
        table = tables.to_float(x, "x")
        if table.ndim < 2 or 0 in table.shape or sample_weight is not None:
            raise InputError("Pass a table of shape (..., a, b) without sample_weight, or two label vectors.")
        return _of_table(table, _base(base))
    first, second = _labels(x, "x"), _labels(y, "y")
    if len(first.shape) != 1 or first.shape != second.shape:
        raise InputError(
            f"x and y must be label vectors of one length, but have shapes {first.shape} and {second.shape}."
        )
    tables.require_same_order(first.index, second.index, "x and y")
    return _of_labels(first, second, arguments.weights(sample_weight, first), _base(base))


def binned_mutual_information(
    x: Data, y: Data, *, bins: int = 16, sample_weight: Data | None = None, base: Data | None = None
) -> jax.Array:
    """An estimate, a scalar, of the mutual information of two continuous signals (n,).

    Each is cut into `bins` bins of equal weight, so rescaling or any rising map changes nothing. Equal values share a
    bin. Independent signals give about (bins - 1)² / 2n rather than 0. Bins are steps, so the gradient in x and y is 0.
    """
    first = arguments.vector(x, "x")
    second = arguments.vector(y, "y", first)
    first.learned = second.learned = True
    weights, bins = arguments.weights(sample_weight, first), arguments.count(bins, "bins", low=2)
    return _binned(first, second, weights, _base(base), bins=bins)


class _Distribution(NamedTuple):
    """Counts (..., a) with their totals (..., 1), which keep the thin tails that normalising would round to 0."""

    counts: Array
    total: Array

    @property
    def p(self) -> Array:
        return self.counts / self.total

    @property
    def log(self) -> Array:
        """log p, and anything finite where p is 0."""
        return _log(self.counts) - _log(self.total)


def _entropy(P: _Distribution) -> Array:
    p = P.p
    return 0 - _dot(p, _log(p))


def _cross_entropy(P: _Distribution, Q: _Distribution) -> Array:
    q = Q.p
    log_q = _either(q > _THIN, lambda: _log(q), lambda: Q.log)
    return _infinite_outside(P, Q, 0 - _dot(P.p, log_q))


def _kl_divergence(P: _Distribution, Q: _Distribution) -> Array:
    return _infinite_outside(P, Q, _relative_entropy(P, Q))


def _js_divergence(P: _Distribution, Q: _Distribution) -> Array:
    mixture = _Distribution(P.p + Q.p, np.asarray(2, P.total.dtype))
    return (_relative_entropy(P, mixture) + _relative_entropy(Q, mixture)) / 2


def _relative_entropy(P: _Distribution, Q: _Distribution) -> Array:
    """Σ p log(p/q) - p + q. The last two sum to 0, but they cancel the first order where p is near q."""
    p, q = P.p, Q.p
    ordinary = q > _THIN
    ratio = p / _either(ordinary, lambda: q, lambda: 1)
    terms = _either(ordinary, lambda: q * (ratio * _log(ratio) - (ratio - 1)), lambda: p * (P.log - Q.log - 1) + q)
    return _not_negative(terms.sum(-1))


def _mutual_information(table: Array) -> Array:
    """The mean divergence of a table's rows from their sum."""
    rows = table.sum(-1, keepdims=True)
    total = rows.sum(-2, keepdims=True)
    given_row = _Distribution(table, _either(rows > 0, lambda: rows, lambda: 1))
    divergences = _relative_entropy(given_row, _Distribution(table.sum(-2, keepdims=True), total))
    return (divergences * (rows / total)[..., 0]).sum(-1)


def _either(mask: Array, usual: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
    """`where`, which on the host skips the second case if nothing needs it."""
    xp = arrays.namespace(mask)
    return usual() if xp is np and mask.all() else xp.where(mask, usual(), otherwise())


def _dot(p: Array, q: Array) -> Array:
    return np.einsum("...i,...i", p, q) if isinstance(p, np.ndarray) else (p * q).sum(-1)


def _log(x: Array) -> Array:
    """log x, and anything finite at 0. XLA reads a subnormal number as 0, so its bits are read instead."""
    xp, tiny = arrays.namespace(x), np.finfo(x.dtype).tiny
    if xp is np:
        return np.log(x if x.min(initial=1) > 0 else np.maximum(x, np.finfo(x.dtype).smallest_subnormal))
    subnormal = jnp.log(jnp.maximum(_bits(x), 1).astype(x.dtype)) + math.log(np.finfo(x.dtype).smallest_subnormal)
    return jnp.where(x >= tiny, jnp.log(jnp.where(x >= tiny, x, 1)), jnp.where(_bits(x) > 0, subnormal, 0))


def _bits(x: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), np.dtype(f"int{8 * x.dtype.itemsize}"))


def _infinite_outside(P: _Distribution, Q: _Distribution, nats: Array) -> Array:
    """`nats`, or infinity if P has an outcome that Q lacks."""
    xp = arrays.namespace(nats)
    lacks = Q.counts == 0 if xp is np else _bits(Q.counts) <= 0
    return nats if xp is np and not lacks.any() else xp.where((lacks & (P.counts > 0)).any(-1), np.inf, nats)


def _not_negative(nats: Array) -> Array:
    """Without what rounding left below 0, and with the same gradient."""
    return nats - arrays.constant(arrays.namespace(nats).minimum(nats, 0))


def _base(base: Data | None) -> Array | None:
    return None if base is None else arguments.number(base, "base", _BASE)


def _labels(values: Data, name: str) -> Table:
    if isinstance(values, jax.core.Tracer):
        return Table(values, name)
    remedy = "For continuous signals, use information.binned_mutual_information."
    return Table(categories.classes(values, name, remedy)[0], name, index=frames.row_index(values))


def _measure(formula: Callable[..., Array], given: dict[str, Data], axis: int, base: Data | None) -> jax.Array:
    counts = [tables.to_float(values, name) for name, values in given.items()]
    shapes = [array.shape for array in counts]
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    axis = arguments.count(axis, "axis", low=-rank, high=rank - 1) if rank else 0
    outcomes = {shape[axis] for shape in padded} if rank else {0}
    if len(outcomes) > 1 or 0 in outcomes or any(len(set(sizes) - {1}) > 1 for sizes in zip(*padded)):
        raise InputError(
            f"{' and '.join(given)} must have the same outcomes along axis {axis}, "
            f"and broadcast, but the shapes are {shapes}."
        )
    return _along(counts, _base(base), formula=formula, axis=axis)


@program(numpy=True, float64=True)
def _along(counts: list[Array], base: Array | None, *, formula: Callable[..., Array], axis: int) -> Outcome[jax.Array]:
    xp, rank = arrays.namespace(*counts), max(array.ndim for array in counts)
    counts = [xp.moveaxis(array[(None,) * (rank - array.ndim)], axis, -1) for array in counts]

    def measured(*counts: Array) -> tuple[Array, Array]:
        distributions = [_Distribution(array, array.sum(-1, keepdims=True)) for array in counts]
        return formula(*distributions), _is_valid(distributions[0]) & _is_valid(distributions[-1])

    if xp is not np:
        return _conclude(*measured(*counts), base)
    counts = [array[None] if rank == 1 else array for array in counts]
    if counts[0].shape != counts[-1].shape:
        counts = list(np.broadcast_arrays(*counts))
    step = max(1, _TILE // max(1, math.prod(counts[0].shape[1:])))
    tiles = [
        measured(*(np.ascontiguousarray(array[start : start + step], np.float64) for array in counts))
        for start in range(0, max(len(counts[0]), 1), step)
    ]
    nats, valid = map(np.concatenate, zip(*tiles))
    return _conclude(nats[0] if rank == 1 else nats, valid.all(), base)


def _is_valid(P: _Distribution) -> Array:
    """Whether each is a distribution. On the host, one bad count is enough to raise."""
    lowest = P.counts.min(-1) if isinstance(P.counts, jax.Array) else P.counts.min(initial=0)
    return (lowest >= 0) & ((P.total > 0) & (P.total < np.inf))[..., 0]


def _conclude(nats: Array, valid: Array, base: Array | None, *checks: tuple[Array, Status]) -> Outcome[jax.Array]:
    code = status.first_failure((~_BASE.holds(base), Status.BAD_OPTION), *checks)
    value = nats if base is None else nats / arrays.namespace(base).log(base)
    value = status.poison(value, valid & (code == np.int32(Status.OK)))
    return Outcome(value, status.first_failure(code, (~valid.all(), Status.BAD_DISTRIBUTION)))


@program(numpy=True, float64=True)
def _of_table(table: Array, base: Array | None) -> Outcome[jax.Array]:
    table = table.astype(np.float64) if isinstance(table, np.ndarray) else table
    joint = table.reshape(*table.shape[:-2], table.shape[-2] * table.shape[-1])
    return _conclude(_mutual_information(table), _is_valid(_Distribution(joint, joint.sum(-1, keepdims=True))), base)


@program({"x": "n", "y": "n", "weights": "n"}, numpy=True, float64=True)
def _of_labels(x: Array, y: Array, weights: Array, base: Array | None) -> Outcome[jax.Array]:
    xp, n = arrays.namespace(x, y), x.shape[0]
    if xp is np and (a := int(x.max()) + 1) * (b := int(y.max()) + 1) <= 4 * n + 4096:
        return _conclude(_mutual_information(counting.tally(weights, x * b + y, a * b).reshape(a, b)), np.True_, base)

    def share_alike(*keys: Array) -> Array:
        """For each row, the share of the weight that has the same keys. The table could be far larger than n."""
        numbers = counting.number_rows(*keys)
        cells = counting.tally(weights, numbers, n)
        return xp.where(cells > 0, cells / cells.sum(), 1)[numbers]

    def is_continuous(labels: Array) -> Array:
        if labels.dtype.kind != "f":
            return np.False_
        labels, rows = design.present(weights, labels), (weights != 0).sum()
        distinct = (counting.tally(weights, counting.number_rows(labels), n) != 0).sum()
        return xp.isnan(labels).any() | ((labels != labels.round()).any() & categories.are_many(distinct, rows))

    share, _, valid = design.shares(weights.astype(np.float64) if xp is np else weights)
    nats = (share * xp.log(share_alike(x, y) / share_alike(x) / share_alike(y))).sum()
    return _conclude(_not_negative(nats), valid, base, (is_continuous(x) | is_continuous(y), Status.BAD_LABELS))


@program({"x": "n", "y": "n", "weights": "n"}, numpy=True, float64=True)
def _binned(x: Array, y: Array, weights: Array, base: Array | None, *, bins: int) -> Outcome[jax.Array]:
    xp = arrays.namespace(x, y)
    row, column = (counting.equal_bins(arrays.constant(v), arrays.constant(weights), bins) for v in (x, y))
    table = counting.tally(weights, row * bins + column, bins * bins).reshape(bins, bins)
    unusable = ((weights != 0) & ~(xp.isfinite(x) & xp.isfinite(y))).any()
    return _conclude(_mutual_information(table), design.shares(weights)[2], base, (unusable, Status.BAD_VALUES))
