"""Streamed fits of float32 rows with 50 columns, in batches of 50,000. Each size runs in its own process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from sklearn.decomposition import IncrementalPCA

from benchmarks.harness import features, seconds
from benchmarks.suites.growth import megabytes
from jaxlin import logistic, pca, streaming

BATCH = 50_000


def measure(n):
    """The source cycles through four batches, so the exact answer is that of those four."""
    X = features(4 * BATCH, 50, "float32", True) + 10
    y = X[:, 0] - X[:, 1] + np.random.default_rng(0).logistic(size=len(X)) > 0
    pool = list(zip(np.split(X, 4), np.split(y, 4)))

    def source(supervised=False, count=n // BATCH):
        return (pool[i % 4] if supervised else pool[i % 4][0] for i in range(count))

    def incremental():
        model = IncrementalPCA(10)
        for batch in source():
            model.partial_fit(batch)

    reduce = partial(streaming.pca, source, n_components=10, progress=False)
    classify = partial(streaming.logistic, partial(source, True), l2=n / len(X), progress=False)
    found = reduce()[0]["explained_variance"], classify()[0]["w"]
    times = seconds(reduce), seconds(classify)
    peak = megabytes("VmHWM")
    expected = pca.fit(X, n_components=10)[0]["explained_variance"], logistic.fit(X, y, l2=1.0)[0]["w"]
    errors = " | ".join(f"{np.abs(a - b).max() / np.abs(b).max():.0e}" for a, b in zip(found, expected))
    peer = seconds(incremental)
    return f"| {n:,} | {peak:.0f} | {times[0]:.2f} | {peer:.2f} | {peer / times[0]:.1f} | {times[1]:.2f} | {errors} |"


def main():
    print(
        "| Rows | Peak memory, MB | PCA, s | IncrementalPCA, s | Ratio | Logistic, s | Error, PCA | Error, logistic |\n"
        + "|---" * 8
        + "|"
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in pool.map(measure, [1_000_000, 10_000_000, 20_000_000]):
            print(row, flush=True)
