"""The permutation test and the bootstrap of groups, of components and under jit."""

import functools
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from support import labelled

import jaxlin
from jaxlin import inference, logistic, model_selection, pca, pipeline

X, Y = labelled(120, 6, strength=2)
FOLDS = model_selection.stratified_kfold(Y, 4)
KEY = jax.random.key(0)
permute = functools.partial(model_selection.permutation_test, key=KEY, n_permutations=39, l2=1.0)

#: A model whose params are the weights that it was given.
WEIGHTS = SimpleNamespace(fit=lambda X, *, sample_weight: ({"weights": sample_weight * 1.0}, None))


def test_a_real_effect_gets_the_least_p_value_and_jit_agrees():
    found = permute(logistic, X, Y, folds=FOLDS)
    assert_allclose(found.score, model_selection.cross_validate(logistic, X, Y, folds=FOLDS, l2=1.0).mean, rtol=1e-4)
    assert_allclose(found.p_value, 1 / 40)
    traced = jax.jit(lambda X, y, key: permute(logistic, X, y, folds=FOLDS, key=key))(X, Y, KEY)
    assert_allclose(traced.permuted_scores, found.permuted_scores, atol=1e-4)


def test_p_values_are_uniform_without_an_effect(rng):
    p_values = np.array([permute(logistic, rng.standard_normal(X.shape), Y, folds=FOLDS).p_value for _ in range(60)])
    assert abs(p_values.mean() - 0.5) < 0.12 and (p_values < 0.11).mean() < 0.25


def test_speakers_exchange_their_labels_whole(rng):
    """A model that recognises the speaker scores well under any labelling of the speakers."""
    speakers = np.arange(120) // 20
    table, y = 5 * np.eye(6)[speakers] + rng.standard_normal((120, 6)), speakers % 2
    assert_allclose(permute(logistic, table, y, folds=FOLDS).p_value, 1 / 40)
    assert np.max(permute(logistic, table, y, folds=FOLDS, groups=speakers).permuted_scores) < 0.2


def test_labels_that_vary_within_groups_stay_in_them(rng):
    """Only the site predicts the label, and shuffling within sites keeps that."""
    sites = np.arange(120) // 20
    table, y = 5 * np.eye(6)[sites], np.arange(120) % 20 < np.where(sites % 2, 18, 2)
    assert np.max(permute(logistic, table, y, folds=FOLDS, groups=sites).permuted_scores) < 0.55


def test_the_bootstrap_draws_whole_groups_that_have_weight():
    groups, weights = np.arange(120) // 4, np.where(np.arange(120) < 8, 0, 0.5)
    options = {"n_resamples": 200, "groups": groups, "sample_weight": weights}
    drawn = np.asarray(inference.bootstrap(WEIGHTS, X, key=KEY, **options)[0]["weights"]).reshape(200, 30, 4) * 2
    assert (drawn == drawn[..., :1]).all() and (drawn[:, :2] == 0).all() and (drawn[..., 0].sum(1) == 28).all()
    assert_allclose(drawn[:, 2:].var(), 27 / 28, rtol=0.1)
    traced = jax.jit(lambda key: inference.bootstrap(WEIGHTS, X, key=key, batch_size=50, **options)[0]["weights"])(KEY)
    assert_array_equal(np.asarray(traced).reshape(drawn.shape) * 2, drawn)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_counts_are_resampled_multinomially(wrap):
    counts = np.array([0, 1, 10, 500, 100_000])
    fits, _ = wrap(lambda w: inference.bootstrap(WEIGHTS, X[:5], key=KEY, n_resamples=2000, sample_weight=w))(counts)
    drawn, share = np.asarray(fits["weights"], float), counts / counts.sum()
    assert (drawn.sum(1) == counts.sum()).all()
    assert_allclose(drawn.mean(0), counts, rtol=0.1)
    assert_allclose(drawn.var(0), counts * (1 - share), rtol=0.15)


def test_components_are_matched_before_the_next_step_learns_from_them(rng):
    table = rng.standard_normal((120, 6)) * [3, 2.9, 0.1, 0.1, 0.1, 0.1]
    model = pipeline.chain(pipeline.step(pca, n_components=2), logistic)
    reference, _ = model.fit(table, Y, l2=1.0)
    fits, _ = inference.bootstrap(model, table, Y, key=KEY, n_resamples=40, l2=1.0)
    cosines = (np.asarray(fits["pca"]["components"]) * np.asarray(reference["pca"]["components"])).sum(-1)
    assert cosines.min() > 0.7
    alone, _ = inference.bootstrap(logistic, table[:, :2], Y, key=KEY, n_resamples=40, l2=1.0)
    slopes = np.einsum("bk,bkd->bd", fits["logistic"]["w"], fits["pca"]["components"])
    assert_allclose(slopes[:, :2], alone["w"], atol=5e-3)


def test_a_cubic_in_the_year_is_bootstrapped_like_its_centred_form(rng):
    year = rng.integers(1950, 2021, 120) * 1.0
    centred = (year - 1985) / 20
    y = rng.random(120) < 1 / (1 + np.exp(centred - centred**3 / 2))
    fits, _ = inference.bootstrap(logistic, np.c_[year, year**2, year**3], y, key=KEY, n_resamples=40)
    weights = inference.bootstrap(WEIGHTS, X, key=KEY, n_resamples=40)[0]["weights"]
    expected = sm.GLM(
        y, np.vander(centred, 4), sm.families.Binomial(), freq_weights=np.asarray(weights[7], float)
    ).fit()
    assert_allclose(fits["w"][7, 2] * 20**3, expected.params[0], rtol=1e-3)


def test_a_traced_draw_takes_no_step_for_each_row():
    def drawn(X, weights):
        return inference.bootstrap(WEIGHTS, X, key=KEY, n_resamples=8, sample_weight=weights)[0]

    program = str(jax.make_jaxpr(drawn)(np.ones((7001, 2)), np.ones(7001)))
    assert max(map(int, re.findall(r"length=(\d+)", program)), default=0) <= 8


def test_unclear_resampling_is_refused():
    for call, message in [
        (lambda: inference.bootstrap(logistic, X, Y, key=KEY, groups=np.zeros(120)), "two groups"),
        (lambda: inference.bootstrap(logistic, X, Y, key=KEY, groups=np.arange(5)), "5 entries"),
        (lambda: model_selection.permutation_test(pca, X, Y, folds=4, key=KEY), "learns from it"),
        (lambda: permute(logistic, X, Y, folds=4, metric=["roc_auc", "f1"]), "one metric"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()


def test_the_bootstrap_does_not_guess_what_to_resample_in_proportions():
    dose, shares, options = [[0.0], [1], [2]], [0.1, 0.4, 0.8], {"key": jax.random.key(0), "sample_weight": [10] * 3}
    with pytest.raises(jaxlin.InputError, match="trials"):
        inference.bootstrap(logistic, dose, shares, **options)


def test_a_permutation_test_shuffles_each_counted_row():
    rows, y, folds = np.array([[0.0], [0], [1], [1]] * 2), np.arange(8) % 2, np.arange(8) // 4
    counts = np.array([20, 10, 10, 20] * 2)
    found = permute(logistic, rows, y, folds=folds, sample_weight=counts)
    repeated = permute(logistic, rows.repeat(counts, 0), y.repeat(counts), folds=folds.repeat(counts))
    assert_allclose(found.permuted_scores, repeated.permuted_scores, rtol=1e-5)
    assert_allclose(found.p_value, 1 / 40)
    with pytest.raises(jaxlin.InputError, match="offset"):
        permute(logistic, X, Y, folds=FOLDS, offset=X[:, 0])


def test_traced_trials_are_not_resampled():
    model = SimpleNamespace(fit=lambda X, y, *, sample_weight: WEIGHTS.fit(X, sample_weight=sample_weight))

    def drawn(trials):
        options = {"key": KEY, "n_resamples": 2, "sample_weight": trials}
        return inference.bootstrap(model, X, (Y + 1) / 4, **options)[0]["weights"]

    assert np.isnan(jax.jit(drawn)(np.full(120, 4.0))).all()
