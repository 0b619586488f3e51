import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.linalg import expm
from sklearn.datasets import load_digits
from sklearn.decomposition import FastICA
from support import assert_same, mixed, short_programs_only

import jaxlin
from jaxlin import ica, information
from jaxlin._numerics import design
from jaxlin._solvers import ica as solver

S, X, A = mixed(4000)


@pytest.mark.parametrize(
    ("contrast", "algorithm"), [("logcosh", "parallel"), ("exp", "deflation"), ("cube", "parallel")]
)
def test_separates_sub_and_super_gaussian_sources(contrast, algorithm, dtype):
    with short_programs_only():
        params, info = ica.fit(X, contrast=contrast, algorithm=algorithm)
    assert ica.amari_distance(params["unmixing"], A) < 0.04
    assert_allclose(np.cov(ica.transform(params, X).T, ddof=0), np.eye(4), atol=1e-3)
    value, grad = jax.value_and_grad(ica.loss)(params, X, contrast=contrast, algorithm=algorithm)
    assert_allclose(value, info.loss, rtol=1e-3)
    assert abs(grad["unmixing"]).max() < 2e-3


def test_a_function_serves_as_the_contrast():
    found, expected = ica.fit(X, contrast=lambda s: jax.numpy.logaddexp(s, -s))[0], ica.fit(X)[0]
    assert_same(found, expected, 2e-3)


def test_equals_scikit_learn_and_ignores_units():
    params, _ = ica.fit(X)
    assert ica.amari_distance(params["unmixing"], FastICA(tol=1e-12, random_state=0).fit(X).mixing_) < 1e-3
    assert (np.diff(params["non_gaussianity"]) <= 0).all()
    other = X * [1e-15, 1, 1e9, 3]
    assert_same(ica.transform(ica.fit(other)[0], other), ica.transform(params, X), 2e-3)
    sources = ica.transform(params, X)
    before, after = (information.binned_mutual_information(Z[:, 0], Z[:, 1]) for Z in (X, sources))
    assert after < before


def test_rank_deficient_input_gives_rank_many_sources():
    wider = np.c_[X[:, :3], X[:, 0] - X[:, 1]]
    params, _ = ica.fit(wider)
    assert params["unmixing"].shape == (3, 4)
    assert_same(ica.inverse_transform(params, ica.transform(params, wider)), wider, 1e-4)
    traced, _ = jax.jit(ica.fit)(wider)
    assert_same(traced["unmixing"], np.r_[params["unmixing"], np.zeros((1, 4))], 2e-3)


def test_gaussian_sources_show_as_such(rng):
    params, _ = ica.fit(np.c_[S[:, :2], rng.standard_normal((4000, 2))] @ A.T)
    assert params["non_gaussianity"][1] > 4 * params["non_gaussianity"][2]


def test_restarts_on_digits_all_end_in_minima():
    digits = load_digits().data
    with jax.enable_x64(True):
        fits, info = jax.vmap(lambda key: ica.fit(digits, n_components=10, key=key))(
            jax.random.split(jax.random.key(0), 6)
        )
    assert np.all(info.ok)
    upper = np.triu_indices(10, 1)
    for unmixing in np.asarray(fits["unmixing"]):
        sources = (digits - digits.mean(0)) @ unmixing.T

        def loss(angles, sources=sources):
            turn = np.zeros((10, 10))
            turn[upper] = angles
            return -abs(np.log(np.cosh(sources @ expm(turn - turn.T))).mean(0) - 0.3745672).sum()

        turns = np.r_[np.eye(45), np.random.default_rng(0).standard_normal((20, 45)) / 7] * 0.01
        assert min(min(loss(turn), loss(-turn)) for turn in turns) > loss(np.zeros(45)) - 1e-7


def test_a_start_on_a_saddle_is_left():
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 15)] * 2), -1).reshape(-1, 2)
    white = solver.White(design.dense(np.float32(grid / grid.std(0)), np.full(225, 1 / 225, np.float32)))
    task, diagonal = solver.Task(None, ~np.eye(2, dtype=bool)), np.float32([[1, 1], [-1, 1]]) / 2**0.5
    optimise, logcosh = jax.jit(solver.optimise, static_argnums=0), ica._CONTRASTS["logcosh"]
    found = optimise(solver.Method(logcosh, 1, True), white, diagonal, task, 1e-4, 100)
    assert found.status == jaxlin.Status.OK and abs(found.W).max() > 0.9999
    assert optimise(solver.Method(logcosh, 1, False), white, diagonal, task, 1e-4, 100).status


def test_many_rows_and_an_ill_conditioned_mixture_need_no_fallback():
    _, data, mixing = mixed(12_000, 16)
    turn = np.linalg.qr(mixing)[0] * np.geomspace(1, 0.03, 16)
    with short_programs_only():
        params, _ = ica.fit((data - 1) @ turn.T)
    assert ica.amari_distance(params["unmixing"], turn @ mixing) < 0.02


def test_a_source_that_is_the_difference_of_two_timestamps():
    start = 1.7e9 + 5e6 * S[:, 3]
    data = np.c_[start, start + 60 * S[:, 0], S[:, 1:3] @ A[:2, :2]]
    params, _ = ica.fit(data)
    assert abs(np.corrcoef(S.T, ica.transform(params, data).T)[:4, 4:]).max(1).min() > 0.995
    assert jax.jit(ica.fit)(data)[1].status == jaxlin.Status.NEEDS_X64
    assert np.isnan(jax.jit(ica.transform)(params, data)).all()


def test_a_full_block_of_indicators_gives_one_source_fewer(rng):
    assert ica.fit(np.c_[np.eye(3)[rng.integers(0, 3, 4000)], S[:, 0]])[0]["unmixing"].shape == (3, 4)


def test_sparse_rows_are_refused_with_the_remedy():
    with pytest.raises(jaxlin.InputError, match="pca"):
        ica.fit(scipy.sparse.csr_array(X))


def test_align_undoes_a_shuffle_and_flips():
    params, order, signs = jax.tree.map(np.asarray, ica.fit(X)[0]), [2, 0, 3, 1], np.float32([1, -1, -1, 1])
    moved = {"unmixing": params["unmixing"][order] * signs[:, None], "mixing": params["mixing"][:, order] * signs}
    moved["non_gaussianity"] = params["non_gaussianity"][order]
    assert_same(jax.jit(ica.align)(params | moved, params), params, 0)


def test_resamples_show_that_gaussian_sources_are_unstable(rng):
    data = np.c_[S[:, 0], rng.standard_normal((4000, 3))] @ A.T
    found = ica.stability(ica.fit(data)[0], data, key=jax.random.key(0), n_runs=12, resample=True)
    assert found.similarity.shape == (12, 4) and found.similarity[:, 0].min() > 0.99
    assert found.score[0] > 0.9 and found.score[1:].max() < 0.8


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_second_derivatives_of_the_loss(algorithm, rng):
    params = jax.tree.map(np.float64, ica.fit(X)[0])
    direction = jax.tree.map(lambda value: rng.standard_normal(value.shape), params)

    def slope(step):
        moved = jax.tree.map(lambda value, change: value + step * change, params, direction)
        return jax.grad(ica.loss)(moved, X[:300], algorithm=algorithm)["unmixing"]

    with jax.enable_x64(True):
        both = jax.jit(lambda step: jax.jvp(slope, (step,), (1.0,)))
        assert_same(both(0.0)[1], (both(1e-6)[0] - both(-1e-6)[0]) / 2e-6, 1e-5)


def test_second_derivatives_of_the_fit(rng):
    data, direction = np.c_[X[:300, :3], 0.1 * rng.standard_normal(300)], rng.standard_normal((300, 4))

    def slope(step):
        return jax.jvp(lambda s: ica.fit(data + s * direction, n_components=2, tol=1e-11)[0], (step,), (1.0,))[1]

    with jax.enable_x64(True):
        both = jax.jit(lambda step: jax.jvp(slope, (step,), (1.0,)))
        (up, _), (down, _), (_, found) = both(1e-5), both(-1e-5), both(0.0)
        for name in "unmixing", "mixing", "non_gaussianity":
            assert_same(found[name], (up[name] - down[name]) / 2e-5, 1e-4)


def test_derivatives_by_deflation_with_fewer_components(rng):
    data, direction = np.c_[X[:300], 0.1 * rng.standard_normal(300)], rng.standard_normal((300, 5))
    with jax.enable_x64(True):

        def mixing(data):
            return ica.fit(data, n_components=3, algorithm="deflation", tol=1e-11)[0]["mixing"]

        expected = (mixing(data + 1e-6 * direction) - mixing(data - 1e-6 * direction)) / 2e-6
        assert_same(jax.jvp(mixing, (data,), (direction,))[1], expected, 1e-3)


def test_remove_sources():
    params, _ = ica.fit(X)
    kept = ica.transform(params, X) * np.array([1, 0, 1, 0])
    for chosen in ([1, 3], np.array([False, True, False, True])):
        assert_same(ica.remove_sources(params, X, chosen), ica.inverse_transform(params, kept), 1e-4)
    with pytest.raises(jaxlin.InputError, match="0 to 3"):
        ica.remove_sources(params, X, [4])


def test_amari_distance_by_hand():
    assert ica.amari_distance([[0, -3], [2, 0]], np.eye(2)) == 0
    assert ica.amari_distance(np.ones((2, 2)), np.eye(2)) == 1


def test_running_out_of_passes():
    with pytest.raises(jaxlin.ConvergenceError):
        ica.fit(X, max_iter=2)


def test_stability_of_sources_far_from_zero():
    far = X + 1e7
    assert (ica.stability(ica.fit(far)[0], far, key=jax.random.key(0), n_runs=2).score > 0.9).all()


def test_whitening_on_the_host_gives_the_sources_of_the_compiled_fit(rng):
    wide = X @ rng.standard_normal((4, 9)) + 0.01 * rng.standard_normal((4000, 9))
    with short_programs_only():
        lanes, _ = jax.vmap(lambda X: ica.fit(X, n_components=4))(wide[None])
        assert_same(ica.fit(wide, n_components=4)[0], {name: np.asarray(lanes[name])[0] for name in lanes}, 2e-3)
