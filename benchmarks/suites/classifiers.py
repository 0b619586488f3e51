"""One fit of each classifier, with l2=1."""

from functools import partial

from benchmarks.classification import labelled, ridge_peers
from benchmarks.harness import Case, describe
from jaxlin import logistic, softmax

SHAPES = [
    (750, 21, 2),
    (83_000, 90, 2),
    (11_000, 450, 2),
    (310, 7000, 2),
    (1100, 14, 3),
    (31_000, 75, 8),
    (7000, 260, 12),
]


def cases(dtype, shapes=SHAPES):
    for n, d, n_classes in shapes:
        name, model = ("logistic", logistic) if n_classes == 2 else ("softmax", softmax)
        for correlated in (False, True):
            X, y = labelled(n, d, n_classes, dtype, correlated)
            shape = (n, d) if n_classes == 2 else (n, d, n_classes)
            yield Case(name, describe(shape, correlated), partial(model.fit, X, y, l2=1.0), partial(peers, X, y))


def peers(X, y, result):
    return ridge_peers(X, y, [1.0], [(result[0]["w"], result[0]["b"])])
