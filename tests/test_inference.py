import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from support import by_precision, labelled

import jaxlin
from jaxlin import inference, logistic, softmax

SPECTOR = sm.datasets.spector.load_pandas()
X, Y = SPECTOR.exog, SPECTOR.endog


def flat(params):
    return np.concatenate([np.asarray(params["b"])[None], params["w"]])


@pytest.mark.parametrize(("kind", "cov_type"), [("classical", "nonrobust"), ("sandwich", "HC0")])
def test_logistic_equals_statsmodels_on_repeated_rows(kind, cov_type, dtype):
    weights = np.arange(32) % 3 + 1
    rows = np.repeat(np.arange(32), weights)
    peer = sm.Logit(Y.values[rows], sm.add_constant(X.values[rows])).fit(disp=0, cov_type=cov_type)
    found = inference.wald(
        logistic.fit(X, Y, sample_weight=weights)[0], X, Y, sample_weight=weights, kind=kind, level=0.9
    )
    expected = (peer.params, peer.bse, peer.tvalues, peer.pvalues, np.exp(peer.params), *np.exp(peer.conf_int(0.1)).T)
    assert_allclose([flat(table) for table in found[:7]], expected, rtol=by_precision(dtype, 2e-3, 1e-6))
    assert_allclose(found[7:], [-2 * peer.llf, -2 * peer.llnull, peer.aic, len(rows)], rtol=1e-5)


def test_many_rows_are_summed_in_blocks():
    X, y = labelled(50_001, 4)
    weights = np.r_[0, np.ones(50_000)]
    X[0] = np.nan
    peer = sm.Logit(y[1:], sm.add_constant(X[1:])).fit(disp=0, cov_type="HC0")
    params, _ = logistic.fit(X, y, sample_weight=weights)
    errors = inference.standard_errors(params, X, y, sample_weight=weights, kind="sandwich")
    assert_allclose(flat(errors), peer.bse, rtol=1e-3)


def test_softmax_contrasts_equal_statsmodels_on_anes96(dtype):
    data = sm.datasets.anes96.load_pandas()
    peer = sm.MNLogit(data.endog, sm.add_constant(data.exog)).fit(disp=0)
    params, _ = softmax.fit(data.exog, data.endog)
    found = inference.wald(params, data.exog, data.endog)
    assert_allclose(found.deviance, 2 * 1461.922747, rtol=1e-6)
    assert_allclose(found.aic, peer.aic, rtol=1e-6)
    assert_allclose(flat(found.coefficients)[:, 1:], peer.params, atol=by_precision(dtype, 3e-3, 1e-4))
    assert_allclose(flat(found.standard_errors)[:, 1:], peer.bse, rtol=1e-3)
    assert "contrasts with class 0" in str(inference.summary(params, data.exog, data.endog))


def test_penalised_or_foreign_params_are_refused():
    for params in (logistic.fit(X, Y, l2=0.1)[0], logistic.fit(X[::-1], Y)[0]):
        with pytest.raises(jaxlin.InputError, match="not the unpenalised optimum"):
            inference.standard_errors(params, X, Y)
    assert np.isnan(jax.jit(lambda p: inference.standard_errors(p, X, Y))(params)["w"]).all()


def test_collinear_coefficients_are_marked_and_the_rest_are_right(dtype):
    table = X.assign(other=1 - X.PSI, TUCE=X.TUCE * 1e-20)
    params, _ = logistic.fit(table, Y)
    errors = inference.standard_errors(params, table, Y)
    assert_allclose(flat(errors), [np.nan, 1.26294, 0.141554e20, np.nan, np.nan], rtol=1e-3)
    assert str(inference.summary(params, table, Y)).count("unidentified") == 3


def test_without_an_intercept_and_with_firth():
    errors = inference.standard_errors(logistic.fit(X, Y, fit_intercept=False)[0], X, Y, fit_intercept=False)
    assert_allclose(errors["w"], sm.Logit(Y, X).fit(disp=0).bse, rtol=1e-3)
    x, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [5, 2, 0, 4]
    params, _ = logistic.fit(x, y, sample_weight=counts, firth=True)
    variances = 1 / (7 * 2.5 * 5.5 / 64), 1 / (4 * 0.9 * 0.1)
    errors = inference.standard_errors(params, x, y, sample_weight=counts, firth=True)
    assert_allclose(flat(errors), np.sqrt([variances[0], sum(variances)]), rtol=1e-3)


def test_the_summary_is_aligned_and_names_stay_text():
    table = X.set_axis(["{price} $", "two\nlines", "%s"], axis=1)
    summary = inference.summary(logistic.fit(table, Y)[0], table, Y)
    lines = str(summary).splitlines()[:5]
    assert [line.split("  ")[0] for line in lines] == ["term", "(intercept)", "{price} $", "two\\nlines", "%s"]
    assert len(set(map(len, lines))) == 1
    assert_allclose(pd.DataFrame(summary.rows).odds_ratio[1], np.exp(2.826113), rtol=1e-3)


@pytest.mark.parametrize("weights", [None, np.full(32, 4.0)])
def test_the_bootstrap_finds_the_standard_error_of_a_mean(weights):
    fits, info = inference.bootstrap(
        jaxlin.standardize, X, key=jax.random.key(0), n_resamples=2001, sample_weight=weights
    )
    assert info.ok.shape == (2001,)
    assert_allclose(fits["mean"].std(0), X.std(ddof=0) / (32 if weights is None else 128) ** 0.5, rtol=0.06)


def test_the_bootstrap_refuses_weights_that_are_not_counts():
    with pytest.raises(jaxlin.InputError, match="whole"):
        inference.bootstrap(logistic, X, Y, key=jax.random.key(0), sample_weight=np.full(32, 1 / 32))


def test_the_bootstrap_reports_separable_resamples():
    with pytest.warns(jaxlin.ConvergenceWarning, match="separable"):
        fits, info = inference.bootstrap(logistic, X, Y, key=jax.random.key(0), n_resamples=100)
    assert (np.isnan(fits["b"]) == ~info.ok).all() and 0.8 < info.ok.mean() < 1
