"""The pieces of linear algebra that stand in for LAPACK, or for a plain product."""

import jax
import numpy as np
import pytest
from support import assert_same

from jaxlin import _linalg


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(7, 5), (2100, 2001)])
def test_every_form_of_the_product_with_its_lanes_and_its_gradient(shape, axis, rng):
    X, vectors = rng.standard_normal(shape, np.float32), rng.standard_normal((3, shape[axis]), np.float32)
    table = np.float64(X.T if axis else X)

    def product(vectors, X=X):
        return _linalg.contract(vectors, X, axis)

    assert_same(product(vectors), vectors @ table, 1e-5)
    assert_same(product(vectors[:1]), vectors[:1] @ table, 1e-5)
    assert_same(jax.vmap(product)(vectors[:, None])[:, 0], vectors @ table, 1e-5)
    assert_same(jax.vmap(product, (None, 0))(vectors[:1], np.stack([X, -X]))[1], -vectors[:1] @ table, 1e-5)
    assert_same(jax.grad(lambda v: product(v).sum())(vectors[:1])[0], table.sum(1), 1e-5)


@pytest.mark.parametrize("d", [5, 70, 701])
def test_gram_matrices_whole_and_split(d, dtype, rng):
    Z = rng.standard_normal((40, d))
    assert_same(_linalg.gram(Z.astype(dtype)), Z.T @ Z, 50 * np.finfo(dtype).eps)


def test_the_nearest_rotation(dtype, rng):
    left, _, right = np.linalg.svd(rng.standard_normal((6, 6)))
    for size in (1e-6, 1, 1e6):
        matrix = (left * np.geomspace(size, size / 100, 6) @ right).astype(dtype)
        assert_same(_linalg.polar(matrix), left @ right, 200 * np.finfo(dtype).eps)
    assert np.isnan(_linalg.polar(np.diag([1.0, 0.0]).astype(dtype))).all()


@pytest.mark.parametrize("spectrum", ["flat", "tied", "spiked", "steep", "low rank"])
def test_leading_eigenpairs_are_right_or_declined(spectrum, dtype, rng):
    values = {
        "flat": np.linspace(1.1, 1, 150),
        "tied": np.r_[[3.0] * 5, np.linspace(2, 1, 145)],
        "spiked": np.r_[300, 50, np.linspace(1.5, 0.5, 148)],
        "steep": 0.5 ** np.arange(150),
        "low rank": np.r_[7:0:-1, [0] * 143],
    }[spectrum]
    basis = np.linalg.qr(rng.standard_normal((150, 150)))[0]
    found, vectors, converged = _linalg.leading((basis * values @ basis.T).astype(dtype), 5)
    assert converged or spectrum in ("steep", "low rank")
    if converged:
        np.testing.assert_allclose(found, values[:5], rtol=1e-4)
        assert abs(vectors @ basis[:, 5:]).max() < (1e-3 if dtype == np.float32 else 1e-9)
