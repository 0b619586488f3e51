"""PCA of sparse tf-idf matrices, from SciPy input."""

from functools import partial

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.harness import Case, calibrate
from jaxlin import pca


def cases(dtype):
    for n, d, k in [(20_000, 30_000, 10), (50_000, 50_000, 10), (20_000, 30_000, 50)]:
        X = documents(n, d, dtype)
        yield Case("sparse PCA", f"{n}×{d}, {k} components", partial(pca.fit, X, n_components=k), partial(peers, X, k))


def documents(n, d, dtype, length=120, topics=30):
    """Words drawn by Zipf's law, a third of them from the ranking of the document's own topic."""
    rng = np.random.default_rng(0)
    ranks = (d ** rng.random((n, length))).astype(int) - 1
    topic = (topics ** rng.random((n, 1))).astype(int)
    words = np.where(rng.random((n, length)) < 1 / 3, (ranks + 331 * topic) % d, ranks)
    counts = scipy.sparse.csr_matrix((np.ones(words.size), (np.arange(n).repeat(length), words.ravel())), (n, d))
    return TfidfTransformer().fit_transform(counts).astype(dtype)


def peers(X, k, result):
    def accurate(model):
        return np.abs(np.sum(model.components_ * np.asarray(result[0]["components"]), axis=1)).min() > 1 - 1e-3

    def arpack(tol):
        return partial(PCA(k, svd_solver="arpack", tol=tol, random_state=0).fit, X)

    return calibrate({"scikit-learn arpack": arpack}, accurate, [1e-1, 1e-2, 1e-3, 0])
