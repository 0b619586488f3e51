"""One fit of each classifier, with l2=1."""

from functools import partial

from benchmarks.classification import labelled, ridge_peers
from benchmarks.harness import Case, describe
from jaxlin import logistic, softmax

SHAPES = [(569, 30, 2), (200_000, 100, 2), (20_000, 1000, 2), (500, 20_000, 2), (50_000, 100, 10), (20_000, 512, 20)]


def cases(dtype, shapes=SHAPES):
    for n, d, n_classes in shapes:
        name, model = ("logistic", logistic) if n_classes == 2 else ("softmax", softmax)
        for correlated in (False, True):
            X, y = labelled(n, d, n_classes, dtype, correlated)
            shape = (n, d) if n_classes == 2 else (n, d, n_classes)
            yield Case(name, describe(shape, correlated), partial(model.fit, X, y, l2=1.0), partial(peers, X, y))


def peers(X, y, result):
    return ridge_peers(X, y, [1.0], [(result[0]["w"], result[0]["b"])])
