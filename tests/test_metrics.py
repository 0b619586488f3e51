from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as peer
from support import by_precision

import jaxlin
from jaxlin import metrics

RNG = np.random.default_rng(0)
Y, MANY = RNG.integers(0, 2, 100), RNG.integers(0, 4, (2, 100))
SCORES = np.round(np.clip(0.3 * Y + 0.7 * RNG.random(100), 0.05, 0.95) * 16) / 16
LABELS, WEIGHTS = (SCORES > 0.5).astype(int), RNG.integers(0, 4, 100)
PROBABILITIES = RNG.dirichlet(np.ones(4), 100)
CASES = [
    (metrics.accuracy, peer.accuracy_score, *MANY),
    (metrics.balanced_accuracy, peer.balanced_accuracy_score, *MANY),
    (metrics.mcc, peer.matthews_corrcoef, *MANY),
    (metrics.precision, peer.precision_score, Y, LABELS),
    (metrics.recall, peer.recall_score, Y, LABELS),
    (metrics.specificity, partial(peer.recall_score, pos_label=0), Y, LABELS),
    (metrics.f1, peer.f1_score, Y, LABELS),
    (partial(metrics.f1, average="macro"), partial(peer.f1_score, average="macro"), *MANY),
    (partial(metrics.precision, average="weighted"), partial(peer.precision_score, average="weighted"), *MANY),
    (partial(metrics.confusion_matrix, n_classes=4), peer.confusion_matrix, *MANY),
    (metrics.log_loss, peer.log_loss, Y, SCORES),
    (metrics.log_loss, peer.log_loss, MANY[0], PROBABILITIES),
    (metrics.brier_score, peer.brier_score_loss, Y, SCORES),
    (metrics.brier_score, peer.brier_score_loss, MANY[0], PROBABILITIES),
    (metrics.roc_auc, peer.roc_auc_score, Y, SCORES),
    (metrics.average_precision, peer.average_precision_score, Y, SCORES),
    (metrics.rmse, peer.root_mean_squared_error, PROBABILITIES * 1e-25, PROBABILITIES**2 * 1e-25),
    (metrics.r2, peer.r2_score, Y + 100.0, SCORES + 100),
]


@pytest.mark.parametrize(("ours", "theirs", "y", "prediction"), CASES)
def test_equals_scikit_learn_and_a_failed_prediction_is_nan(ours, theirs, y, prediction, dtype):
    expected, tol = theirs(y, prediction, sample_weight=WEIGHTS), by_precision(dtype, 2e-5, 1e-10)
    assert_allclose(ours(y, prediction, sample_weight=WEIGHTS), expected, rtol=tol)
    lanes = np.stack([prediction] * 2).astype(dtype)
    lanes[0, WEIGHTS.argmin()] = lanes[1, WEIGHTS.argmax()] = np.nan
    found = jax.vmap(lambda p: ours(y, p, sample_weight=WEIGHTS))(lanes)
    assert_allclose(found[0], expected, rtol=tol)
    assert np.isnan(found[1]).all()


def test_curves_equal_scikit_learn(dtype):
    expected = peer.roc_curve(Y, SCORES, sample_weight=WEIGHTS, drop_intermediate=False)
    assert_allclose(metrics.roc_curve(Y, SCORES, sample_weight=WEIGHTS), expected, atol=1e-6)
    for found, expected in zip(metrics.precision_recall_curve(Y, SCORES), peer.precision_recall_curve(Y, SCORES)):
        assert_allclose(found, expected, atol=1e-6)
    false, true, _ = jax.jit(metrics.roc_curve)(Y, SCORES)
    assert len(false) == 101
    assert_allclose(np.trapezoid(true, false), peer.roc_auc_score(Y, SCORES), atol=1e-6)


@pytest.mark.parametrize(("ours", "theirs"), [case[:2] for case in CASES[:7]])
def test_best_threshold_equals_trying_them_all(ours, theirs):
    threshold, value = metrics.best_threshold(Y, SCORES, metric=ours, sample_weight=WEIGHTS)
    options = {"zero_division": 0} if ours is metrics.precision else {}
    tried = [
        theirs(Y, t <= SCORES, sample_weight=WEIGHTS, **options) for t in [float(threshold), 2, *np.unique(SCORES)]
    ]
    assert_allclose([value, tried[0]], max(tried), atol=1e-6)


@pytest.mark.parametrize("costs", [(1, 5), (1, 0), (0, 1)])
def test_best_threshold_for_costs(costs):
    threshold, value = jax.jit(lambda s: metrics.best_threshold(Y, s, costs=costs))(SCORES)
    tried = [np.mean(((t <= SCORES) != Y) * np.take(costs, Y)) for t in [float(threshold), 2, *np.unique(SCORES)]]
    assert_allclose([value, tried[0]], min(tried), atol=1e-6)


def test_counts_past_the_reach_of_float32():
    y = np.ones(2**24 + 2**22, bool)
    y[: 2**20] = False
    assert_allclose(metrics.accuracy(y, np.ones_like(y)), 0.95, rtol=1e-6)


def test_areas_rank_scores_in_their_own_precision():
    assert_allclose(metrics.roc_auc(Y, 1 - 1e-10 * (1 - SCORES)), peer.roc_auc_score(Y, SCORES), rtol=1e-6)
    with pytest.raises(jaxlin.InputError, match="float32"):
        metrics.best_threshold(Y, 1.7e9 + SCORES)


def test_logits_keep_a_sure_mistake_exact():
    assert_allclose(metrics.log_loss([0, 1], [50.0, 50.0], logits=True), 25)


def test_the_label_minus_one_is_a_failure_and_bad_input_an_error():
    assert np.isnan(metrics.accuracy([0, 1], [0, -1]))
    for call, message in [
        (lambda: metrics.accuracy([-1, 1], [1, 1]), "encode"),
        (lambda: metrics.f1([0, 1, 2], [0, 1, 2]), "average"),
        (lambda: metrics.log_loss([0, 1], [-2.0, 3.0]), "wrong kind"),
        (lambda: metrics.roc_auc([1, 1], [0.2, 0.3]), "class"),
        (lambda: metrics.rmse([1, 2, 3], [1, 2]), "shape"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()
