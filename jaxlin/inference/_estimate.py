"""The covariance of a fit's coefficients: H⁻¹/n, or the sandwich H⁻¹ B H⁻¹/n.

H is the Hessian of the mean loss, and B the mean product of the gradients of independent rows or groups. The short
program inverts H on the standardised columns. The fallback first whitens them, which also finds their rank.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import sampling, status, tuning
from jaxlin._core.status import FLOAT32_EPS, TRACED_ROUNDING, Status
from jaxlin._core.types import Array, Params
from jaxlin._numerics import counting, linalg, moments
from jaxlin._numerics.design import Dense, Design
from jaxlin._numerics.linalg import append
from jaxlin._solvers.glm import firth, hessian, whitening
from jaxlin._solvers.glm.objective import Objective, linear, standardized, terms_at, to_theta, with_offset
from jaxlin._solvers.glm.problem import Inputs, Problem, prepare
from jaxlin._solvers.glm.whitening import Basis
from jaxlin.inference._fitted import Method, needs_basis


class Estimate(NamedTuple):
    """A fit at its optimum, with L logits and p = d + 1 coefficients for each. The intercept is the last."""

    problem: Problem
    design: Design  #: standardised
    basis: Basis
    theta: jax.Array  #: (L, p) on the standardised columns
    coefficients: jax.Array  #: (L, p) in the data's units, as contrasts with the reference class
    identified: jax.Array  #: (p,)
    inverse: jax.Array  #: (L, p, L, p) H⁻¹ in the basis, with zeros for what is not estimated
    covariance: jax.Array  #: (L, p, L, p) in the basis
    loss: jax.Array  #: the mean cross-entropy
    excess: jax.Array  #: how much more of it one Newton step would remove
    rank: jax.Array  #: the number of coefficients that are estimated
    has_shares: jax.Array  #: whether y holds proportions or soft labels
    status: jax.Array
    rounding: jax.Array

    @property
    def to_coefficients(self) -> jax.Array:
        """The map (p, p) from the basis to the coefficients, which have still to be divided by `units`."""
        slopes = self.basis.vectors[:, :-1]
        return append(slopes, (self.basis.vectors[:, -1] - slopes @ (self.design.centre / self.design.scale))[:, None])

    @property
    def units(self) -> jax.Array:
        """The columns' scales (p,). They are kept apart, since their squares could overflow."""
        return jnp.append(self.design.scale, jnp.ones(1, self.design.dtype))

    @property
    def logits(self) -> jax.Array:
        """The fitted logits (L, n)."""
        return with_offset(linear(self.theta, self.design), self.design)

    def where_identified(self, values: jax.Array) -> jax.Array:
        """`values` (m, p), with NaN for the coefficients that the data cannot tell apart."""
        return jnp.where(self.identified[None], values, jnp.nan)


class _Targets(NamedTuple):
    y: jax.Array
    offset: jax.Array | None
    groups: jax.Array | None
    pull: jax.Array | None  #: what Firth's penalty adds to each row's residual


def estimate(
    params: Params, inputs: Inputs, weights: jax.Array, groups: jax.Array | None, method: Method, fallback: bool
) -> Estimate:
    """The first step of every program in this package."""
    form, family = method.form, method.form.family
    if inputs.X.shape[1] == 0:  # A constant column stands in for none.
        inputs, params = inputs._replace(X=append(inputs.X, 0)), params | {"w": 0 * params["b"][None]}
    problem, code = prepare(inputs, weights, form)
    measured = moments.measure(jax.lax.stop_gradient(problem.design), False, fallback)
    design, objective = standardized(problem, measured, form)
    basis = firth.basis_for(design, objective, problem.resolution) if fallback else whitening.identity(objective)
    w, b = family.from_params(params)
    b = b if form.fit_intercept else 0 * b
    theta, n, y = to_theta(design, w, b), problem.n, design.targets.y
    has_shares = ((y != y.round()).reshape(len(y), -1).any(1) & (weights != 0)).any()

    pull = None
    if form.firth and fallback:
        slope = jax.grad(firth.penalty(design, basis, n))(with_offset(linear(theta, design), design))[0]
        pull = slope / jnp.where(design.share > 0, design.share, 1)
    n_groups = 0 if groups is None else method.most_groups or len(groups)
    numbers = groups if groups is None or method.most_groups else counting.number_rows(groups)
    # With trials as its weight, a row of proportions is one observation and not that many copies of itself.
    is_one_unit = method.weighting == "probability" or (method.weighting is None and has_shares)

    def sums(theta: jax.Array, basis: Basis, block: Dense) -> tuple[jax.Array | None, ...]:
        rows = basis.rows(block) if fallback else append(block.rows(), 1)
        terms, share, targets = terms_at(family, theta, block), block.share, block.targets
        residual = terms.residual if targets.pull is None else terms.residual + targets.pull[None]
        filling = None
        if method.sandwich:
            scores = (residual.T[:, :, None] * rows[:, None]).reshape(len(rows), -1)
            if groups is None:
                filling = (scores * jnp.where(is_one_unit, n * share**2, share)[:, None]).T @ scores
            else:
                filling = jax.ops.segment_sum(scores * share[:, None], targets.groups, n_groups)
        grad = linalg.times(residual * share[None], rows).ravel()
        return terms.loss @ share, grad, hessian.of_rows(family, rows, block, terms), filling

    rows = design.replace(targets=_Targets(y, design.targets.offset, numbers, pull))
    loss, grad, H, filling = rows.sum_blocks(sums, theta, basis, rows=max(tuning.current().gram_rows, n_groups))
    estimated = (jnp.arange(len(theta)) != method.reference) | (not family.is_redundant)
    free = (estimated[:, None] & basis.used[None]).ravel()
    inverse, condition = _invert(H, free)
    if numbers is not None:
        count = (jax.ops.segment_sum(design.share, numbers, n_groups) != 0).sum().astype(n.dtype)
        filling = linalg.gram(filling) * (n * count / (count - 1))
        code = status.first_failure(code, (count < 2, Status.BAD_OPTION))
    covariance = (inverse if filling is None else inverse @ filling @ inverse) / n

    # A Newton step from an optimum gains nothing beyond the solver's tolerance and the rounding of the params.
    step, rounding = inverse @ grad, FLOAT32_EPS * (jnp.abs(w) @ measured.size).max()
    slack, count = jnp.where(rounding < TRACED_ROUNDING, rounding**2, 0), (weights != 0).sum().astype(n.dtype)
    gains = ~(grad @ step <= 1e-4 / jnp.maximum(n, count) + 1e-6 * loss + slack)
    moves = jnp.abs(step.reshape(theta.shape))  # In a white basis, the squares sum to a logit's mean square move.
    drifts = ((moves**2).sum(1) if fallback else moves.sum(1) ** 2).max() > 0.01 + slack

    eps = jnp.finfo(loss.dtype).eps
    if fallback:
        rounding = jnp.maximum(rounding, FLOAT32_EPS * jnp.abs(basis.vectors).max())
        inexact = loss.dtype == jnp.float32 and ~(jnp.maximum(eps * condition, rounding) < TRACED_ROUNDING)
    else:
        inexact = ~((condition * eps**0.5 < 1.5) & (condition * objective.noise.max() ** 2 < 1e-6))
        inexact |= has_shares | needs_basis(form)
    code = status.first_failure(
        code,
        (sampling.is_ambiguous(weights, method.weighting), Status.BAD_WEIGHTS),
        (~(measured.finite & jnp.isfinite(loss)), Status.BAD_VALUES),
        (~measured.accurate | inexact, Status.NEEDS_X64),
        (gains, Status.NOT_OPTIMUM),
        (drifts, Status.NOT_OPTIMUM if fallback else Status.NEEDS_X64),
    )

    # A constant column is aliased with the intercept, which takes its place.
    raw = append(w, (b + jnp.where(objective.active[:, :-1], 0, w) @ design.centre)[:, None])
    identified = _identified(design, objective, basis, problem.resolution, fallback)
    return Estimate(
        problem,
        design,
        basis,
        theta,
        raw - raw[method.reference][None] if family.is_redundant else raw,
        identified,
        inverse.reshape(2 * theta.shape),
        covariance.reshape(2 * theta.shape),
        loss,
        grad @ step / 2,
        free.sum(dtype=jnp.int32),
        has_shares,
        code,
        rounding,
    )


def root(variance: jax.Array) -> jax.Array:
    """A standard error, whose gradient is finite where it is 0."""
    return jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))


def _invert(H: jax.Array, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse on the `free` coefficients, and a bound on its norm once H is scaled to a unit diagonal."""
    scale = jnp.where(free, jax.lax.rsqrt(jnp.where(free, jnp.diagonal(H), 1)), 0)
    scales, eye = jnp.outer(scale, scale), jnp.eye(len(H), dtype=H.dtype)
    inverse = linalg.gram(linalg.solve_lower(linalg.cholesky(jnp.where(eye == 1, 1, H * scales)), eye))
    return inverse * scales, jnp.abs(inverse).sum(1).max()


def _identified(design: Design, objective: Objective, basis: Basis, resolution: Array, fallback: bool) -> jax.Array:
    """The coefficients (p,) that have no part in a direction in which the data does not vary."""
    active = objective.active[0, :-1]
    if not fallback:
        return jnp.append(active, True)
    lost, offsets = jnp.where(active[None], basis.null, 0), jnp.where(active, design.centre / design.scale, 0)
    rounding = jnp.maximum(resolution, jnp.finfo(design.dtype).eps) ** 0.45
    hidden = (jnp.abs(lost @ offsets) > rounding * (jnp.abs(lost) @ jnp.abs(offsets) + 1)).any()
    return jnp.append(active & (jnp.abs(lost).max(0) <= rounding), ~hidden)
