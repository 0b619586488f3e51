"""The stability of ICA's sources over 20 restarts, beside FastICA's 20 fits alone."""

from functools import partial

import jax
from sklearn.decomposition import FastICA

from benchmarks.harness import Case, mixture
from jaxlin import ica


def cases(dtype):
    for n, d in [(2900, 7), (20_000, 20)]:
        X, _ = mixture(n, d, dtype)
        ours = partial(ica.stability, ica.fit(X)[0], X, key=jax.random.key(0), n_runs=20)
        yield Case("ICA stability", f"{n}×{d}", ours, lambda _, X=X: {"scikit-learn": partial(restarts, X)})


def restarts(X):
    return [FastICA(whiten_solver="eigh", random_state=seed).fit(X).components_ for seed in range(20)]
