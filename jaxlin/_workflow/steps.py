"""A model with its options, as workflows call it, whether it is one of ours, a user's, or a plain function."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import ica, impute, logistic, one_hot, pca, pls, plsda, softmax, standardize
from jaxlin._core import arrays, frames, sparse, status, tables
from jaxlin._core.errors import InputError
from jaxlin._core.status import Info, Status
from jaxlin._core.tables import Table
from jaxlin._core.traits import Traits
from jaxlin._core.types import Array, Data, PyTree

#: A module or an object with `fit` and `transform`.
Model = Any

#: The models that a saved pipeline may name.
BUILT_IN: dict[str, Model] = {
    model.__name__.removeprefix("jaxlin."): model
    for model in (ica, impute, logistic, one_hot, pca, pls, plsda, softmax, standardize)
}

_APPLYING = ("transform", "predict", "predict_proba")


@dataclasses.dataclass(frozen=True)
class Step:
    """A model with its options. Make one with `pipeline.step`."""

    model: Model
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        """What a chain calls the step, unless it is given a name."""
        return getattr(self.model, "__name__", type(self.model).__name__).rpartition(".")[2].lower()

    @property
    def is_built_in(self) -> bool:
        """Whether the model is one of ours."""
        return BUILT_IN.get(self.name) is self.model

    @property
    def traits(self) -> Traits:
        """What the model declares, or else what its functions suggest."""
        return getattr(self.model, "TRAITS", None) or _suggested_traits(self.model)

    def with_options(self, options: Mapping[str, Any]) -> "Step":
        """A copy with some options set."""
        return Step(self.model, {**self.options, **options})

    def takes(self, option: str, verbs: Sequence[str] = ("fit", *_APPLYING)) -> bool:
        """Whether any of the model's `verbs` has this option."""
        return any(option in self.defaults(verb) for verb in verbs if hasattr(self.model, verb))

    def defaults(self, verb: str) -> Mapping[str, Any]:
        """The options of one of the model's functions, with their defaults."""
        return _signature(getattr(self.model, verb)).options

    def is_number(self, option: str, value: object) -> bool:
        """Whether compiled code takes an option as data, rather than as a shape or a choice."""
        if isinstance(value, bool | np.bool_ | str | None) or hasattr(value, "iloc") or self.traits.reads_text:
            return False
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return value.ndim > 0 or not jax.dtypes.issubdtype(value.dtype, np.integer) or option in self.traits.numbers
        is_whole = isinstance(value, list) and all(type(each) is int for each in value)
        return (isinstance(value, float | list | dict) and not is_whole) or option in self.traits.numbers

    def after_fit(self) -> "Step":
        """The step with only the options that still matter once it is fitted. The others are part of its params."""

        def lasts(option: str, value: object) -> bool:
            scored = self.traits.metric is None and self.takes(option, ["loss"]) and not self.is_number(option, value)
            return option != self.traits.nested and (scored or self.takes(option, _APPLYING))

        return Step(self.model, {option: value for option, value in self.options.items() if lasts(option, value)})

    def call(self, verb: str, *args: PyTree, **more: Any) -> Any:
        """Call one of the model's functions with those of the options that it takes."""
        if not hasattr(self.model, verb):
            raise InputError(f"{self.name} has no {verb}.")
        own = {option: value for option, value in self.options.items() if option in self.defaults(verb)}
        args = tuple(arg.values if isinstance(arg, Table) and arg.is_sparse else arg for arg in args)
        if not self.is_built_in:
            args = tuple(arg if place == 0 and verb != "fit" else _as_array(arg) for place, arg in enumerate(args))
            more = {option: _as_array(value) for option, value in more.items()}
        return getattr(self.model, verb)(*args, **own, **more)

    def fit(self, X: Data, y: Data | None, weights: Data | None) -> tuple[PyTree, Info | None]:
        """Fit the model, with y if it is supervised. A plain function has no info."""
        if self.traits.takes_gaps and isinstance(X, Table) and not (arrays.is_eager() or jax.enable_x64.value):
            tables.require_unflattened(X, weights)  # Such a step passes columns on, rounded, without measuring them.
        if isinstance(self.model, Function):
            return {}, None
        signature = _signature(self.model.fit)
        for option, default in signature.options.items():
            if default is inspect.Parameter.empty and option not in {*self.options, "sample_weight"}:
                raise InputError(f"{self.name} needs the option {option}.")
        if self.traits.target and y is None:
            raise InputError(f"{self.name} needs y.")
        if weights is not None and not ("sample_weight" in signature.options or signature.is_open):
            raise InputError(f"{self.name}.fit must take sample_weight: weights and folds reach every step.")
        data = (X, y) if self.traits.target else (X,)
        outcome = self.call("fit", *data, **({} if weights is None else {"sample_weight": weights}))
        if not (isinstance(outcome, tuple) and len(outcome) == 2):
            raise InputError(f"{self.name}.fit must return (params, info). info may be None.")
        params, info = outcome
        return params, info if isinstance(info, Info) else _adopted(params, info)

    def feed(self, params: PyTree, X: Data, weights: Data | None = None) -> Table:
        """`transform`, as the input of the next step: with the rows' index, and with names if columns keep theirs."""
        more = {"sample_weight": weights} if self.traits.reads_text else {}
        Z = self.call("transform", params, X, **more)
        shape: tuple[int, ...] = getattr(Z, "shape", ())
        if len(shape) != 2 or (isinstance(X, Table) and shape[0] != X.shape[0]):
            raise InputError(f"{self.name} must give a row of columns for each row of X, but gives shape {shape}.")
        table = Table(sparse.sparse(Z), "X") if sparse.is_sparse(Z) else tables.read(Z, "X")
        table.index = X.index if isinstance(X, Table) else frames.row_index(X)
        if self.traits.keeps_columns:
            table.columns = self.model.columns(params) if hasattr(self.model, "columns") else X.columns
        return table


class Function:
    """A plain function of X, as a model that has nothing to learn."""

    TRAITS = Traits(takes_gaps=True)

    def __init__(self, function: Callable[..., Array]) -> None:
        name = getattr(getattr(function, "func", function), "__name__", "")
        self.__name__ = name if name.isidentifier() else "function"

        def transform(params: PyTree, X: Array, **options: Any) -> Array:
            return function(X, **options)

        own = list(inspect.signature(function).parameters.values())[1:]
        options = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        transform.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        self.transform = transform


class Same:
    """Any object as static data of a pytree. It compares by identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def locate(steps: Mapping[str, Step], key: str) -> tuple[str, str]:
    """The step and the option that a keyword names."""
    prefix, _, option = key.rpartition("__")
    owners = [name for name, part in steps.items() if prefix in ("", name) and part.takes(option)]
    if not owners or option == "sample_weight":
        raise InputError(f"No step takes the option {key!r}. The steps are {', '.join(steps)}.")
    if len(owners) > 1:
        raise InputError(f"Several steps take {key!r}. Write {' or '.join(f'{name}__{key}' for name in owners)}.")
    return owners[0], option


def combine(infos: Sequence[Info | None]) -> Info:
    """The last step's info, with the status of the first that failed. Later steps may have further trailing lanes."""
    *earlier, last = [info for info in infos if info is not None] or [_adopted({}, None)]
    code = last.status
    for info in reversed(earlier):
        if arrays.is_traced(info.status) or arrays.to_host(info.status).any():
            own = info.status.reshape(info.status.shape + (1,) * (code.ndim - info.status.ndim))
            code = arrays.namespace(own, code).where(own != 0, own, code)
    return last if code is last.status else last._replace(ok=code == 0, status=code)


class _Signature(NamedTuple):
    data: int  #: how many arguments are data
    options: dict[str, Any]
    is_open: bool  #: whether it takes any keyword


@functools.lru_cache(256)
def _signature(function: Callable[..., Any]) -> _Signature:
    every = inspect.signature(function).parameters.values()
    data = [p for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD and (p.default is p.empty or p.name in ("y", "Y"))]
    options = {
        p.name: p.default for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p not in data
    }
    return _Signature(len(data), options, any(p.kind is p.VAR_KEYWORD for p in every))


def _suggested_traits(model: Model) -> Traits:
    """The traits of a user's model that follows our conventions."""
    metric = "log_loss" if hasattr(model, "predict_proba") else "rmse" if hasattr(model, "predict") else None
    return Traits(
        target=None if _signature(model.fit).data < 2 else "values" if metric == "rmse" else "labels",
        metric=metric,
        numbers=("l1", "l2", "tol", "threshold"),
        penalties=("l1", "l2"),
        sizes=("n_components",),
        nested="n_components" if hasattr(model, "truncate") else None,
        takes_gaps=True,
    )


def _as_array(data: Data) -> Array:
    """What a user's step receives in place of a table."""
    values = (
        data.values if isinstance(data, Table) else data if sparse.is_sparse(data) else tables.to_numeric(data, "y")
    )
    return jax.device_put(values.copy()) if isinstance(values, np.ndarray) else values


def _adopted(params: PyTree, info: object) -> Info:
    """An `Info` for a user's model, from its `ok` if it has one, and from whether its params are finite."""
    ok = info.get("ok", True) if isinstance(info, Mapping) else getattr(info, "ok", True)
    xp = jax.numpy if arrays.is_traced((params, ok)) else np
    finite = xp.array([True, *(xp.isfinite(leaf).all() for leaf in jax.tree.leaves(params))]).all()
    code = xp.asarray(status.first_failure((~finite, Status.BAD_VALUES), (~xp.asarray(ok), Status.NO_CONVERGENCE)))
    if xp is np:
        status.require_ok(code)
    return Info(code == 0, code, xp.zeros((), np.int32), xp.full((), np.nan, np.float32))
