"""A model and its data, converted once for many fits."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin import pipeline
from jaxlin._core import arguments, arrays, categories, errors, frames, status, tables, transforms
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.errors import ConvergenceError, ConvergenceWarning, InputError
from jaxlin._core.status import Info, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, PyTree
from jaxlin._workflow import chains, precision
from jaxlin._workflow.steps import Model, Step
from jaxlin.pipeline import Pipeline

T = TypeVar("T")

_SPARSE_WIDTH = 64  # A guess at the dense columns that a step makes of sparse ones.


@dataclasses.dataclass(frozen=True)
class Problem:
    """What cross-validation and the bootstrap refit. Make one with `as_problem`."""

    chain: Pipeline
    coded: dict[str, PyTree]  #: the params of a first step that read text, which has been applied to X already
    X: Table
    y: Array | None
    weights: Array  #: (n,)
    n_classes: int | None
    blanked: Array | None  #: (n,) the rows without weight in which zeros have replaced NaN, if there may be any

    @property
    def steps(self) -> dict[str, Step]:
        """The steps that are refitted."""
        return {name: step for name, step in self.chain.steps.items() if name not in self.coded}

    @property
    def lane_size(self) -> int:
        """The elements that one fit of the last step works on, beside X."""
        return sum(self.X.shape) * max((self.n_classes or 2) - 1, 1)

    @property
    def table_size(self) -> int:
        """The elements of an earlier step's output."""
        n, d = self.X.shape
        return n * (_SPARSE_WIDTH if self.X.is_sparse else d)

    def members(self, groups: Data) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group (n,) from 0, and the groups' labels."""
        tables.require_same_order(self.X.index, frames.row_index(groups), "X and groups")
        members, labels = categories.number(groups, "groups")
        if len(members) != self.X.shape[0]:
            raise InputError(f"groups has {len(members)} entries, but there are {self.X.shape[0]} rows.")
        return members, labels

    def solve(self, work: Callable[["Problem"], tuple[T, Info]]) -> tuple[T, Info]:
        """`work(self)`, in float64 if X or any fit calls for it. An accelerator is sent X once."""
        if not precision.needs_float64(self.X.values):
            result, info = work(self._with_values(_uploaded))
            if not (precision.can_widen() and (info.status == Status.NEEDS_X64).any()):
                return result, info
        with precision.scope(True):
            result, info = work(self._with_values(lambda X: _uploaded(X.astype(FLOAT64) if arrays.is_float(X) else X)))
        return result, info._replace(loss=narrowed(info.loss))

    def report(self, code: Array, fatal: bool, warning: str, options: Mapping[str, Any]) -> None:
        """Raise or warn for the statuses of many fits. An ordinary fit with these `options` names bad input."""
        if not fatal:
            if code.any():
                errors.warn(f"{warning} {status.explain(code)}", ConvergenceWarning)
            return
        if np.isin(code, (Status.BAD_VALUES, Status.BAD_LABELS, Status.BAD_WEIGHTS, Status.BAD_OPTION)).any():
            with contextlib.suppress(ConvergenceError):
                Pipeline(self.steps).fit(self.X, self.y, sample_weight=self.weights, **options)
        status.require_ok(code)

    def _with_values(self, change: Callable[[Array], Array]) -> "Problem":
        return dataclasses.replace(self, X=dataclasses.replace(self.X, values=jax.tree.map(change, self.X.values)))


def as_problem(
    model: Model, X: Data, y: Data | None, sample_weight: Data | None, options: Mapping[str, Any]
) -> Problem:
    """Any model as a pipeline, with its data converted and checked."""
    chain, coded = pipeline.chain(model).with_options(**options), {}
    (name, first), *later = chain.steps.items()
    if first.traits.reads_text:
        if not later:
            raise InputError(f"{name} only codes columns, so there is nothing to refit. Chain a model after it.")
        X = tables.repeatable(X)
        coded[name] = first.fit(X, y, sample_weight)[0]
        X, first = first.feed(coded[name], X, sample_weight), later[0][1]
    table = arguments.matrix(X, least_columns=0, sparse=True)
    weights, blanked = arguments.weights(sample_weight, table), None
    if not first.traits.takes_gaps:
        tables.require_finite(table, weights)
        if sample_weight is not None:
            table, blanked = chains.blank_unusable(table, weights)
    values = None if y is None else arguments.targets(y, "y", table).values
    n_classes = None
    if values is not None and any(step.traits.target == "labels" for step in chain.steps.values()):
        chain, n_classes = _with_class_count(chain, values, weights)
    return Problem(chain, coded, table, values, weights, n_classes, blanked)


def narrowed(values: Array) -> Array:
    """Results of work in float64, in the precision that the caller runs in."""
    return values.astype(FLOAT32) if values.dtype == FLOAT64 and not jax.enable_x64.value else values


def _with_class_count(chain: Pipeline, y: Array, weights: Array) -> tuple[Pipeline, int | None]:
    """Fix the number of classes from all the rows, so that a fold or a resample that lacks one is noticed."""
    takers = [step for step in chain.steps.values() if step.takes("n_classes")]
    given = next((step.options["n_classes"] for step in takers if step.options.get("n_classes") is not None), None)
    if y.ndim == 2 and y.shape[1] > 1:
        return chain, y.shape[1]
    if not takers and (arrays.is_traced(y) or chain.last.is_built_in or chain.last.traits.target != "labels"):
        return chain, 2
    count = arguments.class_count(given, y if y.ndim == 1 else y[:, 0], weights)
    return chain.with_options(n_classes=count), count


def _uploaded(X: Array) -> Array:
    on_accelerator = jax.default_backend() != "cpu" and transforms.is_eager()
    return jax.device_put(X) if on_accelerator and isinstance(X, np.ndarray) else X
