"""Data and independent answers that several test files share."""

import contextlib
from unittest import mock

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from jaxlin._core import call


def labelled(n=200, d=4, K=2, seed=0, strength=1.0):
    """Correlated columns, and labels from a linear model with noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    z = X @ rng.standard_normal((d, K))
    return X, (strength * z / z.std() + rng.gumbel(size=(n, K))).argmax(1)


def mixed(n=200, d=4, seed=0):
    """Laplace and uniform sources, their mixture, and the mixing matrix."""
    rng = np.random.default_rng(seed)
    S = np.c_[rng.laplace(size=(n, d // 2)), rng.uniform(-2, 2, (n, d - d // 2))]
    A = rng.standard_normal((d, d)) + np.eye(d)
    return S, S @ A.T + 1, A


def reference_fit(X, y, l2=0.0, sample_weight=None, **options):
    """scikit-learn's Newton solver, run to the end in float64, as params."""
    model = LogisticRegression(C=1 / l2 if l2 else np.inf, solver="newton-cholesky", tol=1e-12, max_iter=500, **options)
    model.fit(np.asarray(X, float), y, sample_weight=sample_weight)
    w, b = model.coef_.T, model.intercept_
    return {"w": w[:, 0], "b": b[0]} if w.shape[1] == 1 else {"w": w - w.mean(1, keepdims=True), "b": b - b.mean()}


def objective(params, X, y, l2=0.0, l1=0.0):
    """The classifiers' J, in NumPy."""
    w = np.asarray(params["w"], float)
    z = X @ w + np.asarray(params["b"], float)
    z = np.c_[0 * z, z] if z.ndim == 1 else z
    return ((logsumexp(z, 1) - z[np.arange(len(y)), y]).sum() + np.sum(l2 * w**2) / 2 + np.sum(l1 * abs(w))) / len(y)


def assert_same(found, expected, tol):
    """Compare two pytrees, each leaf relative to its own size."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected)):
        assert np.shape(a) == np.shape(b), path
        assert_allclose(a, b, rtol=0, atol=tol * max(np.abs(b).max(), 0.1), equal_nan=False, err_msg=str(path))


@contextlib.contextmanager
def no_compiling():
    events = []

    def listen(event, duration, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event or "mlir" in event]


@contextlib.contextmanager
def short_programs_only():
    """Fail if an eager call in the block needs its fallback, which would mask a broken fast route."""
    attempt = call._Call.attempt

    def short(self, leaves, lanes, dtype, fallback):
        assert not (fallback and self.program.has_fallback), "the short program declined"
        return attempt(self, leaves, lanes, dtype, fallback)

    with mock.patch.object(call._Call, "attempt", short):
        yield


def by_precision(dtype, single, double):
    return single if dtype == np.float32 else double
