"""The classifiers on a source that can be read again: a first pass to measure it, and then their own solver."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

import jaxlin.logistic
import jaxlin.softmax
from jaxlin._core import arguments, arrays, names, status, tuning
from jaxlin._core.arguments import NOT_NEGATIVE
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.programs import precise
from jaxlin._core.status import EAGER_ROUNDING, FLOAT32_EPS, Info, Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, Data, Params, PyTree
from jaxlin._numerics.moments import Moments, is_uneven
from jaxlin._solvers.glm import calls, problem, solve
from jaxlin._solvers.glm.family import Family
from jaxlin._solvers.glm.search import Limits
from jaxlin.streaming._design import Stream, StreamedRows
from jaxlin.streaming._source import Batch, Reader, Source
from jaxlin.streaming._totals import Totals, accumulate

_MOST_CLASSES = 1 << 16


class _Survey(NamedTuple):
    """What the first pass finds."""

    reader: Reader
    totals: Totals
    classes: np.ndarray  #: (K,) the weight of each
    sample: np.ndarray  #: the first few rows that have weight


def logistic(
    source: Source,
    *,
    l2: Data = 0.0,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
    start: Params | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
    weighted: bool = False,
    progress: bool | None = None,
) -> tuple[Params, Info]:
    """`jaxlin.logistic.fit` on a source of X (n, d) and y (n,) that can be read again.

    It needs about ten passes, and holds a matrix of size d × d.
    """
    settings = _settings(fit_intercept, tol, max_iter, allow_unconverged)
    family = jaxlin.logistic.FAMILY
    return _fit(_survey(source, family, 2, weighted, progress), family, l2, class_weight, start, *settings)


def softmax(
    source: Source,
    *,
    n_classes: int | None = None,
    l2: Data = 0.0,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
    start: Params | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
    weighted: bool = False,
    progress: bool | None = None,
) -> tuple[Params, Info]:
    """`jaxlin.softmax.fit` on a source of X (n, d) and y (n,) or (n, K) that can be read again."""
    settings = _settings(fit_intercept, tol, max_iter, allow_unconverged)
    n_classes = None if n_classes is None else arguments.count(n_classes, "n_classes", low=2)
    survey = _survey(source, jaxlin.softmax.family(n_classes or _MOST_CLASSES), n_classes, weighted, progress)
    return _fit(survey, jaxlin.softmax.family(len(survey.classes)), l2, class_weight, start, *settings)


def _settings(
    fit_intercept: bool, tol: Data | None, max_iter: int, allow_unconverged: bool
) -> tuple[bool, Array | None, Array, bool]:
    """The options that can be checked before the source is read."""
    return (
        arguments.flag(fit_intercept, "fit_intercept"),
        None if tol is None else arguments.number(tol, "tol", NOT_NEGATIVE),
        arguments.limit(max_iter),
        arguments.flag(allow_unconverged, "allow_unconverged"),
    )


def _survey(source: Source, family: Family, n_classes: int | None, weighted: bool, progress: bool | None) -> _Survey:
    if isinstance(source, Iterator | Totals):
        raise InputError(
            "This fit reads its source several times, so an iterator or totals will not do. "
            "Pass a function that returns the batches."
        )
    reader = Reader(source, True, weighted, progress)
    classes: Array = np.zeros(n_classes or 2)
    sample: list[np.ndarray] = []

    def count_classes(y: Table, weights: np.ndarray) -> None:
        nonlocal classes
        if y.shape[1:] == (1,) or not family.is_redundant:
            y = arguments.vector(Table(y.values, "y"), "y")
        if len(y.shape) == 2 and n_classes not in (None, y.shape[1]):
            raise InputError(f"y holds soft labels for {y.shape[1]} classes, but there are {n_classes}.")
        arguments.require_labels(y, lambda values: family.is_valid(values, family.n_classes), weights)
        values, weights = y.values[weights > 0], weights[weights > 0].astype(FLOAT64)
        if values.ndim == 1 and family.is_redundant:
            counts = np.bincount(values.astype(int), weights, len(classes))
        else:
            counts = weights @ (values if values.ndim == 2 else np.stack([1 - values, values], axis=1))
        classes = counts + np.pad(classes, (0, len(counts) - len(classes)))

    def unlabelled() -> Iterator[Batch]:
        for X, _, weights in reader:
            sample.extend(X[np.flatnonzero(weights)[: 48 - len(sample)]] if len(sample) < 48 else ())
            yield Batch(X, None, weights)

    reader.check_targets = count_classes
    totals = accumulate(reader, unlabelled())
    return _Survey(reader, totals, classes, np.array(sample, FLOAT64))


def _fit(
    survey: _Survey,
    family: Family,
    l2: Data,
    class_weight: Data | None,
    start: Params | None,
    fit_intercept: bool,
    tol: Array | None,
    max_iter: Array,
    allow_unconverged: bool,
) -> tuple[Params, Info]:
    """As in memory: the quick stage in float32 where that may serve, and the whole solver in float64 if it declines."""
    reader, totals, classes, sample = survey
    X = Table(np.empty((0, totals.width), totals.dtype), "X", totals.columns)
    l2 = arguments.per_column(l2, "l2", X, NOT_NEGATIVE)
    start = calls.warm_start(start, X, family, (jaxlin.softmax if family.is_redundant else jaxlin.logistic).AXES)
    balanced, factors = problem.class_weights(class_weight, family.n_classes)
    if arrays.is_traced((l2, start, factors, tol, max_iter)):
        raise InputError("A source is read on the host, so options cannot be traced. Call this outside jit and vmap.")
    factors = np.ones_like(classes) if factors is None else arrays.to_host(factors)
    if not (classes * factors).all():
        raise InputError(status.explain(Status.MISSING_CLASS))
    factors = totals.weight / (len(classes) * classes) if balanced else factors
    n, measured = classes @ factors, _moments(totals, sample)
    stream, form = Stream(reader, totals, family, factors / n), problem.Form(family, fit_intercept)

    def attempt(dtype: np.dtype, fallback: bool) -> solve.Fit:
        numbers = (n, classes * factors / n, l2 / n, None, X.resolution), measured, start, tol
        with jax.enable_x64(dtype == FLOAT64), jax.debug_nans(False), jax.debug_infs(False), np.errstate(over="ignore"):
            sizes, found, first, goal = jax.device_put(_in_precision(numbers, dtype))
            rows = StreamedRows(stream, found.unit[:0], found.centre, found.unit, problem.Targets(found.unit[:0], None))
            goal = solve.default_tol(rows, family.n_logits) if goal is None else goal
            limits = Limits(goal, *jax.device_put((max_iter, np.True_)))
            fit = precise(solve.solve)(problem.Problem(rows, *sizes), found, first, limits, form, fallback)
            return jax.tree.map(arrays.to_host, fit)

    dtype = arrays.default_float() if totals.dtype == FLOAT64 else FLOAT32
    widest, fit = FLOAT64 if tuning.has_float64() else dtype, None
    flattened = (measured.varies & (measured.unit < 64 * FLOAT32_EPS * np.abs(measured.centre))).any()
    if dtype != widest and not flattened:
        fit = attempt(dtype, fallback=False)
    if fit is None or fit.status != Status.OK or not fit.rounding <= EAGER_ROUNDING:
        fit = attempt(widest, fallback=True)
    info = Info(fit.status == Status.OK, fit.status, fit.n_iter, fit.loss)
    result = _in_precision((family.to_params(fit.w, fit.b), info), widest if fit.rounding > EAGER_ROUNDING else dtype)
    params, info = _deliver(*result, fit.rounding, allow_unconverged=allow_unconverged)
    return names.with_columns(params, totals.columns), info


def _moments(totals: Totals, sample: np.ndarray) -> Moments:
    deviation = np.linalg.norm(totals.root, axis=0)
    varies, spread = deviation > 0, np.abs(sample - sample.mean(0)).mean(0)
    unit, uneven = np.where(varies, deviation, 1), varies & is_uneven(deviation, spread)
    return Moments(totals.mean, unit, 0 * unit, varies * 1.0, varies, uneven, np.True_, np.True_)  # type: ignore[arg-type]


def _in_precision(tree: PyTree, dtype: np.dtype) -> PyTree:
    return jax.tree.map(lambda array: np.asarray(array, dtype if array.dtype.kind == "f" else None), tree)


@program(numpy=True)
def _deliver(found: Params, info: Info, rounding: Array, *, allow_unconverged: bool) -> Outcome[tuple[Params, Info]]:
    """The call path raises or warns for the status."""
    return Outcome((found, info), info.status, rounding)
