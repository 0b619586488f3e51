"""PCA with 10 components, ICA, and PLS with 10 components."""

from functools import partial
from itertools import product

import numpy as np
from ikpls.numpy import PLS
from picard import picard
from sklearn.decomposition import PCA, FastICA
from sklearnex.decomposition import PCA as IntelPCA

from benchmarks.harness import Case, calibrate, describe, features, mixture, regression
from jaxlin import ica, pca, pls


def cases(dtype):
    yield from pca_cases(dtype, [(750, 21), (130_000, 90), (11_000, 650), (700, 9000)])
    yield from ica_cases(dtype, [(2900, 7), (110_000, 26), (23_000, 50)])
    yield from pls_cases(dtype, [(70, 350), (9000, 330), (420, 4300), (83_000, 130)])


def pca_cases(dtype, shapes):
    for shape in shapes:
        for correlated in (False, True):
            X = features(*shape, dtype, correlated)
            yield Case("PCA", describe(shape, correlated), partial(pca.fit, X, n_components=10), partial(pca_peers, X))


def ica_cases(dtype, shapes):
    for n, d in shapes:
        X, mixing = mixture(n, d, dtype)
        yield Case("ICA", f"{n}×{d}", partial(ica.fit, X), partial(ica_peers, X, mixing))


def pls_cases(dtype, shapes):
    for work, scale in [("PLS", True), ("PLS, scale=False", False)]:
        for shape, correlated in product(shapes, (False, True)):
            X, y = regression(*shape, dtype, correlated)
            ours = partial(pls.fit, X, y, n_components=10, scale=scale)
            yield Case(work, describe(shape, correlated), ours, partial(pls_peers, X, y, scale=scale))


def pca_peers(X, result):
    def accurate(model):
        variances = np.asarray(result[0]["explained_variance"]) * len(X) / (len(X) - 1)
        overlap = np.abs(np.sum(model.components_ * np.asarray(result[0]["components"]), axis=1))
        return np.allclose(model.explained_variance_, variances, rtol=1e-3) and overlap.min() > 1 - 1e-3

    def randomized(tol):
        return partial(PCA(10, svd_solver="randomized", iterated_power=tol, random_state=0).fit, X)

    exact = {"scikit-learn arpack": PCA(10, svd_solver="arpack", tol=1e-4, random_state=0)}
    if X.shape[1] <= 5000:
        exact = {
            "intelex": IntelPCA(10, svd_solver="covariance_eigh"),
            "scikit-learn covariance_eigh": PCA(10, svd_solver="covariance_eigh"),
            **exact,
        }
    peers = calibrate({name: lambda _, m=model: partial(m.fit, X) for name, model in exact.items()}, accurate, [None])
    return peers | calibrate({"scikit-learn randomized": randomized}, accurate, [1, 2, 4, 7])


def ica_peers(X, mixing, result):
    def accurate(unmixing):
        return ica.amari_distance(unmixing, mixing) <= 1.02 * ica.amari_distance(result[0]["unmixing"], mixing)

    def fastica(solver, tol):
        return FastICA(whiten_solver=solver, tol=tol, random_state=0).fit(X).components_

    def by_picard(tol):
        whitening, rotation, _ = picard(X.T, tol=tol, random_state=0)
        return rotation @ whitening

    jobs = {
        "scikit-learn eigh": partial(fastica, "eigh"),
        "scikit-learn svd": partial(fastica, "svd"),
        "picard": by_picard,
    }
    return calibrate(
        {name: partial(partial, job) for name, job in jobs.items()}, accurate, [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
    )


def pls_peers(X, y, result, scale=True):
    def slopes(algorithm, dtype):
        model = PLS(algorithm, scale_X=scale, scale_Y=scale, dtype=dtype).fit(X, y, 10)
        return model.B[-1, :, 0] * (np.ravel(model.Y_std / model.X_std) if scale else 1)

    def accurate(w):
        return np.abs(w - result[0]["w"]).max() <= 1e-3 * np.abs(w).max()

    # Its precision is its tolerance: the data's own, or float64 if that is not accurate.
    candidates = {f"ikpls {a}": partial(partial, slopes, a) for a in (1, 2)}
    return calibrate(candidates, accurate, [X.dtype.type, np.float64])
