"""The bare operations that the fits are made of, in float32, beside NumPy's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import features, paused
from jaxlin import _convert, _linalg

OPERATIONS = {
    "X @ w, then r @ X": (lambda X: (X @ X[0]) @ X,) * 2,
    "XᵀX": (_linalg.gram, lambda X: X.T @ X),
    "a new array of X's size": (lambda X: X + 1,) * 2,
}


def main():
    tables = [features(n, d, "float32", False) for n, d in [(200_000, 100), (20_000, 1000)]]
    print("| Operation, ms (NumPy's) | 200000×100 | 20000×1000 |\n|---|---|---|")
    print(
        "| copy X for XLA | "
        + " | ".join(f"{paused(partial(_convert.to_float, X, 'X')) * 1e3:.1f}" for X in tables)
        + " |"
    )
    rows = {name: (*pair, tables) for name, pair in OPERATIONS.items()}
    rows["eigenvectors of XᵀX"] = jnp.linalg.eigh, np.linalg.eigh, [X.T @ X for X in tables]
    for name, (ours, theirs, arrays) in rows.items():
        cells = []
        for array in arrays:
            job = partial(jax.jit(ours).lower(array).compile(), jnp.asarray(array))
            cells.append(f"{paused(job) * 1e3:.1f} ({paused(partial(theirs, array)) * 1e3:.1f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
