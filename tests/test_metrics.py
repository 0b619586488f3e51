from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics as peer
from support import by_precision, no_compiling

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
    (metrics.brier_score, lambda y, p, **o: 4 * peer.mean_squared_error(np.eye(4)[y], p, **o), MANY[0], PROBABILITIES),
    (metrics.roc_auc, peer.roc_auc_score, Y, SCORES),
    (metrics.average_precision, peer.average_precision_score, Y, SCORES),
    (metrics.roc_auc, partial(peer.roc_auc_score, multi_class="ovr"), MANY[0], PROBABILITIES),
    (
        partial(metrics.average_precision, average="weighted"),
        partial(peer.average_precision_score, average="weighted"),
        MANY[0],
        PROBABILITIES,
    ),
    (
        partial(metrics.log_loss, logits=True),
        lambda y, z, **o: peer.log_loss(y, np.exp(z), **o),
        MANY[0],
        np.log(PROBABILITIES),
    ),
    (metrics.rmse, peer.root_mean_squared_error, PROBABILITIES * 1e-25, PROBABILITIES**2 * 1e-25),
    (metrics.r2, peer.r2_score, Y + 100.0, SCORES + 100),
]


@pytest.mark.parametrize(("ours", "theirs", "y", "prediction"), CASES)
def test_equals_scikit_learn_and_a_failed_prediction_is_nan(ours, theirs, y, prediction, dtype):
    expected, tol = theirs(y, prediction, sample_weight=WEIGHTS), by_precision(dtype, 2e-5, 1e-10)
    assert_allclose(ours(y, prediction, sample_weight=WEIGHTS), expected, rtol=tol)
    lanes = np.stack([prediction] * 2).astype(dtype)
    lanes[0, WEIGHTS.argmin()] = lanes[1, WEIGHTS.argmax()] = np.nan
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.jit(jax.vmap(lambda p: ours(y, p, sample_weight=WEIGHTS)))(lanes)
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


@pytest.mark.parametrize("scores", [1.7e9 + SCORES, 1.7e9 + 1e5 * SCORES, 1 - 1e-10 * (1 - SCORES), 1e-60 * SCORES])
def test_thresholds_tell_apart_what_float32_cannot(scores):
    threshold, value = metrics.best_threshold(Y, scores)
    assert_allclose([value, peer.f1_score(Y, scores >= float(threshold))], metrics.best_threshold(Y, SCORES)[1], 1e-6)
    assert_allclose(metrics.roc_curve(Y, scores), peer.roc_curve(Y, scores, drop_intermediate=False), rtol=1e-7)


def test_float64_constants_of_a_trace_keep_their_digits():
    y = 1.7e9 + 1e3 * np.arange(100)
    for metric, *data in [
        (metrics.rmse, y, y + SCORES),
        (metrics.r2, y, y + 1e4 * SCORES),
        (metrics.roc_auc, Y, 1.7e9 + SCORES),
    ]:
        weighted = partial(metric, *data)
        assert_allclose(jax.jit(weighted)(sample_weight=WEIGHTS), weighted(sample_weight=WEIGHTS), rtol=1e-6)


def test_errors_in_timestamps():
    y, prediction = 1.7e9 + 1e6 * PROBABILITIES[:, 0], 1.7e9 + 1e6 * PROBABILITIES[:, 0] + SCORES
    right = np.sqrt(np.mean(SCORES**2))
    assert_allclose(metrics.rmse(y, prediction), right, rtol=1e-6)
    assert_allclose(jax.vmap(lambda p: metrics.rmse(y, p))(np.stack([prediction, y])), [right, 0], rtol=1e-6)
    assert_allclose(metrics.r2(1.7e9 + Y, 1.7e9 + SCORES), peer.r2_score(Y, SCORES), rtol=1e-6)
    assert_allclose(metrics.rmse(1e-60 * Y, 1e-60 * SCORES), 1e-60 * peer.root_mean_squared_error(Y, SCORES))
    with pytest.raises(jaxlin.InputError, match="x64"):
        jax.jit(lambda p: metrics.r2(1.7e9 + Y, p))(1.7e9 + SCORES)


@pytest.mark.parametrize("vast", [0, 1, 5])
def test_one_vast_count_cancels_nothing(vast):
    y, prediction = np.divmod(np.arange(9), 3)
    counts = np.array([9, 1, 2, 3, 8, 1, 2, 2, 7], object)
    counts[vast] = 10**9
    table, n = counts.reshape(3, 3), counts.sum()
    t, p = table.sum(1), table.sum(0)
    right = (table.trace() * n - t @ p) / ((n**2 - t @ t) * (n**2 - p @ p)) ** 0.5
    for mcc in metrics.mcc, jax.jit(metrics.mcc):
        assert_allclose(mcc(y, prediction, sample_weight=counts.astype(float)), right, atol=1e-6)
    assert metrics.confusion_matrix([0, 0], [0, 0], sample_weight=[2**24, 1])[0, 0] == 2**24 + 1


@pytest.mark.parametrize("metric", [metrics.log_loss, metrics.brier_score])
@pytest.mark.parametrize("K", [2, 4])
def test_shares_score_as_the_rows_that_they_sum_up(metric, K):
    counts, p = RNG.integers(0, 4, (100, K)) + np.eye(K, dtype=int)[0], RNG.dirichlet(np.ones(K), 100)
    rows, labels = np.divmod(np.repeat(np.arange(100 * K), counts.ravel()), K)
    shares = counts / counts.sum(1, keepdims=True)
    shares, p = (shares[:, 1], p[:, 1]) if K == 2 else (shares, p)
    for function in metric, jax.jit(metric):
        assert_allclose(function(shares, p, sample_weight=counts.sum(1)), metric(labels, p[rows]), rtol=1e-5)


def delong(y, *scores):
    """The AUCs and their covariance, from every pair of rows."""
    wins = np.array([(np.sign(s[y == 1, None] - s[y == 0]) + 1) / 2 for s in scores])
    return wins.mean((1, 2)), np.cov(wins.mean(2)) / wins.shape[1] + np.cov(wins.mean(1)) / wins.shape[2]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_delong_equals_all_pairs_of_repeated_rows(wrap, dtype):
    rows, other = np.repeat(np.arange(100), WEIGHTS), SCORES + PROBABILITIES[:, 0]
    areas, covariance = delong(Y[rows], SCORES[rows], other[rows])
    interval = wrap(metrics.roc_auc_interval)(Y, SCORES, level=0.9, sample_weight=WEIGHTS)
    assert_allclose(interval, stats.norm.interval(0.9, areas[0], covariance[0, 0] ** 0.5), rtol=1e-5)
    difference, error = areas[0] - areas[1], np.sqrt([1, -1] @ covariance @ [1, -1])
    z = difference / error
    right = difference, error, z, 2 * stats.norm.sf(abs(z)), *stats.norm.interval(0.95, difference, error)
    assert_allclose(wrap(metrics.roc_auc_test)(Y, SCORES, other, sample_weight=WEIGHTS), right, rtol=1e-4)
    assert wrap(metrics.roc_auc_test)(Y, SCORES, 2 * SCORES).p_value == 1


def test_copies_in_a_group_and_scaled_probability_weights_narrow_no_interval():
    right = metrics.roc_auc_interval(Y, SCORES)
    assert_allclose(metrics.roc_auc_interval(Y, SCORES, sample_weight=Y + 2.5, weighting="probability"), right, 1e-6)
    for interval in metrics.roc_auc_interval, jax.jit(metrics.roc_auc_interval):
        assert_allclose(interval(Y.repeat(3), SCORES.repeat(3), groups=np.arange(300) // 3 * 7), right, atol=1e-3)
    with pytest.raises(jaxlin.InputError, match="weighting"):
        metrics.roc_auc_interval(Y, SCORES, sample_weight=Y + 2.5)


def test_the_interval_for_many_classes_matches_the_spread_of_samples(rng):
    y = rng.integers(0, 3, (400, 150))
    scores = np.eye(3)[y] + rng.standard_normal((400, 150, 3))
    lower, upper = np.array([metrics.roc_auc_interval(*sample) for sample in zip(y, scores)]).T
    assert_allclose(np.mean(upper - lower) / (2 * 1.96), np.std((lower + upper) / 2), rtol=0.1)


@pytest.mark.parametrize(
    ("y", "prediction", "undefined"),
    [
        ([0, 1], [0, 1], ""),
        ([0, 1], [0, 0], "precision"),
        ([0, 0], [0, 1], "balanced_accuracy mcc recall f1 roc_auc average_precision r2"),
        ([1, 1], [0, 1], "balanced_accuracy mcc specificity roc_auc average_precision r2"),
    ],
)
def test_each_metric_says_where_it_is_defined(y, prediction, undefined):
    rows = np.array([*y, 0, 1.0]), np.array([*prediction, 0, 1.0]), np.array([1, 2, 0, 0.0])
    assert [name for name, metric in metrics.METRICS.items() if not metric.is_defined(*rows)] == undefined.split()


def test_host_data_compiles_nothing():
    y, labels, scores = jax.device_put((Y, LABELS, SCORES))
    with no_compiling():
        for metric in metrics.METRICS.values():
            metric.function(y, labels if metric.needs == "labels" else scores)
        (
            metrics.best_threshold(y, scores),
            metrics.precision_recall_curve(y, scores),
            metrics.roc_auc_interval(y, scores),
        )


def test_logits_have_exact_derivatives():
    z = np.float32([-30, 0, 2])
    curvature = jax.hessian(lambda z: metrics.log_loss([0, 1, 0.5], z, logits=True))(z)
    assert_allclose(3 * np.diag(curvature), special.expit(z) * special.expit(-z), rtol=1e-5)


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


def test_a_class_within_one_group_gives_no_interval():
    groups = np.where(Y == 1, 0, np.arange(100))
    with pytest.raises(jaxlin.InputError, match="Class 1 lies in one group"):
        metrics.roc_auc_interval(Y, SCORES, groups=groups)
    assert np.isnan(jax.jit(lambda groups: metrics.roc_auc_interval(Y, SCORES, groups=groups))(groups)).all()
