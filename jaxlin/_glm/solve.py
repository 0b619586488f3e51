"""The tuned path: which stages a problem goes through, by its shape.

1. Wide data is first solved in the span of its rows, where it has only n columns.
2. Large data descends under the `shared` model of the Hessian, which reads X once for all lanes of a sweep.
3. Whatever is small, or not yet surely solved, goes through `newton.refine`.
"""

import functools

import jax
import jax.numpy as jnp

from jaxlin import _loop, _moments, _rows
from jaxlin._glm import hessian, newton, separation, shared
from jaxlin._glm.newton import Progress
from jaxlin._glm.objective import Objective, Rows, Source, append, build, evaluate
from jaxlin._glm.search import search
from jaxlin._moments import Frame


def is_small(n: int, d: int, K: int) -> bool:
    """Whether an exact Hessian costs too little to be worth avoiding."""
    return n * (K * d + 16) ** 2 < 1e7


def default_tol(n: int, d: int, K: int, dtype: jnp.dtype) -> float:
    """The objective ends within about tol² of its optimum, relatively. Newton's extra digits are cheap."""
    if is_small(n, d, K):
        return 1e-4 if dtype == jnp.float32 else 1e-8
    return 2e-4 if dtype == jnp.float32 else 1e-5


def solve(
    rows: Rows,
    frame: Frame,
    objective: Objective,
    theta: jax.Array,
    tol: jax.Array,
    max_iter: jax.Array,
    run: jax.Array,
    *,
    l2: jax.Array,
    count: jax.Array | None,
) -> Progress:
    """Minimise the objective from `theta`. `l2` is its ridge in the data's units; `count` asks for Firth."""
    n, d = rows.X.shape
    progress = begin(objective, theta)
    if count is not None or (is_small(n, d, len(theta)) and not hessian.is_wide(n, d)):
        return newton.refine(rows, objective, progress, tol, max_iter, run, count)
    if not hessian.is_wide(n, d):
        spectrum = shared.spectrum(rows, objective)
        progress = approach(rows, frame, objective, spectrum, theta, tol, max_iter, run)
    elif objective.lasso is None and l2.ndim == 0:
        progress = _in_row_space(rows, objective, theta, l2, tol, max_iter, run)
    return _loop.lane_by_lane(_finish, rows, objective, progress, tol, max_iter, run)


def begin(objective: Objective, theta: jax.Array) -> Progress:
    """No progress yet."""
    no = jnp.asarray(False)
    return Progress(theta, objective.centre, jnp.asarray(jnp.inf, theta.dtype), jnp.int32(0), no, no)


def approach(
    source: Source,
    frame: Frame,
    objective: Objective,
    spectrum: shared.Spectrum,
    theta: jax.Array,
    tol: jax.Array,
    max_iter: jax.Array,
    run: jax.Array,
) -> Progress:
    """Descend under the shared model, for about as long as a few exact Hessians would take."""
    at, model = functools.partial(evaluate, source, objective), shared.model(objective, spectrum)
    budget = jnp.minimum(max_iter, min(30 + theta.size // 10, 150))
    found = search(source, objective, at, model, theta, memory=8, tol=tol, max_iter=budget, run=run)
    # The few rows of a rare column can saturate unseen, leaving far less curvature than the model assumes.
    rare = frame.varies & ((frame.unit > 8 * frame.spread) | (frame.spread > 8 * frame.unit))
    doubtful = (rare & (objective.ridge[0, :-1] < 0.01 * found.curvature.min())).any()
    converged = found.converged & ~doubtful
    return begin(objective, found.theta)._replace(loss=found.loss, n_iter=found.n_iter, converged=converged)


def _finish(
    rows: Rows, objective: Objective, progress: Progress, tol: jax.Array, max_iter: jax.Array, run: jax.Array
) -> Progress:
    if not hessian.is_wide(*rows.X.shape):
        converged = jax.lax.cond(
            progress.converged & objective.free[:, :-1].any(),
            lambda: separation.is_ruled_out(rows, objective, progress.theta),
            lambda: progress.converged,
        )
        progress = progress._replace(converged=converged)
    return newton.refine(rows, objective, progress, tol, max_iter, run)


def _in_row_space(
    rows: Rows,
    objective: Objective,
    theta: jax.Array,
    l2: jax.Array,
    tol: jax.Array,
    max_iter: jax.Array,
    run: jax.Array,
) -> Progress:
    """Solve on the rows' principal scores: an equal penalty on all columns keeps w in the rows' span."""
    size = objective.unit.max()
    relative = (objective.unit / size)[None]

    kernel = _moments.row_gram(rows.share, rows.X, objective.centre, size)
    values, vectors = jnp.linalg.eigh(jnp.nan_to_num(kernel), symmetrize_input=False)
    kept = values > jnp.finfo(values.dtype).eps * values[-1]
    lengths = jnp.sqrt(jnp.where(kept, values, 1))
    scores = Rows(rows.share, vectors * jnp.where(kept, lengths, 0)[None], rows.y)

    frame = _moments.frame(scores.share, scores.X)
    frame = frame._replace(centre=jnp.zeros_like(lengths), spread=jnp.where(kept, frame.unit, 0))
    reduced = build(frame, l2 / size / size, None, True)
    reduced = reduced._replace(active=append(reduced.active[:, :-1], objective.active[:, -1:]))
    start = append(jnp.zeros((len(theta), len(values)), theta.dtype), theta[:, -1:])
    identity = jnp.ones_like(values), jnp.eye(len(values), dtype=values.dtype)
    found = approach(scores, frame, reduced, identity, start, tol / 2, max_iter, run & (l2 > 0))

    w, b = reduced.from_theta(found.theta)
    dual = jnp.einsum("ke,ne->kn", w * jnp.where(kept, 1 / lengths, 0)[None], vectors)

    def combine(share: jax.Array, X: jax.Array, dual: jax.Array) -> jax.Array:
        return dual.T @ objective.standardized(share, X)

    weights = _rows.total(combine, rows.share, rows.X, dual.T) * relative * relative
    point = evaluate(rows, objective, objective.project(append(weights, b[:, None])))
    # The penalty alone bounds the curvature from below, so this bounds the gap to the optimum from above.
    floor = append(jnp.broadcast_to(objective.ridge[:, :-1], weights.shape), point.curvature[:, None])
    gap = jnp.where(objective.active, point.grad**2 / floor, 0).sum()
    converged = found.converged & (gap < 25 * tol**2 * point.loss)
    useful = point.loss < jnp.log(max(len(theta), 2))
    return found._replace(
        theta=jnp.where(useful, point.theta, theta),
        centre=objective.centre,
        loss=point.loss,
        converged=converged,
    )
