"""What comes from the likelihood itself: deviances, the likelihood-ratio test, and Firth's profile intervals."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaincc, gammaln, xlogy

from jaxlin._core import arguments, arrays, names, status
from jaxlin._core.call import program
from jaxlin._core.errors import InputError
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Data, Params
from jaxlin._numerics import batching, implicit, linalg, loop, normal
from jaxlin._numerics.design import Dense
from jaxlin._solvers.glm import firth, hessian
from jaxlin._solvers.glm.family import Family
from jaxlin._solvers.glm.objective import linear, pull_back, with_offset
from jaxlin._solvers.glm.problem import Inputs
from jaxlin.inference import _fitted
from jaxlin.inference._estimate import Estimate, estimate
from jaxlin.inference._fitted import Method


class LikelihoodRatio(NamedTuple):
    """The test of a reduced fit against a fuller one. Every field is a scalar."""

    statistic: jax.Array  #: the reduced fit's deviance less the full fit's
    df: jax.Array  #: how many more coefficients the full fit identifies
    p_value: jax.Array  #: from the χ² distribution


def likelihood_ratio_test(
    params: Params,
    reduced_params: Params,
    X: Data,
    y: Data,
    *,
    reduced_X: Data | None = None,
    sample_weight: Data | None = None,
    weighting: str | None = None,
    offset: Data | None = None,
    fit_intercept: bool = True,
) -> LikelihoodRatio:
    """Test whether the columns that a reduced fit lacks matter. Both fits are unpenalised, and of the same rows.

    Parameters
    ----------
    params, reduced_params : from `logistic.fit` or `softmax.fit`
    X : shape (n, d)
    y : shape (n,), or (n, K) for soft labels
    reduced_X : shape (n, r), optional
        The reduced fit's data, which must lie in the span of X. A fit on a table finds its columns in X by name, and
        a fit with only an intercept needs none.
    sample_weight, offset, fit_intercept
        As they were in both fits.
    weighting : "frequency", optional
        Count fractional weights as rows. The test does not hold for probability weights.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxlin import inference, logistic
    >>> X, y, counts = np.array([[0], [0], [1], [1]]), [0, 1, 0, 1], [30, 10, 20, 20]
    >>> full, null = (logistic.fit(columns, y, sample_weight=counts)[0] for columns in (X, X[:, :0]))
    >>> print(f"{inference.likelihood_ratio_test(full, null, X, y, sample_weight=counts).p_value:.3f}")
    0.020
    """
    if weighting == "probability":
        raise InputError("The likelihood ratio is not χ² under probability weights. Use inference.wald.")
    options = None, 0, sample_weight, weighting, None, offset, fit_intercept, False
    full = _fitted.convert(params, X, y, *options)
    if (
        reduced_X is None
        and isinstance(reduced_params, Mapping)
        and "w" in reduced_params
        and not len(reduced_params["w"])
    ):
        reduced_X = np.empty((len(full.weights), 0))
    elif reduced_X is None and None in (names.columns_of(reduced_params), names.columns_of(params)):
        raise InputError("Pass reduced_X, the reduced fit's data. Only fits on tables can find their columns by name.")
    reduced = _fitted.convert(reduced_params, X if reduced_X is None else reduced_X, y, *options)
    if reduced.method != full.method:
        raise InputError("params and reduced_params must come from the same model, with the same classes.")
    found = _ratio((full.params, reduced.params), full.inputs, reduced.inputs, full.weights, **full.static)
    if not arrays.is_traced(found) and np.isnan(arrays.to_host(found.statistic)):
        raise InputError(
            "The fits are not nested. The full fit comes first, and its columns must span those of the reduced fit "
            "and at least one more direction."
        )
    return found


def deviances(found: Estimate, method: Method, fallback: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The deviance, that of the fit without columns, and the AIC. A saturated model has deviance 0."""
    family, n, share = method.form.family, found.problem.n, found.design.share
    saturated = orderings = jnp.zeros_like(n)
    if fallback:  # The short program takes only labels, for which both are 0.
        parts, trials = family.membership(found.design.targets.y, family.n_classes), n * share
        saturated = -xlogy(parts, jnp.where(parts > 0, parts, 1)).sum(0) @ share
        coefficients = gammaln(trials + 1) - gammaln(parts * trials[None] + 1).sum(0)
        orderings = jnp.where(found.has_shares, coefficients.sum(), 0)
    deviance, null = 2 * n * (found.loss - saturated), 2 * n * (_null_loss(found, method) - saturated)
    aic = 2 * (n * found.loss - orderings + found.rank.astype(n.dtype))
    # With proportions, each is a small difference of terms that grow with the trials.
    return status.poison((deviance, null, aic), ~(found.has_shares & (_rounding_of_sum(found) * jnp.log(n) > 1)))


def _rounding_of_sum(found: Estimate) -> jax.Array:
    """The error of 2n times a mean loss, whose rows round independently."""
    share = jax.lax.stop_gradient(found.design.share)
    return 2 * found.problem.n * jnp.finfo(share.dtype).eps * jnp.sqrt(share @ share)


def _null_loss(found: Estimate, method: Method) -> jax.Array:
    """The loss without columns. It keeps an intercept if the fit has one, even among its columns."""
    family, design, classes = method.form.family, found.design, found.problem.classes

    def loss_at(intercept: jax.Array) -> jax.Array:
        z = with_offset(jnp.broadcast_to(intercept[:, None], (len(intercept), len(design.share))), design)
        return family.terms(z, design.targets.y).loss @ design.share

    if design.targets.offset is None:
        best = -xlogy(classes, classes).sum()
    else:
        # One more Newton step from the optimum gives the loss its second derivatives.
        start = _best_intercept(family, *jax.lax.stop_gradient((design.share, design.targets)))
        best = loss_at(start - _newton_step(loss_at, start))
    if method.form.fit_intercept:
        return best
    means = found.basis.vectors[:, :-1] @ design.column_sums(full=False)[0]
    spans_constant = means @ means > 1 - 1000 * jnp.finfo(means.dtype).eps ** 0.9
    return jnp.where(spans_constant, best, loss_at(jnp.zeros(family.n_logits, means.dtype)))


def _best_intercept(family: Family, share: jax.Array, targets: tuple[jax.Array, jax.Array]) -> jax.Array:
    """The intercepts (L,) that go with an offset, by Newton steps in a trust region."""
    y, offset, eps = targets[0], targets[1].reshape(len(share), -1).T, jnp.finfo(share.dtype).eps

    def loss(intercept: jax.Array) -> jax.Array:
        return family.terms(offset + intercept[:, None], y).loss @ share

    def step(state: tuple[jax.Array, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        intercept, radius = state
        (value, grad), move = jax.value_and_grad(loss)(intercept), _newton_step(loss, intercept)
        move *= jnp.minimum(1, radius / jnp.maximum(jnp.abs(move).max(), eps))
        better = loss(intercept - move) <= value
        state = jnp.where(better, intercept - move, intercept), jnp.where(better, 2 * radius, jnp.abs(move).max() / 4)
        return state, grad @ move / value

    return loop.iterate(step, (-offset @ share, jnp.full((), 4, share.dtype)), eps, 200)[0][0]


def _newton_step(loss: Callable[[jax.Array], jax.Array], at: jax.Array) -> jax.Array:
    """H⁻¹g, damped a little, since a shift of every class alike changes nothing."""
    H, eps = jax.hessian(loss)(at), jnp.finfo(at.dtype).eps
    return jnp.linalg.solve(H + eps**0.5 * (jnp.trace(H) + eps) * jnp.eye(len(H), dtype=H.dtype), jax.grad(loss)(at))


@program(_fitted.ROWS, cost=_fitted.cost)
def _ratio(
    params: tuple[Params, Params],
    inputs: Inputs,
    reduced: Inputs,
    weights: jax.Array,
    *,
    method: Method,
    fallback: bool,
) -> Outcome[LikelihoodRatio]:
    full = estimate(params[0], inputs, weights, None, method, fallback)
    less = estimate(params[1], reduced, weights, None, method, fallback)
    design, y, terms = full.design, full.design.targets.y, method.form.family.terms
    # Row by row, since the deviances themselves can be a million times their difference.
    gain = (terms(less.logits, y).loss - terms(full.logits, y).loss) @ design.share - less.excess + full.excess
    statistic, df = jnp.maximum(2 * full.problem.n * gain, 0), full.rank - less.rank

    # If the fits are nested, a weighted regression on the full fit's columns reproduces the difference of the logits.
    curvature = jax.linearize(lambda z: terms(z, y).residual, full.logits)[1]
    gap = less.logits - full.logits
    products = design.replace(targets=curvature(gap).T).sum_blocks(_pulled_back) @ full.basis.vectors.T
    left = gap - linear(jnp.einsum("kilj,lj->ki", full.inverse, products) @ full.basis.vectors, design)
    unexplained, whole = ((part * curvature(part)).sum(0) @ design.share for part in (left, gap))
    rounding = jnp.maximum(full.rounding, less.rounding)
    slack = 4 * jnp.minimum(rounding, status.TRACED_ROUNDING) ** 2 + 1e-12
    nested = (unexplained <= 1e-4 * whole + slack) & (df > 0)

    error = _rounding_of_sum(full) / jnp.maximum(statistic, 1)
    code = status.first_failure(full.status, less.status, status.of_rounding(gain, error))
    half = jnp.maximum(df, 1).astype(gain.dtype) / 2
    statistic, p_value = status.poison((statistic, gammaincc(half, statistic / 2)), nested & (code == Status.OK))
    code = status.first_failure(
        code, (not fallback and jnp.maximum(rounding, error) > status.EAGER_ROUNDING, Status.NEEDS_X64)
    )
    return Outcome(LikelihoodRatio(statistic, df, p_value), code)


def _pulled_back(block: Dense) -> jax.Array:
    return pull_back(block.targets.T * block.share[None], block)


@program(_fitted.ROWS, cost=lambda method: 64, float64=True)
def profile_bounds(
    params: Params, inputs: Inputs, weights: jax.Array, level: jax.Array, *, method: Method
) -> Outcome[tuple[Params, Params]]:
    """The least and the greatest value of each coefficient at which Firth's likelihood is within χ²/2 of its maximum.

    Each bound is found as by Venzon and Moolgavkar (1988): a step goes to the farthest point of a quadratic model's
    contour. Its curvature is that of the data with the leverages added to the weights.
    """
    found = estimate(params, inputs, weights, None, method, True)
    design, basis, n, terms = found.design, found.basis, found.problem.n, method.form.family.terms
    assert isinstance(design, Dense)
    rows, y, centre = basis.rows(design), design.targets.y, found.logits
    penalty, drop = firth.penalty(design, basis, n), normal.reach(level) ** 2 / 2

    def shortfall(move: jax.Array) -> jax.Array:
        """How far the penalised log-likelihood is below the contour, after a `move` (p,) in the basis."""
        z = centre + (rows @ move)[None]
        return n * ((terms(z, y).loss - terms(centre, y).loss) @ design.share + penalty(z) - penalty(centre)) - drop

    def farthest(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        def step(move: jax.Array) -> tuple[jax.Array, jax.Array]:
            z = centre + (rows @ move)[None]
            here, slope, tilt = terms(z, y), jax.grad(penalty)(z)[0], jnp.tanh(z[0] / 2) / 2
            leverage = jnp.where(jnp.abs(tilt) > 1e-3, slope / tilt, 0)  # The penalty's slope is h (p - ½) / n.
            H = hessian.weighted_grams(rows, n * here.curvature * (design.share + jnp.maximum(leverage, 0))[None])[0]
            lower = linalg.cholesky(hessian.completed(H, jnp.zeros_like(H), basis.used))
            grad = n * (here.residual[0] * design.share + slope) @ rows
            g, a = linalg.solve_lower(lower, jnp.stack([grad, direction], 1)).T
            white = jnp.sqrt(jnp.maximum(g @ g - 2 * shortfall(move), 0) / (a @ a)) * a - g
            change = linalg.solve_lower(lower, white[:, None], transposed=True)[:, 0]
            most = 4 + jnp.abs(z - centre).max() / 2  # No logit moves further than the model can be trusted.
            return move + change * jnp.minimum(1, most / jnp.abs(rows @ change).max()), white @ white

        run, tol = direction.any() & (found.status == Status.OK), jnp.finfo(n.dtype).eps ** 0.7
        move, _, converged = loop.iterate(
            lambda move: jax.lax.stop_gradient(step(move)), jnp.zeros_like(direction), tol, 500, run
        )
        # One Newton step along the contour's normal also gives the bound its first derivative.
        value, grad = jax.value_and_grad(shortfall)(move)
        multiplier = jax.lax.stop_gradient(jnp.where(run, (direction @ move) / (grad @ move), 0))
        return direction @ move - multiplier * value, converged | ~run

    directions = jnp.where(found.identified[:, None], found.to_coefficients.T, 0)
    reaches, converged = batching.map_in_batches(farthest, jnp.concatenate([-directions, directions]), 4 * rows.size)
    reaches = implicit.once_differentiable(reaches, "the bounds of a profile likelihood")
    reaches = reaches.reshape(2, -1) * np.array([[-1], [1]], n.dtype) / found.units[None]
    bounds, d = found.where_identified(found.coefficients + reaches), inputs.X.shape[1]
    code = status.first_failure(
        found.status,
        (~arguments.FRACTION.holds(level), Status.BAD_OPTION),
        (~converged.all(), Status.NEEDS_X64 if n.dtype == jnp.float32 else Status.NO_CONVERGENCE),
    )
    lower, upper = ({"w": bound[:d], "b": bound[-1]} for bound in status.poison(bounds, code == Status.OK))
    return Outcome((lower, upper), code, found.rounding)
