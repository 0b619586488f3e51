"""The public calls other than the fits, each beside the usual function for its job, at its defaults."""

from functools import partial

import jax
import numpy as np
import optax
import statsmodels.api as sm
from scipy import spatial, stats
from scipy.special import expit, xlogy
from sklearn import cross_decomposition, decomposition, linear_model, preprocessing, utils
from sklearn import metrics as peer
from sklearn import model_selection as splitters

from benchmarks.classification import labelled
from benchmarks.harness import Case, against
from benchmarks.suites.interfaces import SHAPES
from jaxlin import (
    ica,
    inference,
    information,
    labels,
    logistic,
    metrics,
    model_selection,
    pca,
    pls,
    softmax,
    standardize,
)


def cases(dtype):
    data = {f"{n}×{d}": labelled(n, d, 2, dtype, True) for n, d in SHAPES}
    for group in (applications, steps, measures, helpers):
        for label, (X, y) in data.items():
            yield from (Case(group.__name__, f"{name}, {label}", *jobs) for name, *jobs in group(X, y))


def name_of(function):
    return f"{function.__module__.split('.')[1]}.{function.__name__}"


def applications(X, y):
    head, two = X[:900], y[:900]
    three, Z = two + (head[:, 0] > 0), X[:, :5].copy()
    binary = logistic.fit(head, two, l2=1)[0], linear_model.LogisticRegression().fit(head, two)
    multiple = softmax.fit(head, three, l2=1)[0], linear_model.LogisticRegression().fit(head, three)
    scaled = standardize.fit(head)[0], preprocessing.StandardScaler().fit(head)
    principal = pca.fit(head, n_components=5)[0], decomposition.PCA(5).fit(head)
    independent = ica.fit(head, n_components=5)[0], decomposition.FastICA(5, tol=1).fit(head)
    latent = pls.fit(head, three, n_components=5)[0], cross_decomposition.PLSRegression(5).fit(head, three)
    for ours, (params, theirs), rows in [
        (logistic.predict, binary, X),
        (softmax.predict_proba, multiple, X),
        (standardize.transform, scaled, X),
        (pca.transform, principal, X),
        (pca.inverse_transform, principal, Z),
        (ica.transform, independent, X),
        (pls.predict, latent, X),
    ]:
        peers = against(getattr(theirs, ours.__name__), rows)
        yield name_of(ours), partial(ours, params, rows), peers
        yield f"{name_of(ours)} on device arrays", partial(ours, params, jax.device_put(rows)), peers


def steps(X, y):
    optimizer, params, w, y = optax.sgd(0.1), logistic.init(X), np.zeros(X.shape[1], X.dtype), y.astype(X.dtype)
    state, data = optimizer.init(params), jax.device_put((X, y))

    def by_hand(count):
        weights = w
        for _ in range(count):
            z = X @ weights
            weights, loss = weights - 0.1 * (expit(z) - y) @ X / len(X), np.mean(np.logaddexp(0, z) - y * z)
        return weights, loss

    @jax.jit
    def loop(X, y):
        def step(carry, _):
            params, state, loss = logistic.grad_step(*carry, X, y, optimizer=optimizer)
            return (params, state), loss

        return jax.lax.scan(step, (params, state), length=20)

    one = partial(logistic.grad_step, params, state, *data, optimizer=optimizer)
    yield "logistic.grad_step on device arrays", one, lambda _: {"numpy": partial(by_hand, 1)}
    yield "20 of those in one lax.scan", partial(loop, *data), lambda _: {"numpy": partial(by_hand, 20)}


def measures(X, y):
    p, counts = expit(X[:, 0]), np.abs(X)
    predicted, pair = (p > 0.5).astype(int), (counts, counts[::-1].copy())

    def cross_entropy(p, q):
        return -xlogy(p / p.sum(1, keepdims=True), q / q.sum(1, keepdims=True)).sum(1)

    for ours, theirs, arguments in [
        (metrics.accuracy, peer.accuracy_score, (y, predicted)),
        (metrics.balanced_accuracy, peer.balanced_accuracy_score, (y, predicted)),
        (metrics.f1, peer.f1_score, (y, predicted)),
        (metrics.mcc, peer.matthews_corrcoef, (y, predicted)),
        (metrics.confusion_matrix, peer.confusion_matrix, (y, predicted)),
        (metrics.log_loss, peer.log_loss, (y, p)),
        (metrics.brier_score, peer.brier_score_loss, (y, p)),
        (metrics.roc_auc, peer.roc_auc_score, (y, p)),
        (metrics.average_precision, peer.average_precision_score, (y, p)),
        (metrics.roc_curve, peer.roc_curve, (y, p)),
        (metrics.precision_recall_curve, peer.precision_recall_curve, (y, p)),
        (metrics.r2, peer.r2_score, (X[:, 1], p)),
        (metrics.rmse, peer.root_mean_squared_error, (X[:, 1], p)),
        (information.mutual_information, peer.mutual_info_score, (y, predicted)),
        (information.entropy, partial(stats.entropy, axis=-1), (counts,)),
        (information.cross_entropy, cross_entropy, pair),
        (information.kl_divergence, partial(stats.entropy, axis=-1), pair),
        (information.js_divergence, partial(spatial.distance.jensenshannon, axis=-1), pair),
    ]:
        yield name_of(ours), partial(ours, *arguments), against(theirs, *arguments)


def helpers(X, y):
    text, groups, few = np.array(["well", "ill"], object)[y], np.arange(len(y)) // 30, X[:, :17].copy()
    params, model = logistic.fit(X, y)[0], sm.Logit(y, sm.add_constant(X))
    coefficients = np.r_[params["b"], params["w"]]

    def errors():
        return np.diag(np.linalg.inv(-model.hessian(coefficients))) ** 0.5

    def resampled():
        return [linear_model.LogisticRegression().fit(*utils.resample(few, y)) for _ in range(32)]

    def split(splitter, *more):
        return lambda _: {"sklearn": lambda: list(splitter.split(X, y, *more))}

    yield "standardize.fit", partial(standardize.fit, X), against(preprocessing.StandardScaler().fit, X)
    yield "labels.encode", partial(labels.encode, text), against(preprocessing.LabelEncoder().fit_transform, text)
    folds = partial(model_selection.stratified_kfold, y, 5)
    yield "model_selection.stratified_kfold", folds, split(splitters.StratifiedKFold(5))
    yield "the same with groups", partial(folds, groups=groups), split(splitters.StratifiedGroupKFold(5), groups)
    yield (
        "inference.standard_errors",
        partial(inference.standard_errors, params, X, y),
        lambda _: {"statsmodels": errors},
    )
    bootstrap = partial(inference.bootstrap, logistic, few, y, key=jax.random.key(0), n_resamples=32, l2=1.0)
    yield "inference.bootstrap, 32 times on 17 columns", bootstrap, lambda _: {"sklearn": resampled}
