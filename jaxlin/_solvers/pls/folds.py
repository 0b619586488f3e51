"""Out-of-fold PLS predictions without fitting each fold from scratch, after Engstrøm and Jensen.

The data is scaled once, and each fold corrects the means and scales for the rows that it holds out. On tall data it
also subtracts those rows from the whole's covariance. Wide data is multiplied as it is, once for all folds.
A fold that subtraction would get wrong is fitted like any other data.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import ladder, status, tuning
from jaxlin._core.programs import precise
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import Status
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import batching, design, linalg, loop
from jaxlin._solvers.pls import precision, products
from jaxlin._solvers.pls.products import Components, Extract, Problem, Scaling

_NO_ROW = 1 << 30


class Folds(NamedTuple):
    """Which rows each fit holds out."""

    fold: Array  #: (n,) of each row
    members: Array  #: (folds, h) each fold's rows, padded. A fold that is far larger than most is left empty.
    place: Array  #: (n,) each row's column in `members`


class Task(NamedTuple):
    """The static arguments."""

    extract: Extract
    k: int
    scale: bool
    even: bool  #: whether `members` holds every row
    fallback: bool


def arrange(fold: np.ndarray) -> tuple[Folds, bool]:
    """`Folds` for a fold number for each row, whose table holds a few times n entries, and whether all rows fit it."""
    sizes, order = np.bincount(fold), np.argsort(fold, kind="stable")
    place = np.empty(len(fold), np.int32)
    place[order] = np.arange(len(fold)) - np.repeat(sizes.cumsum() - sizes, sizes)
    longest = int(sizes[sizes * len(sizes) <= 4 * len(fold)].max())
    count = len(sizes) if len(sizes) <= 16 else ladder.lanes(len(sizes))
    members, fits = np.full((count, ladder.rung(longest, 8)), _NO_ROW, np.int32), sizes[fold] <= longest
    members[fold[fits], place[fits]] = np.flatnonzero(fits)
    return Folds(fold, members, place), bool(fits.all())


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def predict(
    task: Task, X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, folds: Folds
) -> tuple[jax.Array, Array, jax.Array]:
    """Predictions (k, n, m) for Y (n, m), their status, and their `Outcome.rounding`."""
    data, (count, h), (n, d) = (X, Y, weights, resolution), folds.members.shape, X.shape
    if isinstance(X, Sparse):
        return _refit_all(task, *data, folds)
    by_covariance = d <= min(n // 2, tuning.current().pls_gram_columns * task.k * count) and (
        count > 32 or not products.is_small(X, Y.shape[1])
    )
    own_grams = by_covariance and task.even and h >= d
    whole = products.measure(*data, True, task.fallback, by_covariance and not own_grams)
    by_fold, sound, rounding = _downdated(task, whole, folds.members, by_covariance, own_grams)
    predicted = by_fold[folds.fold, :, folds.place].transpose(1, 0, 2)
    code = status.first_failure((_trains_on_nothing(weights, folds), Status.BAD_WEIGHTS), whole.status)
    held = jnp.zeros(count, jnp.int32).at[folds.fold].add(1)
    listed = folds.members[:, 0] != _NO_ROW
    pending, rounding = jnp.where(listed, ~sound, held > 0), jnp.where(listed & sound, rounding, 0).max()
    if not task.fallback:
        return predicted, status.first_failure(code, (pending.any(), Status.NEEDS_X64)), rounding

    def refit_next(state: PyTree) -> PyTree:
        pending, predicted, rounding = state
        fold = pending.argmax().astype(jnp.int32)
        found, _, own = _refit(task, *data, folds.fold == fold)
        predicted = jnp.where((folds.fold == fold)[None, :, None], found, predicted)
        return pending.at[fold].set(False), predicted, jnp.maximum(rounding, own)

    start = pending & (code == Status.OK), predicted, rounding
    _, predicted, rounding = loop.while_loop(lambda state: state[0].any(), refit_next, start)
    return predicted, code, rounding


@predict.defjvp
@precise
def _predict_jvp(task: Task, primals: PyTree, tangents: PyTree) -> PyTree:
    return jax.jvp(functools.partial(_refit_all, task), primals, tangents)


def _refit(
    task: Task, X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, held: jax.Array
) -> tuple[jax.Array, Array, jax.Array]:
    """Predictions (k, n, m) from a fit without the rows that are `held` out, its status and its rounding."""
    problem = products.measure(X, Y, jnp.where(held, 0, weights), resolution, task.scale, task.fallback)
    found, accurate = products.solve(task.extract, task.k, task.fallback, problem)
    scores = problem.design.replace(share=held.astype(weights.dtype)).matmul(found.rotations)
    code = status.first_failure(problem.status, (~accurate, Status.NEEDS_X64))
    rounding = precision.of_fit(found, problem.x, problem.y, task.fallback)
    return _regress(scores, found, problem.y), jnp.where(code == Status.NO_VARIANCE, 0, code), rounding


def _refit_all(
    task: Task, X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, folds: Folds
) -> tuple[jax.Array, Array, jax.Array]:
    """`predict` by one fit for each fold, which serves sparse X and derivatives."""
    numbers = jnp.arange(len(folds.members), dtype=jnp.int32)

    def one(fold: jax.Array) -> tuple[jax.Array, Array, jax.Array]:
        found, code, rounding = _refit(task, X, Y, weights, resolution, folds.fold == fold)
        return jnp.where((folds.fold == fold)[None, :, None], found, 0), code, rounding

    @jax.checkpoint
    def add(total: jax.Array, batch: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        found, codes, roundings = jax.vmap(one)(batch)
        return total + found.sum(0), (codes, roundings)

    def in_batches(column: tuning.Tuning) -> tuple[jax.Array, Array, jax.Array]:
        size = min(len(numbers), max(1, column.lanes // (task.k * (X.shape[1] + Y.size))))
        batches = jnp.pad(numbers, (0, -len(numbers) % size), constant_values=-1).reshape(-1, size)
        total, (codes, roundings) = loop.scan(add, jnp.zeros((task.k, *Y.shape), Y.dtype), batches)
        worst = jnp.where(codes > 0, codes, len(Status)).min() % len(Status)
        return total, worst, roundings.max()

    return in_batches(tuning.current())


def _trains_on_nothing(weights: jax.Array, folds: Folds) -> jax.Array:
    """Whether one fold holds every row that has weight."""
    return jnp.where(weights > 0, folds.fold, _NO_ROW).min() == jnp.where(weights > 0, folds.fold, -1).max()


def _downdated(
    task: Task, whole: Problem, members: jax.Array, by_covariance: bool, own_grams: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each fold's predictions (folds, k, h, m), whether they are accurate, and their rounding."""
    rows, x, y = whole[:3]
    (n, d), m, h = rows.shape, len(y.unit), members.shape[1]
    small = products.is_small(rows.X, m)

    def held_out(places: jax.Array) -> design.Dense:
        X, T = (values.at[places].get(mode="clip") for values in (rows.X, rows.targets))
        return design.Dense(X, rows.share.at[places].get(mode="fill", fill_value=0), rows.centre, rows.scale, T)

    def sums(places: jax.Array) -> tuple[jax.Array, ...]:
        """A fold's share of the weight, its sums of X and Y, and those of their squares or products."""
        block = held_out(places)
        root, T = jnp.sqrt(block.share), block.targets * jnp.sqrt(block.share)[:, None]
        Z = block.weighted_rows()
        squares = linalg.gram(Z) if own_grams else (Z**2).sum(0)
        return block.share.sum(), root @ Z, root @ T, squares, (T**2).sum(0), T.T @ Z

    each = batching.map_in_batches(sums, members, 2 * h * d) if own_grams else None
    if each is not None:
        covariance, cross = (jnp.tensordot(jnp.ones(len(members), rows.dtype), each[i], 1) for i in (3, 5))
    elif by_covariance:
        covariance, cross = whole.correlation, products.cross(rows)
    else:
        copy = rows.differentiable()

    def solve(item: tuple[jax.Array, PyTree]) -> tuple[jax.Array, jax.Array, jax.Array]:
        places, known = item
        out, x_sum, y_sum, x_squares, y_squares, own_cross = known or sums(places)
        block, left = held_out(places), 1 - out
        fold_x, x_shift, x_sound = _without(x, x_sum, jnp.diag(x_squares) if own_grams else x_squares, left, task.scale)
        fold_y, y_shift, y_sound = _without(y, y_sum, y_squares, left, task.scale)
        to_x, to_y = (x.unit / fold_x.unit)[None], (y.unit / fold_y.unit)[None]
        if by_covariance:
            rest, Z = covariance - x_squares if own_grams else covariance, block.weighted_rows()

            def times(u: jax.Array) -> jax.Array:
                u *= to_x
                raw = u @ rest if own_grams else u @ rest - (u @ Z.T) @ Z
                return (raw / left - jnp.outer(u @ x_shift, x_shift)) * to_x

            fold_cross = ((cross - own_cross) / left - jnp.outer(y_shift, x_shift)) * to_y.T * to_x
            covariances = products.through_matrix(times, fold_cross)
        else:
            share, targets = rows.share.at[places].set(0, mode="drop") / left, (copy.targets - y_shift[None]) * to_y
            train = copy.replace(share=share, centre=x_shift, scale=1 / to_x[0], targets=targets)
            covariances = products.through_rows(train, task.k, quick=not small)
        found = task.extract(covariances, fold_x, whole.resolution, task.k)
        sound = x_sound & y_sound & ((small and not by_covariance) or products.is_accurate(found, fold_x))
        scores = jnp.einsum("hd,kd->hk", fold_x.apply(block.X), found.rotations).T
        return _regress(scores, found, fold_y), sound, precision.of_fit(found, fold_x, fold_y, task.fallback)

    # Products with the whole of X are shared by the folds that run together, so those go in larger batches.
    workspace = (3 * task.k + h) * d + (d * d if own_grams else 0 if by_covariance else n * m)
    return batching.map_in_batches(solve, (members, each), workspace if by_covariance else workspace // 8)


def _without(
    whole: Scaling, sums: jax.Array, squares: jax.Array, left: jax.Array, scale: bool
) -> tuple[Scaling, jax.Array, jax.Array]:
    """The scaling without rows that have these sums, its mean in the whole's units, and whether it is accurate."""
    shift, varies = -sums / left, whole.deviation > 0
    variance = (whole.deviation**2 - squares) / left - shift**2
    deviation = jnp.where(varies, jnp.sqrt(variance), 0) * whole.unit
    unit = deviation if scale else jnp.full_like(deviation, deviation.max())
    unit = jnp.where(unit > 0, unit, 1)
    fold = Scaling(whole.mean + shift * whole.unit, unit, deviation / unit, whole.size * whole.unit / unit)
    least = 0.02 if shift.dtype == jnp.float32 else 1e-4
    return fold, shift, (~varies | (variance * left > least)).all()


def _regress(scores: jax.Array, found: Components, y: Scaling) -> jax.Array:
    """The predictions (k, h, m) of the first 1 to k components, from their scores (k, h)."""
    return (scores[:, :, None] * (found.y_loadings * y.unit[None])[:, None]).cumsum(0) + y.mean[None, None]
