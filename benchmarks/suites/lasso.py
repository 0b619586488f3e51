"""A lasso path of 50 values by plain jax.vmap, beside warm-started paths."""

from functools import partial

import jax
import numpy as np
from skglm import SparseLogisticRegression

from benchmarks.classification import TOLERANCES, accuracy_test, glum_path, labelled
from benchmarks.harness import Case, calibrate, describe
from jaxlin import logistic


def cases(dtype, shapes=((750, 21), (8500, 110), (170, 2600))):
    for shape in shapes:
        for correlated in (False, True):
            X, y = labelled(*shape, 2, dtype, correlated, informative=15)
            grid = np.asarray(logistic.l1_grid(X, y))
            yield Case("lasso path", describe(shape, correlated), partial(path, X, y, grid), partial(peers, X, y, grid))


def path(X, y, grid):
    return jax.vmap(lambda l1: logistic.fit(X, y, l1=l1))(grid)


def skglm_path(X, y, grid, tol):
    model, found = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100), []
    for l1 in grid:
        model.set_params(alpha=float(l1) / len(y)).fit(X, y)
        found.append((model.coef_.T.copy(), model.intercept_))
    return found


def peers(X, y, grid, result):
    accurate = accuracy_test(X, y, "l1", grid)
    assert accurate(zip(result[0]["w"], result[0]["b"])), "jaxlin missed the accuracy"
    skglm_path(X, y, grid[:2], 1e-2)  # It compiles on first use.
    paths = {"glum": partial(glum_path, X, y, grid, 1), "skglm": partial(skglm_path, X, y, grid)}
    order = sorted(paths, reverse=X.shape[1] > len(X))  # The likelier winner first, so that it sets the time limit.
    return calibrate({name: partial(partial, paths[name]) for name in order}, accurate, TOLERANCES)
