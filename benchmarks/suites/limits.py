"""The bare operations that the fits are made of, in float32, beside NumPy's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import features, paused
from jaxlin._core import arrays
from jaxlin._numerics import design, moments

SHAPES = [(750, 21), (83_000, 90), (11_000, 450)]


def rows(X):
    return design.dense(X, jnp.full(len(X), 1 / len(X)))


OPERATIONS = {
    "means and variances": (lambda X: moments.measure(rows(X), False, False), lambda X: X.var(0)),
    "X @ w, then r @ X": (lambda X: (X @ X[0]) @ X,) * 2,
    "XᵀX": (lambda X: rows(X).gram(), lambda X: X.T @ X),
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
    show("copy X for XLA", [milliseconds(lambda X: arrays.padded_copy(X, X.shape, X.dtype), X) for X in tables])
    show(
        "a call that does nothing, and its result",
        [milliseconds(jax.jit(lambda X: X[0] + 1), jnp.asarray(X)) for X in tables],
    )
    pairs = {name: (*pair, tables) for name, pair in OPERATIONS.items()}
    pairs["all eigenvectors of XᵀX"] = jnp.linalg.eigh, np.linalg.eigh, [X.T @ X for X in tables]
    for name, (ours, theirs, inputs) in pairs.items():
        show(name, [f"{milliseconds(jax.jit(ours), jnp.asarray(a))} ({milliseconds(theirs, a)})" for a in inputs])
