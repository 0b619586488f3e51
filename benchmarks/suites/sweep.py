"""32 values of l2 by plain jax.vmap, beside warm-started paths."""

from functools import partial

import jax
import numpy as np

from benchmarks.classification import labelled, ridge_peers
from benchmarks.harness import Case, describe
from jaxlin import logistic

GRID = np.logspace(3, -2, 32)


def cases(dtype, shapes=((750, 21), (43_000, 90), (190, 3500))):
    for shape in shapes:
        for correlated in (False, True):
            X, y = labelled(*shape, 2, dtype, correlated)
            yield Case("32 values of l2", describe(shape, correlated), partial(sweep, X, y), partial(peers, X, y))


def sweep(X, y):
    return jax.vmap(lambda l2: logistic.fit(X, y, l2=l2))(GRID.astype(X.dtype))


def peers(X, y, result):
    return ridge_peers(X, y, GRID, zip(result[0]["w"], result[0]["b"]))
