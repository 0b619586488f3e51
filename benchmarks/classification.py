"""Data, the objective and the peers that the classifiers' suites share."""

from functools import partial

import jax
import numpy as np
from glum import GeneralizedLinearRegressor
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearnex.linear_model import LogisticRegression as IntelLogisticRegression

from benchmarks.harness import calibrate, features
from jaxlin import logistic, softmax

TOLERANCES = [1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7, 1e-8]


def labelled(n, d, n_classes, dtype, correlated, informative=None):
    """Columns, and labels drawn from a linear model whose logits have a standard deviation of 2."""
    X, rng = features(n, d, dtype, correlated), np.random.default_rng(1)
    w = rng.standard_normal((d, n_classes)).astype(dtype)
    w[informative or d :] = 0
    z = X @ w
    return X, (z * (2**0.5 / z.std()) + rng.gumbel(size=z.shape)).argmax(1)


def objective(X, y, w, b, l2=0.0, l1=0.0):
    w = np.asarray(w, float).reshape(X.shape[1], -1)
    z = X @ w + np.asarray(b, float)
    z = np.c_[np.zeros(len(z)), z] if w.shape[1] == 1 else z
    return (logsumexp(z, 1) - z[np.arange(len(y)), y]).mean() + (l2 / 2 * (w**2).sum() + l1 * abs(w).sum()) / len(y)


def accuracy_test(X, y, name, values):
    """A test that (w, b) for each value of the penalty `name` is within 1e-6 of the optimum, relatively."""
    model, X = logistic if y.max() == 1 else softmax, X.astype(float)
    with jax.enable_x64(True):
        fits, _ = jax.vmap(lambda v: model.fit(X, y, tol=1e-7, **{name: v}))(np.asarray(values, float))
        optima = [objective(X, y, w, b, **{name: v}) for w, b, v in zip(fits["w"], fits["b"], values)]
    assert np.isfinite(optima).all()
    return lambda found: all(
        objective(X, y, w, b, **{name: v}) <= best * (1 + 1e-6) for (w, b), v, best in zip(found, values, optima)
    )


def scikit_path(estimator, solver, X, y, l2s, tol):
    model, found = estimator(solver=solver, tol=tol, max_iter=3000, warm_start=len(l2s) > 1), []
    for l2 in l2s:
        model.set_params(C=1 / l2 if l2 else np.inf).fit(X, y)
        found.append((model.coef_.T.copy(), model.intercept_.copy()))
    return found


def glum_path(X, y, penalties, l1_ratio, tol):
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=list(np.divide(penalties, len(y))),
        alpha_search=True,
        l1_ratio=l1_ratio,
        gradient_tol=tol,
    ).fit(X, y)
    return list(zip(model.coef_path_, model.intercept_path_))


def ridge_peers(X, y, l2s, ours):
    """The peers that reach the accuracy, having checked that `ours` does. Paths are warm-started.

    If none reaches it in float32, they get float64.
    """
    accurate = accuracy_test(X, y, "l2", l2s)
    assert accurate(ours), "jaxlin missed the accuracy"
    return calibrate(ridge_paths(X, y, l2s), accurate, TOLERANCES) or calibrate(
        ridge_paths(X.astype(float), y, l2s, ", in float64"), accurate, TOLERANCES
    )


def ridge_paths(X, y, l2s, note=""):
    size = X.shape[1] * int(y.max())
    solvers = ["newton-cholesky", "newton-cg", "lbfgs"][size > 1200 :]  # A larger Hessian outlasts any other fit.
    paths = {f"scikit-learn {s}": partial(scikit_path, LogisticRegression, s, X, y, l2s) for s in solvers}
    paths["intelex lbfgs"] = partial(scikit_path, IntelLogisticRegression, "lbfgs", X, y, l2s)
    if size <= 1200 and y.max() == 1:
        paths["glum"] = partial(glum_path, X, y, l2s, 0)
    return {name + note: partial(partial, path) for name, path in paths.items()}
