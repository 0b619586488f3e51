"""What the solver needs to know of a likelihood. `jaxlin.logistic` and `jaxlin.softmax` each define one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array, Params


class Terms(NamedTuple):
    """What each row contributes."""

    loss: jax.Array  #: (n,) the cross-entropy, which may be differentiated to any order
    residual: jax.Array  #: (L, n) its derivative in the logits, p - y
    curvature: jax.Array  #: (L, n) its second derivative, p(1 - p)


class Family(NamedTuple):
    """A likelihood for K classes, as a function of L logits for each row."""

    name: str
    n_classes: int
    n_logits: int
    is_valid: Callable[[Array, int], Array]  #: from y and K, which rows (n,) hold a possible target
    membership: Callable[[jax.Array, int], jax.Array]  #: from y and K, each row's share (K, n) of each class
    terms: Callable[[jax.Array, jax.Array], Terms]  #: from the logits (L, n) and y

    @property
    def is_redundant(self) -> bool:
        """Whether every class has a logit, so that adding one number to them all changes nothing."""
        return self.n_logits == self.n_classes

    def class_logits(self, logits: jax.Array) -> jax.Array:
        """From (L, ...) to (K, ...). A first class without a logit of its own has 0."""
        return logits if self.is_redundant else jnp.concatenate([jnp.zeros_like(logits[:1]), logits])

    def to_params(self, w: jax.Array, b: jax.Array) -> Params:
        """Params from w (L, d) and b (L,)."""
        return {"w": w.T, "b": b} if self.is_redundant else {"w": w[0], "b": b[0]}

    def from_params(self, params: Params) -> tuple[jax.Array, jax.Array]:
        """The inverse of `to_params`."""
        return params["w"].reshape(len(params["w"]), self.n_logits).T, params["b"].reshape(-1)


def log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x ≥ 0, at a third of the cost of XLA's."""
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return jnp.where(x < jnp.finfo(x.dtype).eps ** 0.2, series, jnp.log(1 + x))
