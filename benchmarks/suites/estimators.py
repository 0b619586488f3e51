"""The estimators beside their originals, both at the defaults: `LogisticRegressionCV`, and calls on a small table."""

from functools import partial

from sklearn import cross_decomposition, decomposition, linear_model

from benchmarks.classification import labelled
from benchmarks.harness import Case, against, describe, mixture
from jaxlin.sklearn import PCA, FastICA, LogisticRegression, LogisticRegressionCV, PLSRegression


def cases(dtype):
    for n, d, K in [(569, 30, 2), (50_000, 100, 2), (300, 3000, 2), (5000, 40, 5)]:
        data = labelled(n, d, K, dtype, True)
        ours, theirs = LogisticRegressionCV(), linear_model.LogisticRegressionCV()
        title = f"{describe((n, d), True)}, {K} classes"
        yield Case("LogisticRegressionCV", title, partial(ours.fit, *data), against(theirs.fit, *data))

    table, signals = labelled(150, 4, 3, dtype, True), mixture(500, 4, dtype)[:1]
    for ours, theirs, data, method in [
        (LogisticRegression(), linear_model.LogisticRegression(), table, "predict_proba"),
        (PCA(2), decomposition.PCA(2), table, "transform"),
        (FastICA(random_state=0), decomposition.FastICA(random_state=0), signals, "transform"),
        (PLSRegression(), cross_decomposition.PLSRegression(), table, "predict"),
    ]:
        for call, arguments in [("fit", data), (method, data[:1])]:
            jobs = [getattr(model.fit(*data), call) for model in (ours, theirs)]
            title = f"{type(ours).__name__}.{call}, {describe(data[0].shape, True)}"
            yield Case("small estimator calls", title, partial(jobs[0], *arguments), against(jobs[1], *arguments))
