from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as peer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_same, by_precision, labelled

import jaxlin
from jaxlin import logistic, metrics, model_selection, pca, pipeline, pls, plsda, softmax, standardize

X, Y = labelled(120, 6, strength=2)
FOLDS = model_selection.stratified_kfold(Y, 4)
MODEL = pipeline.chain(standardize, pca, logistic)
GRID = {"l2": np.array([0.1, 10, 100]), "n_components": [1, 3, 5]}
PEER_GRID = {"logisticregression__C": 1 / GRID["l2"], "pca__n_components": GRID["n_components"]}


def peer_pipeline(**options):
    return make_pipeline(StandardScaler(), PCA(**options), LogisticRegression(solver="newton-cholesky", tol=1e-10))


def peer_search(folds):
    return peer.GridSearchCV(peer_pipeline(), PEER_GRID, cv=peer.PredefinedSplit(folds), scoring="neg_log_loss")


def test_a_pipeline_equals_scikit_learns():
    model = pipeline.chain(standardize, pipeline.step(pca, n_components=3, whiten=True, ddof=1), logistic)
    params, info = model.fit(X, Y, l2=1)
    expected = peer_pipeline(n_components=3, whiten=True).fit(X, Y).predict_proba(X)[:, 1]
    assert info.ok and list(params) == ["standardize", "pca", "logistic"]
    assert_allclose(model.predict_proba(params, X), expected, atol=1e-4)
    assert_array_equal(model.predict(params, X, threshold=0.8), expected >= 0.8)
    _, info = jax.vmap(lambda ddof: model.fit(X, Y, l2=1, ddof=ddof))(jnp.array([1.0, -1.0]))
    assert_array_equal(info.status, [0, jaxlin.Status.BAD_OPTION])


def test_a_users_model_gets_labels_weights_and_options():
    def fit(X, y, *, sample_weight=None, power=1.0):
        return {"gain": jnp.average(X * (2 * y - 1)[:, None], 0, sample_weight) ** 2 * power}, None

    own = SimpleNamespace(fit=fit, transform=lambda params, X: X * params["gain"])
    model = pipeline.chain(own=own, classifier=logistic)
    found = model_selection.cross_validate(model, X, Y, folds=FOLDS, grid={"power": [1.0, 2.0]}, l2=1)
    params, _ = model.fit(X[FOLDS != 1], Y[FOLDS != 1], power=2.0, l2=1)
    assert_allclose(
        found.scores[1, 1], metrics.log_loss(Y[FOLDS == 1], model.predict_proba(params, X[FOLDS == 1])), rtol=1e-3
    )


def test_unclear_pipelines_are_refused():
    for call, message in [
        (lambda: pipeline.step(pca, n_component=2), "no option 'n_component'"),
        (lambda: pipeline.chain(pca, pls).fit(X, Y, n_components=2), "pca__n_components or pls__n_components"),
        (lambda: pipeline.chain(pls).fit(X, Y), "pls needs the option n_components"),
        (lambda: model_selection.tune(logistic, X, Y, folds=FOLDS, grid={"threshold": [0.1, 0.5]}), "no effect"),
        (lambda: pipeline.chain(pca, pca), "Name them"),
        (lambda: pipeline.chain(pls, softmax), "plsda"),
        (lambda: pipeline.chain(logistic).fit(X), "needs y"),
        (lambda: model_selection.cross_validate(logistic, X, Y, folds=FOLDS, grid={"C": [1]}), "'C'"),
        (lambda: model_selection.cross_validate(logistic, X, Y, folds=FOLDS[1:]), "kfold"),
        (lambda: model_selection.cross_validate(logistic, X, Y, folds=FOLDS, metric=lambda y, p: 0), "Scorer"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()


def test_tune_equals_grid_search(dtype):
    params, choice, found = model_selection.tune(MODEL, X, Y, folds=FOLDS, grid=GRID, predictions=True)
    search, tol = peer_search(FOLDS).fit(X, Y), by_precision(dtype, 2e-4, 1e-7)
    expected = -np.stack([search.cv_results_[f"split{k}_test_score"] for k in range(4)], -1).reshape(3, 3, 4)
    assert_allclose(found.scores, expected, atol=tol)
    assert choice["n_components"] == search.best_params_["pca__n_components"]
    assert_allclose(MODEL.predict_proba(params, X), search.predict_proba(X)[:, 1], atol=tol)
    candidate = peer_pipeline(n_components=3).set_params(logisticregression__C=0.1)
    out_of_fold = peer.cross_val_predict(candidate, X, Y, cv=peer.PredefinedSplit(FOLDS), method="predict_proba")
    assert_allclose(found.predictions[1, 1], out_of_fold[:, 1], atol=tol)


def test_the_whole_study_compiles_as_one_program_in_small_batches():
    eager = model_selection.tune(MODEL, X, Y, folds=FOLDS, grid=GRID, predictions=True)
    params, choice, found = jax.jit(
        lambda X, y: model_selection.tune(MODEL, X, y, folds=FOLDS, grid=GRID, batch_size=2)
    )(X, Y)
    assert_allclose(found.scores, eager[2].scores, atol=1e-4)
    assert_same(choice, eager[1], 1e-6)
    assert_allclose(MODEL.predict_proba(params, X), MODEL.predict_proba(eager[0], X), atol=1e-4)


def test_nesting_equals_a_search_inside_each_fold():
    nested = model_selection.nested_cross_validate(MODEL, X, Y, folds=FOLDS, grid=GRID)
    for fold in (0, 3):
        train = fold != FOLDS
        search = peer_search(FOLDS[train]).fit(X[train], Y[train])
        assert_allclose(nested.scores[fold], -search.score(X[~train], Y[~train]), atol=2e-4)
        assert_allclose(nested.predictions[~train], search.predict_proba(X[~train])[:, 1], atol=2e-4)
        assert nested.choices["n_components"][fold] == search.best_params_["pca__n_components"]


def test_nothing_learned_from_a_held_out_row_reaches_its_fold():
    model = pipeline.chain(
        standardize, pipeline.step(pls, n_components=2), pipeline.step(logistic, l2=1, class_weight="balanced")
    )
    changed = (FOLDS == 0) & (np.arange(120) > 60)
    before, after = (
        model_selection.cross_validate(model, table, y, folds=FOLDS, predictions=True).predictions
        for table, y in [(X, Y), (np.where(changed[:, None], 1e3 * X + 50, X), np.where(changed, 1, Y))]
    )
    assert_array_equal(before[(FOLDS == 0) & ~changed], after[(FOLDS == 0) & ~changed])
    assert not np.allclose(before[FOLDS == 1], after[FOLDS == 1], atol=1e-2)


def test_a_failed_candidate_is_reported_and_never_chosen():
    y = (X[:, 0] > 0).astype(int)
    with pytest.warns(jaxlin.ConvergenceWarning, match="separable"):
        found = model_selection.cross_validate(
            logistic, X, y, folds=FOLDS, grid={"l2": [0, 100]}, metric=metrics.roc_auc
        )
    assert np.isnan(found.scores[0]).all() and model_selection.choose(found) == {"l2": 100}
    with pytest.raises(jaxlin.ConvergenceError, match="separable"):
        model_selection.cross_validate(logistic, X, y, folds=FOLDS, grid={"l2": [0, 0]}, metric=metrics.roc_auc)


def test_each_model_is_scored_on_the_right_output():
    found = model_selection.cross_validate(plsda, X, Y, folds=FOLDS, metric=metrics.roc_auc, n_components=2)
    ranking = PLSRegression(2).fit(X[FOLDS != 0], Y[FOLDS != 0]).predict(X[FOLDS == 0])
    assert_allclose(found.scores[0], metrics.roc_auc(Y[FOLDS == 0], ranking), rtol=1e-5)
    found = model_selection.cross_validate(pca, X, Y, folds=FOLDS, n_components=2)
    reduction = PCA(2).fit(X[FOLDS != 0])
    errors = reduction.inverse_transform(reduction.transform(X[FOLDS == 0])) - X[FOLDS == 0]
    assert_allclose(found.scores[0], (errors**2).sum(1).mean(), rtol=1e-4)


def test_the_one_standard_error_rule_and_a_static_axis():
    target = X @ np.arange(6.0) + 5 * np.random.default_rng(0).standard_normal(120)
    found = model_selection.cross_validate(
        pls, X, target, folds=FOLDS, grid={"n_components": [4, 2, 1], "scale": [True, False]}
    )
    expected = peer.cross_val_score(
        PLSRegression(2, scale=False), X, target, cv=peer.PredefinedSplit(FOLDS), scoring="neg_root_mean_squared_error"
    )
    assert_allclose(found.scores[1, 1], -expected, rtol=1e-4)
    mean, error = np.mean(found.scores, -1), np.std(found.scores, -1, ddof=1) / 2
    near = mean <= mean.min() + error.ravel()[mean.argmin()]
    choice = model_selection.choose(found, rule="one_standard_error")
    assert choice["n_components"] == min(np.array([4, 2, 1])[np.asarray(near.any(1))])


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_balanced_and_keep_groups_together(seed):
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    y = rng.choice(["a", "b", "c"], 103, p=[0.6, 0.3, 0.1])
    folds = model_selection.stratified_kfold(y, 5, key=key)
    assert all(np.ptp(np.bincount(folds[y == c], minlength=5)) <= 1 for c in "abc") and np.ptp(np.bincount(folds)) <= 1
    assert_array_equal(folds, model_selection.stratified_kfold(y, 5, key=key))
    groups = rng.integers(0, 25, 103) * 2**40
    for folds in (
        model_selection.stratified_kfold(y, 5, key=key, groups=groups),
        model_selection.kfold(y, 5, groups=groups),
    ):
        assert all(len(set(folds[groups == g])) == 1 for g in groups) and np.bincount(folds).min() > 12
