"""Out-of-fold PLS predictions without refitting from scratch, after Engstrøm and Jensen.

The data is centred once, and each fold corrects the covariance for the rows that it holds out. Large folds
subtract their own products from the whole's. Small ones subtract their rows from d + m rows that have the
whole's covariance. Wide data is multiplied as it is, once for all folds.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin import _axes, _covariation, _lanes, _linalg, _loop, _moments, _rows
from jaxlin._covariation import Components, Scaling, covariances
from jaxlin._status import poison

_LANE_ELEMENTS = 1 << 21  # Bounds the state of the folds that are solved at once.


def predictions(
    share: jax.Array, X: jax.Array, Y: jax.Array, members: jax.Array, k: int, scale: bool
) -> tuple[jax.Array, jax.Array, jax.Array, list[_moments.Frame]]:
    """Predictions (folds, k, h, m), whether they are final, which folds lack training weight, and the two frames.

    `members` (folds, h) lists each fold's rows, padded with n.
    """
    (n, d), m = X.shape, Y.shape[1]
    moments = _moments.moments(share, X), _moments.moments(share, Y)
    x, y = (_covariation.scaling(found, True) for found in moments)
    h = members.shape[1]
    by_products = h >= d and X.size > _LANE_ELEMENTS // 8
    compress = not by_products and n > 2 * (d + m) and len(members) > 32

    def held_out(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        weight = share.at[rows].get(mode="fill", fill_value=0)
        return weight, X.at[rows].get(mode="clip"), Y.at[rows].get(mode="clip")

    def scaled(weight: jax.Array, X: jax.Array, Y: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _rows.present(weight, x.apply(X)), _rows.present(weight, y.apply(Y))

    def summarised(rows: jax.Array) -> tuple[jax.Array, ...]:
        """A fold's weight, and its sums of X and Y, of their squares, and if need be of their products with X."""
        weight, *values = held_out(rows)
        root = jnp.sqrt(weight)
        Z, T = (part * root[:, None] for part in scaled(weight, *values))
        products = jnp.concatenate([_linalg.gram(Z), T.T @ Z]) if by_products else Z[:0]
        return (
            weight.sum(),
            root @ Z,
            root @ T,
            jnp.diagonal(products) if by_products else (Z**2).sum(0),
            (T**2).sum(0),
            products,
        )

    summaries = jax.lax.map(summarised, members) if by_products else None
    whole: Any = (
        jnp.tensordot(jnp.ones(len(members), X.dtype), summaries[-1], 1)
        if summaries
        else _compressed(share, X, Y, x, y)
        if compress
        else scaled(share, X, Y)
    )

    def downdated(fold: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = members[fold]
        weight, X_out, Y_out = held_out(rows)
        out, x_sum, y_sum, x_squares, y_squares, own = [a[fold] for a in summaries] if summaries else summarised(rows)
        fold_x, x_shift, x_sound = _without(x, x_sum, x_squares, 1 - out, scale)
        fold_y, y_shift, y_sound = _without(y, y_sum, y_squares, 1 - out, scale)
        to_x, to_y = (x.unit / fold_x.unit)[None], (y.unit / fold_y.unit)[None]
        Z, T = scaled(weight, X_out, Y_out)
        rest = whole - own if by_products else share.at[rows].set(0, mode="drop")

        def product(u: jax.Array, v: jax.Array) -> jax.Array:
            u, v = u * to_x, v * to_y
            if by_products:
                raw = jnp.concatenate([u, v], axis=1) @ rest
            elif compress:
                raw = covariances(jnp.ones(d + m, X.dtype), whole[0], whole[1], u, v) - covariances(weight, Z, T, u, v)
            else:
                raw = covariances(rest, whole[0], whole[1], u, v)
            return (raw / (1 - out) - jnp.outer(u @ x_shift + v @ y_shift, x_shift)) * to_x

        components = _covariation.extract(product, fold_x, m, k)
        sound = x_sound & y_sound
        if by_products:
            sound &= _covariation.is_accurate(components, fold_x)
        elif compress:  # Subtraction cannot show a direction that only the held-out rows span.
            sound &= (
                jnp.einsum("kd,hd->kh", components.rotations * to_x, Z) ** 2 @ weight <= 100 * components.variance
            ).all()
        return _predict(components, fold_x, fold_y, X_out), sound

    def refitted(rows: jax.Array) -> jax.Array:
        train = share.at[rows].set(0, mode="drop")
        train /= train.sum()
        x, y = (_covariation.scaling(_moments.moments(train, values), scale) for values in (X, Y))
        components = _covariation.extract(_covariation.through_rows(train, X, Y, x, y), x, m, k)
        return _predict(components, x, y, held_out(rows)[1])

    lanes = 1 if by_products else max(16, _LANE_ELEMENTS // ((3 * k + h) * d + (0 if compress else n)))
    quick = _lanes.in_batches(downdated, jnp.arange(len(members)), lanes)

    def settle(fold: Any) -> jax.Array:
        rows, (predicted, sound) = fold
        return _loop.otherwise(sound, predicted, lambda: refitted(rows))[0]

    positive = (share > 0).astype(jnp.int32)
    empty = positive.at[members].get(mode="fill", fill_value=0).sum(1) == positive.sum()
    return (
        *_loop.otherwise(quick[1].all(), quick[0], lambda: jax.lax.map(settle, (members, quick))),
        empty,
        [found.frame for found in moments],
    )


def _without(whole: Scaling, sums: jax.Array, squares: jax.Array, left: jax.Array, scale: bool) -> Any:
    """The scaling without rows that have these sums, its mean in the whole's units, and whether it is accurate."""
    shift = -sums / left
    variance = (whole.deviation**2 - squares) / left - shift**2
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
    vectors, deviations = _axes.principal(rows, joint.shape[1], rows.moments.frame.finite).axes
    factor = vectors * deviations[:, None] * rows.moments.frame.varies[None].astype(X.dtype)
    factor = poison(factor, rows.moments.frame.finite)
    return factor[:, : X.shape[1]], factor[:, X.shape[1] :]


def _predict(components: Components, x: Scaling, y: Scaling, X: jax.Array) -> jax.Array:
    scores = jnp.einsum("hd,kd->hk", x.apply(X), components.rotations).T
    steps = scores[:, :, None] * (components.y_loadings * y.unit[None])[:, None]
    return steps.cumsum(0) + y.mean[None, None]
