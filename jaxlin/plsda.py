"""PLS discriminant analysis: `jaxlin.pls` on class labels 0 to K-1, coded one-hot.

Its params are those of `jaxlin.pls` with m = K, so `pls.vip` takes them.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin import pls
from jaxlin._core import arguments, arrays, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info, Outcome, Status
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, Params
from jaxlin.pls import AXES, align, transform, truncate

__all__ = ["AXES", "TRAITS", "align", "class_scores", "fit", "predict", "transform", "truncate"]

TRAITS = Traits(
    target="labels", metric="accuracy", ranks_by="class_scores", sizes=("n_components",), nested="n_components"
)


class _Coded(NamedTuple):
    indicators: Array  #: (n, K), and NaN if the labels are at fault
    status: Array


def fit(
    X: Data,
    y: Data,
    *,
    n_components: int,
    n_classes: int | None = None,
    scale: bool = True,
    sample_weight: Data | None = None,
) -> tuple[Params, Info]:
    """Fit `jaxlin.pls` to X (n, d) and the labels y (n,). `n_classes` is read from y unless y is traced.

    Examples
    --------
    >>> from jaxlin import plsda
    >>> params, _ = plsda.fit([[0, 0], [0, 1], [5, 0], [5, 1]], [0, 0, 1, 1], n_components=1)
    >>> print(plsda.predict(params, [[1, 0], [4, 0]]))
    [0 1]
    """
    table = arguments.matrix(X, sparse=True)
    labels, weights = arguments.vector(y, "y", table), arguments.weights(sample_weight, table)
    K = arguments.class_count(n_classes, labels.values, weights)
    arguments.require_labels(labels, lambda y: arguments.is_label(y, K), weights)
    Y, code = _indicators(labels, weights, K=K)
    if not arrays.is_traced(code):
        status.require_ok(arrays.to_host(code))
    params, info = pls.fit(table, Y, n_components=n_components, scale=scale, sample_weight=weights)
    # Traced labels that are at fault spoil Y, and their own status says more than BAD_VALUES.
    return params, info._replace(status=status.first_failure(code, info.status)) if arrays.is_traced(code) else info


def class_scores(params: Params, X: Data) -> jax.Array:
    """The regression's score for each class, shape (n, K), for X (n, d). They are not probabilities."""
    return pls.predict(params, X)


def predict(params: Params, X: Data, *, n_components: Data | None = None) -> jax.Array:
    """The label of highest score, shape (n,), for X (n, d). NaN is treated as in `jaxlin.logistic.predict`."""
    if np.ndim((params if isinstance(params, dict) else {}).get("b", [])) == 0:
        raise InputError("params come from pls.fit on one target. Fit class labels with plsda.fit.")
    return _labels(pls.predict(params, X, n_components=n_components))


@program({"y": "n", "weights": "n", "indicators": "n"}, numpy=True)
def _indicators(y: Array, weights: Array, *, K: int) -> Outcome[_Coded]:
    xp, counted = arrays.namespace(y, weights), weights != 0
    Y = y[:, None] == xp.arange(K, dtype=y.dtype)[None]
    code = status.first_failure(
        (~((weights >= 0).all() & counted.any()), Status.BAD_WEIGHTS),
        ((counted & ~arguments.is_label(y, K)).any(), Status.BAD_LABELS),
        (~(Y & counted[:, None]).any(0).all(), Status.MISSING_CLASS),
    )
    return Outcome(_Coded(status.poison(Y.astype(np.float32), code == Status.OK), code))


@program({"scores": "n", "value": "n"}, numpy=True)
def _labels(scores: Array) -> Outcome[jax.Array]:
    return Outcome(status.most_likely(scores))
