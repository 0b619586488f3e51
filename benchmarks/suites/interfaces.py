"""Each fit through each way of calling it, on small and large data."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from sklearn import cross_decomposition, decomposition, linear_model

from benchmarks.classification import labelled
from benchmarks.harness import Case, against, describe, mixture, regression
from benchmarks.suites import classifiers, reducers
from jaxlin import ica, logistic, pca, pls, sklearn, softmax

SHAPES = [(900, 17), (70_000, 130)]
PARTS = 5


def cases(dtype):
    for n, d in SHAPES:
        signals, mixing = mixture(n, 12, dtype)
        two, three = (labelled(n, d, K, dtype, True) for K in (2, 3))
        for name, fit, peers, data, estimator in [
            ("logistic", partial(logistic.fit, l2=1.0), classifiers.peers, two, linear_model.LogisticRegression()),
            (
                "softmax",
                partial(softmax.fit, l2=1.0, n_classes=3),
                classifiers.peers,
                three,
                linear_model.LogisticRegression(),
            ),
            ("PCA", partial(pca.fit, n_components=10), reducers.pca_peers, two[:1], decomposition.PCA(10)),
            ("ICA", ica.fit, partial(ica_peers, mixing), (signals,), decomposition.FastICA(random_state=0)),
            (
                "PLS",
                partial(pls.fit, n_components=10),
                reducers.pls_peers,
                regression(n, d, dtype, True),
                cross_decomposition.PLSRegression(10),
            ),
        ]:
            for way, *jobs in ways(fit, peers, data, estimator):
                yield Case(name, f"{way}, {describe(data[0].shape, True)}", *jobs)


def ica_peers(mixing, X, result):
    return reducers.ica_peers(X, mixing, result)


def ways(fit, peers, data, estimator):
    frame = pd.DataFrame(data[0])
    yield "from NumPy", partial(fit, *data), partial(peers, *data)
    yield "from a data frame", partial(fit, frame, *data[1:]), partial(peers, frame.to_numpy(), *data[1:])
    yield "under jit", partial(jax.jit(fit), *jax.device_put(data)), partial(peers, *data)
    parts = [array.reshape(PARTS, -1, *array.shape[1:]) for array in data]
    yield "in parts by vmap", partial(jax.jit(jax.vmap(fit)), *jax.device_put(parts)), partial(in_turn, peers, parts)
    ours = getattr(sklearn, type(estimator).__name__)()
    ours.set_params(
        **{key: value for key, value in estimator.get_params().items() if key in ("n_components", "random_state")}
    )
    yield "as an estimator", partial(ours.fit, *data), against(estimator.fit, *data)


def in_turn(peers, parts, results):
    """The peers that are accurate on every part, each as a loop over the parts."""
    each = [
        peers(*(array[i] for array in parts), jax.tree.map(lambda a, i=i: np.asarray(a)[i], results))
        for i in range(PARTS)
    ]
    names = [name for name in each[0] if all(name in jobs for jobs in each)]
    return {name: lambda name=name: [jobs[name]() for jobs in each] for name in names}
