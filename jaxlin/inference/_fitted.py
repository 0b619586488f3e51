"""A fit with its data and the options of its standard errors, converted and checked on the host."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlin import logistic, pipeline, softmax
from jaxlin._core import arguments, frames, ladder, names, sampling, tables
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics.sparse import MOST_GRAM_COLUMNS
from jaxlin._solvers.glm import problem
from jaxlin._solvers.glm.problem import Form, Inputs

#: The axes of a program's arguments, if it pads only the rows, and if it pads the columns too.
ROWS = {"X": "n", "y": "n", "offset": "n", "weights": "n", "groups": "n"}
ROWS_AND_COLUMNS = ROWS | {"X": "nd", "w": "d"}


class Method(NamedTuple):
    """The static choices that define the covariance."""

    form: Form
    sandwich: bool
    weighting: str | None
    most_groups: int | None  #: a bound on the number of groups, if they were numbered on the host
    reference: int


class Fitted(NamedTuple):
    """A fit and its data. The first four fields are the arguments of a program."""

    params: Params
    inputs: Inputs
    weights: Array
    groups: Array | None
    method: Method
    columns: Columns | None  #: the names that the params remember

    @property
    def static(self) -> dict[str, object]:
        """The keywords of a program. They skip the short one where it would decline."""
        form, y = self.method.form, self.inputs.y.values
        has_shares = isinstance(y, np.ndarray) and (y != y.round()).any()
        return {"method": self.method} | ({"fallback": True} if needs_basis(form) or has_shares else {})


def needs_basis(form: Form) -> bool:
    """Firth's penalty is stated in a white basis, and only there is it plain whether the columns span a constant."""
    return form.firth or not form.fit_intercept


def cost(method: Method, **_: object) -> int:
    """The work on each element of X."""
    return method.form.family.n_logits**2


def convert(
    params: Params,
    X: Data,
    y: Data,
    kind: str | None,
    reference: int,
    sample_weight: Data | None,
    weighting: str | None,
    groups: Data | None,
    offset: Data | None,
    fit_intercept: bool,
    firth: bool,
) -> Fitted:
    """The arguments of `inference.wald`, in its order."""
    if pipeline.is_fitted(params):
        last = pipeline.last_step(params, X, sample_weight=sample_weight)
        if last.model not in (logistic, softmax) or not last.keeps_columns:
            raise InputError(
                "These formulas hold for a pipeline that ends in logistic or softmax, and whose other steps only code, "
                "fill or scale columns. For any other, use inference.bootstrap."
            )
        params, X = names.with_columns(last.params, last.columns), tables.Table(last.X, "X", index=frames.row_index(X))
    if isinstance(params, Mapping) and np.ndim(params.get("w", 0)) == 2:
        found, table = arguments.fitted(params, X, "softmax", softmax.AXES, sparse=True)
        family, targets = softmax.family(len(found["b"])), arguments.targets(y, "y", table)
        if targets.shape[1:] != (family.n_classes,):
            targets = arguments.vector(y, "y", table)
        if firth:
            raise InputError("firth applies to logistic regression only.")
    else:
        found, table = arguments.fitted(params, X, "logistic", logistic.AXES, sparse=True)
        family, targets = logistic.FAMILY, arguments.vector(y, "y", table)
    n, d = table.shape
    if d > max(MOST_GRAM_COLUMNS, 0 if table.is_sparse else n):
        raise InputError(f"X has too many columns for standard errors: {d}, in {n} rows. Use inference.bootstrap.")
    table.learned = True
    weights, weighting, numbers = sampling.read(sample_weight, weighting, groups, table)
    inputs, _, form = problem.convert(
        family, table, targets, weights, offset=offset, fit_intercept=fit_intercept, firth=firth
    )
    needs_sandwich = groups is not None or weighting == "probability"
    if arguments.choice(kind, "kind", (None, "classical", "sandwich")) == "classical" and needs_sandwich:
        raise InputError('groups and weighting="probability" give sandwich errors. Leave out kind="classical".')
    method = Method(
        form,
        sandwich=needs_sandwich or kind == "sandwich",
        weighting=weighting,
        most_groups=ladder.rung(max(int(numbers.max()) + 1, 256), 1) if isinstance(numbers, np.ndarray) else None,
        reference=arguments.count(reference, "reference", low=0, high=family.n_logits - 1),
    )
    return Fitted(found, inputs, weights, numbers, method, names.columns_of(params))
