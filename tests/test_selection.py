import functools

import jax
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as peer_metrics
from sklearn import model_selection as peer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_same, by_precision, labelled, no_compiling

import jaxlin
from jaxlin import logistic, metrics, model_selection, pca, pipeline, pls, plsda, softmax, standardize
from jaxlin._core import tuning

X, Y = labelled(120, 6, strength=2)
FOLDS = model_selection.stratified_kfold(Y, 4)
MODEL = pipeline.chain(standardize, pca, logistic)
GRID = {"l2": np.array([0.1, 10, 100]), "n_components": [1, 3, 5]}
PEER_GRID = {"logisticregression__C": 1 / GRID["l2"], "pca__n_components": GRID["n_components"]}


def peer_pipeline(**options):
    return make_pipeline(StandardScaler(), PCA(**options), LogisticRegression(solver="newton-cholesky", tol=1e-10))


def peer_search(folds):
    return peer.GridSearchCV(peer_pipeline(), PEER_GRID, cv=peer.PredefinedSplit(folds), scoring="neg_log_loss")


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


def test_one_split_at_a_time_gives_the_same_scores_and_failures(monkeypatch):
    together = model_selection.cross_validate(MODEL, X, Y, folds=FOLDS, grid=GRID)
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(splits_in_turn=0))
    assert_allclose(model_selection.cross_validate(MODEL, X, Y, folds=FOLDS, grid=GRID).scores, together.scores, 1e-4)
    with pytest.raises(jaxlin.InputError, match="1 of 4 lanes failed .2.: A class has no row"):
        model_selection.cross_validate(pipeline.chain(standardize, logistic), X, Y * (FOLDS == 2), folds=FOLDS, l2=1.0)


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
    squares = np.asarray(found.scores) ** 2
    mean = np.sqrt(squares.mean(-1))
    error = squares.std(-1, ddof=1) / 2 / (2 * mean)
    assert_allclose([found.mean, found.standard_error], [mean, error], rtol=1e-4)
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


def test_a_key_changes_grouped_folds_and_repeats_differ():
    groups = np.repeat(np.arange(20), np.arange(5, 25))
    draws = model_selection.kfold(len(groups), 5, groups=groups, key=jax.random.key(0), repeats=6)
    assert len({(folds[:, None] == folds[None]).tobytes() for folds in draws}) == 6
    assert all(np.bincount(folds).min() > 0.7 * len(groups) / 5 for folds in draws)


PEER = LogisticRegression(solver="newton-cholesky", tol=1e-10)
validate = functools.partial(model_selection.cross_validate, logistic, X, Y, l2=1.0)


@pytest.mark.parametrize(
    "cv",
    [
        peer.StratifiedKFold(4),
        peer.TimeSeriesSplit(4),
        peer.ShuffleSplit(4, test_size=0.3, random_state=0),
        peer.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        peer.PredefinedSplit(np.arange(120) % 5 - 1),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_splitters_and_their_splits(cv):
    expected = -peer.cross_val_score(PEER, X, Y, cv=cv, scoring="neg_log_loss")
    for folds in cv, list(cv.split(X, Y)), cv.split(X, Y):
        assert_allclose(validate(folds=folds).scores, expected, atol=1e-4)


def test_a_count_of_folds_and_rows_that_are_never_held_out():
    assert_array_equal(validate(folds=4).scores, validate(folds=FOLDS).scores)
    folds, groups = np.arange(120) % 5 - 1, np.arange(120) // 3
    found = validate(folds=folds, predictions=True)
    assert_array_equal(found.scores, validate(folds=peer.PredefinedSplit(folds)).scores)
    assert_array_equal(np.isnan(found.predictions), folds == -1)
    grouped = model_selection.stratified_kfold(Y, 4, groups=groups)
    assert_array_equal(validate(folds=4, groups=groups).scores, validate(folds=grouped).scores)
    with pytest.raises(jaxlin.InputError, match="trains on and holds out rows of the group"):
        validate(folds=FOLDS, groups=groups)
    with pytest.raises(jaxlin.InputError, match="also holds out"):
        validate(folds=[(np.arange(100), np.arange(90, 120))])


def test_repeats_are_averaged_and_do_not_shrink_the_standard_error():
    folds = model_selection.stratified_kfold(Y, 2, key=jax.random.key(0), repeats=2)
    found = validate(folds=folds, predictions=True)
    expected = [peer.cross_val_predict(PEER, X, Y, cv=peer.PredefinedSplit(f), method="predict_proba") for f in folds]
    assert_allclose(found.predictions, np.array(expected)[..., 1], atol=1e-4)
    assert_allclose(found.mean, np.mean([peer_metrics.log_loss(Y, p) for p in expected]), atol=1e-4)
    assert_allclose(found.standard_error, np.std(np.asarray(found.scores), ddof=1) / 2**0.5, rtol=1e-4)


def test_several_metrics_and_metrics_with_options():
    named = {
        "roc_auc": "roc_auc",
        "f1_macro": functools.partial(metrics.f1, average="macro"),
        "neg_log_loss": functools.partial(metrics.log_loss, logits=True),
        "accuracy": model_selection.Scorer(metrics.accuracy, True, "predict"),
    }
    found = validate(folds=FOLDS, metric=named)
    expected = peer.cross_validate(PEER, X, Y, cv=peer.PredefinedSplit(FOLDS), scoring=list(named))
    for name in named:
        assert_allclose(found[name].scores, abs(expected[f"test_{name}"]), atol=1e-4)
    assert list(validate(folds=FOLDS, metric=["roc_auc", metrics.log_loss])) == ["roc_auc", "log_loss"]


def test_a_metric_that_is_undefined_on_a_fold_must_be_pooled():
    folds = np.where(Y == 1, np.arange(120) % 2, 2 + np.arange(120) % 2)
    folds[:40] = np.arange(40) % 2
    for metric in "balanced_accuracy", "roc_auc":
        with pytest.raises(jaxlin.InputError, match="pooled=True"):
            validate(folds=folds, metric=metric)
    found = validate(folds=folds, metric="roc_auc", pooled=True, predictions=True)
    assert_allclose(found.mean, peer_metrics.roc_auc_score(Y, found.predictions), rtol=1e-6)
    with pytest.raises(jaxlin.InputError, match="no standard error"):
        model_selection.choose(found, rule="one_standard_error")


def test_the_mean_of_rmse_is_the_rmsecv_on_uneven_folds():
    target, folds = X @ np.arange(6.0) + np.random.default_rng(0).standard_normal(120), np.maximum(np.arange(120), 116)
    found = model_selection.cross_validate(pls, X, target, folds=folds % 116, n_components=2)
    predicted = np.empty(120)
    for fold in range(116, 120):
        rows = folds == fold
        predicted[rows] = PLSRegression(2).fit(X[~rows], target[~rows]).predict(X[rows])
    assert_allclose(found.mean, peer_metrics.root_mean_squared_error(target, predicted), rtol=1e-3)


def test_proportions_and_an_offset(rng):
    trials, offset = rng.integers(1, 9, 120), rng.standard_normal(120)
    y, train = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0] - offset))) / trials, FOLDS != 0
    found = model_selection.cross_validate(
        logistic, X, y, folds=FOLDS, sample_weight=trials, offset=offset, predictions=True
    )
    design, family = sm.add_constant(X), sm.families.Binomial()
    fit = sm.GLM(y[train], design[train], family, var_weights=trials[train], offset=offset[train]).fit()
    p, y = fit.predict(design[~train], offset=offset[~train]), y[~train]
    assert_allclose(np.asarray(found.predictions)[~train], p, atol=2e-4)
    assert_allclose(found.scores[0], -np.average(y * np.log(p) + (1 - y) * np.log(1 - p), 0, trials[~train]), atol=1e-4)


def test_soft_labels_are_learned_on_every_fold(rng):
    teacher = scipy.special.softmax(X @ rng.standard_normal((6, 3)) / 2, axis=1)
    found = model_selection.cross_validate(softmax, X, teacher, folds=4, predictions=True)
    assert_allclose(found.predictions, teacher, atol=2e-3)


def test_sparse_x_equals_dense():
    dense = np.where(abs(X) > 1, X, 0)
    found, expected = (
        model_selection.cross_validate(logistic, table, Y, folds=FOLDS, l2=1.0).scores
        for table in (scipy.sparse.csr_array(dense), dense)
    )
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("model", [logistic, pipeline.chain(standardize, logistic)], ids=["alone", "chained"])
def test_start_and_end_times_keep_their_difference(model, rng):
    start, length = 1.7e9 + rng.integers(0, 3e7, 120), rng.exponential(120, 120).round()
    y = rng.random(120) < 1 / (1 + np.exp(2 - length / 60))
    params, _, found = model_selection.tune(model, np.c_[start, start + length], y, folds=FOLDS, predictions=True)
    easy, exact = np.c_[(start - 1.7e9) / 1e7, length / 100], LogisticRegression(C=np.inf, tol=1e-10)
    expected = peer.cross_val_predict(exact, easy, y, cv=peer.PredefinedSplit(FOLDS), method="predict_proba")
    assert_allclose(found.predictions, expected[:, 1], atol=1e-3)
    predicted = model.predict_proba(params, np.c_[start, start + length])
    assert_allclose(predicted, exact.fit(easy, y).predict_proba(easy)[:, 1], atol=1e-3)


def test_the_gradient_of_a_score_equals_its_finite_difference():
    def score(l2):
        return model_selection.cross_validate(logistic, X, Y, folds=FOLDS, l2=l2).mean

    assert_allclose(jax.jit(jax.grad(score))(10.0), (score(10.5) - score(9.5)), rtol=0.01)


def test_a_validation_owns_its_grid_and_a_second_search_compiles_nothing():
    model_selection.tune(MODEL, X, Y, folds=FOLDS, grid=GRID)
    values = GRID["l2"] * 2
    with no_compiling():
        _, choice, found = model_selection.tune(MODEL, X[1:], Y[1:], folds=4, grid=GRID | {"l2": values})
    values[:] = -1
    assert_allclose(found.grid["l2"], GRID["l2"] * 2)
    assert model_selection.choose(found) == choice


def test_bad_input_is_named():
    for call, message in [
        (lambda: model_selection.cross_validate(MODEL, np.where(X > 2, np.nan, X), Y, folds=4), "missing value"),
        (lambda: model_selection.cross_validate(logistic, X, Y + 1, folds=FOLDS, l2=1.0), "y holds 2"),
        (lambda: model_selection.tune(logistic, X, Y, folds=FOLDS, grid={"threshold": [0.1, 0.5]}), "no effect"),
        (lambda: validate(folds=FOLDS, grid={"C": [1]}), "'C'"),
        (lambda: validate(folds=FOLDS[1:]), "kfold"),
        (lambda: validate(folds=FOLDS, metric=lambda y, p: 0), "Scorer"),
        (lambda: validate(folds=FOLDS, metric="auc"), "roc_auc"),
        (lambda: validate(folds=FOLDS, progress="yes"), "progress"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()


def test_rmse_and_r2_of_proportions_score_the_probabilities(rng):
    shares = rng.binomial(10, 1 / (1 + np.exp(-X[:, 0]))) / 10
    options = {"folds": FOLDS, "metric": ["r2", "rmse"], "pooled": True, "predictions": True}
    found = model_selection.cross_validate(logistic, X, shares, **options)
    assert_allclose(found["r2"].mean, peer_metrics.r2_score(shares, np.asarray(found["r2"].predictions)), rtol=1e-5)
    assert_allclose(
        found["rmse"].mean, peer_metrics.root_mean_squared_error(shares, np.asarray(found["r2"].predictions)), 1e-5
    )


def test_labels_in_columns_are_stratified_like_any_others():
    y = np.tile([0, 0, 0, 1, 0, 0, 0, 2], 15)
    validate = functools.partial(model_selection.cross_validate, softmax, X, folds=4, l2=1.0)
    assert_allclose(validate(np.eye(3)[y]).scores, validate(y).scores, rtol=1e-4)
    with pytest.raises(jaxlin.InputError, match="argmax"):
        validate(np.eye(3)[y], metric="accuracy")


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (functools.partial(metrics.f1, pos_label=0), "no option 'pos_label'"),
        (model_selection.Scorer(lambda y, found: (y == found).mean(), True, "predict"), "must take sample_weight"),
    ],
)
def test_a_metric_that_cannot_be_called_is_refused(metric, message):
    with pytest.raises(jaxlin.InputError, match=message):
        model_selection.cross_validate(logistic, X, Y, folds=FOLDS, metric=metric)
