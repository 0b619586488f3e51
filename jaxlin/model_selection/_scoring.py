"""Which prediction a metric needs, and its scores on sets of held-out rows."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import metrics
from jaxlin._core import arrays
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome
from jaxlin._core.types import Array
from jaxlin._workflow.lanes import local
from jaxlin._workflow.problem import Problem
from jaxlin.model_selection._fitting import alike_in_size, as_table


class Scorer(NamedTuple):
    """A metric of your own, with what cross-validation has to know about it.

    Attributes
    ----------
    metric : function
        ``metric(y, prediction, sample_weight=...)``, a scalar, in JAX. It must ignore rows of weight 0, with which
        folds are padded to one size. NaN means that it is undefined.
    higher_is_better : bool
    method : "predict", "predict_proba" or "transform"
        The model's function that gives the prediction.
    """

    metric: Callable[..., Array]
    higher_is_better: bool
    method: str


#: A name or a function from `jaxlin.metrics`, a `functools.partial` of one, or a `Scorer`.
Metric = str | Callable[..., Array] | Scorer


class Measure(NamedTuple):
    """Any metric, ready to score the last step's `method`."""

    score: Callable[[Array, Array, Array], Array] | None  #: of (prediction, y, weights); None for the model's own loss
    higher_is_better: bool
    method: str
    #: The public metric, whose errors name bad input.
    function: Callable[..., Array] | None = None
    #: Whether it is the root of a mean, so that the mean of the folds' scores would be another quantity.
    is_root: bool = False


def measures(problem: Problem, metric: Metric | Sequence[Metric] | Mapping[str, Metric] | None) -> dict[str, Measure]:
    """Each metric by name. One that stands alone is called ""."""
    if isinstance(metric, Mapping):
        named = dict(metric)
    elif isinstance(metric, list | tuple) and not isinstance(metric, Scorer):
        named = {_name_of(each): each for each in metric}
        if len(named) < len(metric):
            raise InputError('Two metrics have the same name. Pass a dict, such as {"macro": ..., "weighted": ...}.')
    else:
        return {"": _measure(problem, metric)}  # type: ignore[arg-type]
    if not named:
        raise InputError("metric must hold at least one metric.")
    return {name: _measure(problem, each) for name, each in named.items()}


def output_method(problem: Problem) -> str:
    """The function whose out-of-fold results are kept as `predictions`."""
    return next((name for name in ("predict_proba", "predict") if hasattr(problem.chain.last.model, name)), "transform")


def score(
    measure: Measure, outputs: Array, y: Array, weights: Array, parts: Sequence[np.ndarray]
) -> tuple[Array, Array]:
    """The scores (C, P) of outputs (C, T, ...) on P lists of places, and the weight (P,) of each list.

    The weights have shape (T,), and y has shape (1, T, ...), or (C, T, ...) if each candidate has its own.
    """
    assert measure.score is not None
    groups, scores, masses = list(alike_in_size(parts)), [], []
    for group in groups:
        places, real = as_table([parts[number] for number in group])
        xp = arrays.namespace(weights)
        counted = xp.where(real, weights[places], 0)
        masses.append(counted.sum(1))
        counted = xp.where(
            masses[-1][:, None] == 0, real.astype(counted.dtype), counted
        )  # This keeps gradients finite.
        each_candidate = jax.vmap(measure.score, (0, 0 if len(y) > 1 else None, None))
        truth = y[:, places].swapaxes(0, 1) if len(y) > 1 else y[0][places]
        found = jax.vmap(each_candidate)(outputs[:, places].swapaxes(0, 1), truth, counted)
        if found.ndim != 2:
            raise InputError(f"A metric must give one number, but gives shape {found.shape[2:]}.")
        scores.append(local(found))
    order = np.argsort(np.concatenate(groups))
    return arrays.namespace(*scores).concatenate(scores)[order].T, arrays.namespace(*masses).concatenate(masses)[order]


def _measure(problem: Problem, metric: Metric | None) -> Measure:
    last = problem.chain.last
    metric = metric or last.traits.metric
    if metric is None:
        if not hasattr(last.model, "loss"):
            raise InputError(f"{last.name} has no predict and no loss to score. Chain a model after it.")
        return Measure(None, False, "loss")
    if isinstance(metric, Scorer):
        takes = inspect.signature(metric.metric).parameters
        if "sample_weight" not in takes and not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            raise InputError("A Scorer's metric must take sample_weight, and ignore the rows whose weight is 0.")
        own = jax.jit(metric.metric)
        return Measure(lambda found, y, weights: own(y, found, sample_weight=weights), *metric[1:])
    name = _name_of(metric)
    entry = metrics.METRICS.get(name)
    if entry is None or not (isinstance(metric, str) or getattr(metric, "func", metric) is entry.function):
        raise InputError(
            f"metric must be one of {', '.join(metrics.METRICS)} from jaxlin.metrics, but is {metric!r}. Wrap your own "
            "to say which way is better: model_selection.Scorer(metric, higher_is_better=True, method='predict')."
        )
    if problem.y is None:
        raise InputError(f"The metric {name} needs y.")
    options, takes = dict(getattr(metric, "keywords", {})), inspect.signature(entry.function).parameters
    if "sample_weight" in options:
        raise InputError(
            "Pass sample_weight to the cross-validation, which gives each fold its own, not to the metric."
        )
    if unknown := options.keys() - takes.keys():
        raise InputError(f"The metric {name} has no option {min(unknown)!r}.")
    is_soft = problem.n_classes is not None and problem.y.shape[1:] > (1,)
    if is_soft and entry.needs in ("labels", "scores"):
        raise InputError(f"The metric {name} needs labels, but y has a column for each class. Pass y.argmax(1).")
    # A classifier's estimate of a proportion or of a soft label is its probability.
    estimates_y = (
        entry.needs == "values" and hasattr(last.model, "predict_proba") and (is_soft or not last.takes("n_classes"))
    )
    n_classes = problem.n_classes or 2
    method = "predict_proba" if entry.needs == "probabilities" or estimates_y else "predict"
    if "logits" in takes and options.setdefault("logits", last.traits.logits):
        if not last.traits.logits:
            raise InputError(f"{last.name} gives no logits. Leave logits=True out of the metric.")
        method = "transform"
    if entry.needs == "scores":
        by_probability = n_classes > 2 and hasattr(last.model, "predict_proba")
        method = "predict_proba" if by_probability else last.traits.ranks_by or output_method(problem)
    if "n_classes" in takes and problem.n_classes:
        options.setdefault("n_classes", n_classes)
    if "average" in takes:
        options.setdefault("average", takes["average"].default)
    scored = functools.partial(_score, name=name, options=tuple(sorted(options.items())), n_classes=n_classes)
    return Measure(scored, entry.higher_is_better, method, functools.partial(entry.function, **options), name == "rmse")


@program(dict.fromkeys(["prediction", "y", "weights"], "n"), float64=True)
def _score(
    prediction: jax.Array, y: jax.Array, weights: jax.Array, *, name: str, options: tuple, n_classes: int
) -> Outcome[jax.Array]:
    """One of our metrics, with NaN where its value would be only a convention."""
    metric = metrics.METRICS[name]
    if metric.needs == "scores" and prediction.shape[1:] == (2,):
        prediction = prediction[:, 1] - prediction[:, 0]
    value = metric.function(y, prediction, sample_weight=weights, **dict(options))
    defined = metric.is_defined(y, prediction, weights, n_classes=n_classes, average=dict(options).get("average"))
    return Outcome(value * jnp.where(defined, jnp.ones((), value.dtype), np.nan))


def _name_of(metric: Metric) -> str:
    function = metric.metric if isinstance(metric, Scorer) else metric
    return function if isinstance(function, str) else getattr(getattr(function, "func", function), "__name__", "metric")
