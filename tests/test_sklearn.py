import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cross_decomposition, decomposition, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from support import labelled, mixed

import jaxlin
from jaxlin.sklearn import PCA, FastICA, LogisticRegression, PLSRegression

X, Y = labelled(100, 4, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [LogisticRegression(), PCA(), FastICA(), PLSRegression(1)], ids=repr)
def test_passes_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] not in ("passed", "skipped")]


def assert_attributes(ours, theirs, names, tol=1e-6):
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tol, strict=True, err_msg=name)


def test_alpha_is_the_inverse_of_c():
    theirs = linear_model.LogisticRegression(C=0.25, tol=1e-12).fit(X, Y)
    assert_attributes(LogisticRegression(alpha=4, solver="auto").fit(X, Y), theirs, "coef_ intercept_")
    for options in ({"alpha": 4, "C": 2}, {"alpha": -1}):
        with pytest.raises(ValueError, match="Set C, or an alpha"):
            LogisticRegression(**options).fit(X, Y)


@pytest.mark.parametrize("y", [np.array(["c", "a", "b"])[Y], Y == 1])
def test_logistic_regression_equals_the_original_in_float64(y):
    ours = LogisticRegression(C=0.3, class_weight="balanced").fit(X, y)
    theirs = linear_model.LogisticRegression(C=0.3, class_weight="balanced", tol=1e-12).fit(X, y)
    assert not jax.config.jax_enable_x64
    assert_attributes(ours, theirs, "coef_ intercept_")
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-6)


def test_reducers_equal_the_originals():
    ours, theirs = PCA(0.7, whiten=True).fit(X), decomposition.PCA(0.7, whiten=True).fit(X)
    assert_attributes(
        ours, theirs, "mean_ components_ explained_variance_ explained_variance_ratio_ singular_values_ noise_variance_"
    )
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)
    targets = np.c_[Y, X[:, 0] ** 2]
    ours, theirs = (PLSRegression().fit(X, targets), cross_decomposition.PLSRegression(tol=1e-20).fit(X, targets))
    assert_attributes(
        ours,
        theirs,
        "coef_ intercept_ x_weights_ x_loadings_ x_rotations_ x_scores_ y_weights_ y_loadings_ y_rotations_ y_scores_",
    )
    signals = mixed(100)[1]
    ours, theirs = (FastICA(random_state=0).fit(signals), decomposition.FastICA(random_state=0, tol=1e-10).fit(signals))
    assert jaxlin.ica.amari_distance(ours.components_, theirs.mixing_) < 1e-3


def test_works_in_a_search_with_named_columns():
    table = pd.DataFrame(X, columns=list("abcd"))
    search = GridSearchCV(
        make_pipeline(PLSRegression(), SVC()), {"plsregression__n_components": [1, 2]}, error_score="raise"
    )
    scores = (
        cross_decomposition.PLSRegression(search.fit(table, Y).best_params_["plsregression__n_components"])
        .fit(X, Y)
        .transform(X)
    )
    assert_array_equal(search.predict(table), SVC().fit(scores, Y).predict(scores))
    assert list(PCA().set_output(transform="pandas").fit_transform(table)) == ["pca0", "pca1", "pca2", "pca3"]
    for faulty in (table.assign(c="text"), table.assign(c=np.nan)):
        with pytest.raises(ValueError, match="column 'c'"):
            LogisticRegression().fit(faulty, Y)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(solver="liblinear"), LogisticRegression(dual=True), PCA("mle"), FastICA(whiten=False)],
)
def test_unsupported_options_are_refused(estimator):
    with pytest.raises(ValueError, match="must be"):
        estimator.fit(X, Y)


def test_running_out_of_iterations_warns_as_scikit_learn_does():
    with pytest.warns(ConvergenceWarning):
        LogisticRegression(C=1e9, max_iter=1).fit(X, X[:, 0] > 0)
