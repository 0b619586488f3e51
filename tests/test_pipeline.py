import pickle
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import labelled

import jaxlin
from jaxlin import ica, logistic, metrics, model_selection, one_hot, pca, pipeline, pls, softmax, standardize

X, Y = labelled(120, 6, strength=2)
FOLDS = model_selection.stratified_kfold(Y, 4)
MODEL = pipeline.chain(standardize, pca, logistic)


def peer_pipeline(**options):
    return make_pipeline(StandardScaler(), PCA(**options), LogisticRegression(solver="newton-cholesky", tol=1e-10))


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
        (lambda: pipeline.chain(pca, pca), "Name them"),
        (lambda: pipeline.chain(pls, softmax), "plsda"),
        (lambda: pipeline.chain(logistic).fit(X), "needs y"),
        (lambda: pipeline.chain(standardize, one_hot), "first step"),
        (lambda: pipeline.chain(lambda X: X.sum(1), logistic).fit(X, Y), "a row of columns"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()


def test_params_remember_the_options_that_they_were_fitted_with(tmp_path):
    params, _ = MODEL.fit(X, Y, n_components=3, whiten=True, ddof=1, l2=1.0, threshold=0.8)
    expected = peer_pipeline(n_components=3, whiten=True).fit(X, Y).predict_proba(X)[:, 1]
    jaxlin.save(tmp_path / "fit", params)
    for held in (
        params,
        jax.tree.map(np.array, params),
        pickle.loads(pickle.dumps(params)),
        jaxlin.load(tmp_path / "fit"),
    ):
        for model in MODEL, pipeline:
            assert_allclose(model.predict_proba(held, X), expected, atol=1e-4)
            assert_array_equal(model.predict(held, X), expected >= 0.8)
    assert_array_equal(MODEL.predict(params, X, whiten=True, threshold=0.3), expected >= 0.3)
    with pytest.raises(jaxlin.InputError, match="whiten=True"):
        MODEL.predict(params, X, whiten=False)


def test_tuned_and_traced_options_are_remembered():
    grid = {"whiten": [True], "threshold": [0.2, 0.999]}
    options = {"n_components": 3, "ddof": 1, "l2": 1.0}
    params, choice, _ = model_selection.tune(MODEL, X, Y, folds=FOLDS, grid=grid, metric="accuracy", **options)
    expected = peer_pipeline(n_components=3, whiten=True).fit(X, Y).predict_proba(X)[:, 1]
    assert choice == {"whiten": True, "threshold": 0.2}
    assert_array_equal(MODEL.predict(params, X), expected >= 0.2)
    swept = jax.vmap(lambda t: MODEL.fit(X, Y, whiten=True, threshold=t, **options)[0])(np.float32([0.2, 0.7]))
    assert_array_equal(MODEL.predict(jax.tree.map(lambda array: array[1], swept), X), expected >= 0.7)


def test_ica_is_scored_with_its_own_contrast(rng):
    table, options = rng.laplace(size=(120, 2)), {"contrast": "cube", "n_components": 2}
    found = model_selection.cross_validate(ica, table, folds=FOLDS, **options)
    params, _ = ica.fit(table[FOLDS != 0], **options)
    assert_allclose(found.scores[0], ica.loss(params, table[FOLDS == 0], contrast="cube"), rtol=0.01)


def test_a_function_is_a_step_that_gets_arrays_in_the_fitted_order(tmp_path):
    def shifted(X, by=0.0, link=None):
        assert isinstance(X, jax.Array)
        return link(X + by)

    frame, model = pd.DataFrame(X, columns=list("abcdef")), pipeline.chain(shifted, logistic)
    params, _ = model.fit(frame, Y, by=1.0, link=jnp.tanh, l2=1.0)
    expected = LogisticRegression(tol=1e-10).fit(np.tanh(X + 1), Y).predict_proba(np.tanh(X + 1))[:, 1]
    assert_allclose(model.predict_proba(params, frame.iloc[:, ::-1]), expected, atol=1e-4)
    jaxlin.save(tmp_path / "fit", params)
    loaded = jaxlin.load(tmp_path / "fit")
    assert_allclose(model.predict_proba(loaded, frame, link=jnp.tanh), expected, atol=1e-4)
    with pytest.raises(jaxlin.InputError, match="link that a file cannot hold"):
        model.predict(loaded, frame)
    with pytest.raises(jaxlin.InputError, match="'shifted' is not built in"):
        pipeline.predict(loaded, frame)


def test_an_offset_goes_with_the_rows_and_a_row_without_weight_may_hold_anything(rng):
    model, offset, weights = pipeline.chain(standardize, logistic), rng.standard_normal(120), np.arange(120) > 4
    params, _ = model.fit(np.where(weights[:, None], X, np.nan), Y, offset=offset, sample_weight=weights)
    alone, _ = logistic.fit(X[5:], Y[5:], offset=offset[5:])
    expected = logistic.predict_proba(alone, X[:9], offset=offset[:9])
    assert_allclose(model.predict_proba(params, X[:9], offset=offset[:9]), expected, atol=1e-4)


@pytest.mark.parametrize("first", [jnp.asarray, jaxlin.impute])
def test_a_traced_pipeline_does_not_flatten_timestamps(first):
    times = np.c_[1.7e9 + 10 * X[:, 0], X[:, 1]]
    times[3, 0] = np.nan if first is jaxlin.impute else 1.7e9
    with pytest.raises(jaxlin.InputError, match="column 0 varies by less than float32"):
        jax.jit(lambda weights: pipeline.chain(first, logistic).fit(times, Y, sample_weight=weights))(np.ones(120))


def test_a_zero_among_timestamps_does_not_hide_their_spread():
    times = np.c_[1.7e9 + 300 * X[:, 0], X[:, 1]]
    times[0, 0] = 0
    model = pipeline.chain(standardize, logistic)
    assert_allclose(
        model.transform(model.fit(times, Y)[0], times)[1:],
        logistic.transform(logistic.fit(times, Y)[0], times)[1:],
        atol=2e-3,
    )


def test_a_list_of_columns_is_tuned_and_then_fixed():
    def pick(X, columns=(0, 1)):
        return X[:, jnp.array(columns)]

    model = pipeline.chain(pick, logistic)
    params, choice, found = model_selection.tune(model, X, Y, folds=FOLDS, grid={"columns": [[0, 1], [2, 3]]})
    alone = model_selection.cross_validate(logistic, X[:, choice["columns"]], Y, folds=FOLDS)
    assert_allclose(found.mean.min(), alone.mean, rtol=1e-4)
    with pytest.raises(jaxlin.InputError, match="Pass it to fit"):
        model.predict(params, X, columns=[4, 5])


def test_named_penalties_in_a_grid_go_by_name():
    table = pd.DataFrame(X, columns=list("abcdef"))
    penalties = [pd.Series([1e6, 1, 1, 1, 1, 1], list(order)) for order in ("abcdef", "fedcba")]
    found = model_selection.cross_validate(logistic, table, Y, folds=FOLDS, grid={"l2": penalties})
    each = [model_selection.cross_validate(logistic, X, Y, folds=FOLDS, l2=l2.sort_index().values) for l2 in penalties]
    assert_allclose(found.mean, [alone.mean for alone in each], rtol=1e-4)
