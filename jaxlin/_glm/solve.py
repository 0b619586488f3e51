"""The tuned path: which stages a problem goes through, by its shape.

1. Small data takes `plain` Newton steps.
2. Large data descends under the `shared` model of the Hessian, which reads X once for all lanes of a sweep.
3. Wide data does the same in the span of its rows, where it has only n columns.
4. Whatever is not yet surely solved goes through `newton.refine`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin import _lanes, _linalg, _loop, _moments
from jaxlin._glm import hessian, newton, plain, separation, shared
from jaxlin._glm.newton import Limits, Progress, begin
from jaxlin._glm.objective import Model, Objective, Point, Rows, Source, append, build, evaluate, evaluate_in_place
from jaxlin._glm.search import search
from jaxlin._moments import Frame

_LANE_ELEMENTS = 1 << 20  # Each lane of plain Newton weights its own copy of X.


def is_small(shape: tuple[int, ...], K: int, most: float = 4e6) -> bool:
    """Whether an exact Hessian costs too little to be worth avoiding."""
    return shape[0] * (K * shape[1] + 16) ** 2 < most


def default_tol(shape: tuple[int, ...], K: int, dtype: jnp.dtype) -> float:
    """The objective ends within about tol² of its optimum, relatively. Where passes are cheap, so are digits."""
    if is_small(shape, K, 1e8):
        return 1e-4 if dtype == jnp.float32 else 1e-8
    return 4e-4 if dtype == jnp.float32 else 1e-5


def solve(
    rows: Rows,
    frame: Frame,
    objective: Objective,
    theta: jax.Array,
    limits: Limits,
    *,
    l2: jax.Array,
    count: jax.Array | None,
) -> Progress:
    """Minimise the objective from `theta`. `l2` is its ridge in the data's units; `count` asks for Firth."""
    (n, d), K = rows.X.shape, len(theta)
    wide, small, smooth = hessian.is_wide(n, d), is_small((n, d), K), objective.lasso is None
    progress = None
    if count is None and wide and smooth and l2.ndim == 0:
        progress = _in_row_space(rows, objective, theta, l2, limits)
    elif count is None and not wide and small and smooth:
        most = max(1, _LANE_ELEMENTS // (n * d * K))
        progress = _lanes.few_at_once(plain.solve, most, rows, objective, theta, limits)
    elif count is None and not wide and not small:
        alone, together = functools.partial(_large, True), functools.partial(_large, False)
        progress = _lanes.alone_or_together(alone, together, rows, frame, objective, theta, limits)

    def finish(progress: Progress) -> Progress:
        return _lanes.in_turn(_finish, progress, rows, objective, progress, limits, count)

    if progress is None:
        return finish(begin(objective, theta))
    if not wide and not small:  # Under the shared model, separated classes look converged too.
        progress = progress._replace(converged=_lanes.in_turn(_overlap, limits.run, rows, objective, progress))
    return _loop.otherwise(progress.converged | ~limits.run, progress, lambda: finish(progress))[0]


def approach(
    source: Source,
    at: Callable[[jax.Array], Point],
    frame: Frame,
    objective: Objective,
    model: Model,
    theta: jax.Array,
    limits: Limits,
) -> Progress:
    """Descend under the shared model, for about as long as a few exact Hessians would take."""
    tol, max_iter, run = limits
    budget = jnp.minimum(max_iter, min(30 + theta.size // 10, 150))
    found = search(
        source, objective, at, model, theta, memory=8, tol=tol, max_iter=budget, run=run, current=len(theta) == 1
    )
    # The few rows of a rare column can saturate unseen, leaving far less curvature than the model assumes.
    doubtful = (frame.erratic & (objective.ridge[0, :-1] < 0.01 * found.curvature.min())).any()
    converged = found.converged & ~doubtful
    return begin(objective, found.theta)._replace(loss=found.loss, n_iter=found.n_iter, converged=converged)


def _large(alone: bool, rows: Rows, frame: Frame, objective: Objective, theta: jax.Array, limits: Limits) -> Progress:
    """`approach` on rows in memory."""
    K, d = len(theta), rows.X.shape[1]
    alone &= K == 1
    in_place = d >= (48 if alone else max(256, 6 * K))  # With fewer columns, blocks keep the logits in cache.
    at = functools.partial(evaluate_in_place if in_place else evaluate, rows, objective)
    tame = (jnp.where(frame.varies, jnp.abs(objective.centre), 0) < 300 * objective.unit).all() | (not in_place)
    model = shared.estimate(rows, objective, alone)
    return approach(rows, at, frame, objective, model, theta, limits._replace(run=limits.run & tame))


def _finish(
    previous: Progress, rows: Rows, objective: Objective, progress: Progress, limits: Limits, count: jax.Array | None
) -> Progress:
    if objective.lasso is not None:  # A path's last solution has nearly the right columns in use already.
        theta = jnp.where(objective.active, objective.recentre(previous.theta, previous.centre), 0)
        progress = progress._replace(
            theta=jnp.where(previous.converged & (progress.n_iter == 0), theta, progress.theta)
        )
    return jax.lax.cond(
        progress.converged, lambda: progress, lambda: newton.refine(rows, objective, progress, limits, count)
    )


def _overlap(_: jax.Array, rows: Rows, objective: Objective, progress: Progress) -> jax.Array:
    """Whether the solve converged to an optimum that is surely finite."""
    return jax.lax.cond(
        progress.converged & objective.free[:, :-1].any(),
        lambda: separation.is_ruled_out(rows, objective, progress.theta),
        lambda: progress.converged,
    )


def _in_row_space(rows: Rows, objective: Objective, theta: jax.Array, l2: jax.Array, limits: Limits) -> Progress:
    """Solve on the rows' principal scores: an equal penalty on all columns keeps w in the rows' span."""
    tol, max_iter, run = limits
    size, eps = objective.unit.max(), jnp.finfo(theta.dtype).eps
    relative, ridge = (objective.unit / size)[None], l2 / size / size
    kernel = _moments.row_gram(rows.share, rows.X, objective.centre, size)
    values, vectors = _linalg.eigh(kernel)
    kept = values > 30 * eps * values[0]
    complete = (kept.sum() >= (rows.share != 0).sum() - 1) | (3e3 * eps * values[0] * rows.share.max() < ridge)
    inverse = jnp.where(kept, jax.lax.rsqrt(values), 0)
    scores = Rows(rows.share, vectors.T * (values * inverse)[None], rows.y)

    def to_columns(w: jax.Array) -> jax.Array:
        """From weights (K, n) on the scores to coefficients (K, d) on the columns."""
        dual = jnp.where(rows.share[None] != 0, (w * inverse[None]) @ vectors, 0)
        return _linalg.contract_centred(dual, rows.X, objective.centre, axis=0) / size * relative

    unit = jnp.where(kept, jnp.sqrt(rows.share @ scores.X**2), 1)
    frame = Frame(jnp.zeros_like(unit), unit, kept, jnp.zeros_like(kept), run)
    reduced = build(frame, ridge, None, True)
    reduced = reduced._replace(active=append(reduced.active[:, :-1], objective.active[:, -1:]))
    start = append(jnp.zeros((len(theta), len(values)), theta.dtype), theta[:, -1:])
    at = functools.partial(evaluate_in_place, scores, reduced)
    found = approach(
        scores, at, frame, reduced, shared.diagonal(reduced), start, limits._replace(run=run & complete & (l2 > 0))
    )
    w, b = reduced.from_theta(found.theta)

    def invert(point: Point, grad: jax.Array) -> jax.Array:
        slope = grad[:, :-1] * relative / size
        on_rows = _linalg.contract_centred(slope, rows.X, objective.centre, axis=1)
        on_scores = jnp.where(rows.share[None] != 0, on_rows, 0) @ vectors.T * inverse[None]
        curvature = point.curvature[:, None]
        return append(to_columns(on_scores / (curvature * unit[None] ** 2 + ridge)), grad[:, -1:] / curvature)

    # The products of the rows were rounded, and X was read uncentred, so the answer is checked on centred rows.
    mapped, at = objective.project(append(to_columns(w), b[:, None])), functools.partial(evaluate, rows, objective)
    budget = jnp.minimum(max_iter - found.n_iter, 6)
    final = search(rows, objective, at, invert, mapped, memory=1, tol=tol, max_iter=budget, run=found.converged)
    theta = jnp.where(final.loss < jnp.log(max(len(theta), 2)), final.theta, theta)
    return begin(objective, theta)._replace(
        loss=final.loss, n_iter=found.n_iter + final.n_iter, converged=final.converged
    )
