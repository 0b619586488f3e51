"""PLS discriminant analysis: `jaxlin.pls` on class labels 0 to K-1, coded one-hot.

Its params are those of `jaxlin.pls` with m = K, so `pls.vip` takes them.
"""

import jax
import jax.numpy as jnp

from jaxlin import _inputs, _status, pls
from jaxlin._compile import compiled, compiled_rowwise
from jaxlin._glm.likelihood import one_hot
from jaxlin._glm.problem import Arrays, pose
from jaxlin._status import Info, Status
from jaxlin._types import Data, Params
from jaxlin.pls import transform, truncate

__all__ = ["class_scores", "fit", "predict", "transform", "truncate"]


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
    data = _inputs.matrix(X)
    labels, weights = _inputs.vector(y, "y", len(data), data.dtype), _inputs.weights(sample_weight, data)
    k = _inputs.count(n_components, "n_components", high=min(data.shape))
    K = _inputs.class_count(n_classes, labels, weights)
    params, info = _fit(data, labels, weights, k=k, K=K, scale=_inputs.flag(scale, "scale"))
    _status.report(info, {"X": X, "y": y}, weights)
    return params, info


def class_scores(params: Params, X: Data) -> jax.Array:
    """The regression's score for each class, shape (n, K), for X (n, d). They are not probabilities."""
    return pls.predict(params, X)


def predict(params: Params, X: Data, *, n_components: Data | None = None) -> jax.Array:
    """The label of highest score, shape (n,), for X (n, d). NaN is treated as in `jaxlin.logistic.predict`."""
    return _labels(pls.predict(params, X, n_components=n_components))


@compiled
def _fit(X: jax.Array, y: jax.Array, weights: jax.Array | None, *, k: int, K: int, scale: bool) -> tuple[Params, Info]:
    problem, classes, status = pose(Arrays(X, y, weights, None, jnp.zeros((), X.dtype), None), K)
    Y = one_hot(problem.y, K).T.astype(X.dtype)
    params, info = pls._fit(X, Y, weights, k=k, scale=scale)
    status = _status.first_failure(status, (~(classes > 0).all(), Status.MISSING_CLASS), info.status)
    return _status.finish(params, status, info.n_iter, info.loss)


@compiled_rowwise
def _labels(scores: jax.Array) -> jax.Array:
    return _status.most_likely(scores)
