"""Sparse X gives the classifiers the answers of the same matrix held densely. The reducers' tests cover theirs."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse as jax_sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from support import assert_same, objective, reference_fit, short_programs_only

import jaxlin
from jaxlin import logistic, softmax, standardize


def documents(n, d, per_row, K=2):
    """Counts of words whose frequencies fall as in text, with some empty rows and columns, and labels."""
    rng = np.random.default_rng(0)
    words = (d ** rng.random(n * per_row)).astype(np.int64) - 1
    X = scipy.sparse.coo_array((np.ones(len(words)), (rng.integers(3, n, len(words)), words)), (n, d)).tocsr()
    X.data = np.sqrt(X.data / per_row)
    return X, (X @ rng.standard_normal((d, K)) * 2 + rng.gumbel(size=(n, K))).argmax(1)


X, Y = documents(600, 30, 5)
EXPECTED = reference_fit(X.toarray(), Y, 1.0)


def untidy():
    """Each entry in two parts, in no order, beside stored zeros, with 64-bit indices."""
    rows, columns = (np.tile(index, 3).astype(np.int64) for index in X.tocoo().coords)
    order = np.random.default_rng(0).permutation(len(rows))
    values = np.concatenate([X.data + 5, np.full(X.nnz, -5.0), 0 * X.data])
    return scipy.sparse.coo_array((values[order], (rows[order], columns[order])), X.shape)


@pytest.mark.parametrize(
    "make",
    [X.tocsc, X.tolil, X.todok, X.tobsr, untidy]
    + [lambda: jax_sparse.BCOO.from_scipy_sparse(untidy()), lambda: jax_sparse.BCSR.fromdense(X.toarray(), nse=9999)],
)
def test_every_format(make):
    with short_programs_only():
        params, _ = logistic.fit(make(), Y, l2=1.0)
    assert_same(params, EXPECTED, 1e-3)
    assert_allclose(logistic.transform(params, make()), logistic.transform(params, X.toarray()), atol=1e-5)


def test_both_pytrees_pass_through_jit_and_grad():
    def held_out(l2, X):
        return logistic.loss(logistic.fit(X, Y, l2=l2)[0], X, Y)

    up, down = (objective(reference_fit(X.toarray(), Y, l2), X.toarray(), Y) for l2 in (1.01, 0.99))
    assert_allclose(jax.jit(jax.grad(held_out))(1.0, jaxlin.sparse(X)), (up - down) / 0.02, rtol=5e-3)
    found = jax.jit(logistic.transform)(EXPECTED, jax_sparse.BCOO.from_scipy_sparse(untidy()))
    assert_allclose(found, X @ EXPECTED["w"] + EXPECTED["b"], atol=1e-5)


def test_no_penalty_and_dense_columns_in_wild_units(rng):
    seconds, weights = rng.integers(0, 600, 600), rng.integers(0, 3, 600)
    benign = np.c_[X[:, :8].toarray(), seconds / 600, rng.standard_normal(600)]
    wild = benign * np.r_[[1] * 8, 600, 1e-9] + np.r_[[0] * 8, 1.7e9, 0]
    wild[weights == 0, 0] = np.nan
    params, _ = logistic.fit(scipy.sparse.csr_array(wild), Y, sample_weight=weights)
    expected = reference_fit(benign, Y, sample_weight=weights)
    found = logistic.transform(params, scipy.sparse.csr_array(wild[weights > 0]))
    assert_allclose(found, benign[weights > 0] @ expected["w"] + expected["b"], atol=1e-3)


def test_many_columns_in_a_sweep_with_nothing_dense():
    X, y = documents(1500, 20_000, 20, K=3)
    with short_programs_only():
        path, _ = jax.vmap(lambda l2: softmax.fit(X, y, l2=l2))(np.array([0.1, 1.0]))
    peer = LogisticRegression(C=10, solver="newton-cg", tol=1e-9).fit(X, y)
    best = objective({"w": peer.coef_.T, "b": peer.intercept_}, X, y, 0.1)
    assert objective({name: lanes[0] for name, lanes in path.items()}, X, y, 0.1) < best * (1 + 1e-6)
    program = jax.jit(lambda X: softmax.fit(X, y, l2=1.0)).lower(jaxlin.sparse(X)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * 1500 * 20_000 / 10


def test_a_lasso_on_many_columns():
    X, y = documents(1500, 3000, 20)
    params, _ = logistic.fit(X, y, l1=0.5)
    slope = X.T @ (np.asarray(logistic.predict_proba(params, X), float) - y)
    used = np.asarray(params["w"] != 0)
    assert 5 < used.sum() < 1000 and abs(slope[~used]).max() < 0.505
    assert_allclose(slope[used], -0.5 * np.sign(params["w"][used]), atol=5e-3)


def test_what_cannot_be_sparse_is_refused_with_the_remedy():
    spoiled = X.tolil()
    spoiled[7, 4] = np.nan
    before = untidy()
    for call, message in [
        (lambda: logistic.fit(X, Y, firth=True), "toarray"),
        (lambda: standardize.fit(X), "toarray"),
        (lambda: logistic.fit(*documents(50, 3000, 5)), "needs a penalty"),
        (lambda: logistic.fit(spoiled, Y, l2=1.0), "column 4 has a missing value .* row 7"),
        (lambda: logistic.predict(EXPECTED, spoiled), "row 7"),
        (lambda: logistic.fit(before, Y[1:]), "shape"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()
    assert_array_equal(before.data, untidy().data)


def test_a_full_column_of_close_timestamps(rng):
    dense = np.c_[1.7e9 + 1000 * rng.random(600), X.toarray()[:, 1:]]
    assert_same(logistic.fit(scipy.sparse.csr_array(dense), Y, l2=1.0)[0], logistic.fit(dense, Y, l2=1.0)[0], 1e-4)


def test_a_pipeline_ignores_nan_in_a_row_without_weight():
    model, weights = jaxlin.pipeline.chain(jaxlin.pca, logistic), np.r_[0, np.ones(599)]
    spoiled = X.toarray()
    spoiled[0, 0] = np.nan
    fits = [
        model.fit(each, Y, n_components=3, sample_weight=weights)[0] for each in (scipy.sparse.csr_array(spoiled), X)
    ]
    assert_same(*fits, 1e-3)


def test_the_loss_of_pls_takes_sparse_rows():
    params, info = jaxlin.pls.fit(X.toarray(), Y, n_components=2)
    assert_allclose(jaxlin.pls.loss(params, X, Y), info.loss, rtol=1e-3)


def test_other_sparse_formats_of_jax_are_refused():
    with pytest.raises(jaxlin.InputError, match="BCOO or BCSR"):
        logistic.fit(jax_sparse.CSC.fromdense(jax.numpy.eye(2)), [0, 1], l2=1.0)
