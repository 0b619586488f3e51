"""A classification problem: converted from the user's arguments, and then weighted and checked inside a program."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import arguments, status
from jaxlin._core.arguments import NOT_NEGATIVE
from jaxlin._core.errors import InputError
from jaxlin._core.status import Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data
from jaxlin._numerics import design
from jaxlin._numerics.design import Design
from jaxlin._numerics.sparse import design_of
from jaxlin._solvers.glm.family import Family

#: The axes of `Inputs`, of the weights and of the params.
AXES = {"X": "nd", "y": "n", "offset": "n", "weights": "n", "l2": "d", "l1": "d", "w": "d"}


class Form(NamedTuple):
    """The static choices that define the objective."""

    family: Family
    fit_intercept: bool
    balanced: bool = False
    firth: bool = False


class Inputs(NamedTuple):
    """The arrays that define it, but for the rows' weights. X, y and the offset are `Table`s until the program runs."""

    X: Array
    y: Array
    offset: Array | None
    class_weight: Array | None
    l2: Array
    l1: Array | None
    resolution: Array  #: `Table.resolution` of X


class Targets(NamedTuple):
    """What stays with each row of a design."""

    y: jax.Array
    offset: jax.Array | None  #: (n,) or (n, K), added to the logits


class Problem(NamedTuple):
    """Everything that the optimum depends on."""

    design: Design  #: not yet standardised; its shares include the class weights
    n: jax.Array  #: the total weight
    classes: jax.Array  #: (K,) each class's share of it
    l2: jax.Array  #: divided by n
    l1: jax.Array | None  #: divided by n
    resolution: jax.Array

    def penalty(self, w: jax.Array) -> jax.Array:
        """The penalty on w (L, d)."""
        value = (self.l2.reshape(1, -1) * w * w).sum() / 2
        return value if self.l1 is None else value + (self.l1.reshape(1, -1) * w * jnp.sign(w)).sum()


def convert(
    family: Family,
    X: Table,
    y: Table,
    weights: Array,
    *,
    offset: Data | None = None,
    class_weight: Data | None = None,
    l2: Data = 0.0,
    l1: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> tuple[Inputs, Array, Form]:
    """Check a call's options against its data."""
    arguments.require_labels(y, lambda values: family.is_valid(values, family.n_classes), weights)
    if arguments.flag(firth, "firth") and (l1 is not None or X.shape[1] >= X.shape[0]):
        raise InputError("firth=True needs more rows than columns, and cannot be combined with l1.")
    if firth and X.is_sparse:
        raise InputError("firth=True works on a dense copy of X. Pass X.toarray(), or use a penalty such as l2=1.0.")
    balanced, class_weight = class_weights(class_weight, family.n_classes)
    inputs = Inputs(
        X,
        y,
        offsets(offset, X, family),
        class_weight,
        arguments.per_column(l2, "l2", X, NOT_NEGATIVE),
        None if l1 is None else arguments.per_column(l1, "l1", X, NOT_NEGATIVE),
        X.resolution,
    )
    return inputs, weights, Form(family, arguments.flag(fit_intercept, "fit_intercept"), balanced, bool(firth))


def offsets(offset: Data | None, X: Table, family: Family) -> Table | None:
    """A number to add to each logit of each row."""
    trailing = (family.n_logits,) if family.is_redundant else ()
    return None if offset is None else arguments.targets(offset, "offset", X, trailing)


def class_weights(class_weight: Data | None, n_classes: int) -> tuple[bool, Array | None]:
    """Whether to balance the classes, and otherwise their weights, from a sequence or a dict."""
    if class_weight is None or isinstance(class_weight, str):
        return arguments.choice(class_weight, "class_weight", ["balanced", None]) is not None, None
    if hasattr(class_weight, "items"):  # a dict, or a pandas Series indexed by class
        given: Mapping = dict(class_weight.items())
        if unknown := set(given) - set(range(n_classes)):
            raise InputError(f"class_weight names {unknown}, but the classes are 0 to {n_classes - 1}.")
        class_weight = [given.get(label, 1.0) for label in range(n_classes)]
    weights = arguments.number(class_weight, "class_weight", NOT_NEGATIVE, each=n_classes)
    if weights.ndim == 0:
        raise InputError(f'class_weight must be "balanced", or one weight for each of {n_classes} classes.')
    return False, weights


def prepare(inputs: Inputs, weights: jax.Array, form: Form) -> tuple[Problem, jax.Array]:
    """The problem, and the status of everything but the values of X."""
    family, K = form.family, form.family.n_classes
    share, n, valid = design.shares(weights)
    labelled = family.is_valid(inputs.y, K)
    y = design.present(labelled, inputs.y)
    membership = family.membership(y, K)
    classes = membership @ share
    class_weight = balancing(classes) if form.balanced else inputs.class_weight
    if class_weight is not None:
        mass = class_weight @ classes
        valid &= NOT_NEGATIVE.holds(class_weight) & (mass > 0)
        share, y = reweighted(share / mass, y, class_weight, family)
        n, classes = n * mass, classes * class_weight / mass
    offset = None if inputs.offset is None else design.usable(share, inputs.offset)
    code = status.first_failure(
        (~valid, Status.BAD_WEIGHTS),
        (((share != 0) & ~labelled).any(), Status.BAD_LABELS),
        (offset is not None and ~jnp.isfinite(offset).all(), Status.BAD_VALUES),
        (~NOT_NEGATIVE.holds(inputs.l2, inputs.l1), Status.BAD_OPTION),
    )
    l1 = None if inputs.l1 is None else inputs.l1 / n
    rows = design_of(inputs.X, share, Targets(y, offset))
    return Problem(rows, n, classes, inputs.l2 / n, l1, inputs.resolution), code


def reweighted(share: jax.Array, y: jax.Array, class_weight: jax.Array, family: Family) -> tuple[jax.Array, jax.Array]:
    """The rows' weights and targets, once each class's part of each row is multiplied by that class's weight."""
    parts = family.membership(y, family.n_classes) * class_weight[:, None]
    own = parts.sum(0)
    if y.size == len(y) * family.n_logits:  # y holds shares, not the numbers of classes.
        y = (parts[-family.n_logits :] / jnp.where(own > 0, own, 1)[None]).T.reshape(y.shape)
    return share * own, y


def balancing(classes: jax.Array) -> jax.Array:
    """The weights that give classes with these shares (K,) an equal one."""
    return jnp.where(classes > 0, 1 / jnp.where(classes > 0, len(classes) * classes, 1), 0)
