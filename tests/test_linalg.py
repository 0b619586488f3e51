"""The pieces of linear algebra that stand in for LAPACK, or for a plain product."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_same

from jaxlin._numerics import linalg
from jaxlin._solvers import lanczos
from jaxlin._solvers.ica import polar


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(7, 5), (2100, 2001)])
def test_every_form_of_the_product_with_its_lanes_and_its_gradient(shape, axis, rng):
    X, vectors = rng.standard_normal(shape, np.float32), rng.standard_normal((3, shape[axis]), np.float32)
    table = np.float64(X.T if axis else X)

    def product(vectors, X=X):
        return (linalg.times_transposed if axis else linalg.times)(vectors, X)

    assert_same(product(vectors), vectors @ table, 1e-5)
    assert_same(product(vectors[:1]), vectors[:1] @ table, 1e-5)
    assert_same(jax.vmap(product)(vectors[:, None])[:, 0], vectors @ table, 1e-5)
    assert_same(jax.vmap(product, (None, 0))(vectors[:1], np.stack([X, -X]))[1], -vectors[:1] @ table, 1e-5)
    assert_same(jax.grad(lambda v: product(v).sum())(vectors[:1])[0], table.sum(1), 1e-5)


@pytest.mark.parametrize("d", [5, 70, 701])
def test_gram_matrices_whole_and_split(d, dtype, rng):
    Z = rng.standard_normal((40, d))
    assert_same(linalg.gram(Z.astype(dtype)), Z.T @ Z, 50 * np.finfo(dtype).eps)


def test_the_nearest_rotation(dtype, rng):
    left, _, right = np.linalg.svd(rng.standard_normal((30, 30)))
    for size in (1e-6, 1, 1e6):
        matrix = (left * np.geomspace(size, size / 100, 30) @ right).astype(dtype)
        assert_same(polar(matrix), left @ right, 200 * np.finfo(dtype).eps)
    assert np.isnan(polar(np.diag([1.0, 0.0]).astype(dtype))).all()


SPECTRA = {
    "flat": np.linspace(1.1, 1, 150),
    "tied": np.r_[[3.0] * 5, np.linspace(2, 1, 145)],
    "tied beyond a block": np.r_[[3.0] * 10, np.linspace(2, 1, 140)],
    "spiked": np.r_[300, 50, np.linspace(1.5, 0.5, 148)],
    "mildly spiked": np.r_[45, 9, np.linspace(1.5, 0.5, 148)],
    "steep": 0.6 ** np.arange(150),
    "low rank": np.r_[12:0:-1, [0] * 138],
}


def test_leading_eigenpairs_are_right_or_declined(dtype, rng):
    basis = np.linalg.qr(rng.standard_normal((150, 150)))[0]
    solve = jax.jit(lambda matrix: lanczos.leading(lambda V: V @ matrix, 150, 10, dtype, lanczos.thrifty(10)))
    for name, values in SPECTRA.items():
        found, vectors, converged, _ = map(np.asarray, solve((basis * values @ basis.T).astype(dtype)))
        assert converged != (name == "tied beyond a block" or (name == "spiked" and dtype == np.float32)), name
        if converged:
            np.testing.assert_allclose(found, values[:10], rtol=1e-4)
            assert abs(vectors @ basis[:, 10:]).max() < (1e-3 if dtype == np.float32 else 1e-9), name


def test_deflation_finds_every_copy_of_a_tie_far_below_the_first():
    values = np.r_[1e20, [3.0] * 9, np.linspace(2, 1, 140)]
    with jax.enable_x64(True):
        solve = jax.jit(lambda values: lanczos.deflating(lambda V: V * values, 150, 10, values.dtype, True))
        vectors, found, _ = map(np.asarray, solve(values))
    assert found.all() and abs(vectors[:, 10:]).max() < 1e-8
    assert_same(vectors @ vectors.T, np.eye(10), 1e-8)


@pytest.mark.parametrize("p", [1, 12, 70])
def test_a_positive_definite_system_is_solved_and_any_other_gives_nan(p, dtype, rng):
    Z, right = rng.standard_normal((3 * p, p)).astype(dtype), rng.standard_normal((p, 2)).astype(dtype)
    matrix, solve = Z.T @ Z, jax.jit(linalg.solve_positive)
    expected = np.linalg.solve(matrix.astype(float), right)
    assert_allclose(solve(matrix, right), expected, atol=100 * np.finfo(dtype).eps)
    matrix[-1, -1] = 0
    assert np.isnan(solve(matrix, right)).all()
