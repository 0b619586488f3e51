"""The bare operations that the fits are made of, in float32, beside NumPy's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import features, paused
from jaxlin import _convert, _linalg, _moments, _rows

SHAPES = [(569, 30), (5000, 500), (200_000, 100), (20_000, 1000)]


def blocked_gram(X):
    return _rows.total(lambda _, block: _linalg.gram(block), X[:, 0], X, rows=_linalg.GRAM_ROWS)


OPERATIONS = {
    "means and variances": (lambda X: _moments.moments(_rows.shares(None, X)[0], X), lambda X: X.var(0)),
    "X @ w, then r @ X": (lambda X: (X @ X[0]) @ X,) * 2,
    "XᵀX": (blocked_gram, lambda X: X.T @ X),
    "a new array of X's size": (lambda X: X + 1,) * 2,
}


def show(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def milliseconds(function, array):
    jax.block_until_ready(function(array))
    return f"{paused(partial(function, array)) * 1e3:.3g}"


def main():
    tables = [features(n, d, "float32", False) for n, d in SHAPES]
    show("Operation, ms (NumPy's)", [f"{n}×{d}" for n, d in SHAPES])
    print("|---" * (1 + len(SHAPES)) + "|")
    show("copy X for XLA", [milliseconds(partial(_convert.to_float, name="X"), X) for X in tables])
    rows = {name: (*pair, tables) for name, pair in OPERATIONS.items()}
    rows["all eigenvectors of XᵀX"] = jnp.linalg.eigh, np.linalg.eigh, [X.T @ X for X in tables]
    for name, (ours, theirs, arrays) in rows.items():
        show(name, [f"{milliseconds(jax.jit(ours), jnp.asarray(a))} ({milliseconds(theirs, a)})" for a in arrays])
