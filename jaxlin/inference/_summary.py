"""Wald statistics as an aligned table."""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlin._errors import InputError


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """A table of coefficients, made by `inference.summary`. Print it.

    Attributes
    ----------
    statistics : inference.Wald
    rows : list of dict
        The table's rows, as `pandas.DataFrame` and `polars.DataFrame` take them.
    caption : str
    """

    statistics: Any
    rows: list[dict[str, Any]]
    caption: str

    @classmethod
    def of(cls, statistics: Any, names: Any, classes: Sequence[Any] | None, options: Mapping[str, Any]) -> "Summary":
        """Lay the statistics out by class and by column."""
        d, K = len(statistics.z["w"]), statistics.z["b"].size
        names = [f"x{j}" for j in range(d)] if names is None else [str(name) for name in names]
        classes = list(range(K) if classes is None or K == 1 else classes)
        if (len(names), len(classes)) != (d, K):
            raise InputError(f"There must be {d} names and {K} classes, not {len(names)} and {len(classes)}.")
        headings = "coefficient", "std_error", "z", "p", "odds_ratio", "lower", "upper"
        tables = [np.vstack([np.reshape(t["b"], (1, K)), np.reshape(t["w"], (d, K))]) for t in statistics[:7]]
        reference = options.get("reference", 0)
        rows = [
            ({"class": str(classes[k])} if K > 1 else {})
            | {"term": name}
            | {heading: float(table[j, k]) for heading, table in zip(headings, tables)}
            for k in range(K)
            for j, name in enumerate(["(intercept)", *names])
            if (K == 1 or k != reference) and (j or options.get("fit_intercept", True))
        ]
        caption = (
            f"n {statistics.n:.10g}, deviance {statistics.deviance:.2f} (null {statistics.null_deviance:.2f}), "
            f"AIC {statistics.aic:.2f}\n{options.get('kind', 'classical').capitalize()} standard errors; "
            f"{100 * float(options.get('level', 0.95)):g}% intervals for the odds ratios"
        )
        return cls(statistics, rows, caption + (f"; contrasts with class {classes[reference]}" if K > 1 else ""))

    def __repr__(self) -> str:
        n_text = 2 if "class" in self.rows[0] else 1
        cells = [list(self.rows[0])]
        for row in self.rows:
            values = list(row.values())
            numbers = (
                ["unidentified"] + [""] * 6
                if np.isnan(row["std_error"])
                else [_number(*item) for item in list(row.items())[n_text:]]
            )
            cells.append([_one_line(text) for text in values[:n_text]] + numbers)
        widths = [max(map(_width, column)) for column in zip(*cells)]
        lines = []
        for line in cells:
            gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths)]
            lines.append("  ".join(c + g if j < n_text else g + c for j, (c, g) in enumerate(zip(line, gaps))).rstrip())
        return "\n".join([*lines, "", self.caption])


def _number(heading: str, value: float) -> str:
    return "<1e-30" if heading == "p" and value < 1e-30 else f"{value:.4g}"


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
