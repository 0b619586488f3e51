from functools import partial

import formulaic
import jax
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats
from support import by_precision, labelled

import jaxlin
from jaxlin import inference, logistic, one_hot, pca, pipeline, softmax, standardize
from jaxlin._core.status import Status
from jaxlin.inference import _fitted, _wald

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
    for params in (logistic.fit(X, Y, l2=0.1)[0], logistic.fit(X.values[::-1], Y)[0]):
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


def short_program(params, X, y):
    fitted = _fitted.convert(params, X, y, None, 0, None, None, None, None, True, False)
    inputs = fitted.inputs._replace(X=X, y=y.astype(float))
    run = jax.jit(lambda *args: _wald._errors.function(*args, None, method=fitted.method, fallback=False))
    return run(fitted.params, inputs, np.ones(len(y)))


def test_the_short_program_is_right_or_declines():
    params, _ = logistic.fit(X.values, Y)
    found = short_program(params, X.values, Y.values)
    assert_allclose(flat(found.value[1]), sm.Logit(Y, sm.add_constant(X)).fit(disp=0).bse, rtol=1e-3)
    twins = np.c_[X.GPA, X.GPA + 1e-3 * X.TUCE, X.PSI]
    assert short_program(logistic.fit(twins, Y)[0], twins, Y.values).status == Status.NEEDS_X64


@pytest.mark.parametrize("kind", ["start and end", "powers of the year"])
def test_columns_that_float32_cannot_tell_apart(kind, rng, dtype):
    u, v = rng.integers(0, 70, (2, 1500)) * 1.0
    y = (rng.logistic(size=1500) < (u - 35) / 30) * 1
    if kind == "start and end":
        tame, turn = np.c_[u, v, np.ones(1500)], np.array([[0, 5, 0], [4e5, 4e5, 0], [1.7e9, 1.7e9, 1]])
    else:
        tame = np.c_[u, u**2, u**3, np.ones(1500)]
        turn = np.array([[special.comb(k, j) * 1950.0 ** (k - j) for k in (1, 2, 3, 0)] for j in (1, 2, 3, 0)])
    wild, back = (tame @ turn)[:, :-1], np.linalg.inv(turn)
    right = back @ sm.Logit(y, tame).fit(disp=0).cov_params() @ back.T
    params, _ = logistic.fit(wild, y)
    assert_allclose(np.roll(flat(inference.standard_errors(params, wild, y)), -1), np.diag(right) ** 0.5, rtol=1e-3)
    assert_allclose(inference.covariance(params, wild, y), right, rtol=2e-3)
    if dtype == np.float32:
        assert np.isnan(jax.jit(inference.standard_errors)(params, wild, y)["w"]).all()


@pytest.mark.parametrize("held_as", [np.float32, np.float64])
def test_full_blocks_of_indicators_leave_the_other_errors_alone(held_as, rng, dtype):
    first, second, x = np.eye(7)[rng.integers(0, 7, 900)], np.eye(3)[rng.integers(0, 3, 900)], rng.normal(size=900)
    table, y = np.c_[first, second, 1990 + 9 * x].astype(held_as), rng.integers(0, 2, 900)
    peer = sm.Logit(y, np.delete(table, 7, 1).astype(float)).fit(disp=0)
    found = inference.wald(logistic.fit(table, y)[0], table, y)
    assert_allclose(flat(found.standard_errors), [np.nan] * 11 + [peer.bse[-1]], rtol=1e-3)
    assert_allclose(found.aic, peer.aic, rtol=1e-5)


def test_groups_and_probability_weights():
    rows, y = labelled(300, 3)
    groups, weights = np.arange(300) // 4, np.random.default_rng(0).uniform(0.001, 0.004, 300)
    peer = sm.GLM(y, sm.add_constant(rows, prepend=False), sm.families.Binomial(), var_weights=weights)
    params, _ = logistic.fit(rows, y, sample_weight=weights)
    covariance = partial(inference.covariance, params, rows, y, weighting="probability")
    assert_allclose(covariance(sample_weight=weights), peer.fit(cov_type="HC0").cov_params(), atol=2e-5)
    right = peer.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}).cov_params() * 75 / 74
    assert_allclose(covariance(sample_weight=weights, groups=[f"id {g}" for g in groups]), right, atol=2e-5)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        assert_allclose(jax.jit(covariance)(sample_weight=weights, groups=1000 * groups), right, atol=2e-5)
    for options, message in [
        ({}, "weighting"),
        ({"weighting": "probability", "kind": "classical"}, "sandwich"),
        ({"weighting": "probability", "groups": groups[1:]}, "groups must have shape"),
        ({"weighting": "probability", "groups": 0 * groups}, "one group"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            inference.wald(params, rows, y, sample_weight=weights, **options)


@pytest.mark.parametrize(("kind", "cov_type"), [("classical", "nonrobust"), ("sandwich", "HC0")])
def test_proportions_with_an_offset_on_star98(kind, cov_type):
    data = sm.datasets.star98.load_pandas()
    rows, trials, offset = data.exog.iloc[:, :4], data.endog.sum(axis=1), np.log(data.exog.PTRATIO)
    y, options = data.endog.iloc[:, 0] / trials, {"sample_weight": trials, "offset": offset}
    peer, null = (
        sm.GLM(data.endog, columns, sm.families.Binomial(), offset=offset).fit(cov_type=cov_type)
        for columns in (sm.add_constant(rows), np.ones(len(y)))
    )
    found = inference.wald(logistic.fit(rows, y, **options)[0], rows, y, kind=kind, **options)
    assert_allclose(flat(found.standard_errors), peer.bse, rtol=1e-3)
    assert_allclose(found[7:10], [peer.deviance, null.deviance, peer.aic], rtol=1e-5)


def test_soft_labels_equal_the_rows_that_they_sum_up(rng):
    rows, counts = rng.normal(size=(40, 2)), rng.integers(1, 5, (40, 3))
    places, labels = np.divmod(np.repeat(np.arange(120), counts.ravel()), 3)
    shares, trials = counts / counts.sum(1, keepdims=True), counts.sum(1)
    peer = sm.MNLogit(labels, sm.add_constant(rows[places], prepend=False)).fit(disp=0)
    found = inference.covariance(softmax.fit(rows, shares, sample_weight=trials)[0], rows, shares, sample_weight=trials)
    assert_allclose(np.asarray(found)[:, 1:, :, 1:].transpose(1, 0, 3, 2).reshape(6, 6), peer.cov_params(), atol=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_model_matrix_gives_the_table_of_statsmodels(fit_intercept):
    matrix = patsy.dmatrix("GPA + C(PSI)", SPECTOR.data, return_type="dataframe")
    peer, (params, _) = sm.Logit(Y, matrix).fit(disp=0), logistic.fit(matrix, Y, fit_intercept=fit_intercept)
    summary = inference.summary(params, matrix.iloc[:, ::-1], Y, fit_intercept=fit_intercept)
    table = pd.DataFrame(summary.rows)
    assert list(table.term) == list(matrix) and [term.is_intercept for term in summary.terms] == [True, False, False]
    assert_allclose(table[["coefficient", "std_error", "p"]].T, [peer.params, peer.bse, peer.pvalues], rtol=2e-3)
    assert_allclose(summary.statistics[7:10], [-2 * peer.llf, -2 * peer.llnull, peer.aic], rtol=1e-5)


def test_the_summary_of_a_pipeline_names_the_coded_columns():
    table = X.assign(PSI=np.where(X.PSI == 1, "yes", "no"))
    params, _ = pipeline.chain(one_hot, standardize, logistic).fit(table, Y)
    found = pd.DataFrame(inference.summary(params, table.iloc[:, ::-1], Y).rows)[1:]
    assert list(found.term) == ["GPA", "TUCE", "PSI_yes"]
    assert_allclose(found.std_error, sm.Logit(Y, sm.add_constant(X)).fit(disp=0).bse[1:] * X.std(ddof=0), rtol=1e-3)
    with pytest.raises(jaxlin.InputError, match="bootstrap"):
        inference.summary(pipeline.chain(pca, logistic).fit(X, Y)[0], X, Y)


def test_the_null_fit_has_an_intercept_only_if_the_columns_span_one():
    for rows, null in [(np.c_[X.GPA, X.PSI, 1 - X.PSI], stats.entropy([11, 21])), (X.values, np.log(2))]:
        found = inference.wald(logistic.fit(rows, Y, fit_intercept=False)[0], rows, Y, fit_intercept=False)
        assert_allclose(found.null_deviance, 64 * null, rtol=1e-6)


def test_only_an_intercept_and_sparse_rows():
    none = X.values[:, :0]
    summary = inference.summary(logistic.fit(none, Y)[0], none, Y)
    assert_allclose([row["std_error"] for row in summary.rows], [(1 / 11 + 1 / 21) ** 0.5], rtol=1e-4)
    params, _ = logistic.fit(X.values, Y)
    errors = [flat(inference.standard_errors(params, rows, Y)) for rows in (X, sparse.csr_array(X))]
    assert_allclose(*errors, rtol=1e-4)


def test_likelihood_ratio_of_nested_fits():
    full, reduced, other = (logistic.fit(X[columns], Y)[0] for columns in (list(X), ["GPA"], ["PSI", "TUCE"]))
    statistic = 2 * np.subtract(*(sm.Logit(Y, sm.add_constant(rows)).fit(disp=0).llf for rows in (X, X.GPA)))
    right = statistic, 2, stats.chi2.sf(statistic, 2)
    assert_allclose(inference.likelihood_ratio_test(full, reduced, X, Y), right, rtol=1e-4)
    for params in (other, reduced), (reduced, full):
        with pytest.raises(jaxlin.InputError, match="not nested"):
            inference.likelihood_ratio_test(*params, X, Y)


def test_likelihood_ratio_of_softmax_fits_under_jit():
    rows, y = labelled(200, 3, 3)
    summed = rows.sum(1, keepdims=True)
    statistic = 2 * np.subtract(*(sm.MNLogit(y, sm.add_constant(r)).fit(disp=0).llf for r in (rows, summed)))
    fits = softmax.fit(rows, y)[0], softmax.fit(summed, y)[0]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.jit(inference.likelihood_ratio_test)(*fits, rows, y, reduced_X=summed)
    assert_allclose(found[:2], [statistic, 4], rtol=1e-4)


@pytest.mark.parametrize(("model", "peer", "K"), [(logistic, sm.Logit, 2), (softmax, sm.MNLogit, 3)])
def test_marginal_effects_equal_statsmodels(model, peer, K):
    rows, y = labelled(200, 3, K)
    rows *= [1, 100, 0.01]
    right = peer(y, sm.add_constant(rows)).fit(disp=0, cov_type="HC0").get_margeff()
    found = inference.marginal_effects(model.fit(rows, y)[0], rows, y, kind="sandwich")
    assert_allclose(found[:3], [right.margeff, right.margeff_se, right.tvalues], rtol=2e-3)


def profile_by_brute_force(rows, y, fit, j):
    """Bisect on a coefficient, and maximise Firth's likelihood over the others at each value."""

    def loss(theta):
        z = rows @ theta
        information = rows.T * (special.expit(z) * special.expit(-z)) @ rows
        return (np.logaddexp(0, z) - y * z).sum() - np.linalg.slogdet(information)[1] / 2

    def excess(value):
        best = optimize.minimize(lambda others: loss(np.insert(others, j, value)), np.delete(fit, j))
        return 2 * (best.fun - loss(fit)) - stats.chi2.ppf(0.95, 1)

    return [optimize.brentq(excess, fit[j], fit[j] + reach, xtol=1e-6) for reach in (-9, 9)]


def test_firth_intervals_follow_the_profile_likelihood():
    rows, y = labelled(40, 2)
    rows[:, 1] = y * (rows[:, 1] > 0)  # It separates the classes in part.
    params, _ = logistic.fit(rows, y, firth=True)
    right = np.array(
        [profile_by_brute_force(sm.add_constant(rows), y, flat(params).astype(float), j) for j in range(3)]
    )
    wald = partial(inference.wald, firth=True)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for found in wald(params, rows, y), jax.jit(wald)(params, rows, y):
            assert_allclose(np.log([flat(found.lower), flat(found.upper)]), right.T, atol=1e-3)
    assert "profile-likelihood" in str(inference.summary(params, rows, y, firth=True))


def test_errors_sweep_and_have_gradients():
    rows, y = labelled(200, 3)
    weights = np.random.default_rng(0).uniform(1, 2, (2, 200))

    def error(weights):
        params, _ = logistic.fit(rows, y, sample_weight=weights)
        return inference.standard_errors(params, rows, y, sample_weight=weights, weighting="frequency")["w"][0]

    def right(weights):
        return sm.GLM(y, sm.add_constant(rows), sm.families.Binomial(), freq_weights=weights).fit(tol=1e-13).bse[1]

    assert_allclose(jax.vmap(error)(weights), list(map(right, weights)), rtol=1e-3)
    step = 1e-4 * (weights[1] - 1.5)
    slope = (right(weights[0] + step) - right(weights[0] - step)) / 2
    assert_allclose(jax.jit(jax.grad(error))(weights[0]) @ step, slope, rtol=1e-2)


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


@pytest.mark.parametrize("total", [1e3, 1e6, 1e9])
def test_the_likelihood_ratio_of_vast_counts_is_the_g_test(total):
    rows, y = np.array([[0.0], [0], [1], [1]]), np.arange(4) % 2
    counts = np.array([0.3, 0.2, 0.3, 0.2]) * total + [0, 0, 0, round(total**0.5)]
    full, null = (logistic.fit(columns, y, sample_weight=counts)[0] for columns in (rows, rows[:, :0]))
    expected = stats.chi2_contingency(counts.reshape(2, 2), correction=False, lambda_="log-likelihood").statistic
    found = inference.likelihood_ratio_test(full, null, rows, y, sample_weight=counts)
    assert_allclose(found.statistic, expected, rtol=1e-3)


def test_second_derivatives_of_the_null_deviance_and_of_profile_bounds():
    with jax.enable_x64(True):
        rows, offset = np.empty((32, 0)), X["GPA"].to_numpy() - 3
        params = logistic.fit(rows, Y, offset=offset)[0]

        def null_deviance(factor):
            return inference.wald(params, rows, Y, offset=factor * offset).null_deviance

        def by_statsmodels(factor):
            return sm.GLM(Y, np.ones(32), sm.families.Binomial(), offset=factor * offset).fit(tol=1e-14).deviance

        expected = (by_statsmodels(1.01) + by_statsmodels(0.99) - 2 * by_statsmodels(1)) / 1e-4
        assert_allclose(jax.jacfwd(jax.jacfwd(null_deviance))(1.0), expected, rtol=1e-3)

        def bound(factor):
            return inference.wald(params, rows, Y, offset=factor * offset, firth=True).lower["b"]

        with pytest.raises(jaxlin.InputError, match="no second derivatives"):
            jax.eval_shape(jax.jacfwd(jax.jacfwd(bound)), 1.0)


@pytest.mark.parametrize("make", [patsy.dmatrix, formulaic.model_matrix])
def test_model_matrices_keep_their_names(make):
    params, _ = logistic.fit(make("GPA + TUCE", SPECTOR.data), Y)
    assert params.columns == ("Intercept", "GPA", "TUCE")
    expected = sm.Logit(Y, sm.add_constant(X[["GPA", "TUCE"]])).fit(disp=0).predict()
    assert_allclose(logistic.predict_proba(params, make("TUCE + GPA", SPECTOR.data)), expected, rtol=1e-3)


def test_groups_in_another_order_are_refused_behind_a_pipeline():
    params, _ = pipeline.chain(standardize, logistic).fit(X, Y)
    with pytest.raises(jaxlin.InputError, match="X and groups have the same pandas index"):
        inference.standard_errors(params, X, Y, groups=pd.Series(np.arange(32) // 2)[::-1])
