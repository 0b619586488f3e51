"""A classification problem as the compiled code sees it: weights combined, and values checked."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _rows, _status
from jaxlin._errors import InputError
from jaxlin._glm import likelihood
from jaxlin._status import Status
from jaxlin._types import Converted


class Arrays(NamedTuple):
    """The traced arguments of a call."""

    X: Converted
    y: Converted
    weights: Converted | None
    class_weight: Converted | None
    l2: Converted
    l1: Converted | None


class Problem(NamedTuple):
    """Everything that the optimum depends on."""

    share: jax.Array  #: (n,) each row's share of the weight, class weights included
    X: jax.Array
    y: jax.Array
    n: jax.Array  #: the total weight
    l2: jax.Array  #: divided by n
    l1: jax.Array | None  #: divided by n

    def penalty(self, w: jax.Array) -> jax.Array:
        """The penalty on w (K, d)."""
        value = (self.l2.reshape(1, -1) * w * w).sum() / 2
        return value if self.l1 is None else value + (self.l1.reshape(1, -1) * w * jnp.sign(w)).sum()


def pose(arrays: Arrays, K: int, balanced: bool = False) -> tuple[Problem, jax.Array, jax.Array]:
    """The problem, each class's share of the weight, and a status for everything but the values of X."""
    X, y, weights, class_weight, l2, l1 = arrays
    share, count, valid = _rows.shares(weights, X)
    labelled = _inputs.is_label(y, max(K, 2))
    bad_labels = ((share != 0) & ~labelled).any()
    y = jnp.where(labelled, y if K == 1 else _discrete(y), 0)
    classes = jnp.stack([(1 - y) @ share, y @ share]) if K == 1 else likelihood.one_hot(y, K).astype(y.dtype) @ share
    if balanced:
        class_weight = balancing(classes)
    if class_weight is not None:
        mass = class_weight @ classes
        own = class_weight[0] * (1 - y) + class_weight[1] * y if K == 1 else class_weight[y.astype(jnp.int32)]
        valid &= is_size(class_weight) & (mass > 0)
        share, count, classes = (share * own / mass, count * mass, classes * class_weight / mass)
    status = _status.first_failure(
        (~valid, Status.BAD_WEIGHTS), (bad_labels, Status.BAD_LABELS), (~is_size(l2, l1), Status.BAD_OPTION)
    )
    return Problem(share, X, y, count, l2 / count, None if l1 is None else l1 / count), classes, status


def balancing(classes: jax.Array) -> jax.Array:
    """The weights that give classes with these shares (K,) an equal one."""
    return jnp.where(classes > 0, 1 / jnp.where(classes > 0, len(classes) * classes, 1), 0)


def is_size(*values: jax.Array | None) -> jax.Array:
    """Whether every value is finite and not negative."""
    return jnp.stack([((v >= 0) & (v < jnp.inf)).all() for v in values if v is not None]).all()


@jax.custom_jvp
def _discrete(y: jax.Array) -> jax.Array:
    return y


@_discrete.defjvp
def _discrete_jvp(primals: Any, tangents: Any) -> Any:
    raise InputError("softmax has no derivative with respect to y: class labels are not quantities.")
