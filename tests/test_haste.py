"""An eager fit compiles its fallbacks only for data that needs them, and is right either way."""

import jax
import numpy as np
import pytest
from support import assert_same, labelled, no_compiling, objective, reference_fit

import jaxlin
from jaxlin import _haste, _loop, _status, logistic, pca, pls, softmax


def test_the_fallback_is_traced_only_once_it_is_needed():
    traced = []

    @_haste.compiled_fit
    def magnitude(x):
        found, final = _loop.otherwise(x > 0, x, lambda: traced.append(True) or -x)
        return _status.finish(found, _status.first_failure((~final, jaxlin.Status.NO_CONVERGENCE)), 0, x)

    assert magnitude(np.float32(2))[0] == 2 and not traced
    assert magnitude(np.float32(-3))[0] == 3 and traced
    with no_compiling():
        assert magnitude(np.float32(4))[0] == 4
    assert jax.jit(lambda: magnitude(np.float32(-5))[0])() == 5


def test_columns_that_a_sample_misjudges(rng):
    X = rng.standard_normal((961, 4))
    X[::20, 0] += 1e4  # Exactly the rows that the first guess reads.
    assert_same(pca.fit(X, n_components=1)[0]["explained_variance"], X.var(0).max(keepdims=True), 1e-4)
    X = np.r_[X, X[:1]] * [1, 1, 1, 1e-25]
    assert_same(pls.predict(pls.fit(X, X[:, 3] * 1e25, n_components=4)[0], X), X[:, 3] * 1e25, 1e-3)


@pytest.mark.parametrize(("n", "d"), [(301, 9), (701, 400), (31, 200)])
def test_leading_components_far_below_the_first(n, d, rng):
    X = (rng.standard_normal((n, d)) * np.r_[1e4, 3, 2, [0.1] * (d - 3)]) @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    expected = np.linalg.svd(X - X.mean(0), compute_uv=False)[:3] / n**0.5
    np.testing.assert_allclose(pca.fit(X, n_components=3)[0]["scale"], expected, rtol=1e-3)


@pytest.mark.parametrize("K", [2, 3])
def test_plain_newton_declines_collinear_columns_and_the_fit_splits_their_weight(K, dtype):
    X, y = labelled(203, 3, K)
    params, _ = (logistic if K == 2 else softmax).fit(np.c_[X, X[:, 0]], y)
    expected = reference_fit(X, y)
    assert_same(params["w"][0] + params["w"][3], expected["w"][0], 1e-3)
    assert abs(params["w"]).max() < 3 * abs(expected["w"]).max()


@pytest.mark.parametrize("d", [20, 60])
@pytest.mark.parametrize("kind", ["rare events", "strong signal", "skewed columns", "no intercept"])
def test_large_fits_reach_the_optimum_alone_and_in_a_sweep(kind, d, rng):
    X = labelled(25_000, d)[0]
    X = np.exp(X / 2) if kind == "skewed columns" else X + 1
    z = X @ rng.standard_normal(d)
    z = (z - z.mean()) / z.std() * (12 if kind == "strong signal" else 2) - (7 if kind == "rare events" else 0)
    y, options = (z + rng.logistic(size=len(z)) > 0).astype(int), {"fit_intercept": kind != "no intercept"}
    best = objective(reference_fit(X, y, 1.0, **options), X, y, 1.0)
    assert objective(logistic.fit(X, y, l2=1.0, **options)[0], X, y, 1.0) < best * (1 + 1e-6)
    if d == 60:
        path, _ = jax.vmap(lambda l2: logistic.fit(X, y, l2=l2, **options))(np.array([100.0, 1.0]))
        assert objective({name: lanes[1] for name, lanes in path.items()}, X, y, 1.0) < best * (1 + 1e-6)


def test_very_wide_pls_stays_in_the_span_of_the_rows_without_its_fallback(rng):
    X, y = rng.standard_normal((41, 9001), np.float32), rng.standard_normal(41, np.float32)
    with _haste._HASTY(True):
        params, info = jax.jit(lambda X, y: pls.fit(X, y, n_components=10, scale=False))(X, y)
    assert info.ok
    assert_same(params["w"] * 100, np.linalg.pinv(np.float64(X) - X.mean(0, float), 1e-9) @ (y - y.mean()) * 100, 1e-4)


def test_lanes_that_each_have_a_large_table():
    X, y = labelled(6000, 50)
    tables, labels = X.reshape(2, -1, 50), y.reshape(2, -1)
    found, _ = jax.vmap(lambda X, y: logistic.fit(X, y, l2=1.0))(tables, labels)
    assert_same({name: lanes[1] for name, lanes in found.items()}, reference_fit(tables[1], labels[1], 1.0), 2e-3)
