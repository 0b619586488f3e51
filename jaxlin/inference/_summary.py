"""Wald statistics as an aligned table."""

import dataclasses
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlin._core import arrays
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data, Params
from jaxlin._numerics import normal
from jaxlin.inference import _fitted, _wald
from jaxlin.inference._fitted import Fitted
from jaxlin.inference._wald import Wald

_RATIOS = "odds_ratio", "lower", "upper"


class Term(NamedTuple):
    """One row of a `Summary`, on the scale of the log odds."""

    label: str | None  #: the class, for softmax
    name: str
    is_intercept: bool
    coefficient: float
    standard_error: float
    lower: float
    upper: float

    @property
    def is_unidentified(self) -> bool:
        return math.isnan(self.standard_error)

    def texts(self) -> dict[str, str]:
        """The row's names, by heading."""
        return ({} if self.label is None else {"class": self.label}) | {"term": self.name}

    def numbers(self) -> dict[str, float]:
        """The row's numbers, by heading."""
        with np.errstate(all="ignore"):
            z, ratios = np.divide(self.coefficient, self.standard_error), np.exp(self._logs).tolist()
        test = {"z": float(z), "p": float(normal.p_value(z))}
        return {"coefficient": self.coefficient, "std_error": self.standard_error} | test | dict(zip(_RATIOS, ratios))

    def cells(self) -> dict[str, str]:
        """The numbers as they are printed."""
        numbers = self.numbers()
        if self.is_unidentified:
            return dict.fromkeys(numbers, "") | {"coefficient": "unidentified"}
        cells = {heading: f"{value:.4g}" for heading, value in numbers.items()}
        return (
            cells
            | dict(zip(_RATIOS, map(_exponential, self._logs)))
            | ({"p": "<1e-30"} if numbers["p"] < 1e-30 else {})
        )

    @property
    def _logs(self) -> tuple[float, float, float]:
        return self.coefficient, self.lower, self.upper


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """A table of coefficients, made by `inference.summary`. Print it.

    Attributes
    ----------
    statistics : inference.Wald
    terms : list of Term
    caption : str
    """

    statistics: Wald
    terms: list[Term]
    caption: str

    @property
    def rows(self) -> list[dict[str, str | float]]:
        """The table's rows, as `pandas.DataFrame` and `polars.DataFrame` take them."""
        return [{**term.texts(), **term.numbers()} for term in self.terms]

    def __repr__(self) -> str:
        n_text = len(self.terms[0].texts())
        cells = [list(self.rows[0])]
        cells += [[*map(_one_line, term.texts().values()), *term.cells().values()] for term in self.terms]
        widths = [max(map(_width, column)) for column in zip(*cells)]
        lines = []
        for line in cells:
            gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths)]
            lines.append("  ".join(c + g if j < n_text else g + c for j, (c, g) in enumerate(zip(line, gaps))).rstrip())
        return "\n".join([*lines, "", self.caption])


def summary(
    params: Params,
    X: Data,
    y: Data,
    *,
    names: Sequence[object] | None = None,
    classes: Sequence[object] | None = None,
    kind: str | None = None,
    level: Data = 0.95,
    reference: int = 0,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> Summary:
    """The statistics of `wald`, with its options, as a table to print, for X (n, d) and y (n,).

    The columns' `names` (d,) default to those of the params or of X. `classes` (K,) names softmax's classes.
    A column of ones, as in a model matrix from formulaic or patsy, is the intercept.
    """
    fitted = _fitted.convert(
        params, X, y, kind, reference, sample_weight, weighting, groups, offset, fit_intercept, firth
    )
    statistics, bounds = _wald.statistics(fitted, level)
    if arrays.is_traced(statistics):
        raise InputError("summary makes a table, so it needs concrete values. Under jit, use inference.wald.")
    d, L = fitted.inputs.X.shape[1], fitted.method.form.family.n_logits
    names = (fitted.inputs.X.columns or [f"x{j}" for j in range(d)]) if names is None else list(map(str, names))
    labels = [None] if L == 1 else list(map(str, range(L) if classes is None else classes))
    if (len(names), len(labels)) != (d, L):
        raise InputError(f"There must be {d} names and {L} classes, not {len(names)} and {len(labels)}.")

    # Each line is a name, and the place of its numbers, where the intercept's are last.
    lines, ones = [(name, j) for j, name in enumerate(map(str, names))], _column_of_ones(fitted)
    if fit_intercept and ones is not None:
        lines[ones] = lines[ones][0], d
    elif fit_intercept:
        lines.insert(0, ("(intercept)", d))
    tables = (statistics.coefficients, statistics.standard_errors, *bounds)
    numbers = np.stack([np.vstack([np.reshape(np.asarray(t["w"]), (d, L)), np.asarray(t["b"])]) for t in tables], -1)
    terms = [
        Term(label, name, j in (d, ones), *numbers[j, k].tolist())
        for k, label in enumerate(labels)
        for name, j in lines
        if L == 1 or k != reference
    ]
    return Summary(statistics, terms, _caption(fitted, statistics, float(level), labels[reference]))


def _column_of_ones(fitted: Fitted) -> int | None:
    if fitted.inputs.X.is_sparse:
        return None
    X, rows = arrays.to_host(fitted.inputs.X.values), np.flatnonzero(arrays.to_host(fitted.weights))
    return next((j for j in np.flatnonzero(X[rows[0]] == 1).tolist() if (X[rows, j] == 1).all()), None)


def _caption(fitted: Fitted, statistics: Wald, level: float, reference: str | None) -> str:
    deviance, null, aic, n = map(float, statistics[7:])
    method, parts = (
        fitted.method,
        ["Sandwich standard errors" if fitted.method.sandwich else "Classical standard errors"],
    )
    if fitted.groups is not None:
        parts[0] += f", clustered in {len(np.unique(fitted.groups[arrays.to_host(fitted.weights) != 0]))} groups"
    if method.weighting == "probability":
        parts[0] += ", for probability weights"
    is_profiled = method.form.firth and not method.sandwich
    parts.append(f"{100 * level:g}% {'profile-likelihood ' * is_profiled}intervals for the odds ratios")
    parts += ["Wald p values"] * is_profiled + [f"contrasts with class {reference}"] * (reference is not None)
    return f"n {n:.10g}, deviance {deviance:.2f} (null {null:.2f}), AIC {aic:.2f}\n" + "; ".join(parts)


def _exponential(log: float) -> str:
    """exp(log) as text, even beyond the range of floats."""
    if not 700 < abs(log) < math.inf:
        return f"{math.exp(log):.4g}"
    power, fraction = divmod(log / math.log(10), 1)
    return f"{10**fraction:.2g}e{power:+.0f}"


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
