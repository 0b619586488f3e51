"""Time and working memory at ten times the rows, the columns or the lanes, in float32, on device arrays."""

from functools import partial

import jax
import numpy as np

from benchmarks.harness import seconds
from jaxlin import ica, logistic, pca, pls, softmax


def sweep(lanes):
    return lambda X, y: jax.vmap(lambda l2: logistic.fit(X, y > 0, l2=l2))(np.logspace(-1, 2, lanes))


FITS = {
    "logistic": lambda X, y: logistic.fit(X, y > 0, l2=1.0),
    "softmax, 3 classes": lambda X, y: softmax.fit(X, (y > 0) * 1 + (y > 1), n_classes=3, l2=1.0),
    "PCA, 10 components": lambda X, y: pca.fit(X, n_components=10),
    "ICA": lambda X, y: ica.fit(X),
    "PLS, 10 components": lambda X, y: pls.fit(X, y, n_components=10),
}


def measure(fit, n, d):
    rng = np.random.default_rng(0)
    X = rng.laplace(size=(n, d)).astype(np.float32)
    arrays = jax.device_put((X, X[:, 0] + rng.standard_normal(n, np.float32)))
    program = jax.jit(fit).lower(*arrays).compile()
    assert program(*arrays)[1].ok.all()
    return (
        seconds(partial(program, *arrays), 0.3) * 1e3,
        program.memory_analysis().temp_size_in_bytes / 1e6,
        X.nbytes / 1e6,
    )


def main():
    rows = [(name, (fit, 100_000, 50), (fit, 1_000_000, 50), "rows, from 100000×50") for name, fit in FITS.items()]
    rows += [
        (name, (fit, 300, 4000), (fit, 300, 40_000), "columns, from 300×4000")
        for name, fit in FITS.items()
        if name != "ICA"
    ]
    rows += [("logistic sweep", (sweep(16), 100_000, 50), (sweep(160), 100_000, 50), "lanes, from 16 on 100000×50")]
    print("| Fit | Ten times the | Time, ms | Working memory, MB | X, MB |\n" + "|---" * 5 + "|")
    for name, small, large, what in rows:
        print(
            f"| {name} | {what} | "
            + " | ".join(f"{a:.0f} → {b:.0f}" for a, b in zip(measure(*small), measure(*large)))
            + " |",
            flush=True,
        )
