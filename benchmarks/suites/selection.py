"""Cross-validation of l2, of PLS and of a pipeline, and a permutation test."""

import contextlib
import io
from functools import partial

import jax
import numpy as np
from ikpls.fast_cross_validation.numpy import PLS
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.classification import labelled
from benchmarks.harness import Case, calibrate, describe, regression
from jaxlin import logistic, model_selection, pca, pipeline, pls, standardize

SOLVERS = ["newton-cholesky", "lbfgs", "newton-cg"]
PLS_FOLDS = [(70, 350, 10), (70, 350, 70), (9000, 330, 10), (83_000, 90, 10), (420, 1700, 10), (3000, 60, 3000)]


def cases(dtype):
    yield from path_cases(dtype, [(750, 21), (27_000, 75), (190, 2300)])
    yield from pls_cases(dtype, PLS_FOLDS)
    yield from search_cases(dtype, [(750, 24), (13_000, 75), (230, 600)])
    yield from permutation_cases(dtype, [(170, 7), (750, 21), (4300, 18)])


def path_cases(dtype, shapes):
    for shape in shapes:
        for correlated in (False, True):
            X, y = labelled(*shape, 2, dtype, correlated)
            arguments = {"folds": model_selection.stratified_kfold(y, 5), "grid": {"l2": np.logspace(3, -2, 32)}}
            ours = partial(model_selection.tune, logistic, X, y, **arguments)
            yield Case(
                "5 folds × 32 values of l2", describe(shape, correlated), ours, partial(path_peers, X, y, **arguments)
            )


def pls_cases(dtype, shapes):
    for *shape, count in shapes:
        X, y = regression(*shape, dtype, True)
        folds = np.arange(len(y)) % count
        ours = partial(pls.cross_val_predict, X, y, n_components=10, folds=folds)
        yield Case(
            "PLS cross-validation", f"{describe(shape, True)}, {count} folds", ours, partial(pls_peers, X, y, folds)
        )


def search_cases(dtype, shapes):
    model = pipeline.chain(standardize, pca, logistic)
    for shape in shapes:
        X, y = labelled(*shape, 2, dtype, True)
        arguments = {
            "folds": model_selection.stratified_kfold(y, 5),
            "grid": {"n_components": [2, 5, 10, 20], "l2": np.logspace(-2, 3, 8)},
        }
        ours = partial(model_selection.tune, model, X, y, **arguments)
        yield Case("pipeline search", describe(shape, True), ours, partial(search_peers, X, y, **arguments))


def permutation_cases(dtype, shapes):
    for shape in shapes:
        X, y = labelled(*shape, 2, dtype, True)
        folds = model_selection.stratified_kfold(y, 5)
        options = {"folds": folds, "key": jax.random.key(0), "n_permutations": 99, "metric": "accuracy", "l2": 1.0}
        ours = partial(model_selection.permutation_test, logistic, X, y, **options)
        yield Case("5 folds × 99 permutations", describe(shape, True), ours, partial(permutation_peers, X, y, folds))


def permutation_peers(X, y, folds, result):
    def test(solver, n_jobs):
        model = LogisticRegression(solver=solver, max_iter=3000)
        return permutation_test_score(model, X, y, cv=PredefinedSplit(folds), n_permutations=99, n_jobs=n_jobs)

    solvers = SOLVERS[X.shape[1] > len(X) : 2]
    return {f"permutation_test_score {s}, n_jobs={j}": partial(test, s, j) for s in solvers for j in (1, 2)}


def path_peers(X, y, result, folds, grid):
    def scores(solver, tol):
        model = LogisticRegressionCV(
            Cs=1 / grid["l2"],
            cv=PredefinedSplit(folds),
            solver=solver,
            tol=tol,
            max_iter=3000,
            scoring="neg_log_loss",
            use_legacy_attributes=False,
        )
        return -model.fit(X, y).scores_.mean(0).ravel()

    jobs = {f"LogisticRegressionCV {s}": partial(partial, scores, s) for s in SOLVERS[X.shape[1] > 2000 :]}
    best = np.nanargmin(result[2].mean)
    return calibrate(jobs, lambda found: np.isclose(found[best], result[2].mean[best], rtol=1e-3), [1e-4, 1e-5, 1e-6])


def pls_peers(X, y, folds, result):
    def predictions(algorithm, n_jobs):
        with contextlib.redirect_stdout(io.StringIO()):
            found = PLS(algorithm, dtype=X.dtype.type).cross_validate(
                X, y, 10, folds, lambda _, p: p, n_jobs=n_jobs, verbose=0
            )
        return found[0][-1].ravel()

    jobs = {
        f"ikpls {a}, n_jobs={j}": lambda _, a=a, j=j: partial(predictions, a, j)
        for j in (1, 2)
        for a in (2, 1)[: 1 + (folds.max() < 100)]
    }
    return calibrate(jobs, lambda found: np.allclose(found, result[0][-1][folds == 0], atol=1e-3 * y.std()), [None])


def search_peers(X, y, result, folds, grid):
    def search(solver, n_jobs):
        model = make_pipeline(StandardScaler(), PCA(), LogisticRegression(solver=solver))
        values = {"pca__n_components": grid["n_components"], "logisticregression__C": 1 / grid["l2"]}
        return GridSearchCV(model, values, cv=PredefinedSplit(folds), scoring="neg_log_loss", n_jobs=n_jobs).fit(X, y)

    return {f"GridSearchCV, n_jobs={j}": partial(search, SOLVERS[0], j) for j in (1, 2)}
