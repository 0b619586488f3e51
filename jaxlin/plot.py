"""Plots, on matplotlib. Each draws on `ax`, or on a new figure, and returns the axes.

Params that were fitted on a table bring its column names, which `names` replaces. Names are drawn as they are
written, never as mathematics. Install with the `plot` extra.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxlin import metrics, pls
from jaxlin._core import arguments, categories, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.names import columns_of
from jaxlin._core.types import Data, Params
from jaxlin._numerics import counting
from jaxlin.inference import Summary
from jaxlin.model_selection import Validation

_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
_NOTE: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "parse_math": False}
_MOST_NAMED = 10  # as many as there are default colours
_MOST_TICKS = 30
_MOST_CLASSES = 20  # A numeric y with more values than this is a quantity.
_FARTHEST_RATIO = 1e6  # One odds ratio beyond this would squeeze the others into a line.


def coefficient_path(
    penalties: Data, params: Params, *, names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """A logistic sweep's weights `params["w"]` (m, d) against its `penalties` (m,). The ten largest are named."""
    table = arguments.vector(penalties, "penalties")
    w = np.asarray(arguments.targets(_entry(params, "w"), 'params["w"]', table).values).reshape(table.shape[0], -1)
    x, texts = np.asarray(table.values), _names(columns_of(params) if names is None else names, w.shape[1])
    ax = _axes(ax, "penalty", "weight")
    order = np.argsort(-np.nan_to_num(np.abs(w)).max(0))
    order = order[: max(1, np.nan_to_num(w).any(0).sum())]  # Weights that stay zero are not drawn.
    for j in order[_MOST_NAMED:]:
        ax.plot(x, w[:, j], color="0.8", linewidth=0.8)
    lines = ax.plot(x, w[:, order[:_MOST_NAMED]])
    ax.axhline(0, **_GUIDE)
    ax.set_xscale("log" if (x > 0).all() else "linear")
    return _legend(ax, lines, [texts[j] for j in order[:_MOST_NAMED]], **_BESIDE)


def validation_curve(validation: Validation, *, along: str | None = None, ax: Axes | None = None) -> Axes:
    """Mean scores, with one standard error, along one option of the grid: by default the last.

    Each combination of the other options gets its own line.
    """
    if not isinstance(validation, Validation):
        raise InputError("validation_curve takes one Validation. Of several metrics, pass one: found['roc_auc'].")
    grid = validation.grid
    if not grid:
        raise InputError("A validation curve needs a cross-validation over a grid.")
    along = arguments.choice(along or list(grid)[-1], "along", list(grid))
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
    metric: Callable[..., Data] = metrics.f1,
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
    table = arguments.vector(probabilities, "probabilities")
    weights = np.asarray(arguments.weights(sample_weight, table), float)
    p, truth, weights = (np.asarray(v)[weights > 0] for v in (table.values, arguments.vector(y, "y").values, weights))
    member = np.unique(counting.equal_bins(p, weights, arguments.count(bins, "bins")), return_inverse=True)[1]
    ax = _axes(ax, "predicted probability", "observed share")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    means = [np.bincount(member, weights * values) / np.bincount(member, weights) for values in (p, truth)]
    return _legend(ax, ax.plot(*means, marker="o"), [f"{label} (Brier score {brier:.3f})".strip()], loc="upper left")


def odds_ratios(summary: Summary, *, ax: Axes | None = None) -> Axes:
    """The odds ratios of an `inference.summary` with their intervals, one row for each of its d columns.

    What lies beyond a factor of a million ends in an arrow, and a ratio out there is written beside it.
    """
    if not isinstance(summary, Summary):
        raise InputError("odds_ratios takes the result of inference.summary.")
    terms = [term for term in summary.terms if not term.is_intercept]
    if not terms:
        raise InputError("This summary has only an intercept, so there is no odds ratio to draw.")
    logs, edge = np.array([(term.coefficient, term.lower, term.upper) for term in terms]).T, np.log(_FARTHEST_RATIO)
    ratio, lower, upper = np.exp(np.clip(logs, -edge, edge))
    ax, places, beyond = _axes(ax, "odds ratio", ""), np.arange(len(terms)), abs(logs[0]) > edge
    (dots,) = ax.plot(np.where(beyond, np.nan, ratio), places, "o")
    ax.hlines(places, lower, upper, color=dots.get_color())
    for arrow, ends, past in ("<", lower, logs[1] < -edge), (">", upper, logs[2] > edge):
        ax.plot(ends[past], places[past], arrow, color=dots.get_color())
    for place in places[beyond]:
        side, shift = ("right", -8) if ratio[place] > 1 else ("left", 8)
        text, spot = terms[place].cells()["odds_ratio"], (ratio[place], place)
        ax.annotate(text, spot, (shift, 0), ha=side, va="center", backgroundcolor=ax.get_facecolor(), **_NOTE)
    ax.axvline(1, **_GUIDE)
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(MaxNLocator(6) if decades < 0.7 else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    texts = [
        (term.name if term.label is None else f"{term.label}: {term.name}") + " (unidentified)" * term.is_unidentified
        for term in terms
    ]
    ax.set_yticks(places, texts, parse_math=False)
    ax.set_ylim(len(terms) - 0.5, -0.5)
    return ax


def scree(params: Params, *, ax: Axes | None = None) -> Axes:
    """The share of X's variance (k,) that each component of a PCA or PLS explains, and the running total."""
    ratio = np.asarray(arguments.vector(_entry(params, "explained_variance_ratio"), "explained_variance_ratio").values)
    ax, x = _axes(ax, "component", "share of variance"), np.arange(1, len(ratio) + 1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles = [ax.bar(x, ratio), *ax.plot(x, ratio.cumsum(), color="C1", marker="o", markersize=3)]
    return _legend(ax, handles, ["each", "total"], loc="center right")


def scores(Z: Data, y: Data | None = None, *, components: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """Two columns of the scores Z (n, k) against each other, coloured by any labels or by a quantity y (n,)."""
    table = arguments.matrix(Z, "Z")
    i, j = (arguments.count(c, "components", low=0, high=table.shape[1] - 1) for c in components)
    first, second = np.asarray(table.values)[:, [i, j]].T
    codes, classes = categories.number(np.zeros(len(first)) if y is None else y, "y")
    if len(codes) != len(first):
        raise InputError(f"y has {len(codes)} labels, but Z has {len(first)} rows.")
    tables.require_same_order(table.index, frames.row_index(y), "Z and y")
    ax = _axes(ax, f"component {i + 1}", f"component {j + 1}")
    if categories.are_continuous(y, classes, len(codes)) or (
        classes.dtype.kind in "iuf" and len(classes) > _MOST_CLASSES
    ):
        bar = ax.figure.colorbar(ax.scatter(first, second, c=classes[codes].astype(float), s=12), ax=ax)
        bar.set_label(str(getattr(y, "name", None) or "y"), parse_math=False)
        return ax
    markers = np.resize(np.repeat(list("o^sDv"), _MOST_NAMED), len(classes))  # They change as the colours repeat.
    handles = [
        ax.scatter(first[codes == k], second[codes == k], s=12, alpha=0.7, marker=markers[k])
        for k in range(len(classes))
    ]
    return ax if y is None else _legend(ax, handles, [str(name) for name in classes], **_BESIDE)


def outliers(found: Data, *, names: Sequence[object] | None = None, ax: Axes | None = None) -> Axes:
    """Each row's Q (n,) against its T², with their limits, from `pca.outliers` or `pls.outliers`.

    The ten rows that are farthest beyond a limit get their `names` (n,), by default their numbers.
    """
    fields = "t2", "q", "t2_limit", "q_limit"
    if not all(hasattr(found, field) for field in fields):
        raise InputError("outliers takes the result of pca.outliers or pls.outliers.")
    t2, q, t2_limit, q_limit = (np.asarray(getattr(found, field), float) for field in fields)
    texts, beyond = _names(range(len(q)) if names is None else names, len(q), "rows"), (t2 > t2_limit) | (q > q_limit)
    ax = _axes(ax, "Hotelling's T²", "Q, the squared residual")
    ax.axvline(float(t2_limit), **_GUIDE)
    ax.axhline(float(q_limit), **_GUIDE)
    handles = [ax.scatter(t2[rows], q[rows], s=12, alpha=0.7) for rows in (~beyond, beyond)]
    excess = np.maximum(t2 / t2_limit, q / q_limit if q_limit > 0 else 0)
    for row in np.argsort(-excess)[: min(_MOST_NAMED, beyond.sum())]:
        ax.annotate(texts[row], (t2[row], q[row]), (3, 3), **_NOTE)
    ax.margins(0.08)
    return _legend(ax, handles, ["within the limits", f"beyond ({beyond.sum()} of {len(q)})"], **_BESIDE)


def loadings(
    params: Params,
    *,
    components: Sequence[int] | None = None,
    names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Some components of a PCA, or loadings of a PLS, (k, d), along the columns. Numeric `names` are positions."""
    entry = _entry(params, "components" if "components" in params else "loadings")
    rows = np.asarray(arguments.matrix(entry, "loadings").values)
    wanted = range(min(2, len(rows))) if components is None else components
    chosen = [arguments.count(c, "components", low=0, high=len(rows) - 1) for c in wanted]
    ax = _axes(ax, "", "loading")
    ax.axhline(0, **_GUIDE)
    return _legend(ax, _profile(ax, rows[chosen], params, names), [f"component {c + 1}" for c in chosen], **_BESIDE)


def vip(params: Params, *, names: Sequence[object] | None = None, ax: Axes | None = None) -> Axes:
    """A PLS fit's VIP scores (d,) along the columns, with the usual cut-off of 1. Numeric `names` are positions."""
    ax = _axes(ax, "", "VIP")
    ax.axhline(1, **_GUIDE)
    _profile(ax, np.asarray(pls.vip(params))[None], params, names)
    return ax


def sources(
    S: Data, *, time: Data | None = None, names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Signals S (n, k), such as ICA's sources, one above another, each scaled to its own range."""
    table = arguments.matrix(S, "S")
    names, S = table.columns if names is None else names, np.asarray(table.values)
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


def _legend(ax: Axes, handles: Sequence[object], texts: Sequence[str], **placing: Any) -> Axes:
    """Add entries to the legend. They are passed by hand, since matplotlib skips labels that begin with _."""
    old = ax.get_legend()
    before = [] if old is None else list(zip(old.legend_handles, (text.get_text() for text in old.get_texts())))
    handles, texts = zip(*before, *zip(handles, texts))
    legend = ax.legend(handles, [" "] * len(texts), frameon=False, fontsize="small", **placing)
    for entry, text in zip(legend.get_texts(), texts):
        entry.set(text=text, parse_math=False)
    return ax


def _profile(ax: Axes, rows: np.ndarray, params: Params, names: Sequence[object] | None) -> Sequence[object]:
    """Lines along many or numbered columns, and bars for a few named ones."""
    d, names = rows.shape[1], _positions(columns_of(params)) if names is None else names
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


def _positions(columns: Sequence[str] | None) -> Sequence[object] | None:
    """Remembered names, as numbers if they are a scale such as wavelengths."""
    try:
        numbers = np.array(columns or (), float)
    except ValueError:
        return columns
    return numbers.tolist() if len(set(np.sign(np.diff(numbers)))) == 1 else columns


def _names(names: Sequence[object] | None, count: int, of: str = "columns") -> list[str]:
    texts = [f"x{j}" for j in range(count)] if names is None else [str(name) for name in names]
    if len(texts) != count:
        raise InputError(f"names has {len(texts)} entries, but there are {count} {of}.")
    return texts


def _entry(params: Params, key: str) -> Data:
    if not isinstance(params, Mapping) or key not in params:
        raise InputError(f"This plot needs the params of a model that has {key!r}.")
    return params[key]


def _text(value: Data) -> str:
    return f"{float(value):.4g}" if getattr(value, "shape", None) == () else str(value)
