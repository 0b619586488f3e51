"""Average marginal effects, with errors by the delta method. Every derivative comes from autodiff."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import arguments, status
from jaxlin._core.call import program
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Data, Params
from jaxlin._numerics import normal
from jaxlin._numerics.design import Dense
from jaxlin._solvers.glm.objective import linear, with_offset
from jaxlin._solvers.glm.problem import Inputs
from jaxlin._solvers.glm.whitening import Basis
from jaxlin.inference import _fitted
from jaxlin.inference._estimate import estimate, root
from jaxlin.inference._fitted import Method


class MarginalEffects(NamedTuple):
    """Each field has shape (d,), or (d, K) for softmax, with NaN for what the data cannot identify."""

    effects: jax.Array  #: the mean over the rows of ∂ probability / ∂ column
    standard_errors: jax.Array
    z: jax.Array
    p_values: jax.Array  #: two-sided
    lower: jax.Array  #: of the effect's confidence interval
    upper: jax.Array


def marginal_effects(
    params: Params,
    X: Data,
    y: Data,
    *,
    kind: str | None = None,
    level: Data = 0.95,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    groups: Data | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
    firth: bool = False,
) -> MarginalEffects:
    """How much one unit of each column of X (n, d) changes the probability, on average over the rows.

    An effect is a derivative with the other columns held, for an indicator too. After `standardize` in a pipeline, the
    unit is a standard deviation. The options are those of `wald`.

    Examples
    --------
    >>> from jaxlin import inference, logistic
    >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 20, 20, 30]
    >>> params, _ = logistic.fit(X, y, sample_weight=counts)
    >>> print(inference.marginal_effects(params, X, y, sample_weight=counts).effects.round(2))
    [0.19]
    """
    fitted = _fitted.convert(params, X, y, kind, 0, sample_weight, weighting, groups, offset, fit_intercept, firth)
    return _effects(*fitted[:4], arguments.number(level, "level", arguments.FRACTION), **fitted.static)


@program(_fitted.ROWS_AND_COLUMNS | {"value": "d"}, cost=_fitted.cost)
def _effects(
    params: Params,
    inputs: Inputs,
    weights: jax.Array,
    groups: jax.Array | None,
    level: jax.Array,
    *,
    method: Method,
    fallback: bool,
) -> Outcome[MarginalEffects]:
    found, family = estimate(params, inputs, weights, groups, method, fallback), method.form.family

    def probabilities(z: jax.Array) -> jax.Array:
        return jax.nn.softmax(z) if family.is_redundant else jax.nn.sigmoid(z)

    def sums(theta: jax.Array, basis: Basis, block: Dense) -> tuple[jax.Array, jax.Array]:
        """The mean slope (L, L) of the probabilities in the logits, and its derivative in the coefficients."""
        z, slopes = with_offset(linear(theta, block), block).T, jax.vmap(jax.jacfwd(probabilities))
        rows = basis.rows(block) * block.share[:, None]

        def along(logit: jax.Array) -> jax.Array:
            return jnp.einsum("nkm,nq->kmq", jax.jvp(slopes, (z,), (jnp.broadcast_to(logit, z.shape),))[1], rows)

        # One logit at a time, since all together would take L³ numbers for each row.
        bends = jax.lax.map(along, jnp.eye(len(theta), dtype=z.dtype))
        return jnp.einsum("n,nkm->km", block.share, slopes(z)), bends

    slope, bend = found.design.sum_blocks(sums, found.theta, found.basis)

    def effects(move: jax.Array) -> jax.Array:
        """By the chain rule (L, p), to first order in a `move` (L, p) of the coefficients."""
        return (slope + jnp.einsum("lkmq,lq->km", bend, move)) @ (found.theta + move @ found.basis.vectors)

    at_fit, d = jnp.zeros_like(found.theta), inputs.X.shape[1]
    jacobian = jax.jacfwd(effects)(at_fit)
    errors = root(jnp.einsum("kalq,lqmr,kamr->ka", jacobian, found.covariance, jacobian))
    tables = (found.where_identified(table / found.units[None]) for table in (effects(at_fit), errors))
    value, error = (family.to_params(table[:, :d], table[:, -1])["w"] for table in tables)
    z, reach = value / error, normal.reach(level) * error
    code = status.first_failure(found.status, (~arguments.FRACTION.holds(level), Status.BAD_OPTION))
    result = MarginalEffects(value, error, z, normal.p_value(z), value - reach, value + reach)
    return Outcome(status.poison(result, code == Status.OK), code, found.rounding)
