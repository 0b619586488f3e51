"""Hotelling's T² and the residual Q of a model with uncorrelated scores, and their control limits."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin._core import arguments, arrays, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.sparse import Sparse
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Array, Data, Params
from jaxlin._numerics import design
from jaxlin._solvers import reduction


class Outliers(NamedTuple):
    """How far each row lies from the centre of a model, and from the model itself.

    Attributes
    ----------
    t2 : shape (n,)
        Hotelling's T²: the sum of the squared scores, each divided by its variance.
    q : shape (n,)
        The squared distance from the row to its reconstruction.
    t2_limit, q_limit : shape ()
        What an ordinary row exceeds with probability 1 - level.
    """

    t2: jax.Array
    q: jax.Array
    t2_limit: jax.Array
    q_limit: jax.Array


def measure(
    model: Params, columns: Columns | None, X: Data, reference: Data | None, sample_weight: Data | None, level: Data
) -> Outliers:
    """The `Outliers` of X, with limits from the `reference` rows of the fit, which are X itself if None.

    `model` holds "mean" (d,), "unit" (d,), "rotations" (k, d) and "loadings" (k, d). With z = (x - mean) / unit, the
    scores are z @ rotations.T and the reconstruction is scores @ loadings. Unused components have zero rotations.
    """
    table = arguments.rows(X, len(model["mean"]), columns, sparse=True)
    fitted = (
        None if reference is None else arguments.rows(reference, len(model["mean"]), columns, "reference", sparse=True)
    )
    weights = arguments.weights(sample_weight, table if fitted is None else fitted)
    found = _measure(model, table, fitted, weights, arguments.number(level, "level", arguments.FRACTION))
    if not arrays.is_traced(found) and np.isnan(arrays.to_host(found.t2_limit)):
        raise InputError(
            f"{(fitted or table).name} does not hold the rows that the params were fitted on, from which the limits "
            "come. Pass those as reference."
        )
    return found


def distances(model: Params, X: Array, share: Array | None = None, refine: bool = False) -> tuple[Array, Array]:
    """The scores (n, k) of the rows of X, and their squared residuals (n,). Rows of no `share` may hold anything.

    To `refine` the residuals is to take out what rounding left in them of the model.
    """
    mean, unit, rotations, loadings = (model[name] for name in ("mean", "unit", "rotations", "loadings"))
    xp = arrays.namespace(*jax.tree.leaves(X), mean)

    def of_dense(X: Array) -> Array:
        Z = (X - mean[None]) / unit[None]
        scores = Z @ rotations.T
        residuals = Z - scores @ loadings
        residuals = residuals - residuals @ rotations.T @ loadings if refine else residuals
        return xp.concatenate([scores, xp.einsum("nd,nd->n", residuals, residuals)[:, None]], axis=1)

    if isinstance(X, Sparse):
        scores, q = _sparse_distances(model, X)
    else:
        found = arrays.by_rows(of_dense, X if share is None or xp is np else design.usable(share, X), mean)
        scores, q = found[:, :-1], found[:, -1]
    return (scores, q) if share is None else (design.usable(share, scores), design.usable(share, q))


def f_quantile(level: Array, m: Array, n: Array) -> Array:
    """The quantile of the F distribution with m and n degrees of freedom, by quadrature over u = log F.

    JAX has no inverse of the incomplete beta function, and the function itself is inaccurate for large n in float32.
    """
    xp = arrays.namespace(level, m, n)
    u = xp.linspace(-16, 16, 4097, dtype=m.dtype) * xp.sqrt(2 / m + 2 / n)
    density = xp.exp(m / 2 * u - (m + n) / 2 * xp.log1p(m / (m + n) * xp.expm1(xp.minimum(u, 80))))
    tail = xp.cumsum(density[::-1]) - density[::-1] / 2
    return xp.exp(xp.interp((1 - level) * tail[-1], tail, u[::-1])).astype(m.dtype)


def _sparse_distances(model: Params, X: Sparse) -> tuple[Array, Array]:
    """|z - t P|² = |z|² - t · (2 z Pᵀ - t P Pᵀ). That cancels in the columns that dominate, so those are made dense."""
    xp = arrays.namespace(X.entries, model["mean"])
    model = {name: value.astype(np.float64) if xp is np else value for name, value in model.items()}
    unit, P, centre = model["unit"], model["loadings"], model["mean"] / model["unit"]
    dominance = (P**2).sum(0) + abs(centre) / xp.maximum(abs(centre).max(), 1e-30)
    heavy = xp.argsort(-arrays.constant(dominance))[: len(P) + 4]
    picks = (xp.arange(len(unit))[None] == heavy[:, None]).astype(P.dtype)
    light = 1 - picks.sum(0)
    scores, dense, along = (
        reduction.project(X, model["mean"], rows / unit[None]) for rows in (model["rotations"], picks, P * light[None])
    )
    entries = X.entries / unit[X.column_of]
    squares = X.with_entries(entries * (entries - 2 * centre[X.column_of])) @ light + light @ centre**2
    rest = squares - (scores * (2 * along - scores @ (P * light[None] @ P.T))).sum(1)
    return scores, xp.maximum(rest, 0) + ((dense - scores @ P[:, heavy]) ** 2).sum(1)


@program(numpy=True)
def _measure(params: Params, X: Array, reference: Array | None, weights: Array, level: Array) -> Outcome[Outliers]:
    xp = arrays.namespace(weights, level, params["mean"])
    scores, q = distances(params, X, refine=True)
    share, n, valid = design.shares(weights.astype(q.dtype))
    own_scores, own_q = (scores, q) if reference is None else distances(params, reference, share, refine=True)
    own_scores, own_q = design.present(share, own_scores), design.present(share, own_q)
    variance = share @ own_scores**2 * n / xp.where(n > 1, n - 1, 1)
    precision = xp.where(variance > 0, 1 / xp.where(variance > 0, variance, 1), 0)
    k = (variance > 0).sum().astype(q.dtype)
    spare = xp.maximum(n - k - 1, 1)

    # Q is about a multiple of χ², with the mean and the variance that it has in the reference (Box, 1954).
    mean_q = share @ own_q
    relative_variance = share @ (own_q / xp.where(mean_q > 0, mean_q, 1) - 1) ** 2
    freedom = 2 / xp.clip(relative_variance, 1e-6, 4)
    q_limit = mean_q * f_quantile(level, freedom, 1e6 * freedom)
    if reference is None:  # A row pulls the fit towards itself, so its T² is a beta variable (Tracy et al., 1992).
        F = k * f_quantile(level, k, spare)
        t2_limit = (n - 1) ** 2 / n * xp.where(n - k > 1, F / (F + spare), 1.001)
    else:  # The fit took k + 1 degrees of freedom from the reference, and their errors add to a new row's.
        t2_limit = k * (n - 1) / (n - k) * (n + 1) / n * f_quantile(level, k, n - k)
        q_limit = q_limit * (n + k + 1) / spare

    q_limit = xp.maximum(q_limit, _rounding_of_q(params, variance, isinstance(X, Sparse)))
    found = Outliers(scores**2 @ precision, q, t2_limit, q_limit)
    rounding = reduction.rounding(params["rotations"] * xp.sqrt(precision)[:, None], params["mean"] / params["unit"])
    code = status.first_failure(
        (~valid, Status.BAD_WEIGHTS),
        (~arguments.FRACTION.test(level), Status.BAD_OPTION),
        (~xp.isfinite(own_q).all(), Status.BAD_VALUES),
        status.of_rounding(q, rounding.max()),
    )
    counted = q if reference is not None else own_q
    bad_row = ~xp.isfinite(counted).all(), Status.BAD_VALUES
    # The scores of the fitted rows have mean 0, unless they are no more than rounding.
    off_centre = (share @ own_scores) ** 2 > (0.5 + 100 * rounding**2) * (share @ own_scores**2)
    is_sound = (code == Status.OK) & (n > 1) & ~off_centre.any()
    return Outcome(status.poison(found, is_sound), status.first_failure(code, bad_row))


def _rounding_of_q(model: Params, variance: Array, is_sparse: bool) -> Array:
    """The Q that rounding alone can give a row. A dense column's counts only as far as it lies outside the model."""
    xp, R, P = arrays.namespace(variance), model["rotations"], model["loadings"]
    eps, size = xp.finfo(P.dtype).eps, (model["mean"] / model["unit"]) ** 2 + 100 * variance @ P**2
    outside = 1 if is_sparse else xp.maximum(1 + (R * (P @ P.T @ R - 2 * P)).sum(0), eps)
    return (4 * eps) ** 2 * (outside * size).sum()
