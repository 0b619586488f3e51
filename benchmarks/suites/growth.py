"""Time and peak memory at ten times the size, for eager calls on float32 input. Each size runs in its own process."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.harness import seconds
from benchmarks.suites.sparse import documents
from jaxlin import ica, inference, logistic, model_selection, pca, pls, softmax

KEY = np.zeros(2, np.uint32)
WORK = {
    "logistic": lambda X, y: logistic.fit(X, y > 0, l2=1.0),
    "softmax, 3 classes": lambda X, y: softmax.fit(X, (y > 0) * 1 + (y > 1), l2=1.0),
    "PCA, 10 components": lambda X, y: pca.fit(X, n_components=10),
    "PLS, 10 components": lambda X, y: pls.fit(X, y, n_components=10),
    "ICA": lambda X, y: ica.fit(X),
    "Firth": lambda X, y: logistic.fit(X, y > 0, firth=True),
    "64 values of l2": lambda X, y: jax.vmap(lambda l2: logistic.fit(X, y > 0, l2=l2))(np.logspace(-1, 2, 64)),
    "5 folds × 8 values of l2": lambda X, y: model_selection.cross_validate(
        logistic, X, y > 0, folds=5, grid={"l2": np.logspace(-1, 2, 8)}
    ),
    "16 resamples": lambda X, y: inference.bootstrap(logistic, X, y > 0, key=KEY, n_resamples=16, l2=1.0),
    "lasso": lambda X, y: logistic.fit(X, y > 0, l1=20.0),
    "sparse logistic": lambda X, y: logistic.fit(X, y, l2=1.0),
}
TALL, WIDE = [(100_000, 50), (1_000_000, 50)], [(300, 4000), (300, 40_000)]
SIZES = [(name, TALL) for name in list(WORK)[:9]] + [(name, WIDE) for name in list(WORK)[:4]]
SIZES += [("lasso", [(4000, 300), (4000, 3000)]), ("sparse logistic", [(20_000, 100_000), (200_000, 1_000_000)])]


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(name, n, d):
    """The time of a warm call, its peak memory beyond what the process held before, and the size of X."""
    rng = np.random.default_rng(0)
    if name.startswith("sparse"):
        X, y = documents(n, d, 2, "float32")
    else:
        X = rng.standard_exponential((n, d), np.float32)
        y = X[:, 0] - 1 + rng.standard_normal(n, np.float32)
    call = partial(WORK[name], X, y)
    seconds(call)
    Path("/proc/self/clear_refs").write_text("5")  # Linux then measures the peak afresh.
    before, time = megabytes("VmRSS"), seconds(call, 0.3)
    return time * 1e3, megabytes("VmHWM") - before, (2 * X.data.nbytes if name.startswith("sparse") else X.nbytes) / 1e6


def many_shapes():
    """The process's memory and mappings after each thousand fits and predictions, all of different shapes."""
    rng, found = np.random.default_rng(0), []
    for count, (n, d) in enumerate(rng.permutation([(n, d) for n in range(100, 4100, 20) for d in range(2, 27)]), 1):
        X = rng.standard_normal((n, d))
        logistic.predict(logistic.fit(X, np.arange(n) % 2, l2=1.0)[0], X)
        if count % 1000 == 0:
            found.append((count, megabytes("VmRSS"), len(Path("/proc/self/maps").read_text().splitlines())))
    return found


def main():
    print("| Work | Size | Time, ms | Peak memory, MB | X, MB |\n" + "|---" * 5 + "|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, shapes in SIZES:
            small, large = (pool.submit(measure, name, *shape).result() for shape in shapes)
            sizes = " → ".join(f"{n}×{d}" for n, d in shapes)
            print(f"| {name} | {sizes} | " + " | ".join(f"{a:.0f} → {b:.0f}" for a, b in zip(small, large)) + " |")
        print("\n| Different shapes fitted | Memory, MB | Mappings |\n" + "|---" * 3 + "|")
        for row in pool.submit(many_shapes).result():
            print("| {} | {:.0f} | {} |".format(*row))
