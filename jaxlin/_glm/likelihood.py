"""Cross-entropy and its derivatives as functions of the logits, accurate far into the tails."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg


class Terms(NamedTuple):
    """What each row contributes."""

    loss: jax.Array  #: (n,)
    residual: jax.Array  #: (K, n) the loss's derivative, p - y
    curvature: jax.Array  #: (K, n) its second derivative, p(1 - p)


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's loss (n,), in the form to differentiate."""
    if len(logits) == 1:
        label = jax.lax.stop_gradient(y)  # The second term is zero, and carries the derivative in y.
        return jax.nn.softplus((1 - 2 * label) * logits[0]) + (label - y) * logits[0]
    gaps = logits - _of_label(logits, y)
    top = jax.lax.stop_gradient(gaps.max(0))
    return top + jnp.log1p(jnp.where(one_hot(y, len(logits)), 0, jnp.exp(gaps - top[None])).sum(0) + jnp.expm1(-top))


def terms(logits: jax.Array, y: jax.Array) -> Terms:
    """The loss with its derivatives, from one exponential for each logit."""
    if len(logits) == 1:
        sign = (1 - 2 * y)[None]
        error = sign * logits
        tail = jnp.exp(-jnp.abs(logits))
        loss = jnp.maximum(error, 0) + _log1p(tail)
        return Terms(loss[0], sign * jnp.where(error > 0, 1, tail) / (1 + tail), tail / (1 + tail) ** 2)
    label = one_hot(y, len(logits))
    top, own = logits.max(0, keepdims=True), _of_label(logits, y)
    rivals = jnp.where(label, 0, jnp.exp(logits - top))
    rest, mine = _over_classes(rivals), jnp.exp(own - top)
    residual = jnp.where(label, -rest, rivals) / (rest + mine)
    size = jnp.abs(residual)
    return Terms((top - own + _log1p(rest + (mine - 1)))[0], residual, size * (1 - size))


def at(theta: jax.Array, design: jax.Array, y: jax.Array) -> Terms:
    """`terms` at the coefficients (K, p) of a design (n, p)."""
    return terms(_linalg.contract(theta, design, axis=1), y)


def stretch(gain: jax.Array, K: int) -> jax.Array:
    """How far to take a fit's first Newton step, which promises `gain`.

    From a fit with no columns that gain is R², and for Gaussian classes the optimum lies 1/(1 - R²) steps on.
    """
    return jnp.where(gain < K, 1 / (1 - jnp.clip(gain / max(K - 1, 1), 0, 0.7)), 1)


def margins(logits: jax.Array, y: jax.Array) -> jax.Array:
    """By how much each row's own class leads each class, shape (K, n)."""
    return (2 * y - 1)[None] * logits if len(logits) == 1 else _of_label(logits, y) - logits


def one_hot(y: jax.Array, n_classes: int) -> jax.Array:
    """The labels one-hot, shape (K, n)."""
    return y[None] == jnp.arange(n_classes, dtype=y.dtype)[:, None]


def _of_label(logits: jax.Array, y: jax.Array) -> jax.Array:
    return _over_classes(jnp.where(one_hot(y, len(logits)), logits, 0))


def _over_classes(values: jax.Array) -> jax.Array:
    # A product, because XLA's CPU sums along a leading axis are several times slower.
    return jnp.ones((1, len(values)), values.dtype) @ values


def _log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x ≥ 0, at a third of the cost of XLA's."""
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return jnp.where(x < jnp.finfo(x.dtype).eps ** 0.2, series, jnp.log(1 + x))
