"""Sparse fits on tf-idf of generated documents, from SciPy's CSR with its conversion counted."""

from functools import partial

import jax
import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from benchmarks.classification import TOLERANCES, accuracy_test, scikit_path
from benchmarks.harness import Case, calibrate
from jaxlin import logistic, pca, softmax

GRID = np.logspace(1, -1, 16)


def documents(n, d, n_classes, dtype):
    """About 70 words in each, of Zipf's frequencies, a third of which depend on one of 25 topics; and labels."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n, dtype=np.int32), rng.poisson(70, n))
    words = (d ** rng.random(len(rows))).astype(np.int32) - 1
    words = np.where(rng.random(len(rows)) < 1 / 3, (words + rng.integers(0, d, 25)[rows % 25]) % d, words)
    counts = scipy.sparse.coo_array((np.ones(len(rows)), (rows, words.astype(np.int32))), (n, d)).tocsr()
    X = TfidfTransformer().fit_transform(counts).astype(dtype)
    z = X @ rng.standard_normal((d, n_classes))
    return X, (z * (2**0.5 / z.std()) + rng.gumbel(size=z.shape)).argmax(1)


def cases(dtype):
    for n, d in (9000, 14_000), (70_000, 60_000):
        X, y = documents(n, d, 2, dtype)
        yield Case("sparse fit", f"logistic, {n}×{d}", partial(logistic.fit, X, y, l2=1.0), partial(peers, X, y, [1.0]))
        yield Case("sparse fit", f"PCA, {n}×{d}", partial(pca.fit, X, n_components=10), partial(pca_peers, X))
    X, y = documents(22_000, 26_000, 12, dtype)
    yield Case("sparse fit", "softmax, 22000×26000×12", partial(softmax.fit, X, y, l2=1.0), partial(peers, X, y, [1.0]))
    X, y = documents(22_000, 26_000, 2, dtype)
    sweep = partial(jax.vmap(lambda l2: logistic.fit(X, y, l2=l2)), GRID)
    yield Case("sparse sweep", "16 values of l2, 22000×26000", sweep, partial(peers, X, y, GRID))


def peers(X, y, l2s, result):
    """liblinear penalises the intercept, so it competes only where that leaves it accurate."""
    accurate, params = accuracy_test(X, y, "l2", l2s), result[0]
    assert accurate(zip(params["w"], params["b"]) if len(l2s) > 1 else [(params["w"], params["b"])])
    estimators = {"newton-cg": LogisticRegression, "lbfgs": LogisticRegression}
    if y.max() == 1:
        estimators["liblinear"] = partial(LogisticRegression, intercept_scaling=10)
    paths = {f"scikit-learn {s}": partial(partial, scikit_path, e, s, X, y, l2s) for s, e in estimators.items()}
    return calibrate(paths, accurate, TOLERANCES)


def pca_peers(X, result):
    def accurate(model):
        return np.allclose(model.explained_variance_, result[0]["explained_variance"], rtol=1e-3)

    def arpack(tol):
        return partial(PCA(10, svd_solver="arpack", tol=tol, random_state=0).fit, X)

    return calibrate({"scikit-learn arpack": arpack}, accurate, [3e-2, 1e-2, 1e-3, 0])
