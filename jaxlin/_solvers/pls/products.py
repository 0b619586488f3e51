"""Two ways to multiply by the covariance of X, and the tests of whether the quicker one was accurate.

The recursion itself is in `jaxlin.pls`, which passes it in as `extract`.
"""

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays, tuning
from jaxlin._core.programs import precise
from jaxlin._core.status import Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import design, host_moments, loop, moments
from jaxlin._numerics.design import Design
from jaxlin._numerics.moments import Moments
from jaxlin._numerics.sparse import design_of
from jaxlin._solvers import reduction

_MOST_REFRESHED = 16  # Up to this many targets, measuring the residuals' covariance again is cheap.


class Scaling(NamedTuple):
    """The centred units that the columns of X or Y are analysed in."""

    mean: jax.Array
    unit: jax.Array
    deviation: jax.Array  #: the standard deviation in that unit
    size: jax.Array  #: the root mean square in that unit, or 0 for a constant column

    def apply(self, values: jax.Array) -> jax.Array:
        return (values - self.mean[None]) / self.unit[None]

    def terms(self, rotations: jax.Array) -> jax.Array:
        """The size of the terms that scores are summed from. Over very many columns, their errors partly cancel."""
        return jnp.minimum(jnp.abs(rotations) @ self.deviation, 30 * jnp.sqrt(rotations**2 @ self.deviation**2))

    def restated(self, unit: jax.Array) -> "Scaling":
        """The same data in other units."""
        return Scaling(self.mean, unit, self.deviation * self.unit / unit, self.size * self.unit / unit)


class Components(NamedTuple):
    """One row for each component, in `Scaling`'s units. Those past the rank are zero."""

    weights: jax.Array  #: (k, d)
    rotations: jax.Array  #: (k, d)
    loadings: jax.Array  #: (k, d)
    y_loadings: jax.Array  #: (k, m)
    variance: jax.Array  #: (k,) of the scores
    doubtful: jax.Array  #: (k,) whether it is zero, but float32 would have lost a real one in the same way

    def explained(self, covariance: jax.Array) -> jax.Array:
        """How much of a variable's variance these scores explain, given its `covariance` (d,) with X."""
        return ((self.rotations @ covariance) ** 2 / jnp.where(self.variance > 0, self.variance, 1)).sum()


class Covariances(NamedTuple):
    """All that the recursion needs to know of the data."""

    #: Takes combinations u (j, d) of X's columns and v (j, m) of Y's. Returns cov(Xu + Yv, X), shape (j, d),
    #: and the first variable's mean square and mean. That mean is only what rounding left of X's.
    product: Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array, Array]]
    cross: jax.Array  #: (m, d) cov(Y, X)
    #: When the residuals' covariance with X is measured anew, rather than deflated. If never, v is always zero.
    refresh: Literal["never", "if needed", "always"] = "never"


Extract = Callable[[Covariances, Scaling, Array, int], Components]


class Problem(NamedTuple):
    """X and Y, measured and scaled."""

    design: Design  #: of the scaled X, with the scaled Y as its targets
    x: Scaling
    y: Scaling
    correlation: jax.Array  #: of X's columns: (d, d), or only the diagonal
    resolution: Array  #: the relative rounding error of X as the user holds it
    status: Array

    def restated(self, x_unit: jax.Array, y_unit: jax.Array) -> "Problem":
        """The same data in other units."""
        x, rows = (
            self.x.restated(x_unit),
            self.design.replace(targets=self.design.targets * (self.y.unit / y_unit)[None]),
        )
        return self._replace(design=_in_units(rows, x), x=x, y=self.y.restated(y_unit))


def measure(
    X: Array, Y: jax.Array, weights: jax.Array, resolution: Array, scale: bool, fallback: bool, full: bool = False
) -> Problem:
    """Centre and scale X (n, d) and Y (n,) or (n, m), and if `full` find the correlations of X's columns."""
    share, _, valid = design.shares(weights)
    rows, Y = design_of(X, share), design.usable(share, Y.reshape(len(Y), -1))
    of_x, of_y = moments.measure(rows, full, fallback), moments.measure(design.dense(Y, share), False, fallback)
    x, y = scaling(of_x, scale), scaling(of_y, scale)
    code = reduction.screen(valid, of_x, (~of_y.finite, Status.BAD_VALUES), (~of_y.accurate, Status.NEEDS_X64))
    scaled = _in_units(rows.replace(targets=design.usable(share, y.apply(Y))), x)
    return Problem(scaled, x, y, of_x.scatter, resolution, code)


def scaling(found: Moments, scale: bool) -> Scaling:
    """Each column's own standard deviation as its unit, or without `scale` one unit for all."""
    unit = found.scale if scale else found.common_unit
    deviation, size = (jnp.where(found.varies, value / unit, 0) for value in (found.scale, found.size))
    return Scaling(found.mean, unit, deviation, size)


def _in_units(rows: Design, x: Scaling) -> Design:
    """Read in place, a constant column would leave the rounding of its value. An infinite scale removes it."""
    return rows.replace(centre=x.mean, scale=jnp.where(x.deviation > 0, x.unit, jnp.inf) if rows.in_place else x.unit)


def is_small(X: Array, m: int) -> bool:
    """Whether the accurate product costs little more than a quick one."""
    return isinstance(X, jax.Array) and X.size <= tuning.current().pls_small and m <= _MOST_REFRESHED


def wants_covariance(X: Array, m: int, k: int) -> bool:
    """Whether forming XᵀX is quicker than two products with X for each of k components."""
    return isinstance(X, jax.Array) and not is_small(X, m) and _is_tall(X, k)


def on_host(X: Table, Y: Table, weights: Array, k: int) -> tuple[Moments, Moments, np.ndarray] | None:
    """The moments of X and Y and their correlations (m, d), if the call is eager and NumPy finds them sooner."""
    if X.is_sparse or not host_moments.serves((X.values, Y.values, weights)):
        return None
    if X.values.size < tuning.current().pls_on_host_from or not _is_tall(X.values, k):
        return None
    targets = Y.values.reshape(len(Y.values), -1)
    dtype = arrays.FLOAT32 if X.values.dtype == arrays.FLOAT32 else arrays.default_float()
    with np.errstate(all="ignore"):
        if not (measured := host_moments.measure(targets, weights, arrays.FLOAT64)):
            return None
        of_y = measured[0]
        if not (measured := host_moments.measure(X.values, weights, dtype, (targets - of_y.centre) / of_y.unit)):
            return None
        return jax.tree.map(lambda a: a.astype(dtype) if arrays.is_float(a) else a, (measured[0], of_y, measured[1]))


def _is_tall(X: Array, k: int) -> bool:
    return X.shape[1] <= min(X.shape[0], tuning.current().pls_gram_columns * k)


def through_rows(rows: Design, k: int, quick: bool = False) -> Covariances:
    """The product as a pass over the rows, which keeps the digits that forming XᵀX would lose.

    On wide data each of the k components shrinks the covariance by up to √(d/n), but not its rounding errors outside
    the span of the rows. Where those could take over, even a `quick` product measures the covariance anew.
    """
    n, d = rows.shape
    drifts = k * math.log(d / n) / 2 > math.log(0.03 / jnp.finfo(rows.dtype).eps)

    def term(u: jax.Array, v: jax.Array, block: Design) -> tuple[jax.Array, jax.Array, jax.Array]:
        variables = block.matmul(u) + v @ block.targets.T if drifts or not quick else block.matmul(u)
        weighted = variables * block.share[None]
        return block.rmatmul(weighted), weighted[0] @ variables[0], weighted[0].sum()

    product = functools.partial(rows.sum_products, term)
    return Covariances(product, cross(rows), "always" if drifts else "never" if quick else "if needed")


def through_matrix(times: Callable[[jax.Array], jax.Array], cross: jax.Array) -> Covariances:
    """The product, given a function that multiplies by the covariance matrix of X."""

    def product(u: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array, float]:
        image = times(u)
        return image, image[0] @ u[0], 0.0

    return Covariances(product, cross)


def through_correlations(correlation: jax.Array, x: Scaling, cross: jax.Array) -> Covariances:
    """The product, given the correlations (d, d) of X's columns."""
    return through_matrix(lambda u: (u * x.deviation[None]) @ correlation * x.deviation[None], cross)


def cross(rows: Design) -> jax.Array:
    """cov(Y, X), shape (m, d)."""
    return rows.sum_products(lambda block: block.rmatmul(block.targets.T * block.share[None]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def solve(extract: Extract, k: int, fallback: bool, problem: Problem) -> tuple[Components, Array]:
    """k components, by a quick product where that proves accurate, and whether they are.

    The quick product is the covariance matrix if it was measured, and otherwise reads X as it lies, uncentred.
    """
    rows, x, y, correlation, resolution, code = problem
    if is_small(rows.X, len(y.unit)):
        return extract(through_rows(rows, k), x, resolution, k), jnp.asarray(True)
    if correlation.ndim == 2:
        quick = through_correlations(correlation, x, cross(rows))
    else:
        quick = through_rows(_in_units(rows.replace(in_place=True), x), k, quick=True)
    found = extract(quick, x, resolution, k)
    accurate = is_accurate(found, x) & (correlation.ndim == 2 or _outweighs_means(found, x, y))
    if not fallback:
        return found, accurate
    done = accurate | (code != Status.OK)
    return loop.otherwise(done, found, lambda: extract(through_rows(rows, k), x, resolution, k)), jnp.asarray(True)


@solve.defjvp
@precise
def _solve_jvp(extract: Extract, k: int, _: bool, primals: PyTree, tangents: PyTree) -> PyTree:
    def differentiable(problem: Problem) -> tuple[Components, Array]:
        covariances = through_rows(problem.design.differentiable(), k)
        return extract(covariances, problem.x, problem.resolution, k), jnp.asarray(True)

    return jax.jvp(differentiable, primals, tangents)


def is_accurate(found: Components, x: Scaling) -> jax.Array:
    """Whether every component's variance stands far above the rounding errors of a quick product."""
    eps, deviation = jnp.finfo(x.unit.dtype).eps, jnp.sqrt(found.variance)
    error = x.terms(found.rotations) ** 2 + uncentred(found, x) * deviation
    return (eps**0.5 * error < 3 * found.variance).all()


def _outweighs_means(found: Components, x: Scaling, y: Scaling) -> jax.Array:
    """Whether reading X uncentred added little rounding, or far less than any component's covariance with Y."""
    size, least = jnp.linalg.norm(x.size), (jnp.linalg.norm(found.y_loadings, axis=1) * found.variance).min()
    error = jnp.finfo(size.dtype).eps ** 0.5 * size * jnp.linalg.norm(y.deviation)
    return (size < 20 * jnp.linalg.norm(x.deviation)) | (error < least)


def uncentred(found: Components, x: Scaling) -> jax.Array:
    """The size (k,) of the terms that each score is the sum of, before centring."""
    return jnp.sqrt(found.rotations**2 @ x.size**2)
