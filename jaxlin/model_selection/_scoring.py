"""Which prediction a metric needs, and which way is better."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxlin import logistic, metrics, plsda, softmax
from jaxlin._errors import InputError
from jaxlin.pipeline import Pipeline


class Scorer(NamedTuple):
    """A metric of your own, with what cross-validation has to know about it.

    Attributes
    ----------
    metric : function
        ``metric(y, prediction, sample_weight=...)``, a scalar, in JAX.
    higher_is_better : bool
    method : "predict", "predict_proba" or "transform"
        The model's function that gives the prediction.
    """

    metric: Callable[..., Any] | None
    higher_is_better: bool
    method: str

    def score(self, model: Pipeline, params: Any, X: jax.Array, y: Any, weights: jax.Array) -> jax.Array:
        """The score of fitted params on held-out rows. Without a metric, it is the last step's `loss`."""
        if self.metric is None:
            return model.apply("loss", params, X, *((y,) if model.last.supervised else ()), sample_weight=weights)
        return self.metric(y, model.apply(self.method, params, X), sample_weight=weights)


_FROM_LOGITS = functools.partial(metrics.log_loss, logits=True)


def scorer_for(model: Pipeline, metric: Any) -> Scorer:
    """The scorer for a metric. The default is log loss, or else accuracy or RMSE, or else the model's loss."""
    last = model.last.model
    if isinstance(metric, Scorer):
        return metric
    if metric is None:
        if not hasattr(last, "predict"):
            return Scorer(None, False, "loss")
        metric = (
            metrics.log_loss if hasattr(last, "predict_proba") else metrics.accuracy if last is plsda else metrics.rmse
        )
    plain, has_logits = getattr(metric, "func", metric), last is logistic or last is softmax
    if metric is metrics.log_loss and has_logits:
        return Scorer(_FROM_LOGITS, False, "transform")
    if plain in (metrics.log_loss, metrics.brier_score):
        return Scorer(metric, False, "predict_proba")
    if plain in (metrics.roc_auc, metrics.average_precision):
        method = "transform" if has_logits else "class_scores" if last is plsda else output_method(model)
        return Scorer(_by_contrast(metric), True, method)
    if plain in (metrics.rmse, metrics.r2, *metrics._labels.FORMULAS):
        return Scorer(metric, plain is not metrics.rmse, "predict")
    raise InputError(
        "metric must be a score from jaxlin.metrics. Wrap your own to say which way is better: "
        "model_selection.Scorer(metric, higher_is_better=True, method='predict')."
    )


@functools.lru_cache(16)
def _by_contrast(metric: Callable[..., Any]) -> Callable[..., Any]:
    """A ranking metric that also takes a score for each of two classes."""

    def contrasted(y: jax.Array, scores: jax.Array, sample_weight: jax.Array) -> jax.Array:
        if scores.shape[1:] not in ((), (1,), (2,)):
            raise InputError(f"This metric ranks two classes, but the model has {scores.shape[1]}.")
        return metric(
            y, scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores, sample_weight=sample_weight
        )

    return contrasted


def output_method(model: Pipeline) -> str:
    """The function whose out-of-fold results are kept."""
    return next((m for m in ("predict_proba", "predict") if hasattr(model.last.model, m)), "transform")
