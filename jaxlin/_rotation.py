"""ICA's search for the rotation of whitened data that makes the sources least Gaussian.

FastICA's fixed-point steps run while they pay. Then come L-BFGS steps on the rotation group, preconditioned
by FastICA's own approximation of the Hessian, as in Picard-O (Ablin, Cardoso and Gramfort 2018). Every step
has to lower the loss, so nothing oscillates. A stationary point then has to pass a test of its curvature.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin import _linalg, _loop, _rows
from jaxlin._compile import precise
from jaxlin._numerics import implicit as _implicit
from jaxlin._numerics import lbfgs as _lbfgs
from jaxlin._status import poison

_FLATTEST = 5e-3  # The least curvature that the preconditioner assumes.


def _logcosh(s: jax.Array) -> tuple[jax.Array, ...]:
    slope = jnp.tanh(s)
    return jnp.abs(s) - jnp.log(1 + jnp.abs(slope)) - 0.3745672074914380, slope, 1 - slope**2


def _exp(s: jax.Array) -> tuple[jax.Array, ...]:
    bell = jnp.exp(-(s**2) / 2)
    return 0.5**0.5 - bell, s * bell, (1 - s**2) * bell


def _cube(s: jax.Array) -> tuple[jax.Array, ...]:
    return (s**4 - 3) / 4, s**3, 3 * s**2


#: Each gives G(s) less its mean for a Gaussian s, then G' and G''.
CONTRASTS: dict[str, Callable[[jax.Array], tuple[jax.Array, ...]]] = {"logcosh": _logcosh, "exp": _exp, "cube": _cube}


class White(NamedTuple):
    """The whitened rows (X - mean) @ whitening.T, or X itself if it has been whitened already."""

    share: jax.Array
    X: jax.Array
    mean: jax.Array | None = None
    whitening: jax.Array | None = None

    def sources(self, W: jax.Array, share: jax.Array, X: jax.Array, keep: Callable = _rows.present) -> jax.Array:
        """The sources (k, n) of a block of rows."""
        if self.mean is None or self.whitening is None:
            return jnp.einsum("jk,nk->jn", W, keep(share, X))
        return W @ jnp.einsum("kd,nd->kn", self.whitening, keep(share, X - self.mean[None]))

    def sample(self, stride: int) -> "White":
        """Every `stride`-th row, whitened afresh: the fixed-point step relies on that."""
        share, X = _rows.sample(stride, self.share, self.X)
        share, k = share / share.sum(), X.shape[1] if self.whitening is None else len(self.whitening)
        Z = self.sources(jnp.eye(k, dtype=X.dtype), share, X).T
        Z -= (share @ Z)[None]
        values, vectors = _linalg.eigh(_linalg.gram(Z * jnp.sqrt(share)[:, None]))
        return White(share, Z @ ((vectors.T * jax.lax.rsqrt(jnp.maximum(values, 0.25))[None]) @ vectors))


class Task(NamedTuple):
    """Which sources count, and which pairs of sources may turn."""

    chosen: jax.Array | None  #: (1, k) one-hot for one source, or None for all
    pairs: jax.Array  #: (k, k) symmetric

    def pick(self, rows: jax.Array) -> jax.Array:
        return rows if self.chosen is None else self.chosen @ rows

    def spread(self, rows: jax.Array) -> jax.Array:
        return rows if self.chosen is None else self.chosen.T @ rows

    def skew(self, matrix: jax.Array) -> jax.Array:
        return jnp.where(self.pairs, matrix - matrix.T, 0)


class _Point(NamedTuple):
    W: jax.Array
    excess: jax.Array  #: (k,) E G(s) - E G(Gaussian)
    cross: jax.Array  #: (k, k) E G'(sᵢ) sⱼ, signed so that it is the loss's derivative
    bend: jax.Array  #: (k,) E G''(s), with the same signs

    @property
    def loss(self) -> jax.Array:
        return -jnp.abs(self.excess).sum()

    @property
    def curvature(self) -> jax.Array:
        """Along each pair's rotation, if the sources were independent."""
        own = jnp.abs(self.bend - jnp.diagonal(self.cross))
        return jnp.maximum(own[:, None] + own[None], _FLATTEST)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def optimise(
    contrast: str, white: White, W: jax.Array, task: Task, tol: jax.Array, max_iter: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """From the rotation W (k, k) to a local minimum: the rotation, the excesses, the passes, and success."""

    k = len(W)
    stride = min(len(white.X) // (k * (k + 40) + 500), 24)  # From fewer rows, the sources take longer to find.
    sample = white.sample(stride) if stride >= 3 and k > 1 else None

    def attempt(state: tuple[_Point, jax.Array, jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        point, escape, n_iter, _ = state
        point, taken, stationary = _descend(contrast, white, task, point, escape, tol, max_iter - n_iter)
        doubtful = stationary
        if sample is not None:  # Curvature that is ample in a sample needs no pass over all rows.
            doubtful &= _negative_curvature(contrast, sample, task, point, stationary, 0.2, 12)[1]
        escape, _ = _negative_curvature(contrast, white, task, point, doubtful, -1e-3, 300)
        minimum = stationary & ~(escape != 0).any()
        return (point, escape, n_iter + taken, minimum), (stationary & ~minimum).astype(int)

    zeros = jnp.zeros_like(W)
    point = _Point(W, zeros[0], zeros, zeros[0])
    if sample is not None:  # Most of the way can be covered on a sample.
        point, _, _ = _descend(contrast, sample, task, point, zeros, jnp.asarray(0.05), jnp.minimum(max_iter, 25))
    start = point, zeros, jnp.int32(0), jnp.asarray(False)
    (point, _, n_iter, minimum), _, _ = _loop.iterate(attempt, start, 1, max_iter)
    return point.W, point.excess, n_iter, minimum


@optimise.defjvp
@precise
def _optimise_jvp(contrast: str, primals: Any, tangents: Any) -> Any:
    white, start, task, _, _ = primals
    W, excess, n_iter, minimum = result = optimise(contrast, *primals)

    def measure(W: jax.Array, white: White) -> tuple[jax.Array, jax.Array]:
        sources = white.sources(W, white.share, white.X, _rows.usable)
        excess, cross, _ = _sums(contrast, task, white.share, sources)
        return task.skew(-jnp.sign(result[1])[:, None] * cross), excess

    carried = W @ start.T @ tangents[1]  # The sources that are held fixed move as they did in the start.
    _, (d_grad, _) = jax.jvp(measure, (W, white), (carried, tangents[0]))
    _, curve = jax.linearize(lambda W: measure(W, white)[0], W)
    turn = _implicit.solve(lambda E: curve(task.skew(E) / 2 @ W), -d_grad)
    d_W = poison(carried + task.skew(turn) / 2 @ W, minimum)
    _, (_, d_excess) = jax.jvp(measure, (W, white), (d_W, tangents[0]))
    return result, (d_W, d_excess, *(jnp.zeros((), jax.dtypes.float0),) * 2)


def _sums(contrast: str, task: Task, share: jax.Array, sources: jax.Array) -> tuple[jax.Array, ...]:
    value, slope, bend = CONTRASTS[contrast](task.pick(sources))
    cross = jnp.einsum("in,jn->ij", slope * share[None], sources)
    return task.spread(value @ share), task.spread(cross), task.spread(bend @ share)


def _evaluate(contrast: str, white: White, task: Task, W: jax.Array) -> _Point:
    def term(share: jax.Array, X: jax.Array) -> tuple[jax.Array, ...]:
        return _sums(contrast, task, share, white.sources(W, share, X))

    excess, cross, bend = _rows.total(term, white.share, white.X)
    sign = -jnp.sign(excess)
    return _Point(W, excess, sign[:, None] * cross, sign * bend)


class _Descent(NamedTuple):
    point: _Point
    direction: jax.Array  #: skew-symmetric
    length: jax.Array
    history: _lbfgs.History
    fixed_point: jax.Array  #: fixed-point steps still allowed
    age: jax.Array
    angle: jax.Array  #: of the last turn that was proposed


def _descend(
    contrast: str, white: White, task: Task, point: _Point, escape: jax.Array, tol: jax.Array, max_iter: jax.Array
) -> tuple[_Point, jax.Array, jax.Array]:
    """Descend until no pair of sources has more than `tol` radians left to turn. `escape` is the first step."""
    eye = jnp.eye(len(point.W), dtype=point.W.dtype)
    rounding = 8 * jnp.finfo(eye.dtype).eps * len(eye) ** 0.5
    escaping = (escape != 0).any()

    def step(state: _Descent) -> tuple[_Descent, jax.Array]:
        old, move = state.point, state.length * state.direction
        first, jumping = (state.age == 0) & ~escaping, (state.fixed_point > 0) & (state.age > 0)
        update = jnp.where(task.pairs, old.cross, 0) + jnp.diag(jnp.diagonal(old.cross) - old.bend)
        update = jnp.where(task.pairs.any(1)[:, None], update * jnp.sign(jnp.diagonal(update))[:, None], eye)
        new = _evaluate(contrast, white, task, _linalg.polar(jnp.where(jumping, update, eye + move) @ old.W))

        before, after = task.skew(old.cross), task.skew(new.cross)
        rise, noise = (jnp.abs(old.excess) - jnp.abs(new.excess)).sum(), rounding * (1 - new.loss)
        # Near the optimum rounding swamps the difference of the losses, but not the trapezoid rule.
        estimate = jnp.where(jumping, (after**2 - before**2).sum(), ((before + after) * move).sum())
        accept = first | (jnp.where(jnp.abs(rise) < noise, estimate, rise) < 0)
        point = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)
        flipped = (jnp.sign(old.excess) != jnp.sign(new.excess)).any()
        history = _lbfgs.remember(state.history, move, after - before, accept & ~first & ~jumping & ~flipped)

        grad = task.skew(point.cross)
        proposal = -task.skew(_lbfgs.solve(history, lambda g: g / point.curvature, grad)) / 2
        stuck = state.length < 1e-3
        history = jax.tree.map(lambda a: jnp.where(stuck, 0, a), history)
        proposal = jnp.where(stuck, -grad / point.curvature, proposal)
        angle = jnp.maximum(jnp.abs(proposal), jnp.abs(grad / point.curvature)).max()
        fresh = accept | jumping | stuck
        direction = jnp.where(fresh, proposal / jnp.maximum(angle, 1), state.direction)
        slow = jumping & (angle < 0.1) & (jnp.abs(after).max() > 0.5 * jnp.abs(before).max())
        fixed_point = jnp.where(accept & ~slow, state.fixed_point - 1, 0)
        length = jnp.where(fresh, 1, state.length * 0.3)
        left = _loop.after_last_step(angle, jnp.where(jumping & accept, state.angle, 0), 0.1)
        state = _Descent(point, direction, length, history, fixed_point, state.age + 1, angle)
        return state, jnp.where(fresh, left, jnp.inf)

    jumps = jnp.where(escaping | (task.chosen is not None), 0, 30).astype(jnp.int32)
    start = _Descent(point, escape, jnp.ones((), eye.dtype), _lbfgs.empty(8, eye), jumps, jnp.int32(0), eye[0, 0])
    end, n_iter, stationary = _loop.iterate(step, start, tol, max_iter)
    turn = jnp.where(stationary, end.direction, 0)  # The last is too small to need a pass of its own.
    return end.point._replace(W=(eye + turn + turn @ turn / 2) @ end.point.W), n_iter, stationary


def _negative_curvature(
    contrast: str, white: White, task: Task, point: _Point, run: jax.Array, least: float, max_iter: int
) -> tuple[jax.Array, jax.Array]:
    """A turn along which the relative curvature is below `least`, or zeros, and whether there may be one.

    Conjugate gradients cannot shrink the part of a random residual that lies along such a turn without
    meeting negative curvature. So a residual that becomes small shows that the point is a minimum.
    """
    sign, root = -jnp.sign(point.excess), jax.lax.rsqrt(point.curvature)

    def product(vector: jax.Array) -> jax.Array:
        turn = vector * root

        def term(share: jax.Array, X: jax.Array) -> jax.Array:
            sources = white.sources(point.W, share, X)
            bend = CONTRASTS[contrast](task.pick(sources))[2]
            return task.spread(jnp.einsum("in,jn->ij", bend * share[None] * (task.pick(turn) @ sources), sources))

        second = sign[:, None] * _rows.total(term, white.share, white.X)
        return root * task.skew(second + (point.cross @ turn.T + turn.T @ point.cross) / 2) - least * vector

    def step(state: Any) -> tuple[Any, jax.Array]:
        residual, search, _ = state
        image = product(search)
        curvature, size = (search * image).sum(), (residual**2).sum()
        residual -= size / curvature * image
        left = (residual**2).sum()
        found = jnp.where(curvature < 0, search, 0)
        return (residual, residual + left / size * search, found), jnp.where(curvature < 0, 0, jnp.sqrt(left))

    start = task.skew(_linalg.normal(None, point.W.shape, point.W.dtype))
    (_, _, found), _, ended = _loop.iterate(step, (start, start, 0 * start), 0.02, max_iter, run & task.pairs.any())
    turn = root * found
    turn = jnp.where((turn * point.cross).sum() > 0, -turn, turn)
    return turn / jnp.maximum(jnp.abs(turn).max(), jnp.finfo(turn.dtype).tiny), ~ended | (found != 0).any()
