"""The objective on standardised columns, and the pass over the rows that evaluates it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core.types import Array
from jaxlin._numerics.design import Design
from jaxlin._numerics.linalg import append
from jaxlin._numerics.moments import Moments
from jaxlin._solvers.glm.family import Family, Terms
from jaxlin._solvers.glm.problem import Form, Problem

_MOST_PENALTY = 1e12  # Past this ratio of √l2 or l1 to a column's spread, its coefficient is zero to rounding.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """Mean cross-entropy + ½ Σ ridge θ² + Σ lasso |θ|."""

    ridge: jax.Array  #: (1, d + 1)
    lasso: jax.Array | None  #: (1, d + 1)
    active: jax.Array  #: (1, d + 1) false where the coefficient stays zero
    free: jax.Array  #: (1, d + 1) active and not penalised
    noise: jax.Array  #: (1, d + 1) the rounding error of each standardised column, as the user holds it
    family: Family = dataclasses.field(metadata={"static": True})

    @property
    def may_separate(self) -> jax.Array:
        """Whether some column has no penalty, so that the optimum need not be finite."""
        return self.free[:, :-1].any()

    @property
    def least_curvature(self) -> jax.Array:
        """The curvature (1, d + 1), relative to a column's own, that stands clear of every rounding error."""
        return 100 * jnp.finfo(self.noise.dtype).eps + jnp.minimum((10 * self.noise) ** 2, 0.1)

    def project(self, step: jax.Array) -> jax.Array:
        """Drop what cannot change the fit: inactive columns, and a shift of every class alike."""
        if self.family.is_redundant:
            shift = step.mean(0, keepdims=True)
            step = step - (shift if self.lasso is None else jnp.where(self.lasso == 0, shift, 0))
        return jnp.where(self.active, step, 0)

    def lasso_change(self, theta: jax.Array, move: jax.Array) -> Array:
        """How much the L1 penalty rises from `theta` to `theta + move`, without subtracting close numbers."""
        if self.lasso is None:
            return 0
        moved = theta + move
        rise = jnp.where(moved * theta > 0, jnp.sign(theta) * move, jnp.abs(moved) - jnp.abs(theta))
        return (self.lasso * rise).sum()


class Point(NamedTuple):
    """The smooth part of the objective at some coefficients."""

    theta: jax.Array  #: (L, d + 1)
    loss: jax.Array  #: ()
    grad: jax.Array  #: (L, d + 1)
    curvature: jax.Array  #: (L,) the mean curvature of each logit, along contrasts between classes
    tilt: jax.Array  #: (2,) for a single logit z, the means of curvature × (z - b) and of curvature × (z - b)²


#: A model of the Hessian at a point. Given a gradient, it applies the inverse or, with a lasso, returns the
#: proximal Newton step.
Preconditioner = Callable[[Point, jax.Array], jax.Array]


def standardized(problem: Problem, moments: Moments, form: Form) -> tuple[Design, Objective]:
    """The problem on columns of unit variance. Without an intercept they cannot be centred, and have unit size."""
    centre, scale, active = moments.centre, moments.unit, moments.varies
    if not form.fit_intercept:
        centre, scale, active = jnp.zeros_like(centre), jnp.where(moments.size > 0, moments.size, 1), moments.size > 0
    root = jnp.sqrt(problem.l2) / scale
    penalised = jnp.broadcast_to(problem.l2 > 0 if problem.l1 is None else problem.l2 + problem.l1 > 0, scale.shape)
    active = append((active & (root < _MOST_PENALTY))[None], form.fit_intercept)
    eps = jnp.maximum(problem.resolution, jnp.finfo(scale.dtype).eps)
    return problem.design.replace(centre=centre, scale=scale), Objective(
        ridge=append(jnp.minimum(root, _MOST_PENALTY)[None] ** 2, 0),
        lasso=None if problem.l1 is None else append(jnp.minimum(problem.l1 / scale, _MOST_PENALTY)[None], 0),
        active=active,
        free=active & append(~penalised[None], True),
        noise=jnp.where(active, append((eps * moments.size / scale)[None], 0), 0),
        family=form.family,
    )


def is_readable(design: Design, objective: Objective) -> Array:
    """Whether the design's products are accurate, which in place needs every centre to be near its column's scale."""
    near = jnp.finfo(design.dtype).eps * jnp.abs(design.centre) < 4e-5 * design.scale
    return (near | ~objective.active[0, :-1]).all() if design.in_place else True


def distances_from_zero(design: Design, objective: Objective) -> jax.Array:
    """Each active column's centre over its scale (1, d + 1), by which reading it uncentred magnifies rounding."""
    return jnp.where(objective.active, append(jnp.abs(design.centre / design.scale)[None], 0), 0)


def to_theta(design: Design, w: jax.Array, b: jax.Array) -> jax.Array:
    """Coefficients from w (L, d) and b (L,) in the data's units."""
    return append(w * design.scale[None], (b + w @ design.centre)[:, None])


def from_theta(design: Design, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of `to_theta`."""
    w = theta[:, :-1] / design.scale[None]
    return w, theta[:, -1] - w @ design.centre


def linear(theta: jax.Array, design: Design) -> jax.Array:
    """θ · [z, 1] for each row, shape (L, n)."""
    return design.matmul(theta[:, :-1]) + theta[:, -1:]


def pull_back(values: jax.Array, design: Design) -> jax.Array:
    """The transpose of `linear`: from (L, n) to (L, d + 1)."""
    return append(design.rmatmul(values), values.sum(1, keepdims=True))


def with_offset(logits: jax.Array, design: Design) -> jax.Array:
    """`logits` (L, n) plus the rows' offsets."""
    offset = design.targets.offset
    return logits if offset is None else logits + offset.T.reshape(logits.shape)


def terms_at(family: Family, theta: jax.Array, design: Design) -> Terms:
    """What each row contributes at `theta`."""
    return family.terms(with_offset(linear(theta, design), design), design.targets.y)


def evaluate(design: Design, objective: Objective, theta: jax.Array) -> Point:
    """One pass over the rows."""
    loss, grad, *curvatures = design.sum_products(_sums, objective, theta)
    pull = objective.ridge * theta
    return Point(theta, loss + (pull * theta).sum() / 2, grad + pull, *curvatures)


def logit_error(theta: jax.Array) -> jax.Array:
    """A logit's rounding error, capped at 1e-3."""
    return jnp.minimum(2 * jnp.finfo(theta.dtype).eps * jnp.linalg.norm(theta), 1e-3)


def first_step_length(gain: jax.Array, n_logits: int) -> jax.Array:
    """How far to take a fit's first Newton step, which promises `gain`.

    From a fit with no columns that gain is R², and for Gaussian classes the optimum lies 1/(1 - R²) steps on.
    """
    return jnp.where(gain < n_logits, 1 / (1 - jnp.clip(gain / max(n_logits - 1, 1), 0, 0.7)), 1)


def _sums(objective: Objective, theta: jax.Array, block: Design) -> tuple[jax.Array, ...]:
    z, share, L = linear(theta, block), block.share, len(theta)
    loss, residual, curvature = objective.family.terms(with_offset(z, block), block.targets.y)
    along, tilt = z[0] - theta[0, -1], jnp.zeros(2, z.dtype)
    if L == 1:
        tilt = jnp.stack([(curvature[0] * along) @ share, (curvature[0] * along**2) @ share])
    return loss @ share, pull_back(residual * share[None], block), curvature @ share * (L / max(L - 1, 1)), tilt
