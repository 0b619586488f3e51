import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from support import by_precision

import jaxlin
from jaxlin import information


@pytest.mark.parametrize("axis", [0, -1])
def test_equals_scipy_on_counts_with_zeros(axis, dtype, rng):
    p, q = rng.integers(0, 5, (6, 7)), rng.integers(1, 9, (6, 7))
    for found, expected in [
        (information.entropy(p, axis=axis, base=2), entropy(p, axis=axis, base=2)),
        (information.kl_divergence(p, q, axis=axis), entropy(p, q, axis=axis)),
        (information.kl_divergence(q, p, axis=axis), entropy(q, p, axis=axis)),
        (information.cross_entropy(p, q, axis=axis), entropy(p, axis=axis) + entropy(p, q, axis=axis)),
        (information.js_divergence(p, q, axis=axis), jensenshannon(p, q, axis=axis) ** 2),
    ]:
        assert_allclose(found, expected, rtol=by_precision(dtype, 1e-5, 1e-12))


def test_close_distributions_keep_their_digits():
    assert_allclose(information.kl_divergence([1025, 1023], [1, 1]), entropy([1025, 1023], [1, 1]), rtol=1e-3)


@pytest.mark.parametrize("measure", [information.cross_entropy, information.kl_divergence, information.js_divergence])
def test_gradients_are_finite_at_zeros_and_right_elsewhere(measure):
    assert np.isfinite(jax.grad(measure, (0, 1))(np.float32([0, 0, 1, 2]), np.float32([0, 1, 1, 1]))).all()
    with jax.enable_x64(True):
        p, q, h = np.array([1.0, 2, 3]), np.array([3.0, 2.1, 1]), 1e-6 * np.eye(3)
        assert_allclose(jax.grad(measure)(p, q), (measure(p + h, q) - measure(p - h, q)) / 2e-6, atol=1e-8)


def test_mutual_information_of_tables_and_labels(dtype, rng):
    x = rng.integers(0, 4, 200)
    y = (x + rng.integers(0, 2, 200)) % 4
    expected = mutual_info_score(x, y)
    for found in [
        information.mutual_information(np.histogram2d(x, y, 4)[0]),
        information.mutual_information(x * 2**40, np.array(list("abcd"))[y]),
        jax.jit(information.mutual_information)(x, y),
        information.mutual_information(np.r_[x, 9], np.r_[y, 9], sample_weight=np.r_[np.full(200, 2), 0]),
    ]:
        assert_allclose(found, expected, rtol=1e-5)


def test_the_binned_estimate_nears_the_gaussian_value(rng):
    x, noise = rng.standard_normal((2, 50_000))
    assert_allclose(information.binned_mutual_information(x, 0.6 * x + 0.8 * noise, bins=32), -np.log(0.8), atol=0.01)
    assert information.binned_mutual_information(x, noise, bins=32) < 0.015


@pytest.mark.parametrize("bad", [[0.0, 0.0], [-1.0, 2.0], [-1.0, -1.0], [np.nan, 1.0]])
def test_what_is_no_distribution_is_an_error_or_nan(bad):
    with pytest.raises(jaxlin.InputError, match="not negative"):
        information.kl_divergence([1, 1], bad)
    assert_allclose(jax.jit(information.entropy)(np.array([bad, [1, 1]])), [np.nan, np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("reach", [15, 37.5])
def test_thin_tails(reach):
    x = np.linspace(-reach, reach, 301)
    p, q = np.exp(-(x**2) / 2), np.exp(-((x - 1) ** 2) / 2)
    js = jensenshannon(p + 1e-300, q + 1e-300) ** 2
    assert_allclose([information.kl_divergence(p, q), information.js_divergence(p, q)], [0.5, js], rtol=1e-6)
    assert_allclose(information.cross_entropy(p, q), entropy(p) + 0.5, rtol=1e-6)
    assert_allclose(jax.vmap(information.kl_divergence, (0, None))(np.stack([p, q]), q), [0.5, 0], atol=1e-6)
    assert_allclose(jax.jit(information.js_divergence)(p, q), js, rtol=1e-5)
    assert_allclose(jax.jit(information.mutual_information)(np.diag(p)), entropy(p), rtol=1e-5)


@pytest.mark.parametrize("q", [[1e-37, 1e6], [1e-42, 1.0]])
def test_what_normalising_would_round_to_zero_in_float32(q):
    p, q = np.float32([1, 1]), np.float32(q)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_allclose(jax.jit(information.kl_divergence)(p, q), entropy(p, q.astype(float)), rtol=1e-5)


def test_large_and_broadcast_input(rng):
    p, q = rng.random((300, 2, 200)), rng.random((300, 1, 200))
    assert_allclose(information.kl_divergence(p, q, axis=0), entropy(p, q, axis=0), rtol=1e-5)


@pytest.mark.parametrize("ones", [1, 50, 500, 950])
@pytest.mark.parametrize("bins", [2, 16])
def test_a_tie_swallows_no_other_value(ones, bins):
    x = (np.arange(1000) < ones) * 1.0
    for measure in (
        information.binned_mutual_information,
        jax.jit(information.binned_mutual_information, static_argnames="bins"),
    ):
        assert_allclose(measure(x, -x, bins=bins), entropy([ones, 1000 - ones]), rtol=1e-4)
    assert_allclose(information.binned_mutual_information(1.7e9 + x, x), entropy([ones, 1000 - ones]), rtol=1e-5)


def test_continuous_values_are_not_labels_but_many_ids_are(rng):
    x, ids = rng.random(300), rng.integers(0, 200, (2, 300))
    with pytest.raises(jaxlin.InputError, match="binned"):
        information.mutual_information(ids[0], x.round(2))
    assert np.isnan(jax.jit(information.mutual_information)(x, x))
    assert_allclose(information.mutual_information(*ids), mutual_info_score(*ids), rtol=1e-6)
