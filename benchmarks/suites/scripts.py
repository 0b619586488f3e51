"""Whole scripts in a new process, imports and compilation included, beside the same work in scikit-learn.

The first run has an empty store. A later one has the store that the first left, and other data of about the same size.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import geometric_mean, median

from benchmarks.harness import ratio_text, seconds

DATA = """
import sys
import numpy as np
rng = np.random.default_rng(int(sys.argv[1]))

def draw(rows, columns, classes=2):
    rows = round(rows * rng.uniform(0.98, 1.02))
    X = rng.laplace(size=(rows, columns)) + rng.laplace(size=(rows, 4)) @ rng.normal(size=(4, columns))
    z = X @ rng.normal(size=(columns, classes))
    return X, (z / z.std() + rng.gumbel(size=z.shape)).argmax(1)
"""
LOGISTIC = "from sklearn.linear_model import LogisticRegression\n"
SEARCH = """
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
"""
ESTIMATORS = """
X, y = draw(5000, 50, 3)
model = make_pipeline(StandardScaler(), PCA(25), LogisticRegression())
GridSearchCV(model, {"logisticregression__C": [0.01, 0.1, 1, 10]}).fit(X, y).predict(X)
"""

#: Each script as (scikit-learn's, ours).
SCRIPTS = {
    "fit and score": (
        LOGISTIC + "from sklearn.metrics import f1_score\nX, y = draw(850, 22)\n"
        "f1_score(y, LogisticRegression().fit(X, y).predict(X))",
        "from jaxlin import logistic, metrics\nX, y = draw(850, 22)\n"
        "metrics.f1(y, logistic.predict(logistic.fit(X, y, l2=1.0)[0], X))",
    ),
    "a fit for each of 30 sites": (
        LOGISTIC + "for rows in range(90, 1590, 50):\n    LogisticRegression().fit(*draw(rows, 9))",
        "from jaxlin import logistic\nfor rows in range(90, 1590, 50):\n    logistic.fit(*draw(rows, 9), l2=1.0)",
    ),
    "a sweep of 40 penalties": (
        LOGISTIC + "X, y = draw(2200, 25)\nfor C in np.logspace(-3, 2, 40):\n    LogisticRegression(C=C).fit(X, y)",
        "import jax\nfrom jaxlin import logistic\nX, y = draw(2200, 25)\n"
        "jax.vmap(lambda l2: logistic.fit(X, y, l2=l2))(np.logspace(-2, 3, 40))",
    ),
    "cross-validated AUC": (
        LOGISTIC + "from sklearn.model_selection import cross_val_score\n"
        "cross_val_score(LogisticRegression(), *draw(1400, 18), cv=10, scoring='roc_auc')",
        "from jaxlin import logistic, model_selection\n"
        "model_selection.cross_validate(logistic, *draw(1400, 18), folds=10, metric='roc_auc', l2=1.0)",
    ),
    "PCA, then ICA and PLS": (
        "from sklearn.cross_decomposition import PLSRegression\nfrom sklearn.decomposition import PCA, FastICA\n"
        "X, y = draw(1100, 45)\n"
        "for model in PCA(12), FastICA(6, random_state=0), PLSRegression(5):\n    model.fit(X, y).transform(X)",
        "from jaxlin import ica, pca, pls\nX, y = draw(1100, 45)\n"
        "for model, data, k in (pca, [X], 12), (ica, [X], 6), (pls, [X, y], 5):\n"
        "    model.transform(model.fit(*data, n_components=k)[0], X)",
    ),
    "a pipeline search": (
        LOGISTIC
        + SEARCH
        + "grid = {'pca__n_components': [3, 6, 12], 'logisticregression__C': np.logspace(-2, 2, 12)}\n"
        "model = make_pipeline(StandardScaler(), PCA(), LogisticRegression())\n"
        "GridSearchCV(model, grid, scoring='neg_log_loss').fit(*draw(900, 35))",
        "from jaxlin import logistic, model_selection, pca, pipeline, standardize\n"
        "grid = {'n_components': [3, 6, 12], 'l2': np.logspace(-2, 2, 12)}\n"
        "model_selection.tune(pipeline.chain(standardize, pca, logistic), *draw(900, 35), folds=5, grid=grid)",
    ),
    "the estimators in a search": (
        LOGISTIC + SEARCH + ESTIMATORS,
        SEARCH + "from jaxlin.sklearn import PCA, LogisticRegression\n" + ESTIMATORS,
    ),
    "12 classes, 55,000 rows": (
        LOGISTIC + "X, y = draw(55_000, 120, 12)\nLogisticRegression(max_iter=1000).fit(X, y).predict_proba(X)",
        "from jaxlin import softmax\nX, y = draw(55_000, 120, 12)\n"
        "softmax.predict_proba(softmax.fit(X, y, l2=1.0)[0], X)",
    ),
}


def run(code, seed, store):
    command, environment = [sys.executable, "-W", "ignore", "-c", DATA + code, str(seed)], {"JAXLIN_CACHE_DIR": store}
    return seconds(partial(subprocess.run, command, check=True, env=os.environ | environment))


def main():
    print("| Script | scikit-learn, s | First run, s | Ratio | Later run, s | Ratio |\n" + "|---" * 6 + "|")
    ratios = []
    for name, (theirs, ours) in SCRIPTS.items():
        rounds = []
        for seed in (0, 2):
            with tempfile.TemporaryDirectory() as store:
                rounds.append([run(code, seed + later, store) for later in (0, 1) for code in (theirs, ours)])
        peer, first, peer_again, later = map(median, zip(*rounds))
        ratios.append((peer / first, peer_again / later))
        cells = (f"{time:.2f} | {ratio_text(ratio)}" for time, ratio in zip((first, later), ratios[-1]))
        print(f"| {name} | {peer:.2f} | {' | '.join(cells)} |")
    print("| geometric mean | | | {} | | {} |".format(*(ratio_text(geometric_mean(each)) for each in zip(*ratios))))
