"""The classifiers' own solver, with each of its passes made over a source that can be read again."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import _inputs, _status
from jaxlin._compile import compiled, precise
from jaxlin._errors import InputError
from jaxlin._glm import calls, newton, programs, shared, solve
from jaxlin._glm.objective import Rows, build, evaluate
from jaxlin._glm.problem import balancing, is_size
from jaxlin._status import Info, Status
from jaxlin._types import Data, Params
from jaxlin.streaming import _reducers
from jaxlin.streaming._batches import Batches

_MOST_CLASSES = 1 << 16


def logistic(source: Any, **options: Any) -> tuple[Params, Info]:
    """`jaxlin.logistic.fit` on a source of X (n, d) and y (n,) that can be read again.

    It takes `l2`, `class_weight`, `fit_intercept`, `start`, `tol`, `max_iter`, `allow_unconverged`, `weighted` and
    `progress`. It needs about ten passes, and holds a matrix of size d × d.
    """
    return _fit("logistic", source, 2, **options)


def softmax(source: Any, *, n_classes: int | None = None, **options: Any) -> tuple[Params, Info]:
    """`jaxlin.softmax.fit` on a source of X (n, d) and y (n,), with the options of `streaming.logistic`."""
    return _fit(
        "softmax", source, None if n_classes is None else _inputs.count(n_classes, "n_classes", low=2), **options
    )


class _Stream:
    """The solver's `Source`, with its loops and its sums on the host."""

    def __init__(self, batches: Batches, class_share: np.ndarray) -> None:
        self.batches, self.class_share, self.n_rows = batches, class_share, batches.n_rows

    def total(self, term: Callable[..., Any], *args: Any, rows: int = 32, largest: bool = False) -> Any:
        sums = None
        for block in self.batches:
            part = _block_total(args, self.class_share, *block, term=term, rows=rows, largest=largest)
            part = jax.tree.map(lambda array: np.asarray(array, np.float64), part)
            sums = part if sums is None else jax.tree.map(np.maximum if largest else np.add, sums, part)
        return jax.tree.map(lambda array: jnp.asarray(array.astype(self.batches.dtype)), sums)

    def iterate(self, step: Any, state: Any, tol: Any, max_iter: Any, run: Any = True) -> Any:
        n_iter, error = 0, np.inf if run else np.nan
        while error >= tol and n_iter < max_iter:
            (state, error), n_iter = step(state), n_iter + 1
        return state, jnp.int32(n_iter), jnp.asarray(error < tol)


@compiled
def _block_total(
    args: Any,
    class_share: jax.Array,
    X: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    *,
    term: Any,
    rows: int,
    largest: bool,
) -> Any:
    y = jnp.where(weights > 0, y.ravel(), 0)
    return Rows(weights * class_share[y.astype(jnp.int32)], X, y).total(term, *args, rows=rows, largest=largest)


def _survey(batches: Batches, n_classes: int | None) -> tuple[_reducers.Totals, np.ndarray, np.ndarray]:
    """The first pass: the moments of X, each class's weight, and which columns look constant in the first rows."""
    found, rare = None, np.zeros((), bool)
    classes: np.ndarray = np.zeros(n_classes or 2)
    for X, y, weights in batches:
        weights = np.asarray(weights)
        labels = np.asarray(_inputs.vector(y, "y"))[weights > 0]
        if not _inputs.is_label(labels, n_classes or _MOST_CLASSES).all():
            raise InputError(_status.explain(Status.BAD_LABELS))
        counts = np.bincount(labels.astype(int), weights[weights > 0], len(classes))
        classes = counts + np.pad(classes, (0, len(counts) - len(classes)))
        part = _reducers.of_block(X, None, weights, full=True)
        if found is None or not found.weight:
            rare = np.ptp(np.asarray(X)[weights > 0][:48], axis=0) == 0 if part.weight else rare
        found = part if found is None else _reducers.merge(found, part)
    assert found is not None
    return _reducers.finished(found, batches), classes, rare


@precise
def _fit(
    model: str,
    source: Any,
    n_classes: int | None,
    *,
    l2: Data = 0.0,
    class_weight: Data | None = None,
    fit_intercept: bool = True,
    start: Params | None = None,
    tol: Data | None = None,
    max_iter: int = 1000,
    allow_unconverged: bool = False,
    weighted: bool = False,
    progress: bool = True,
) -> tuple[Params, Info]:
    if isinstance(source, Iterator):
        raise InputError(
            "This fit reads its source several times, so an iterator will not do. Pass a function that returns one."
        )
    batches = Batches(source, True, weighted, progress)
    found, classes, rare = _survey(batches, n_classes)
    d, dtype, K = len(found.mean), found.dtype, 1 if model == "logistic" else len(classes)
    balanced, given = calls.class_weights(class_weight, len(classes), dtype)
    given = balancing(jnp.asarray(classes / found.weight)) if balanced else given
    factors = np.ones_like(classes) if given is None else np.asarray(given, float)
    count = float(classes @ factors)
    l2, max_iter = _inputs.number(l2, "l2", dtype, each=d), _inputs.limit(max_iter)
    tol = _inputs.number(solve.default_tol((found.n_rows, d), K, dtype) if tol is None else tol, "tol", dtype)
    start = None if start is None else calls.start_for(model, start, d, K, dtype)

    with jax.enable_x64(True):
        frame, _, correlation = jax.tree.map(lambda a: a if a.dtype == bool else a.astype(dtype), found.moments())
    frame = frame._replace(erratic=frame.varies & rare)
    shares = jnp.asarray(classes * factors / (count or 1), dtype)
    status = _status.first_failure(
        (~is_size(jnp.asarray(factors)), Status.BAD_WEIGHTS), (~is_size(l2), Status.BAD_OPTION)
    )
    status = programs.screen(status, frame, shares, tol, start)
    if status != Status.OK:
        raise InputError(_status.explain(status))

    stream, limits = _Stream(batches, (factors / count).astype(dtype)), newton.Limits(tol, max_iter, jnp.asarray(True))
    objective = build(frame, l2 / count, None, _inputs.flag(fit_intercept, "fit_intercept"))
    offset = (frame.centre - objective.centre) / objective.unit
    spectrum = shared.decompose(
        correlation * functools.reduce(jnp.outer, [frame.unit / objective.unit] * 2) + jnp.outer(offset, offset)
    )
    at, theta = functools.partial(evaluate, stream, objective), programs.initial(objective, shares, start, K)
    solved = solve.approach(stream, at, frame, objective, shared.spectral(objective, spectrum), theta, limits)
    # Without a penalty, only the exact Hessian can rule separation out.
    solved = solved._replace(converged=solved.converged & ~objective.free[:, :-1].any())
    (w, b, loss), n_iter, status = programs.conclude(objective, newton.refine(stream, objective, solved, limits))
    lenient = _inputs.flag(allow_unconverged, "allow_unconverged")
    params, info = _status.finish(programs.to_params(w, b), status, n_iter, loss, lenient)
    _status.report(info, {}, None, lenient)
    return params, info
