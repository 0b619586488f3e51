"""Every other public call, and the fits through each way of calling them, on shapes that no rule was tuned on."""

from functools import partial

import jax
import numpy as np
import optax
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn import cross_decomposition, decomposition, linear_model, preprocessing
from sklearn import metrics as peer

from benchmarks.classification import labelled, ridge_peers
from benchmarks.harness import Case
from jaxlin import ica, information, logistic, metrics, pca, pls, sklearn, softmax, standardize

SHAPES = [(900, 17), (70_000, 130)]


def against(function, *arguments):
    return lambda _: {getattr(function, "func", function).__module__.partition(".")[0]: partial(function, *arguments)}


def cases(dtype):
    data = {f"{n}×{d}": labelled(n, d, 2, dtype, True) for n, d in SHAPES}
    for group in (fits, estimators, applications, measures):
        for label, (X, y) in data.items():
            yield from (Case(group.__name__, f"{name}, {label}", *jobs) for name, *jobs in group(X, y))


def fits(X, y):
    def peers(result):
        return ridge_peers(X, y, [1.0], [(result[0]["w"], result[0]["b"])])

    fit, frame = partial(logistic.fit, l2=1.0), pd.DataFrame(X)
    yield "logistic from NumPy", partial(fit, X, y), peers
    yield "logistic from a data frame", partial(fit, frame, y), peers
    yield "logistic under jit", partial(jax.jit(fit), *jax.device_put((X, y))), peers
    yield ("PCA from a data frame", partial(pca.fit, frame, n_components=5), against(decomposition.PCA(5).fit, frame))
    yield (
        "PCA under jit",
        partial(jax.jit(partial(pca.fit, n_components=5)), jax.device_put(X)),
        against(decomposition.PCA(5).fit, X),
    )
    tables = X.reshape(10, -1, X.shape[1])
    yield (
        "PCA of ten parts by vmap",
        partial(jax.jit(jax.vmap(partial(pca.fit, n_components=5))), jax.device_put(tables)),
        lambda _: {"sklearn": lambda: [decomposition.PCA(5).fit(table) for table in tables]},
    )
    yield "standardize", partial(standardize.fit, X), against(preprocessing.StandardScaler().fit, X)


def estimators(X, y):
    signals = np.random.default_rng(0).laplace(size=(len(X), 12)).astype(X.dtype) @ X[:12, :12]
    for module, name, options, table in [
        (linear_model, "LogisticRegression", {}, X),
        (decomposition, "PCA", {"n_components": 5}, X),
        (decomposition, "FastICA", {"random_state": 0}, signals),
        (cross_decomposition, "PLSRegression", {"n_components": 5}, X),
    ]:
        ours, theirs = (getattr(source, name)(**options) for source in (sklearn, module))
        yield name, partial(ours.fit, table, y), against(theirs.fit, table, y)


def applications(X, y):
    head, labels = X[:900], y[:900] + (X[:900, 0] > 0)
    for name, ours, params, theirs in [
        (
            "logistic.predict",
            logistic.predict,
            logistic.fit(head, y[:900], l2=1),
            linear_model.LogisticRegression().fit(head, y[:900]).predict,
        ),
        (
            "softmax.predict_proba",
            softmax.predict_proba,
            softmax.fit(head, labels, l2=1),
            linear_model.LogisticRegression().fit(head, labels).predict_proba,
        ),
        (
            "standardize.transform",
            standardize.transform,
            standardize.fit(head),
            preprocessing.StandardScaler().fit(head).transform,
        ),
        ("pca.transform", pca.transform, pca.fit(head, n_components=5), decomposition.PCA(5).fit(head).transform),
        (
            "ica.transform",
            ica.transform,
            ica.fit(head, n_components=5),
            decomposition.FastICA(5, tol=1).fit(head).transform,
        ),
        (
            "pls.predict",
            pls.predict,
            pls.fit(head, labels, n_components=5),
            cross_decomposition.PLSRegression(5).fit(head, labels).predict,
        ),
    ]:
        yield name, partial(ours, params[0], X), against(theirs, X)
        yield f"{name} on device arrays", partial(ours, params[0], jax.device_put(X)), against(theirs, X)
    optimizer, params, w = optax.sgd(0.1), logistic.init(X), np.zeros(X.shape[1], X.dtype)
    on_device, targets = jax.device_put((X, y.astype(X.dtype))), y.astype(X.dtype)

    def by_hand():
        z = X @ w
        return w - 0.1 * (expit(z) - targets) @ X / len(X), np.mean(np.logaddexp(0, z) - targets * z)

    step = partial(logistic.grad_step, params, optimizer.init(params), *on_device, optimizer=optimizer)
    yield "logistic.grad_step on device arrays", step, lambda _: {"numpy": by_hand}


def measures(X, y):
    p, counts = expit(X[:, 0]), np.abs(X)
    labels = (p > 0.5).astype(int)
    for ours, theirs, arguments in [
        (metrics.accuracy, peer.accuracy_score, (y, labels)),
        (metrics.f1, peer.f1_score, (y, labels)),
        (metrics.confusion_matrix, peer.confusion_matrix, (y, labels)),
        (metrics.log_loss, peer.log_loss, (y, p)),
        (metrics.roc_auc, peer.roc_auc_score, (y, p)),
        (metrics.roc_curve, peer.roc_curve, (y, p)),
        (metrics.r2, peer.r2_score, (X[:, 1], p)),
        (information.mutual_information, peer.mutual_info_score, (y, labels)),
        (information.entropy, partial(stats.entropy, axis=-1), (counts,)),
        (information.kl_divergence, partial(stats.entropy, axis=-1), (counts, counts[::-1].copy())),
    ]:
        yield ours.__name__, partial(ours, *arguments), against(theirs, *arguments)
