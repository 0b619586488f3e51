"""Out-of-fold PLS predictions without refitting from scratch, after Engstrøm and Jensen.

The data is centred once, and each fold corrects the covariance for the rows that it holds out. With few folds
the covariance is applied through the rows, read once for all folds. With many, the rows are first compressed
to d + m that have the same covariance, and each fold subtracts its own.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _axes, _covariation, _loop, _moments, _rows
from jaxlin._covariation import Components, Scaling

_LANE_ELEMENTS = 1 << 21  # Bounds the state of the folds that are solved at once.


def predictions(
    share: jax.Array, X: jax.Array, Y: jax.Array, members: jax.Array, k: int, scale: bool
) -> tuple[jax.Array, jax.Array, list[_moments.Frame]]:
    """Predictions (folds, k, h, m), whether each fold lacks training weight, and the frames of X and Y.

    `members` (folds, h) lists each fold's rows, padded with n.
    """
    (n, d), m = X.shape, Y.shape[1]
    moments = _moments.moments(share, X), _moments.moments(share, Y)
    x, y = (_covariation.scaling(found, True) for found in moments)
    compress = n > 2 * (d + m) and len(members) > 32
    factor = _compressed(share, X, Y, x, y) if compress else None

    def held_out(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        weight = share.at[rows].get(mode="fill", fill_value=0)
        return weight, X.at[rows].get(mode="clip"), Y.at[rows].get(mode="clip")

    def downdated(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        weight, X_out, Y_out = held_out(rows)
        Z, T = x.apply(_rows.present(weight, X_out)), y.apply(_rows.present(weight, Y_out))
        left = 1 - weight.sum()
        (fold_x, x_shift, x_sound), (fold_y, y_shift, y_sound) = (
            _without(whole, weight, values, left, scale) for whole, values in [(x, Z), (y, T)]
        )
        to_x, to_y = (x.unit / fold_x.unit)[None], (y.unit / fold_y.unit)[None]
        through_rows = _covariation.through_rows(share.at[rows].set(0, mode="drop"), X, Y, x, y)

        def product(u: jax.Array, v: jax.Array) -> jax.Array:
            u, v = u * to_x, v * to_y
            if factor is None:
                raw = through_rows(u, v)
            else:
                whole = _covariation.covariances(jnp.ones(d + m, X.dtype), *factor, u, v)
                raw = whole - _covariation.covariances(weight, Z, T, u, v)
            return (raw / left - jnp.outer(u @ x_shift + v @ y_shift, x_shift)) * to_x

        components = _covariation.extract(product, fold_x, m, k)
        # Subtraction cannot show a direction that only the held-out rows span, so those folds are redone.
        scores = jnp.einsum("kd,hd->kh", components.rotations * to_x, Z)
        outlying = (scores**2 @ weight > 100 * components.variance).any() & compress
        return _predict(components, fold_x, fold_y, X_out), x_sound & y_sound & ~outlying

    def refitted(rows: jax.Array) -> jax.Array:
        train = share.at[rows].set(0, mode="drop")
        train /= train.sum()
        x, y = (_covariation.scaling(_moments.moments(train, values), scale) for values in (X, Y))
        components = _covariation.extract(_covariation.through_rows(train, X, Y, x, y), x, m, k)
        return _predict(components, x, y, held_out(rows)[1])

    per_lane = (3 * k + members.shape[1]) * d + (0 if compress else n)
    batches = -(-len(members) // max(16, _LANE_ELEMENTS // per_lane))
    padded = jnp.resize(members, (batches, -(-len(members) // batches), members.shape[1]))
    quick = jax.tree.map(
        lambda a: a.reshape(-1, *a.shape[2:])[: len(members)], jax.lax.map(jax.vmap(downdated), padded)
    )

    def settle(fold: Any) -> jax.Array:
        rows, (predicted, sound) = fold
        return _loop.otherwise(sound, predicted, lambda: refitted(rows))

    positive = (share > 0).astype(jnp.int32)
    empty = positive.at[members].get(mode="fill", fill_value=0).sum(1) == positive.sum()
    return jax.lax.map(settle, (members, quick)), empty, [found.frame for found in moments]


def _without(whole: Scaling, weight: jax.Array, Z: jax.Array, left: jax.Array, scale: bool) -> Any:
    """The scaling without the held-out rows Z, its mean in the whole's units, and whether it is accurate."""
    shift = -(weight @ Z) / left
    variance = (whole.deviation**2 - weight @ Z**2) / left - shift**2
    varies = whole.deviation > 0
    deviation = jnp.where(varies, jnp.sqrt(variance), 1) * whole.unit
    unit = (
        deviation
        if scale
        else jnp.full_like(deviation, jnp.where(varies.any(), jnp.where(varies, deviation, 0).max(), 1))
    )
    fold = Scaling(
        whole.mean + shift * whole.unit, unit, jnp.where(varies, deviation / unit, 0), whole.noise * whole.unit / unit
    )
    return fold, shift, (~varies | (variance * left > 0.02)).all()


def _compressed(share: jax.Array, X: jax.Array, Y: jax.Array, x: Scaling, y: Scaling) -> tuple[jax.Array, jax.Array]:
    """d + m rows of scaled X and Y whose products are the covariances of all rows."""
    joint = jnp.concatenate([X, Y], axis=1)
    rows = _axes.Centred(share, joint, _moments.moments(share, joint, full=True), jnp.concatenate([x.unit, y.unit]))
    (vectors, deviations), _ = _axes.principal(rows, joint.shape[1], rows.moments.frame.finite)
    factor = vectors * deviations[:, None] * rows.moments.frame.varies[None].astype(X.dtype)
    return factor[:, : X.shape[1]], factor[:, X.shape[1] :]


def _predict(components: Components, x: Scaling, y: Scaling, X: jax.Array) -> jax.Array:
    scores = jnp.einsum("kd,hd->kh", components.rotations, x.apply(X))
    steps = scores[:, :, None] * (components.y_loadings * y.unit[None])[:, None]
    return steps.cumsum(0) + y.mean[None, None]
