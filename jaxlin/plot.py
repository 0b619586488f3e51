"""Plots, on matplotlib. Each draws on `ax`, or on a new figure, and returns the axes.

Names are drawn as they are written, never as mathematics. Install with the `plot` extra.
"""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxlin import _inputs, labels, metrics, pls
from jaxlin._errors import InputError
from jaxlin._types import Data, Params
from jaxlin.inference import Summary
from jaxlin.model_selection import Validation

_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_MOST_NAMED = 10  # as many as there are default colours
_MOST_TICKS = 30


def coefficient_path(
    penalties: Data, params: Params, *, names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """A logistic sweep's weights `params["w"]` (m, d) against its `penalties` (m,). The ten largest are named."""
    x = np.asarray(_inputs.vector(penalties, "penalties"))
    w = np.asarray(_inputs.targets(_entry(params, "w"), 'params["w"]', len(x), None)).reshape(len(x), -1)
    ax, names = _axes(ax, "penalty", "weight"), _names(names, w.shape[1])
    order = np.argsort(-np.nan_to_num(np.abs(w)).max(0))
    order = order[: max(1, np.nan_to_num(w).any(0).sum())]  # Weights that stay zero are not drawn.
    for j in order[_MOST_NAMED:]:
        ax.plot(x, w[:, j], color="0.8", linewidth=0.8)
    lines = ax.plot(x, w[:, order[:_MOST_NAMED]])
    ax.axhline(0, **_GUIDE)
    ax.set_xscale("log" if (x > 0).all() else "linear")
    return _legend(ax, lines, [names[j] for j in order[:_MOST_NAMED]], loc="center left", bbox_to_anchor=(1, 0.5))


def validation_curve(validation: Validation, *, along: str | None = None, ax: Axes | None = None) -> Axes:
    """Mean scores, with one standard error, along one option of the grid: by default the last.

    Each combination of the other options gets its own line.
    """
    grid = validation.grid
    if not grid:
        raise InputError("A validation curve needs a cross-validation over a grid.")
    along = _inputs.choice(along or list(grid)[-1], "along", list(grid))
    values, others = grid[along], [key for key in grid if key != along]
    mean, error = (
        np.moveaxis(np.asarray(a), list(grid).index(along), -1) for a in (validation.mean, validation.standard_error)
    )
    numeric = not isinstance(values, tuple) and values.ndim == 1
    x = np.asarray(values) if numeric else np.arange(len(values))
    ax = _axes(ax, along, f"held-out score ({'higher' if validation.higher_is_better else 'lower'} is better)")
    lines, texts, order = [], [], np.argsort(x)
    for place in np.ndindex(mean.shape[:-1]):
        lines += ax.plot(x[order], mean[place][order], marker="o", markersize=3)
        ax.fill_between(x[order], (mean - error)[place][order], (mean + error)[place][order], alpha=0.15, linewidth=0)
        texts.append(", ".join(f"{key} = {_text(grid[key][i])}" for key, i in zip(others, place)))
    if not numeric:
        ax.set_xticks(x, [_text(value) for value in values], parse_math=False)
    elif x.min() > 0 and x.max() > 50 * x.min():
        ax.set_xscale("log")
    elif x.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _legend(ax, lines, texts) if others else ax


def roc(y: Data, scores: Data, *, label: str = "", sample_weight: Data | None = None, ax: Axes | None = None) -> Axes:
    """The ROC curve of `scores` (n,) for labels y (n,), with its area in the legend."""
    false, true, _ = metrics.roc_curve(y, scores, sample_weight=sample_weight)
    ax = _axes(ax, "false-positive rate", "true-positive rate")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    area = metrics.roc_auc(y, scores, sample_weight=sample_weight)
    return _legend(ax, ax.plot(false, true), [f"{label} (AUC {area:.3f})".strip()], loc="lower right")


def precision_recall(
    y: Data, scores: Data, *, label: str = "", sample_weight: Data | None = None, ax: Axes | None = None
) -> Axes:
    """The precision-recall curve of `scores` (n,) for labels y (n,), with the average precision in the legend."""
    precision, recall, _ = metrics.precision_recall_curve(y, scores, sample_weight=sample_weight)
    ax = _axes(ax, "recall", "precision")
    ax.axhline(float(precision[0]), **_GUIDE)
    ax.set_ylim(-0.05, 1.05)
    area = metrics.average_precision(y, scores, sample_weight=sample_weight)
    return _legend(
        ax, ax.plot(recall, precision, drawstyle="steps-post"), [f"{label} (AP {area:.3f})".strip()], loc="lower left"
    )


def threshold_curve(
    y: Data,
    scores: Data,
    *,
    metric: Callable[..., Any] = metrics.f1,
    sample_weight: Data | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A metric of labels against the threshold on `scores` (n,), for labels y (n,), with the best one marked."""
    thresholds, values = map(np.asarray, metrics.threshold_curve(y, scores, metric=metric, sample_weight=sample_weight))
    ax, best = _axes(ax, "threshold", "score"), values.argmax()
    lines = ax.plot(thresholds, values, drawstyle="steps-mid", marker="o", markevery=[best])
    return _legend(ax, lines, [f"{metric.__name__}: {values[best]:.3f} at {thresholds[best]:.3g}"], loc="lower center")


def calibration(
    y: Data,
    probabilities: Data,
    *,
    bins: int = 10,
    label: str = "",
    sample_weight: Data | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of positives in y (n,) against the mean of `probabilities` (n,), in bins of equal weight."""
    brier = metrics.brier_score(y, probabilities, sample_weight=sample_weight)
    p = np.asarray(_inputs.vector(probabilities, "probabilities"))
    truth, weights = (
        np.asarray(_inputs.vector(v, "y")) for v in (y, np.ones(len(p)) if sample_weight is None else sample_weight)
    )
    p, truth, weights = p[weights > 0], truth[weights > 0], weights[weights > 0]
    cuts = np.linspace(0, 1, _inputs.count(bins, "bins") + 1)[1:-1]
    _, member = np.unique(
        np.searchsorted(np.quantile(p, cuts, weights=weights, method="inverted_cdf"), p), return_inverse=True
    )
    ax = _axes(ax, "predicted probability", "observed share")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    means = [np.bincount(member, weights * values) / np.bincount(member, weights) for values in (p, truth)]
    return _legend(ax, ax.plot(*means, marker="o"), [f"{label} (Brier score {brier:.3f})".strip()], loc="upper left")


def odds_ratios(summary: Summary, *, ax: Axes | None = None) -> Axes:
    """The odds ratios of an `inference.summary` with their intervals, one row for each of its d columns."""
    if not isinstance(summary, Summary):
        raise InputError("odds_ratios takes the result of inference.summary.")
    rows = [row for row in summary.rows if row["term"] != "(intercept)"]
    ratio, lower, upper = (np.array([row[key] for row in rows]) for key in ("odds_ratio", "lower", "upper"))
    ax, places = _axes(ax, "odds ratio", ""), np.arange(len(rows))
    ax.errorbar(ratio, places, xerr=[ratio - lower, upper - ratio], fmt="o", capsize=3)
    ax.axvline(1, **_GUIDE)
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(MaxNLocator(6) if decades < 0.7 else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    texts = [
        ": ".join(row[key] for key in ("class", "term") if key in row) + " (unidentified)" * bool(np.isnan(row["z"]))
        for row in rows
    ]
    ax.set_yticks(places, texts, parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax


def scree(params: Params, *, ax: Axes | None = None) -> Axes:
    """The share of X's variance (k,) that each component of a PCA or PLS explains, and the running total."""
    ratio = np.asarray(_inputs.vector(_entry(params, "explained_variance_ratio"), "explained_variance_ratio"))
    ax, x = _axes(ax, "component", "share of variance"), np.arange(1, len(ratio) + 1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles = [ax.bar(x, ratio), *ax.plot(x, ratio.cumsum(), color="C1", marker="o", markersize=3)]
    return _legend(ax, handles, ["each", "total"], loc="center right")


def scores(Z: Data, y: Data | None = None, *, components: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """Two columns of the scores Z (n, k) against each other, coloured by any labels y (n,)."""
    Z = np.asarray(_inputs.matrix(Z, "Z"))
    i, j = (_inputs.count(c, "components", low=0, high=Z.shape[1] - 1) for c in components)
    codes, classes = labels.encode(np.zeros(len(Z)) if y is None else y)
    if len(codes) != len(Z):
        raise InputError(f"y has {len(codes)} labels, but Z has {len(Z)} rows.")
    ax = _axes(ax, f"component {i + 1}", f"component {j + 1}")
    handles = [ax.scatter(Z[codes == k, i], Z[codes == k, j], s=12, alpha=0.7) for k in range(len(classes))]
    return ax if y is None else _legend(ax, handles, [str(name) for name in classes])


def loadings(
    params: Params,
    *,
    components: Sequence[int] | None = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Some components of a PCA, or loadings of a PLS, (k, d), along the columns. Numeric `names` are positions."""
    rows = np.asarray(
        _inputs.matrix(_entry(params, "components" if "components" in params else "loadings"), "loadings")
    )
    chosen = [_inputs.count(c, "components", low=0, high=len(rows) - 1) for c in components or range(min(2, len(rows)))]
    ax = _axes(ax, "", "loading")
    ax.axhline(0, **_GUIDE)
    return _legend(ax, _profile(ax, rows[chosen], names), [f"component {c + 1}" for c in chosen])


def vip(params: Params, *, names: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """A PLS fit's VIP scores (d,) along the columns, with the usual cut-off of 1. Numeric `names` are positions."""
    ax = _axes(ax, "", "VIP")
    ax.axhline(1, **_GUIDE)
    _profile(ax, np.asarray(pls.vip(params))[None], names)
    return ax


def sources(S: Data, *, time: Data | None = None, names: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """Signals S (n, k), such as ICA's sources, one above another, each scaled to its own range."""
    names, S = getattr(S, "columns", None) if names is None else names, np.asarray(_inputs.matrix(S, "S"))
    x = np.arange(len(S)) if time is None else np.asarray(time)
    ax, places, span = (_axes(ax, "sample" if time is None else "time", ""), -np.arange(S.shape[1]), np.ptp(S, axis=0))
    ax.plot(x, 0.9 * (S - S.min(0) - span / 2) / np.where(span > 0, span, 1) + places, linewidth=0.8)
    ax.set_yticks(places, _names(range(1, S.shape[1] + 1) if names is None else names, S.shape[1]), parse_math=False)
    return ax


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def _legend(ax: Axes, handles: Sequence[Any], texts: Sequence[str], **placing: Any) -> Axes:
    """Add entries to the legend. They are passed by hand, since matplotlib skips labels that begin with _."""
    old = ax.get_legend()
    before = [] if old is None else list(zip(old.legend_handles, (text.get_text() for text in old.get_texts())))
    handles, texts = zip(*before, *zip(handles, texts))
    legend = ax.legend(handles, [" "] * len(texts), frameon=False, fontsize="small", **placing)
    for entry, text in zip(legend.get_texts(), texts):
        entry.set(text=text, parse_math=False)
    return ax


def _profile(ax: Axes, rows: np.ndarray, names: Sequence[Any] | None) -> list[Any]:
    """Lines along many or numbered columns, and bars for a few named ones."""
    d = rows.shape[1]
    x, texts = np.arange(d), _names(names, d)
    if names is not None and np.asarray(names).dtype.kind in "iuf":
        return ax.plot(np.asarray(names), rows.T)
    step, width = -(-d // _MOST_TICKS), 0.8 / len(rows)
    if names is not None or d <= _MOST_TICKS:
        ax.set_xticks(x[::step], texts[::step], rotation=90, parse_math=False)
    return (
        ax.plot(x, rows.T)
        if d > _MOST_TICKS
        else [ax.bar(x + (i + 0.5) * width - 0.4, row, width) for i, row in enumerate(rows)]
    )


def _names(names: Any, d: int) -> list[str]:
    texts = [f"x{j}" for j in range(d)] if names is None else [str(name) for name in names]
    if len(texts) != d:
        raise InputError(f"names has {len(texts)} entries, but there are {d} columns.")
    return texts


def _entry(params: Params, key: str) -> Any:
    if key not in params:
        raise InputError(f"This plot needs the params of a model that has {key!r}.")
    return params[key]


def _text(value: Any) -> str:
    return f"{float(value):.4g}" if getattr(value, "shape", None) == () else str(value)
