"""The defaults on seeded hard problems, judged in float64: each fit is right, or refused for a true reason.

The problems vary in shape, units, shift, collinearity, tails, rare columns, imbalance and weights. A linear
program decides whether classes are separable.
"""

import warnings
from collections import Counter

import jax
import numpy as np
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp
from sklearn.cross_decomposition import PLSRegression

import jaxlin
from jaxlin import ica, logistic, pca, pls, softmax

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


def standardised(X, weights):
    rows = np.repeat(X.astype(float), weights, axis=0)
    scale = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), np.inf)
    return (rows - rows.mean(0)) / scale, rows.mean(0), scale


def is_separable(Z, y, K):
    design = np.c_[Z, np.ones(len(Z))]
    margins = np.concatenate([((np.eye(K)[y] - np.eye(K)[k])[:, :, None] * design[:, None])[y != k] for k in range(K)])
    margins = np.unique(margins[:, 1:].reshape(len(margins), -1), axis=0)
    return -linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun > 1e-5


def judge_classifier(X, weights, logits, K, l2):
    y = logits[:, :K].argmax(1)
    (Z, mean, scale), labels = standardised(X, weights), np.repeat(y, weights)
    try:
        params, _ = (
            logistic.fit(X, y, l2=l2, sample_weight=weights)
            if K == 2
            else softmax.fit(X, y, n_classes=K, l2=l2, sample_weight=weights)
        )
    except jaxlin.InputError:
        return "refused truly" if len(set(labels)) < K else "refused falsely"
    except jaxlin.ConvergenceError as error:
        return (
            "refused truly"
            if "separable" in str(error) and not l2 and is_separable(Z, labels, K)
            else "refused falsely"
        )
    design, ridge = np.c_[Z, np.ones(len(Z))], np.r_[l2 / scale**2, 0][:, None]
    unit = 1 / np.sqrt(1 + ridge / len(Z))

    def objective(flat):
        theta = flat.reshape(len(ridge), -1) * unit
        z = np.c_[np.zeros((len(Z), K - theta.shape[1])), design @ theta]
        log_p = z - logsumexp(z, 1, keepdims=True)
        residual = (np.exp(log_p) - np.eye(K)[labels])[:, -theta.shape[1] :]
        return (ridge * theta**2).sum() / 2 - log_p[np.arange(len(Z)), labels].sum(), (
            (design.T @ residual + ridge * theta) * unit
        ).ravel()

    w = np.asarray(params["w"], float).reshape(len(mean), -1)
    theta = np.vstack([w * np.where(np.isinf(scale), 0, scale)[:, None], np.asarray(params["b"], float) + mean @ w])
    found = objective((theta / unit).ravel())[0]
    best = minimize(
        objective,
        (theta / unit).ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"ftol": 0, "gtol": 0, "maxiter": 300, "maxcor": 40},
    ).fun
    return "right" if found - best <= 1e-5 * best + 1e-9 and (l2 or not is_separable(Z, labels, K)) else "wrong"


def judge_pca(X, weights, _):
    rows = np.repeat(X.astype(float), weights, axis=0)
    expected = np.linalg.svd(rows - rows.mean(0), compute_uv=False)[:2] / len(rows) ** 0.5
    found = pca.fit(X, n_components=2, sample_weight=weights)[0]["scale"]
    return "right" if np.allclose(found, expected, rtol=1e-3, atol=1e-6 * expected[0]) else "wrong"


def judge_pls(X, weights, logits, k):
    y, Z = logits[:, 0].astype(X.dtype), standardised(X, weights)[0]
    expected = PLSRegression(k, scale=False).fit(Z, np.repeat(y, weights)).predict(Z)
    found = np.repeat(pls.predict(pls.fit(X, y, n_components=k, sample_weight=weights)[0], X), weights)
    return "right" if np.allclose(found, expected, atol=1e-3 * abs(expected).max()) else "wrong"


def judge_ica(X, weights, _):
    """Right means white, at a stationary point of the contrast, and with as many sources as the rank."""
    X = X[:, :8]
    try:
        params, _ = ica.fit(X, sample_weight=weights)
    except jaxlin.ConvergenceError:
        return "refused falsely"
    S = np.repeat(np.asarray(ica.transform(params, X), float), weights, axis=0)
    cross = np.sign((np.logaddexp(S, -S) - np.log(2)).mean(0) - 0.3745672)[:, None] * (np.tanh(S).T @ S) / len(S)
    rank = np.linalg.matrix_rank(standardised(X, weights)[0], rtol=1e-10)
    sound = (
        S.shape[1] == rank
        and np.allclose(S.T @ S / len(S), np.eye(rank), atol=5e-3)
        and abs(cross - cross.T).max() < 5e-3
    )
    return "right" if sound else "wrong"


JUDGES = {
    "logistic, l2=0": lambda *data: judge_classifier(*data, 2, 0.0),
    "logistic, l2=1": lambda *data: judge_classifier(*data, 2, 1.0),
    "softmax, l2=0": lambda *data: judge_classifier(*data, 3, 0.0),
    "softmax, l2=1": lambda *data: judge_classifier(*data, 3, 1.0),
    "PCA": judge_pca,
    "PLS, 2 components": lambda *data: judge_pls(*data, 2),
    "PLS, up to 8 components": lambda X, *more: judge_pls(X, *more, min(8, X.shape[1] - 1)),
    "ICA": judge_ica,
}
VERDICTS = ["right", "refused truly", "refused falsely", "wrong"]


def main():
    print("| Fit | Precision | " + " | ".join(VERDICTS) + " | Faults (rows, seed) |\n" + "|---" * 7 + "|")
    for name, judge in JUDGES.items():
        shapes = SHAPES + LARGE * name.startswith(("PCA", "PLS"))
        for dtype in ("float32", "float64"):
            with jax.enable_x64(dtype == "float64"), warnings.catch_warnings(action="ignore"):
                verdicts = {(n, seed): judge(*problem(seed, n, d, dtype)) for n, d in shapes for seed in SEEDS}
            counts, faults = (Counter(verdicts.values()), [case for case, v in verdicts.items() if v in VERDICTS[2:]])
            print(
                f"| {name} | {dtype} | "
                + " | ".join(str(counts[v]) for v in VERDICTS)
                + f" | {', '.join(map(str, faults))} |",
                flush=True,
            )
