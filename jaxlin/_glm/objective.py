"""The objective in standardised coordinates, and the pass over the rows that evaluates it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop, _rows
from jaxlin._glm import likelihood
from jaxlin._moments import Frame

_CRUSHED = 1e12  # Past this ratio of √penalty to a column's spread, its coefficient is zero to rounding.


class Source(Protocol):
    """Where the solver's rows come from: memory, or batches that the host reads again for each pass."""

    @property
    def n_rows(self) -> int: ...

    def total(self, term: Callable[..., Any], *args: Any, rows: int = 32, largest: bool = False) -> Any:
        """`_rows.total` of `term(*args, share, X, y)`."""

    def iterate(self, step: Any, state: Any, tol: Any, max_iter: Any, run: Any = True) -> Any:
        """A loop like `_loop.iterate`, in which `total` may be called."""


class Rows(NamedTuple):
    """Rows in memory."""

    share: jax.Array
    X: jax.Array
    y: jax.Array

    @property
    def n_rows(self) -> int:
        return len(self.X)

    def total(self, term: Callable[..., Any], *args: Any, rows: int = 32, largest: bool = False) -> Any:
        return _rows.total(functools.partial(term, *args), *self, rows=rows, largest=largest)

    def iterate(self, step: Any, state: Any, tol: Any, max_iter: Any, run: Any = True) -> Any:
        return _loop.iterate(step, state, tol, max_iter, run)


class Objective(NamedTuple):
    """Mean cross-entropy + ½ Σ ridge θ² + Σ lasso |θ|, for logits θ · [(x - centre) / unit, 1]."""

    centre: jax.Array  #: (d,)
    unit: jax.Array  #: (d,)
    ridge: jax.Array  #: (1, d + 1)
    lasso: jax.Array | None  #: (1, d + 1)
    active: jax.Array  #: (1, d + 1) false where the coefficient stays zero
    free: jax.Array  #: (1, d + 1) active and not penalised

    def standardized(self, share: jax.Array, X: jax.Array) -> jax.Array:
        """A block of rows in these coordinates, (n, d)."""
        return _rows.present(share, (X - self.centre[None]) * (1 / self.unit)[None])

    def design(self, share: jax.Array, X: jax.Array) -> jax.Array:
        """The same with the intercept's column of ones, (n, d + 1)."""
        return append(self.standardized(share, X), 1)

    def penalty(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The ridge penalty and its gradient."""
        pull = self.ridge * theta
        return (pull * theta).sum() / 2, pull

    def project(self, step: jax.Array) -> jax.Array:
        """Drop what cannot change the fit: inactive columns, and a shift of every class alike."""
        if len(step) > 1:
            shift = step.mean(0, keepdims=True)
            step = step - (shift if self.lasso is None else jnp.where(self.lasso == 0, shift, 0))
        return jnp.where(self.active, step, 0)

    def recentre(self, theta: jax.Array, centre: jax.Array) -> jax.Array:
        """The same fit in these coordinates, from coefficients that refer to another centre."""
        return append(theta[:, :-1], logits(theta, ((self.centre - centre) / self.unit)[None]))

    def to_theta(self, w: jax.Array, b: jax.Array) -> jax.Array:
        """Coefficients from w (K, d) and b (K,) in the data's units."""
        return append(w * self.unit[None], (b + w @ self.centre)[:, None])

    def from_theta(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The inverse of `to_theta`."""
        w = theta[:, :-1] / self.unit[None]
        return w, theta[:, -1] - w @ self.centre


class Point(NamedTuple):
    """The smooth part of the objective at some coefficients."""

    theta: jax.Array  #: (K, d + 1)
    loss: jax.Array  #: ()
    grad: jax.Array  #: (K, d + 1)
    curvature: jax.Array  #: (K,) the mean curvature of each logit, along contrasts between classes
    bend: jax.Array  #: (2,) for one logit z, the means of curvature × (z - b) and of curvature × (z - b)²

    def penalised(self, objective: Objective) -> "Point":
        """With the ridge penalty added to the loss and the gradient."""
        penalty, pull = objective.penalty(self.theta)
        return self._replace(loss=self.loss + penalty, grad=self.grad + pull)


#: A model of the Hessian at a point. Given a gradient, it applies the inverse or, with a lasso, returns the
#: proximal Newton step.
Model = Callable[[Point, jax.Array], jax.Array]


def build(frame: Frame, l2: jax.Array, l1: jax.Array | None, fit_intercept: bool) -> Objective:
    """The objective for penalties that are already divided by n."""
    centre, unit, active = frame.centre, frame.unit, frame.varies
    if not fit_intercept:
        size = jnp.hypot(centre, jnp.where(active, unit, 0))
        centre, unit, active = jnp.zeros_like(centre), jnp.where(size > 0, size, 1), size > 0
    root = jnp.sqrt(l2) / unit
    penalised = jnp.broadcast_to((l2 > 0) if l1 is None else (l2 > 0) | (l1 > 0), unit.shape)
    active = append((active & (root < _CRUSHED))[None], fit_intercept)
    return Objective(
        centre,
        unit,
        ridge=append(jnp.minimum(root, _CRUSHED)[None] ** 2, 0),
        lasso=None if l1 is None else append(jnp.minimum(l1 / unit, _CRUSHED)[None], 0),
        active=active,
        free=active & append(~penalised[None], True),
    )


def evaluate_in_place(rows: Rows, objective: Objective, theta: jax.Array) -> Point:
    """`evaluate` with the shift and the units moved onto the coefficients, so that X is read as it lies.

    That is twice as fast, and accurate as long as no column's mean dwarfs its spread.
    """
    (share, X, y), (w, b) = rows, objective.from_theta(theta)
    z = jnp.where(share[None] != 0, logits(append(w, b[:, None]), X), 0)
    loss, raw, *curvatures = _sums(theta, z, share, X, y)
    grad = append((raw[:, :-1] - raw[:, -1:] * objective.centre[None]) / objective.unit[None], raw[:, -1:])
    return Point(theta, loss, grad, *curvatures).penalised(objective)


def evaluate(source: Source, objective: Objective, theta: jax.Array) -> Point:
    """One pass over the rows."""
    return Point(theta, *source.total(_evaluate_block, objective, theta)).penalised(objective)


def blur(theta: jax.Array) -> jax.Array:
    """A logit's rounding error, within reason."""
    return jnp.minimum(2 * jnp.finfo(theta.dtype).eps * jnp.linalg.norm(theta), 1e-3)


def logits(theta: jax.Array, Z: jax.Array) -> jax.Array:
    """Logits (K, n) of standardised rows (n, d)."""
    return _linalg.contract(theta[:, :-1], Z, axis=1) + theta[:, -1:]


def pull_back(values: jax.Array, Z: jax.Array) -> jax.Array:
    """The transpose of `logits`: (K, n) to (K, d + 1)."""
    return append(_linalg.contract(values, Z, axis=0), values.sum(1, keepdims=True))


def append(matrix: jax.Array, column: Any) -> jax.Array:
    """`matrix` with one more column."""
    return jnp.concatenate([matrix, jnp.full((len(matrix), 1), column, matrix.dtype)], axis=1)


def _evaluate_block(objective: Objective, theta: jax.Array, share: jax.Array, X: jax.Array, y: jax.Array) -> tuple:
    Z = objective.standardized(share, X)
    return _sums(theta, logits(theta, Z), share, Z, y)


def _sums(theta: jax.Array, z: jax.Array, share: jax.Array, Z: jax.Array, y: jax.Array) -> tuple:
    loss, residual, curvature = likelihood.terms(z, y)
    K, lean, bend = len(z), z[0] - theta[0, -1], jnp.zeros(2, z.dtype)
    if K == 1:
        bend = jnp.stack([(curvature[0] * lean) @ share, (curvature[0] * lean**2) @ share])
    return loss @ share, pull_back(residual * share[None], Z), curvature @ share * (K / max(K - 1, 1)), bend
