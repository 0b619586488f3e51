"""ICA's search for the rotation of whitened data that makes the sources least Gaussian.

FastICA's fixed-point steps run while they pay. Then come L-BFGS steps on the rotation group, preconditioned
by FastICA's own approximation of the Hessian, as in Picard-O (Ablin, Cardoso and Gramfort 2018). Every step
has to lower the loss, so nothing oscillates. A stationary point then has to pass a test of its curvature.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core.programs import precise
from jaxlin._core.status import Status, first_failure, poison
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import design, implicit, lbfgs, linalg, loop
from jaxlin._numerics.design import Dense

#: Takes sources s, and returns G(s) less its mean for a Gaussian s, then G'(s) and G''(s).
Contrast = Callable[[jax.Array], tuple[jax.Array, jax.Array, jax.Array]]

_FLATTEST = 5e-3  # The least curvature that the preconditioner assumes.


class Method(NamedTuple):
    """The static choices of a search."""

    contrast: Contrast
    stride: int  #: if above 1, one row in that many covers most of the way
    leaves_saddles: bool  #: if not, a saddle gives the status NEEDS_X64, for the fallback to leave it


class White(NamedTuple):
    """Whitened rows: those of a design times `whitening`.T or, without one, the design's X as it lies."""

    rows: Dense
    whitening: jax.Array | None = None

    def sources(self, W: jax.Array, block: Dense) -> jax.Array:
        """The sources (k, n) of a block of the rows."""
        if self.whitening is None:
            return jnp.einsum("jk,nk->jn", W, block.X)
        return W @ block.matmul(self.whitening)

    def sample(self, stride: int, k: int) -> "White":
        """One row in `stride`, whitened afresh: the fixed-point step relies on that."""
        rows = self.rows.sample(stride)
        share, Z = rows.share / rows.share.sum(), self.sources(jnp.eye(k, dtype=rows.dtype), rows).T
        Z -= (share @ Z)[None]
        values, vectors = linalg.eigh(linalg.gram(Z * jnp.sqrt(share)[:, None]))
        return White(design.dense(Z @ (vectors.T * jax.lax.rsqrt(jnp.maximum(values, 0.25))[None] @ vectors), share))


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


class Found(NamedTuple):
    """Where a search ends."""

    W: jax.Array  #: (k, k) the rotation
    excess: jax.Array  #: (k,) E G(s) - E G(Gaussian)
    passes: Array
    status: Array


class _Point(NamedTuple):
    W: jax.Array
    excess: jax.Array  #: (k,) E G(s) - E G(Gaussian)
    cross: jax.Array  #: (k, k) E G'(sᵢ) sⱼ, signed so that it is the loss's derivative
    bend: jax.Array  #: (k,) E G'(s) s - E G''(s), with the same signs

    @property
    def curvature(self) -> jax.Array:
        """Along each pair's rotation, if the sources were independent."""
        return jnp.maximum(jnp.abs(self.bend)[:, None] + jnp.abs(self.bend)[None], _FLATTEST)


def sample_stride(n: int, k: int) -> int:
    """`Method.stride` for k sources in n rows. From fewer rows, the sources would take longer to find."""
    return max(stride for stride in (1, 3, 6, 12, 24) if stride == 1 or (k > 1 and n >= stride * (k * (k + 40) + 1000)))


def in_parallel(method: Method, white: White, start: jax.Array, real: jax.Array, tol: Array, max_iter: Array) -> Found:
    """Turn all the `real` sources (k,) together, and put them in falling order of non-Gaussianity."""
    found = optimise(method, white, start, Task(None, _pairs(real)), tol, max_iter)
    order = jax.lax.top_k(jnp.where(real, jnp.abs(found.excess), -1), len(real))[1]
    return found._replace(W=found.W[order], excess=found.excess[order])


def by_deflation(method: Method, white: White, start: jax.Array, real: jax.Array, tol: Array, max_iter: Array) -> Found:
    """Turn each of the `real` sources (k,) against the later ones."""
    place = jnp.arange(len(real), dtype=jnp.int32)

    def extract(W: jax.Array, i: jax.Array) -> tuple[jax.Array, tuple]:
        later = (place == i)[:, None] & (place > i)[None]
        task = Task((place == i)[None].astype(W.dtype), _pairs(real) & (later | later.T))
        found = optimise(method, white, W, task, tol, max_iter)
        return found.W, (found.excess[i], found.passes, found.status)

    W, (excess, passes, codes) = loop.scan(extract, polar(start), place)
    return Found(W, excess, passes.max(), codes.max())


@jax.custom_jvp
def polar(matrix: jax.Array) -> jax.Array:
    """The nearest orthogonal matrix, or NaN if it is singular.

    Newton and Schulz's iteration is all products. An SVD would wake LAPACK's threads, which then spin against XLA's.
    """
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)

    def step(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
        excess = linalg.gram(matrix, axis=1) - eye
        return matrix - excess @ matrix / 2, (excess**2).sum()

    bound = jnp.abs(linalg.gram(matrix, axis=1)).sum(1).max()  # on the squared singular values, which must be below 3
    start = matrix * jnp.where((bound > 0.5) & (bound < 2), 1, jax.lax.rsqrt(bound / 2))
    nearest, _, converged = loop.iterate(step, start, jnp.finfo(matrix.dtype).eps, 100)
    return poison(nearest, converged)


@polar.defjvp
@precise
def _polar_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    Q = polar(*primals)
    P, push = primals[0] @ Q.T, tangents[0] @ Q.T
    return Q, implicit.solve(lambda turn: P @ turn + turn @ P, push - push.T) @ Q


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def optimise(method: Method, white: White, W: jax.Array, task: Task, tol: Array, max_iter: Array) -> Found:
    """From the rotation nearest to W (k, k) to a local minimum, within `tol` radians."""
    contrast, zeros = method.contrast, jnp.zeros_like(W)
    sample = white.sample(method.stride, len(W)) if method.stride > 1 else None

    def attempt(state: tuple) -> tuple[tuple, jax.Array]:
        point, escape, passes, _ = state
        point, taken, stationary = _descend(contrast, white, task, point, escape, tol, max_iter - passes)
        doubtful = stationary
        if sample is not None:  # Curvature that is ample in a sample needs no pass over all rows.
            _, bends, ended = _negative_curvature(contrast, sample, task, point, stationary, 0.2, 12)
            doubtful &= bends | ~ended
        escape, saddle, _ = _negative_curvature(contrast, white, task, point, doubtful, -1e-3, 300)
        at_saddle = Status.NO_CONVERGENCE if method.leaves_saddles else Status.NEEDS_X64
        code = first_failure((~stationary, Status.NO_CONVERGENCE), (saddle, at_saddle))
        return (point, escape, passes + taken, code), saddle.astype(jnp.int32)

    point = _Point(W, zeros[0], zeros, zeros[0])
    if sample is not None:
        point = _descend(contrast, sample, task, point, None, 0.05, jnp.minimum(max_iter, 25))[0]
    if method.leaves_saddles:
        start = point, zeros, jnp.int32(0), jnp.int32(Status.NO_CONVERGENCE)
        point, _, passes, code = loop.iterate(attempt, start, 1, max_iter)[0]
    else:
        point, _, passes, code = attempt((point, None, 0, None))[0]
    return Found(point.W, point.excess, passes, code)


@optimise.defjvp
@precise
def _optimise_jvp(method: Method, primals: PyTree, tangents: PyTree) -> tuple[Found, Found]:
    white, start, task, _, _ = primals
    W, excess, _, code = found = optimise(method, *primals)

    def measure(W: jax.Array, white: White) -> tuple[jax.Array, jax.Array]:
        rows = white.rows if white.whitening is None else white.rows.differentiable()
        sums, cross, _ = _sums(method.contrast, task, rows.share, white.sources(W, rows))
        return task.skew(-jnp.sign(excess)[:, None] * cross), sums

    # The gradient stays zero. By deflation, the sources that are held fixed move as they did in the start.
    carried = jnp.zeros_like(W) if task.chosen is None else W @ start.T @ tangents[1]
    _, (d_grad, _) = jax.jvp(measure, (W, white), (carried, tangents[0]))
    _, curve = jax.linearize(lambda W: measure(W, white)[0], W)
    turn = implicit.solve(lambda E: curve(task.skew(E) / 2 @ W), -d_grad)
    d_W = poison(carried + task.skew(turn) / 2 @ W, code == Status.OK)
    _, (_, d_excess) = jax.jvp(measure, (W, white), (d_W, tangents[0]))
    return found, Found(d_W, d_excess, *(np.zeros((), jax.dtypes.float0),) * 2)


def _pairs(real: jax.Array) -> jax.Array:
    return real[:, None] & real[None] & ~jnp.eye(len(real), dtype=bool)


def _sums(contrast: Contrast, task: Task, share: jax.Array, sources: jax.Array) -> tuple[jax.Array, ...]:
    """The fields of a `_Point`, without their signs."""
    chosen = task.pick(sources)
    value, slope, bend = contrast(chosen)
    cross = jnp.einsum("in,jn->ij", slope * share[None], sources)
    return task.spread(value @ share), task.spread(cross), task.spread((slope * chosen - bend) @ share)


def _evaluate(contrast: Contrast, white: White, task: Task, W: jax.Array) -> _Point:
    excess, cross, bend = white.rows.sum_blocks(lambda rows: _sums(contrast, task, rows.share, white.sources(W, rows)))
    sign = -jnp.sign(excess)
    return _Point(W, excess, sign[:, None] * cross, sign * bend)


class _Descent(NamedTuple):
    point: _Point
    direction: jax.Array  #: skew-symmetric
    length: jax.Array
    history: lbfgs.History
    fixed_point: jax.Array  #: fixed-point steps still allowed
    first: jax.Array  #: whether the point has yet to be evaluated
    angle: jax.Array  #: of the last turn that was proposed


def _descend(
    contrast: Contrast, white: White, task: Task, point: _Point, escape: jax.Array | None, tol: Array, max_iter: Array
) -> tuple[_Point, jax.Array, jax.Array]:
    """Descend until no pair of sources has more than `tol` radians left to turn. `escape` is the first step."""
    eye = jnp.eye(len(point.W), dtype=point.W.dtype)
    rounding = 8 * jnp.finfo(eye.dtype).eps * len(eye) ** 0.5
    escaping = jnp.asarray(False) if escape is None else (escape != 0).any()

    def step(state: _Descent) -> tuple[_Descent, jax.Array]:
        old, move, first = state.point, state.length * state.direction, state.first
        jumping = (state.fixed_point > 0) & ~first
        update = jnp.where(task.pairs, old.cross, eye * old.bend[:, None]) * jnp.sign(old.bend)[:, None]
        update = jnp.where(task.pairs.any(1)[:, None], update, eye)
        new = _evaluate(contrast, white, task, polar(jnp.where(jumping, update, eye + move) @ old.W))

        before, after = task.skew(old.cross), task.skew(new.cross)
        rise, noise = (jnp.abs(old.excess) - jnp.abs(new.excess)).sum(), rounding * (1 + jnp.abs(new.excess).sum())
        # Near the optimum rounding swamps the difference of the losses, but not the trapezoid rule.
        estimate = jnp.where(jumping, after**2 - before**2, (before + after) * move).sum()
        accept = first | (jnp.where(jnp.abs(rise) < noise, estimate, rise) < 0)
        point = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)
        flipped = (jnp.sign(old.excess) != jnp.sign(new.excess)).any()
        history = lbfgs.remember(state.history, move, after - before, accept & ~first & ~jumping & ~flipped)
        stuck = state.length < 1e-3
        history = history._replace(inverse=jnp.where(stuck, 0, history.inverse))  # That forgets every pair.

        grad = task.skew(point.cross)
        proposal = -task.skew(lbfgs.solve(history, lambda g: g / point.curvature, grad)) / 2
        angle = jnp.maximum(jnp.abs(proposal), jnp.abs(grad / point.curvature)).max()
        fresh = accept | jumping | stuck
        direction = jnp.where(fresh, proposal / jnp.maximum(angle, 1), state.direction)
        slow = jumping & (angle < 0.1) & (jnp.abs(after).max() > 0.5 * jnp.abs(before).max())
        fixed_point = jnp.where(accept & ~slow, state.fixed_point - 1, 0)
        length = jnp.where(fresh, 1, state.length * 0.3)
        left = loop.forecast(angle, jnp.where(jumping & accept, state.angle, 0), 0.1)
        state = _Descent(point, direction, length, history, fixed_point, jnp.asarray(False), angle)
        return state, jnp.where(fresh, left, jnp.inf)

    jumps = jnp.where(escaping | (task.chosen is not None), 0, 30).astype(jnp.int32)
    direction = 0 * eye if escape is None else escape
    start = _Descent(point, direction, eye[0, 0], lbfgs.empty(8, eye), jumps, ~escaping, eye[0, 0])
    end, passes, stationary = loop.iterate(step, start, tol, max_iter)
    turn = jnp.where(stationary, end.direction, 0)  # The last is too small to need a pass of its own.
    return end.point._replace(W=(eye + turn + turn @ turn / 2) @ end.point.W), passes, stationary


def _negative_curvature(
    contrast: Contrast, white: White, task: Task, point: _Point, run: jax.Array, least: float, max_iter: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A turn whose relative curvature is below `least`, or zeros; whether there is one; and whether the search ended.

    Conjugate gradients cannot shrink the part of a random residual that lies along such a turn without
    meeting negative curvature. So a residual that becomes small shows that the point is a minimum.
    """
    sign, root = -jnp.sign(point.excess), jax.lax.rsqrt(point.curvature)

    def product(vector: jax.Array) -> jax.Array:
        turn = vector * root

        def term(rows: Dense) -> jax.Array:
            sources = white.sources(point.W, rows)
            bend = contrast(task.pick(sources))[2] * rows.share[None]
            return task.spread(jnp.einsum("in,jn->ij", bend * (task.pick(turn) @ sources), sources))

        second = sign[:, None] * white.rows.sum_blocks(term)
        return root * task.skew(second + (point.cross @ turn.T + turn.T @ point.cross) / 2) - least * vector

    def step(state: tuple) -> tuple[tuple, jax.Array]:
        residual, search, _ = state
        image = product(search)
        curvature, size = (search * image).sum(), (residual**2).sum()
        residual -= size / curvature * image
        left, bends = (residual**2).sum(), curvature < 0
        return (residual, jnp.where(bends, search, residual + left / size * search), bends), jnp.where(bends, 0, left)

    start = task.skew(linalg.fixed_normal(point.W.shape, point.W.dtype))
    state = start, start, jnp.asarray(False)
    (_, search, bends), _, ended = loop.iterate(step, state, 0.02**2, max_iter, run & task.pairs.any())
    turn = jnp.where((root * search * point.cross).sum() > 0, -root, root) * search
    return jnp.where(bends, turn / jnp.abs(turn).max(), 0), bends, ended
