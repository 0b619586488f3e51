"""Chains of models that act as one model.

Their params are a dict by step, which remembers the steps, the options that applying them needs, and the names of
the columns. So `pipeline.predict(params, X)` needs nothing else, even after `save` and `load`.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from jaxlin._core import names, tables
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.status import Info
from jaxlin._core.types import Array, Data
from jaxlin._workflow import chains, memory
from jaxlin._workflow.steps import BUILT_IN, Function, Model, Same, Step, locate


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
        return chains.fit(self.with_options(**options).steps, X, y, sample_weight, {})

    def transform(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """X (n, d) through every step's `transform`."""
        return _apply(self, "transform", params, X, options)

    def predict(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """The last step's `predict`, shape (n, ...), for X (n, d)."""
        return _apply(self, "predict", params, X, options)

    def predict_proba(self, params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
        """The last step's `predict_proba`, shape (n, ...), for X (n, d)."""
        return _apply(self, "predict_proba", params, X, options)

    def with_options(self, **options: Any) -> "Pipeline":
        """A copy with some options set. `n_classes` goes to every step that takes it."""
        steps = dict(self.steps)
        for key, value in options.items():
            places = [(name, key) for name in steps if steps[name].takes(key)] if key == "n_classes" else None
            for name, option in [self.locate(key)] if places is None else places:
                steps[name] = steps[name].with_options({option: value})
        return Pipeline(steps)

    def locate(self, key: str) -> tuple[str, str]:
        """The step and the option that a keyword names."""
        return locate(self.steps, key)

    @property
    def last(self) -> Step:
        """The step that predicts."""
        return list(self.steps.values())[-1]

    def tree_flatten(self) -> tuple[list[dict[str, Any]], tuple]:
        parts = self.steps.values()
        numbers = [{k: v for k, v in part.options.items() if part.is_number(k, v)} for part in parts]
        fixed = (
            tuple((k, memory.static(v)) for k, v in part.options.items() if k not in own)
            for part, own in zip(parts, numbers)
        )
        return numbers, tuple(zip(self.steps, (Same(part.model) for part in parts), fixed))

    @classmethod
    def tree_unflatten(cls, fixed: tuple, numbers: list[dict[str, Any]]) -> "Pipeline":
        return cls(
            {name: Step(model.value, memory.thawed(own) | more) for (name, model, own), more in zip(fixed, numbers)}
        )


class LastStep(NamedTuple):
    """What `last_step` returns."""

    model: Model  #: such as `jaxlin.logistic`
    params: dict[str, Any]  #: its own
    X: Array  #: (n, k) its input, as the earlier steps make it
    columns: Columns | None  #: the names of those k columns, if they have any
    keeps_columns: bool  #: whether the earlier steps only code, fill or scale columns


def step(model: Model | Callable[..., Array], **options: Any) -> Step:
    """A model with options for its `fit`, `transform` or `predict`, such as ``step(pca, n_components=5)``.

    A plain JAX function from (n, d) to (n, k) is a step too, with its keywords as options. It must treat each row
    apart, since it sees the held-out rows of a cross-validation beside the others.
    """
    is_model = callable(getattr(model, "fit", None))
    if not is_model and (not callable(model) or inspect.isclass(model)):
        raise InputError(f"A step must be a model with a fit, such as jaxlin.pca, or a function, but is {model!r}.")
    made = Step(model if is_model else Function(model), options)
    if unknown := [name for name in options if name == "sample_weight" or not made.takes(name)]:
        raise InputError(f"{made.name} takes no option {unknown[0]!r} here.")
    return made


def chain(*steps: Model, **named: Model) -> Pipeline:
    """Chain models, functions, or `step`s that carry options. Each is named after its model, or by its keyword.

    A model of your own is any module or object with ``fit(X, [y,] *, sample_weight) -> (params, info)`` and
    ``transform(params, X)``. It receives JAX arrays, and its info may be None.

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
            pairs = [(name or part.name, part)]
        for label, made in pairs:
            if label in found:
                raise InputError(f"Two steps are called {label!r}. Name them: chain(first=..., second=...).")
            if found and made.traits.reads_text:
                raise InputError(f"{label} must be the first step, since the others take only numbers.")
            found[label] = made
    if not found:
        raise InputError("chain needs at least one step.")
    ours = [part for part in found.values() if part.is_built_in]
    if (regression := next((p for p in ours if p.traits.target == "values"), None)) and ours[-1].takes("n_classes"):
        raise InputError(f"{regression.name} would treat class labels as quantities. Use plsda ahead of softmax.")
    return Pipeline(found)


def transform(params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
    """`Pipeline.transform` for the pipeline that made `params`, if all of its steps are built in."""
    return _rebuilt(params).transform(params, X, **options)


def predict(params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
    """`Pipeline.predict` for the pipeline that made `params`, if all of its steps are built in."""
    return _rebuilt(params).predict(params, X, **options)


def predict_proba(params: Mapping[str, Any], X: Data, **options: Any) -> jax.Array:
    """`Pipeline.predict_proba` for the pipeline that made `params`, if all of its steps are built in."""
    return _rebuilt(params).predict_proba(params, X, **options)


def is_fitted(params: object) -> bool:
    """Whether `params` come from a pipeline, rather than from one model."""
    notes = names.notes_of(params) if isinstance(params, Mapping) else ()
    return bool(notes) and all(isinstance(note, tuple) and note[0] in params for note in notes)  # type: ignore[operator]


def last_step(params: Mapping[str, Any], X: Data, *, sample_weight: Data | None = None) -> LastStep:
    """The last step of a fitted pipeline of built-in steps, with the input that the others make of a table X (n, d).

    Rows whose `sample_weight` is 0 may hold anything.

    Examples
    --------
    >>> import pandas as pd
    >>> from jaxlin import logistic, one_hot, pipeline
    >>> X = pd.DataFrame({"sex": ["F", "M", "F", "M"], "age": [30, 40, 50, 60]})
    >>> params, _ = pipeline.chain(one_hot, logistic).fit(X, [0, 0, 1, 1], l2=1.0)
    >>> last = pipeline.last_step(params, X)
    >>> last.columns, last.X.shape, last.params["w"].shape
    (('sex_M', 'age'), (4, 2), (2,))
    """
    steps = memory.as_fitted(_rebuilt(params).steps, params, {})
    *earlier, (name, last) = steps.items()
    table = tables.read(chains.last_input(steps, params, X, sample_weight), "X")
    keeps_columns = all(part.traits.keeps_columns for _, part in earlier)
    return LastStep(last.model, params[name], table.values, table.columns, keeps_columns)


def _apply(model: Pipeline, verb: str, params: Mapping[str, Any], X: Data, options: Mapping[str, Any]) -> jax.Array:
    steps = memory.as_fitted(model.steps, params, options)
    name = list(steps)[-1]
    return steps[name].call(verb, params[name], chains.last_input(steps, params, X, None))


def _rebuilt(params: Mapping[str, Any]) -> Pipeline:
    if not is_fitted(params):
        raise InputError(
            "params do not remember a pipeline: they are one model's, were rebuilt as a plain dict, or come from a "
            "file of format version 1. Call the function of the model or chain that made them."
        )
    for name, model, _ in names.notes_of(params):
        if model not in BUILT_IN:
            raise InputError(f"The step {name!r} is not built in. Call the function of the chain that made the params.")
    return Pipeline({name: Step(BUILT_IN[model], {}) for name, model, _ in names.notes_of(params)})
