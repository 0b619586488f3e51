"""The estimators beside the originals, option by option, as scikit-learn's documentation describes them."""

import inspect
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import cross_decomposition, decomposition, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.fixes import parse_version
from support import labelled, mixed

import jaxlin
from jaxlin.sklearn import PCA, FastICA, LogisticRegression, LogisticRegressionCV, PLSRegression

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore:Inconsistent values", "error:The fit did not converge"
)

X, Y = labelled(100, 4, 3)
TEXT, BINARY, TARGETS = np.array(["c", "a", "b"])[Y], Y == 1, np.c_[Y, X[:, 0] ** 2]
WEIGHTS = np.arange(100) % 3 + 0.5
SIGNALS = mixed(400)[1]
CS = [0.01, 0.1, 1, 10]
ESTIMATORS = [LogisticRegression(), LogisticRegressionCV(Cs=CS, cv=2), PCA(), FastICA(random_state=0), PLSRegression(1)]


def name_of(estimator):
    return type(estimator).__name__


def original(ours, **changes):
    """scikit-learn's estimator with the options that were set on ours, as far as this version has them."""
    kind = next(
        filter(None, (getattr(m, name_of(ours), 0) for m in (linear_model, decomposition, cross_decomposition)))
    )
    defaults, known = type(ours)().get_params(), inspect.signature(kind).parameters
    options = {name: value for name, value in ours.get_params().items() if value is not defaults[name]} | changes
    if "penalty" in known and "penalty" not in options and (options.get("l1_ratio") or options.get("l1_ratios")):
        options["penalty"] = "l1" if options.get("solver") == "liblinear" else "elasticnet"
    return kind(**{name: value for name, value in options.items() if name in known})


def assert_attributes(ours, theirs, names, tol=1e-6):
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tol, strict=True, err_msg=name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_passes_check_estimator(estimator):
    if isinstance(estimator, LogisticRegressionCV):  # A sweep for each of the checks' shapes would take a minute.
        estimator = LogisticRegressionCV(Cs=[1.0], cv=2)
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] not in ("passed", "skipped")]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_takes_every_option_of_the_original(estimator):
    assert set(original(estimator).get_params()) - {"multi_class"} <= set(estimator.get_params())


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_gaps_and_text_are_refused_by_name(estimator):
    fitted, table = clone(estimator).fit(X, Y), pd.DataFrame(X, columns=list("abcd"))
    masked = np.ma.masked_equal(X, X[3, 2])
    for faulty in (masked, list(masked)):
        with pytest.raises(ValueError, match="X has a missing value"):
            clone(estimator).fit(faulty, Y)
        with pytest.raises(ValueError, match="X has a missing value"):
            getattr(fitted, "predict" if hasattr(fitted, "predict") else "transform")(faulty)
    for faulty in (table.assign(c="text"), table.assign(c=np.nan)):
        with pytest.raises(ValueError, match="column 'c'"):
            clone(estimator).fit(faulty, Y)
    if hasattr(estimator, "predict"):
        with pytest.raises(ValueError, match="y has a missing value"):
            clone(estimator).fit(X, np.ma.masked_equal(Y, 2))


@pytest.mark.parametrize("estimator", [ESTIMATORS[1], LogisticRegression(solver="liblinear"), PCA(2), ESTIMATORS[4]])
def test_sparse_input_gives_the_dense_answer(estimator):
    dense = X * (abs(X) > 0.7)
    expected = clone(estimator).fit(dense, BINARY)
    with jax.enable_x64(True):
        from_jax = BCOO((dense[dense != 0], np.argwhere(dense)), shape=dense.shape)
    for matrix in (sparse.coo_matrix(dense), sparse.csc_array(dense), from_jax):
        found = clone(estimator).fit(matrix, BINARY)
        for method in ("predict_proba", "transform", "score_samples", "predict"):
            if hasattr(found, method):
                assert_allclose(getattr(found, method)(matrix), getattr(expected, method)(dense), atol=1e-5)


@pytest.mark.parametrize(
    "estimator, message",
    [
        (LogisticRegression(penalty="elasticnet"), "needs l1_ratio,"),
        (LogisticRegressionCV(penalty="elasticnet"), "needs l1_ratios"),
        (LogisticRegression(alpha=4, C=2), "not both"),
        (LogisticRegressionCV(alphas=4, Cs=2), "not both"),
        (LogisticRegression(C=0), "C must be positive"),
        (LogisticRegression(alpha=-1), "alpha must be finite and not negative"),
        (LogisticRegression(l1_ratio=2), "l1_ratio must be from 0 to 1"),
        (LogisticRegression(solver="liblinear"), "OneVsRestClassifier"),
        (LogisticRegression(solver="newton"), "solver must be one of"),
        (LogisticRegression(class_weight={"0": 2}), "not in class_weight"),
        (LogisticRegressionCV(cv=iter([])), "no splits"),
        (PCA(1.5), "n_components"),
        (PCA(5), "from 0 to 4"),
        (FastICA(whiten=True), "whiten must be one of"),
        (FastICA(fun=lambda x: (1.0, 1.0)), "fun must return"),
        (FastICA(fun_args={"alpha": 3}), "alpha must be in"),
        (FastICA(w_init=np.eye(3)), "w_init must have shape"),
    ],
)
def test_bad_options_are_named(estimator, message):
    with pytest.raises(jaxlin.InputError, match=message):
        estimator.fit(X, Y)


@pytest.mark.parametrize(
    "estimator, same, message",
    [
        (LogisticRegression(penalty=None, C=0.1), LogisticRegression(C=np.inf), "C and alpha have no effect"),
        (LogisticRegression(penalty="l2", l1_ratio=0.5), LogisticRegression(), "l1_ratio has no effect"),
        (FastICA(9, random_state=0), FastICA(random_state=0), "too large"),
        (FastICA(2, whiten=False, random_state=0), FastICA(whiten=False, random_state=0), "has no effect"),
    ],
)
def test_an_option_without_effect_warns(estimator, same, message):
    with pytest.warns(UserWarning, match=message) as caught:
        estimator.fit(X, Y)
    assert caught[0].filename == __file__
    assert_attributes(estimator, same.fit(X, Y), "coef_" if hasattr(same, "predict") else "components_")


# Logistic regression


@pytest.mark.parametrize("y", [TEXT, BINARY], ids=["three classes", "two"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}], ids=str)
def test_logistic_regression_equals_the_original(y, options):
    ours = LogisticRegression(C=0.3, class_weight={y[0]: 3}, **options).fit(X, y, WEIGHTS)
    theirs = original(ours, tol=1e-12, max_iter=9999).fit(X, y, WEIGHTS)
    assert not jax.config.jax_enable_x64
    assert_attributes(ours, theirs, "coef_ intercept_", 1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert_allclose(ours.sparsify().predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-4)
    assert_attributes(ours.densify(), theirs, "coef_", 1e-5)


def test_the_elastic_net_equals_the_original():
    ours = LogisticRegression(C=0.3, l1_ratio=0.5, solver="saga", random_state=0).fit(X, Y)
    assert_attributes(ours, original(ours, tol=1e-12, max_iter=9999).fit(X, Y), "coef_ intercept_", 1e-5)
    assert not ours.coef_.all()


def test_alpha_is_the_inverse_of_c_and_every_solver_finds_the_optimum():
    theirs = linear_model.LogisticRegression(C=0.25, tol=1e-12).fit(X, Y)
    for solver in ("auto", "newton-cd", "newton-cd-gram", "sag"):
        assert_attributes(LogisticRegression(alpha=4, solver=solver, n_jobs=2).fit(X, Y), theirs, "coef_ intercept_")


def test_balanced_classes_count_the_sample_weights():
    factors = WEIGHTS.sum() / 3 / np.bincount(Y, WEIGHTS)
    theirs = linear_model.LogisticRegression(tol=1e-12).fit(X, Y, WEIGHTS * factors[Y])
    assert_attributes(LogisticRegression(class_weight="balanced").fit(X, Y, WEIGHTS), theirs, "coef_ intercept_")


@pytest.mark.parametrize("options", [{}, {"intercept_scaling": 0.2}, {"l1_ratio": 1}, {"dual": True}], ids=str)
def test_liblinear_penalises_the_intercept(options):
    ours = LogisticRegression(solver="liblinear", C=0.3, **options).fit(X + 1, BINARY)
    assert_attributes(ours, original(ours, tol=1e-9, max_iter=9999).fit(X + 1, BINARY), "coef_ intercept_", 1e-5)


def test_large_float64_input_is_fitted_to_within_tol():
    X, y = labelled(4096, 16)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X + 50, y)
    ours = LogisticRegression().fit(X + 50, y)
    assert ours.coef_.dtype == np.float64
    assert_allclose(ours.predict_proba(X + 50), theirs.predict_proba(X + 50), atol=1e-4)


def test_no_iterations_leave_the_starting_point():
    model = LogisticRegression(max_iter=0, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        assert not model.fit(X, Y).coef_.any() and model.n_iter_ == [0]
    fitted = model.set_params(max_iter=100).fit(X, Y).coef_
    with pytest.warns(ConvergenceWarning):
        assert_array_equal(model.set_params(max_iter=0).fit(X, Y).coef_, fitted)
    assert_allclose(model.set_params(max_iter=1).fit(X, Y).coef_, fitted, atol=1e-6)


def test_a_fit_in_another_thread_leaves_the_warnings_alone(monkeypatch):
    inside, finished, fit = threading.Event(), threading.Event(), jaxlin.logistic.fit

    def held(*args, **options):
        inside.set()
        assert finished.wait(60)
        return fit(*args, **options)

    monkeypatch.setattr(jaxlin.logistic, "fit", held)
    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor() as pool:
        job = pool.submit(LogisticRegression(C=1e9, max_iter=1).fit, X, X[:, 0] > 0)
        assert inside.wait(60)
        fit(X, X[:, 0] > 0, l2=1e-9, max_iter=2, allow_unconverged=True)
        finished.set()
        job.result()
    assert [warning.category for warning in caught] == [jaxlin.ConvergenceWarning, ConvergenceWarning]


@pytest.mark.parametrize(
    "y, options",
    [
        (BINARY, {}),
        (BINARY, {"scoring": "roc_auc", "fit_intercept": False}),
        (BINARY, {"scoring": "neg_log_loss", "refit": False}),
        (BINARY, {"scoring": "neg_log_loss", "l1_ratios": [0.2, 0.8], "solver": "saga", "Cs": [0.5, 1, 3, 10]}),
        (TEXT, {"cv": 3}),
        (TEXT, {"scoring": "neg_log_loss", "class_weight": {"a": 2, "b": 1, "c": 1}}),
    ],
)
def test_cross_validated_logistic_regression_equals_the_original(y, options):
    ours = LogisticRegressionCV(Cs=CS, random_state=0).set_params(**options).fit(X, y)
    theirs = original(ours, tol=1e-10, max_iter=9999).fit(X, y)
    assert_attributes(ours, theirs, "Cs_ coef_ intercept_" + " C_" * ours.refit, 1e-4)
    # From 1.10 the original weights its held-out scores by class too, which ours does not.
    same_scores = "class_weight" not in options or parse_version(sklearn.__version__) < parse_version("1.10")
    for name in ["coefs_paths_"] + ["scores_"] * same_scores:
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert jax.tree.structure(found) == jax.tree.structure(expected)
        assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), atol=1e-4, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_allclose(ours.score(X, y), theirs.score(X, y), atol=1e-5)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "f1_macro"])
def test_cross_validation_takes_weights_and_groups(scoring):
    groups, alphas = np.arange(100) % 7, [100, 10, 1, 0.1]
    ours = LogisticRegressionCV(alphas=alphas, cv=GroupKFold(3), scoring=scoring, use_legacy_attributes=False)
    ours.fit(X, Y, WEIGHTS, groups)
    train, test = next(GroupKFold(3).split(X, Y, groups))
    for alpha, found in zip(alphas, ours.scores_[0, 0]):
        model = linear_model.LogisticRegression(C=1 / alpha, tol=1e-12).fit(X[train], Y[train], WEIGHTS[train])
        expected = sklearn.metrics.get_scorer(scoring)(model, X[test], Y[test], sample_weight=WEIGHTS[test])
        assert_allclose(found, expected, atol=1e-5)
    assert ours.alpha_ == alphas[ours.scores_.mean(0).argmax()] and ours.coefs_paths_.shape == (3, 1, 4, 3, 5)


def test_a_lane_that_needs_float64_is_refitted():
    start = 1.7e9 + 1e7 * X[:, 0]
    times = np.c_[start, start + 30 + 10 * X[:, 1], X[:, 2:]]
    X_large, y = np.tile(np.c_[times, np.zeros((100, 12))], (82, 1)), np.tile(X[:, 1] + X[:, 2] ** 2 > 1, 82)
    ours = LogisticRegressionCV(Cs=[1, 10], cv=2, scoring="neg_log_loss", use_legacy_attributes=False).fit(X_large, y)
    expected = sklearn.metrics.log_loss(y[:100], LogisticRegression(C=1e3).fit(X, y[:100]).predict_proba(X))
    assert_allclose(-ours.scores_, expected, rtol=1e-3)


# PCA


@pytest.mark.parametrize("n_components", [None, 2, 0.7, "mle"])
def test_pca_equals_the_original(n_components):
    ours = PCA(n_components, iterated_power=3, n_oversamples=5, tol=0.1).fit(X)
    theirs = original(ours).fit(X)
    assert_attributes(ours, theirs, "mean_ components_ explained_variance_ explained_variance_ratio_ singular_values_")
    assert_attributes(ours, theirs, "noise_variance_ n_components_")
    for method, data in [("score_samples", [X + 1]), ("score", [X]), ("get_covariance", []), ("get_precision", [])]:
        assert_allclose(getattr(ours, method)(*data), getattr(theirs, method)(*data), atol=1e-9)
    white = ours.set_params(whiten=True).transform(X)
    assert_allclose(white, theirs.set_params(whiten=True).transform(X), atol=1e-6)
    assert_allclose(ours.inverse_transform(white[0]), theirs.inverse_transform(white)[0], atol=1e-6)
    assert_allclose(ours.score_samples(X), stats.multivariate_normal(X.mean(0), ours.get_covariance()).logpdf(X))


def test_minka_chooses_as_the_original_does(rng):
    tables = [rng.standard_normal((60, 8)) * np.r_[rng.uniform(1, 3, k), np.ones(8 - k)] for k in [*range(8)] * 4]
    tables.append(np.c_[X, X])
    found = [PCA("mle").fit(table).n_components_ for table in tables]
    assert found == [decomposition.PCA("mle").fit(table).n_components_ for table in tables] and len(set(found)) > 4


def test_a_share_of_the_variance_has_to_be_exceeded(dtype):
    data = X.astype(dtype)
    shares = PCA().fit(data).explained_variance_ratio_.cumsum()[:-1]
    assert [PCA(share).fit(data).n_components_ for share in shares] == [2, 3, 4]
    assert [PCA(share - 1e-5).fit(data).n_components_ for share in shares] == [1, 2, 3]


def test_faint_noise_is_measured_in_float32():
    data = (X * [1, 1, 1e-4, 1e-4] @ stats.ortho_group.rvs(4, random_state=0)).astype(np.float32)
    expected = decomposition.PCA(2, svd_solver="full").fit(data.astype(float)).noise_variance_
    assert_allclose(PCA(2).fit(data).noise_variance_, expected, rtol=1e-3)


def test_a_singular_covariance_has_no_score():
    with pytest.raises(ValueError, match="singular"):
        PCA().fit(np.c_[X, X]).score(np.c_[X, X])


# ICA


def quartic(x, power):
    return np.power(x, power), (power * np.power(x, power - 1)).mean(-1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 3, "whiten": "arbitrary-variance"},
        {"whiten": False},
        {"fun_args": {"alpha": 2}},
        {"fun": quartic, "fun_args": {"power": 3}},
    ],
    ids=lambda options: " ".join(options),
)
def test_fastica_equals_the_original_up_to_order_and_sign(options):
    data = SIGNALS if options.get("whiten", True) else decomposition.PCA(whiten=True).fit_transform(SIGNALS)
    ours = FastICA(random_state=0, **options).fit(data)
    start = ours.components_ @ np.linalg.pinv(ours.whitening_) if ours.whiten else ours.components_
    theirs = original(ours, tol=1e-12, w_init=start).fit(data)
    signs = np.sign(np.diag(ours.components_ @ theirs.mixing_))
    sources = theirs.transform(data)
    assert_allclose(ours.transform(data) * signs, sources, atol=5e-3 * abs(sources).max())
    assert_allclose(ours.inverse_transform(sources * signs), theirs.inverse_transform(sources), atol=0.05)
    assert hasattr(ours, "mean_") == hasattr(theirs, "mean_")
    if ours.whiten:
        assert_attributes(ours, theirs, "whitening_ mean_")


def test_w_init_sets_the_order_and_signs_of_the_sources():
    first = FastICA(random_state=0).fit(SIGNALS)
    wanted = -first.components_[[2, 0, 3, 1]]
    again = FastICA(w_init=wanted @ np.linalg.inv(first.whitening_)).fit(SIGNALS)
    assert_allclose(again.components_ @ np.linalg.inv(wanted), np.eye(4), atol=1e-3)
    assert_allclose(again.components_ @ again.mixing_, np.eye(4), atol=1e-9)


# PLS


@pytest.mark.parametrize("scale", [True, False])
def test_pls_equals_the_original(scale):
    ours = PLSRegression(scale=scale, copy=False).fit(X, TARGETS)
    theirs = original(ours, tol=1e-20, copy=True).fit(X, TARGETS)
    assert_attributes(ours, theirs, "coef_ intercept_ x_weights_ x_loadings_ x_rotations_ x_scores_")
    assert_attributes(ours, theirs, "y_weights_ y_loadings_ y_rotations_ y_scores_")
    pair = ours.fit_transform(X, TARGETS)
    assert_allclose(pair, theirs.transform(X, TARGETS), atol=1e-6)
    assert_allclose(np.hstack(ours.inverse_transform(*pair)), np.hstack(theirs.inverse_transform(*pair)), atol=1e-6)
    assert_allclose(ours.predict(X, copy=False), theirs.predict(X), atol=1e-6)


def test_pls_warns_of_components_that_find_nothing():
    with pytest.warns(UserWarning, match="After 0 components"):
        assert_array_equal(PLSRegression().fit(X, np.full(100, 7.0)).predict(X), 7)


def test_pls_keeps_a_float64_target_beside_float32_columns():
    narrow, y = X.astype(np.float32), TARGETS + 1e9
    theirs = cross_decomposition.PLSRegression(tol=1e-20).fit(narrow.astype(float), y)
    assert_allclose(PLSRegression().fit(narrow, y).predict(narrow), theirs.predict(narrow), rtol=0, atol=1e-4)


@pytest.mark.parametrize("last", [GridSearchCV(SVC(), {"C": [1, 10]}), CalibratedClassifierCV(SVC())], ids=name_of)
def test_pls_feeds_the_next_step_of_a_pipeline(last):
    scores = cross_decomposition.PLSRegression().fit(X, Y).transform(X)
    expected = clone(last).fit(scores, Y).predict(scores)
    for first in (PLSRegression(), make_pipeline(PLSRegression()), make_union(PLSRegression())):
        assert_array_equal(make_pipeline(first, last).fit(X, Y).predict(X), expected)


def test_feature_names_pass_through_a_pipeline():
    table = pd.DataFrame(X, columns=list("abcd"))
    model = make_pipeline(PCA(), PLSRegression(), LogisticRegression()).set_output(transform="pandas").fit(table, Y)
    names = [list(step.feature_names_in_) for step in model]
    assert names == [list("abcd"), ["pca0", "pca1", "pca2", "pca3"], ["plsregression0", "plsregression1"]]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("dcba")])


def test_categories_that_are_numbers_count_as_numbers(rng):
    table, y = pd.DataFrame(rng.integers(0, 4, (60, 2)), columns=["a", "b"]), rng.integers(0, 2, 60)
    assert_allclose(
        LogisticRegression().fit(table.astype("category"), y).coef_, LogisticRegression().fit(table, y).coef_
    )
