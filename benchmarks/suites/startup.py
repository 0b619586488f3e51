"""A whole script in a new process: import, then one small fit."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median

from benchmarks.harness import seconds

DATA = "import numpy as np; r = np.random.default_rng(0); X = r.laplace(size=(569, 30)); "
DATA += "y = X[:, 0] + r.normal(size=569) > 0; "
SCRIPTS = {
    "logistic": ("logistic.fit(X, y, l2=1.0)", "linear_model.LogisticRegression().fit(X, y)"),
    "softmax": (
        "softmax.fit(X, y + 1 * (X[:, 1] > 0), l2=1.0)",
        "linear_model.LogisticRegression().fit(X, y + 1 * (X[:, 1] > 0))",
    ),
    "pca": ("pca.fit(X, n_components=10)", "decomposition.PCA(10).fit(X)"),
    "ica": ("ica.fit(X[:, :8])", "decomposition.FastICA().fit(X[:, :8])"),
    "pls": ("pls.fit(X, y, n_components=10)", "cross_decomposition.PLSRegression(10).fit(X, y)"),
}


def run(package, call, **environment):
    code = f"{DATA}from {package} import {call.partition('.')[0]}; {call}"
    return seconds(partial(subprocess.run, [sys.executable, "-c", code], check=True, env=os.environ | environment))


def main():
    print("| Script | scikit-learn, s | Cold, s | Ratio | With the cache, s | Ratio |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        scripts = {name: ("jaxlin", *calls) for name, calls in SCRIPTS.items()}
        scripts["JAX alone, one Cholesky factor"] = "jax", "lax.linalg.cholesky(X[:30])", SCRIPTS["logistic"][1]
        for name, (package, ours, theirs) in scripts.items():
            run(package, ours, **cache)
            rounds = [(run("sklearn", theirs), run(package, ours), run(package, ours, **cache)) for _ in range(3)]
            peer, cold, cached = map(median, zip(*rounds))
            print(
                f"| {name} | {peer:.2f} | {cold:.2f} | {peer / cold:.2f} | {cached:.2f} | {peer / cached:.2f} |",
                flush=True,
            )
