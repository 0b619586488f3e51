"""Chains of models that act as one model, with params nested by step."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _rows, _status, pls, softmax
from jaxlin._errors import InputError
from jaxlin._status import Info, Status
from jaxlin._types import Data

_VERBS = ("fit", "transform", "predict", "predict_proba")
_NUMBERS = {"l1", "l2", "tol", "threshold", "variance", "ddof"}  # traced even when written as whole numbers


@dataclasses.dataclass(frozen=True)
class Step:
    """A model with its options. Make one with `step`."""

    model: Any
    options: Mapping[str, Any]

    @property
    def supervised(self) -> bool:
        """Whether the model's `fit` takes targets."""
        return _signature(self.model.fit)[0] > 1

    def takes(self, option: str, verbs: tuple[str, ...] = _VERBS) -> bool:
        """Whether any of the model's `verbs` has this option."""
        return any(option in _signature(getattr(self.model, verb))[1] for verb in verbs if hasattr(self.model, verb))

    def call(self, verb: str, *args: Any, **more: Any) -> Any:
        """Call one of the model's functions with those of the options that belong to it."""
        if not hasattr(self.model, verb):
            raise InputError(f"{_name_of(self.model)} has no {verb}.")
        # An option that fit took, such as PLS's n_components, is already part of the params.
        own = (
            name
            for name in self.options
            if self.takes(name, (verb,)) and (verb == "fit" or not self.takes(name, ("fit",)))
        )
        return getattr(self.model, verb)(*args, **{name: self.options[name] for name in own}, **more)

    def fit(self, X: Data, y: Data | None, weights: Data | None) -> tuple[Any, Info]:
        """Fit the model, with y if it is supervised."""
        for name, parameter in inspect.signature(self.model.fit).parameters.items():
            required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
            if required and name not in {*self.options, "sample_weight"}:
                raise InputError(f"{_name_of(self.model)} needs the option {name}.")
        if self.supervised and y is None:
            raise InputError(f"{_name_of(self.model)} needs y.")
        if (
            weights is not None
            and not self.takes("sample_weight", ("fit",))
            and "**" not in _signature(self.model.fit)[1]
        ):
            raise InputError(f"{_name_of(self.model)}.fit must take sample_weight: weights and folds reach every step.")
        outcome = self.call(
            "fit", *(X, y)[: 1 + self.supervised], **({} if weights is None else {"sample_weight": weights})
        )
        if not (isinstance(outcome, tuple) and len(outcome) == 2):
            raise InputError(f"{_name_of(self.model)}.fit must return (params, info). info may be None.")
        params, info = outcome
        return params, info if isinstance(info, Info) else _adopt(params, info)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Named steps, each fed by the `transform` of the one before. Make one with `chain`.

    Its functions take any step's option as a keyword: `l2=1.0` if only one step has it, or else
    `pca__n_components=3`. It is a pytree whose leaves are the numeric options.
    """

    steps: Mapping[str, Step]

    def fit(
        self, X: Data, y: Data | None = None, *, sample_weight: Data | None = None, **options: Any
    ) -> tuple[dict[str, Any], Info]:
        """Fit each step in turn to X (n, d) and, if it is supervised, y (n, ...).

        Returns ``{step name: params}`` and the last step's info, with the status of the first that failed.
        """
        return self.with_options(**options).resume(X, y, sample_weight, {}, {})

    def transform(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """X (n, d) through every step's `transform`."""
        return self.with_options(**options).apply("transform", params, X)

    def predict(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """The last step's `predict`, shape (n, ...), for X (n, d)."""
        return self.with_options(**options).apply("predict", params, X)

    def predict_proba(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """The last step's `predict_proba`, shape (n, ...), for X (n, d)."""
        return self.with_options(**options).apply("predict_proba", params, X)

    def with_options(self, **options: Any) -> "Pipeline":
        """A copy with some options set. `n_classes` goes to every step that takes it."""
        steps = dict(self.steps)
        for key, value in options.items():
            places = (
                [(name, key) for name in steps if steps[name].takes(key)] if key == "n_classes" else [self.locate(key)]
            )
            for name, option in places:
                steps[name] = Step(steps[name].model, {**steps[name].options, option: value})
        return Pipeline(steps)

    def locate(self, key: str) -> tuple[str, str]:
        """The step and the option that a keyword names."""
        prefix, _, option = key.rpartition("__")
        owners = [name for name, part in self.steps.items() if prefix in ("", name) and part.takes(option)]
        if not owners:
            raise InputError(f"No step takes the option {key!r}. The steps are {', '.join(self.steps)}.")
        if len(owners) > 1:
            raise InputError(f"Several steps take {key!r}. Write {' or '.join(f'{name}__{key}' for name in owners)}.")
        return owners[0], option

    @property
    def last(self) -> Step:
        """The step that predicts."""
        return list(self.steps.values())[-1]

    def tree_flatten(self) -> tuple[list[Any], Any]:
        leaves = [{k: v for k, v in part.options.items() if is_traced(k, v)} for part in self.steps.values()]
        fixed = (tuple((k, v) for k, v in part.options.items() if not is_traced(k, v)) for part in self.steps.values())
        return leaves, tuple(zip(self.steps, (_Same(part.model) for part in self.steps.values()), fixed))

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Any) -> "Pipeline":
        return cls(
            {name: Step(model.value, dict(options) | more) for (name, model, options), more in zip(fixed, leaves)}
        )

    def resume(self, X: Data, y: Data, weights: Data, fitted: Mapping[str, Any], counts: Mapping[str, Any]) -> Any:
        """`fit`, given the (params, info) of steps that are `fitted` already, and `counts` of components to keep."""
        params, infos = {}, []
        for name, part in self.steps.items():
            params[name], info = fitted[name] if name in fitted else part.fit(X, y, weights)
            if name in counts:
                params[name] = part.model.truncate(params[name], counts[name])
            infos.append(info)
            if len(infos) < len(self.steps):
                X = part.call("transform", params[name], X if weights is None else _usable(X, weights))
        return params, _combine(infos)

    def apply(self, verb: str, params: Mapping[str, Any], X: Data, *more: Any, **keywords: Any) -> jax.Array:
        """The last step's function `verb`, on X (n, d) as the earlier steps transform it."""
        if not isinstance(params, Mapping) or params.keys() != self.steps.keys():
            raise InputError(f"params must be the dict from this pipeline's fit, with keys {list(self.steps)}.")
        *names, last = self.steps
        for name in names:
            X = self.steps[name].call("transform", params[name], X)
        return self.last.call(verb, params[last], X, *more, **keywords)


def step(model: Any, **options: Any) -> Step:
    """A model with options for its `fit`, `transform` or `predict`, such as ``step(pca, n_components=5)``."""
    if not callable(getattr(model, "fit", None)):
        raise InputError(f"A step must be a model with a fit function, such as jaxlin.pca, but is {model!r}.")
    made = Step(model, options)
    if unknown := [name for name in options if name == "sample_weight" or not made.takes(name)]:
        raise InputError(f"{_name_of(model)} takes no option {unknown[0]!r} here.")
    return made


def chain(*steps: Any, **named: Any) -> Pipeline:
    """Chain models, or `step`s that carry options. Each is named after its model, or by its keyword.

    A model of your own is any module or object with ``fit(X, [y,] *, sample_weight) -> (params, info)`` and
    ``transform(params, X)``. Its info may be None.

    Examples
    --------
    >>> from jaxlin import logistic, pca, pipeline, standardize
    >>> model = pipeline.chain(standardize, pipeline.step(pca, n_components=1), logistic)
    >>> X = [[0, 0], [1, 20], [4, 30], [5, 50]]
    >>> params, info = model.fit(X, [0, 0, 1, 1], l2=1.0)
    >>> print(list(params), model.predict(params, X))
    ['standardize', 'pca', 'logistic'] [0 0 1 1]
    """
    found: dict[str, Step] = {}
    for name, part in [*((None, part) for part in steps), *named.items()]:
        if isinstance(part, Pipeline):
            pairs = [(inner if name is None else f"{name}_{inner}", s) for inner, s in part.steps.items()]
        else:
            part = part if isinstance(part, Step) else step(part)
            pairs = [(name or _name_of(part.model), part)]
        for label, made in pairs:
            if label in found:
                raise InputError(f"Two steps are called {label!r}. Name them: chain(first=..., second=...).")
            found[label] = made
    if not found:
        raise InputError("chain needs at least one step.")
    if {pls, softmax} <= {part.model for part in found.values() if inspect.ismodule(part.model)}:
        raise InputError("pls would treat class labels as quantities. Use plsda ahead of softmax.")
    return Pipeline(found)


def bind(
    model: Any, X: Data, y: Data | None, sample_weight: Data | None, options: Mapping[str, Any]
) -> tuple[Pipeline, tuple[Any, Any, Any]]:
    """Any model as a pipeline that can be compiled whole, with its converted (X, y, sample_weight)."""
    found = chain(model).with_options(**options)
    data = _inputs.matrix(X)
    weights = _inputs.weights(sample_weight, data)
    targets = None if y is None else _inputs.targets(y, "y", len(data), data.dtype, keep_spread=True)
    if targets is not None and any(s.takes("n_classes") and "n_classes" not in s.options for s in found.steps.values()):
        found = found.with_options(n_classes=_inputs.class_count(None, targets.ravel(), weights))
    return found, (data, targets, weights)


def is_traced(name: str, value: Any) -> bool:
    """Whether an option is a number that compiled code takes as data, rather than a shape or a choice."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return not jnp.issubdtype(value.dtype, jnp.integer) or value.ndim > 0 or name in _NUMBERS
    return isinstance(value, float | list | dict) or (name in _NUMBERS and value is not None)


class _Same:
    """Compares by identity, so that any object can be a model."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


@functools.lru_cache(256)
def _signature(function: Callable[..., Any]) -> tuple[int, set[str]]:
    """How many data arguments a function takes, and the names of its options."""
    parameters = inspect.signature(function).parameters.values()
    data = [
        p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and (p.default is p.empty or p.name in "yY")
    ]
    return len(data), {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters} - set(data)


def _name_of(model: Any) -> str:
    return getattr(model, "__name__", type(model).__name__).rpartition(".")[2].lower()


def _usable(X: Data, weights: Data) -> jax.Array:
    data = _inputs.matrix(X)
    return jax.jit(_rows.usable)(_inputs.weights(weights, data), data)


def _adopt(params: Any, info: Any) -> Info:
    """An `Info` for a user's model, from its `ok` if it has one, and from whether its params are finite."""
    finite = jnp.array([True, *(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params))]).all()
    ok = jnp.asarray(info.get("ok", True) if isinstance(info, Mapping) else getattr(info, "ok", True))
    status = _status.first_failure((~finite, Status.BAD_VALUES), (~ok, Status.NO_CONVERGENCE))
    adopted = Info(status == Status.OK, status, jnp.int32(0), jnp.float32(jnp.nan))
    _status.report(adopted, {})
    return adopted


@jax.jit
def _combine(infos: list[Info]) -> Info:
    status = _status.first_failure(*(info.status for info in infos))
    return infos[-1]._replace(ok=status == Status.OK, status=status)
