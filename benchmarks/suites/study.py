"""What a study reports beside its fit, against the same result from statsmodels or scikit-learn.

statsmodels computes these from a fitted result, so its side is a refit that starts at the optimum.
"""

from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy.special import softmax as normalised
from sklearn.metrics import roc_auc_score

from benchmarks.classification import labelled
from benchmarks.harness import Case, against
from jaxlin import inference, logistic, metrics, softmax


def cases(dtype):
    for n, d in (900, 17), (30_000, 40):
        yield from (
            Case("study", f"{name}, {n}×{d}", *jobs) for name, *jobs in reports(*labelled(n, d, 2, dtype, True))
        )
    for K in 10, 100:
        yield Case("Wald", f"{K} classes, 10000×5", *many_classes(K, dtype))


def reports(X, y):
    params, groups = logistic.fit(X, y)[0], np.arange(len(y)) // 5
    refit = partial(sm.Logit(y, sm.add_constant(X)).fit, np.r_[params["b"], params["w"]], disp=0)
    clustered = partial(refit, cov_type="cluster", cov_kwds={"groups": groups})
    for name, ours, theirs in [
        ("summary", lambda: str(inference.summary(params, X, y)), lambda: str(refit().summary())),
        ("clustered errors", partial(inference.standard_errors, params, X, y, groups=groups), lambda: clustered().bse),
        ("marginal effects", partial(inference.marginal_effects, params, X, y), lambda: refit().get_margeff().margeff),
    ]:
        yield name, ours, lambda _, theirs=theirs: {"statsmodels": theirs}
    labels, p = X[:, 5:10].argmax(1), normalised(X[:, :5], axis=1)
    yield (
        "AUC, 5 classes",
        partial(metrics.roc_auc, labels, p),
        against(partial(roc_auc_score, multi_class="ovr"), labels, p),
    )
    yield (
        "AUC interval, against the AUC alone",
        partial(metrics.roc_auc_interval, y, X[:, 0]),
        against(roc_auc_score, y, X[:, 0]),
    )


def many_classes(K, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10_000, 5)).astype(dtype)
    y = (X @ rng.normal(0, 0.3, (5, K)) + rng.gumbel(size=(len(X), K))).argmax(1)
    params, model = softmax.fit(X, y)[0], sm.MNLogit(y, sm.add_constant(X))
    theta = np.vstack([params["b"], params["w"]])

    def errors():
        return np.diag(np.linalg.inv(-model.hessian((theta[:, 1:] - theta[:, :1]).ravel("F")))) ** 0.5

    return partial(inference.wald, params, X, y), lambda _: {"statsmodels": errors}
