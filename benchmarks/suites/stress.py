"""The defaults on seeded hard problems, judged in float64: each fit is right, or refused for a true reason.

The problems vary in shape, units, shift, collinearity, tails, rare columns, imbalance and weights. A linear
program decides whether classes are separable.
"""

import jax
import numpy as np

from benchmarks import judges

SHAPES = [(25, 3), (150, 10), (40, 150), (4000, 45), (1500, 50)]
LARGE = [(900, 400), (60, 3000)]  # for the methods that PCA and PLS use only on many columns
SEEDS = range(40)


def problem(seed, n, d, dtype):
    """X as stored, integer weights, and three logits that depend on X."""
    rng = np.random.default_rng([seed, n])
    Z = rng.standard_t(rng.choice([2, 5, 100]), (n, d)) + rng.choice([0, 1, 10]) * rng.standard_normal((n, 1))
    kind = rng.integers(5)
    Z[:, 0] = [Z[:, 0], Z[:, 1], 1, rng.random(n) < max(3 / n, 0.002), Z[:, 1] + 0.01 * Z[:, 0]][kind]
    logits = Z @ rng.standard_normal((d, 3))
    logits *= rng.choice([0.3, 1, 5]) / np.median(abs(logits))
    units = 10.0 ** (rng.uniform(-1, 1, d) * rng.choice([0, 2, 8]))
    X = (Z + rng.choice([0, 3, 100]) * rng.standard_normal(d)) * units
    X[:, 0] = X[:, 1] if kind == 1 else X[:, 0]
    weights = rng.integers(0, 4, n) if rng.random() < 0.5 else np.ones(n, int)
    return X.astype(dtype), weights, logits + rng.gumbel(size=(n, 3)) + [rng.choice([0, 3]), 0, 0]


def classifier(K, l2):
    return lambda X, weights, logits: judges.classifier(X, weights, logits[:, :K].argmax(1), K, l2)


def pls(k):
    return lambda X, weights, logits: judges.pls(X, weights, logits[:, 0].astype(X.dtype), min(k, X.shape[1] - 1))


JUDGES = {
    "logistic, l2=0": classifier(2, 0.0),
    "logistic, l2=1": classifier(2, 1.0),
    "softmax, l2=0": classifier(3, 0.0),
    "softmax, l2=1": classifier(3, 1.0),
    "PCA": lambda X, weights, _: judges.pca(X, weights, 2),
    "PLS, 2 components": pls(2),
    "PLS, up to 8 components": pls(8),
    "ICA": lambda X, weights, _: judges.ica(X[:, :8], weights),
}


def main():
    print(judges.HEADER)
    for name, judge in JUDGES.items():
        shapes = SHAPES + LARGE * name.startswith(("PCA", "PLS"))
        for dtype in ("float32", "float64"):
            with jax.enable_x64(dtype == "float64"):
                verdicts = {
                    f"{n}×{d} seed {seed}": judges.verdict(judge, *problem(seed, n, d, dtype))
                    for n, d in shapes
                    for seed in SEEDS
                }
            print(judges.table_row(f"{name}, {dtype}", verdicts), flush=True)
