"""Verdicts on fits at the defaults, from independent answers in float64.

Each judge takes X as the user holds it and whole-number weights, which it applies by repeating rows.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.optimize import linprog
from scipy.special import log_softmax, softmax
from sklearn.cross_decomposition import PLSRegression

import jaxlin

VERDICTS = RIGHT, REFUSED_TRULY, REFUSED_FALSELY, WRONG = "right", "refused truly", "refused falsely", "wrong"
FAULTS = REFUSED_FALSELY, WRONG
HEADER = "| Fit | " + " | ".join(VERDICTS) + " | Faults |\n" + "|---" * 6 + "|"


def verdict(judge, *problem):
    """What `judge` says of a problem, or None if it does not apply. A refusal that it does not expect is false."""
    try:
        return judge(*problem)
    except (jaxlin.InputError, jaxlin.ConvergenceError):
        return REFUSED_FALSELY


def table_row(title, verdicts):
    """A row under `HEADER`, from each problem's verdict by its name."""
    counts, faults = Counter(verdicts.values()), [f"{name} ({v})" for name, v in verdicts.items() if v in FAULTS]
    return f"| {title} | " + " | ".join(str(counts[v]) for v in VERDICTS) + f" | {', '.join(faults)} |"


class Columns(NamedTuple):
    """X's rows, repeated and standardised."""

    Z: np.ndarray
    mean: np.ndarray
    scale: np.ndarray  #: 1 for a constant column
    #: The ranks that can be defended. There are several only if a direction is close to the rounding of X's digits.
    ranks: range


def standardised(X, weights):
    rows = np.repeat(X.astype(float), weights, axis=0)
    centred = rows - rows[0]
    centred -= centred.mean(0)
    varies = centred.any(0)
    scale = np.where(varies, centred.std(0), 1)
    deviations = np.linalg.svd(centred / scale, compute_uv=False) / len(rows) ** 0.5
    rounding = np.finfo(float).eps * (np.linalg.norm(varies * abs(rows).max(0) / scale) + deviations[0])
    least, most = (int((deviations > margin * rounding).sum()) for margin in (1000, 4))
    return Columns(centred / scale, rows.mean(0), scale, range(least, most + 1))


def is_separable(basis, y, K):
    """Whether some logits in the span of an orthonormal basis raise a row's margin and lower none: a linear program."""
    rows, classes = basis * len(basis) ** 0.5, np.eye(K)[:, 1:]
    margins = np.concatenate([((classes[y] - classes[k])[:, :, None] * rows[:, None])[y != k] for k in range(K)])
    margins = margins.reshape(len(margins), -1)
    # The dual form is far quicker: the classes overlap if weights of at least 1 balance all the margins.
    identity = np.eye(margins.shape[1])
    cost = np.r_[np.zeros(len(margins)), np.ones(2 * len(identity))]
    return linprog(cost, A_eq=np.c_[margins.T, identity, -identity], b_eq=-margins.sum(0)).fun > 0.1


class Optimum(NamedTuple):
    objective: float
    probabilities: np.ndarray  #: (n, K)
    errors: np.ndarray  #: (d, K - 1), of each class's weights against the first's, and NaN where not identified


def optimum(columns, rank, y, K, l2):
    """The classifiers' optimum by damped Newton steps, or None if it is not finite. Only l2=0 needs the `rank`."""
    (n, d), contrasts = columns.Z.shape, np.array([[0.0], [1.0]]) if K == 2 else helmert(K).T
    _, s, Vt = np.linalg.svd(columns.Z, full_matrices=False)
    to_weights = np.eye(d) if l2 else Vt[:rank].T / s[:rank]
    centre = np.median(columns.Z, 0) * bool(l2)  # A mean may lie far from every ordinary row.
    basis = np.c_[(columns.Z - centre) @ to_weights, np.full(n, n**-0.5)]
    to_weights = np.c_[to_weights / columns.scale[:, None], np.zeros(d)]
    ridge = l2**0.5 * to_weights
    if not l2 and rank == n - 1:
        return None

    def objective(theta):
        return ((ridge @ theta) ** 2).sum() / 2 - log_softmax(basis @ theta @ contrasts.T, 1)[np.arange(n), y].sum()

    theta = np.zeros((basis.shape[1], K - 1))
    for _ in range(200):
        p = softmax(basis @ theta @ contrasts.T, 1)
        slopes = np.einsum("nk,nka->na", p, contrasts[None] - contrasts[y][:, None])
        gradient = basis.T @ slopes + ridge.T @ ridge @ theta
        # The Hessian is JᵀJ. Forming it would lose the ordinary rows beside one that is a billion times their size.
        spread = np.sqrt(p)[:, :, None] * (contrasts[None] - (p @ contrasts)[:, None])
        J = np.r_[np.einsum("nka,nr->nkar", spread, basis).reshape(n * K, -1), np.kron(np.eye(K - 1), ridge)]
        lengths = np.linalg.norm(J, axis=0)
        root = np.linalg.pinv(np.linalg.qr(J / lengths, "r")) / lengths[:, None]
        step, value = (root @ (gradient.T.ravel() @ root)).reshape(K - 1, -1).T, objective(theta)
        # Such a row also keeps the gain tiny until its probability has all but vanished.
        settled = not l2 or (abs(basis @ step) < 1e-3 * (1 + abs(basis @ theta))).all()
        if (gradient * step).sum() < 1e-11 and settled:
            break
        sizes = (size for size in 0.5 ** np.arange(60) if objective(theta - size * step) <= value * (1 + 1e-9))
        theta = theta - step * next(sizes, 0)
    # Along a separating direction, Newton's steps only become this small once some probabilities have too.
    if not l2 and p.min() < 1e-8 and is_separable(basis, y, K):
        return None
    maps = [np.kron(contrast - contrasts[0], to_weights) for contrast in contrasts[1:]]
    errors = np.transpose([np.linalg.norm(M @ root, axis=1) for M in maps])
    return Optimum(value, p, np.where((Vt[rank:] ** 2).sum(0)[:, None] < 1e-14, errors, np.nan))


def fit_classifier(X, weights, y, K, l2):
    if K == 2:
        return jaxlin.logistic.fit(X, y, l2=l2, sample_weight=weights)[0]
    return jaxlin.softmax.fit(X, y, n_classes=K, l2=l2, sample_weight=weights)[0]


def classifier(X, weights, y, K, l2):
    """Right means an objective within 1e-5 of the optimum, relatively, and every probability within 0.01."""
    columns, labels = standardised(X, weights), np.repeat(y, weights)
    optima = (optimum(columns, rank, labels, K, l2) for rank in columns.ranks)
    try:
        params = fit_classifier(X, weights, y, K, l2)
    except jaxlin.InputError:
        return REFUSED_TRULY if len(set(labels)) < K else REFUSED_FALSELY
    except jaxlin.ConvergenceError as error:
        return REFUSED_TRULY if "separable" in str(error) and any(best is None for best in optima) else REFUSED_FALSELY
    w, b = np.asarray(params["w"], float).reshape(X.shape[1], -1), np.asarray(params["b"], float)
    z = columns.Z * columns.scale @ w + (columns.mean @ w + b)
    log_p = log_softmax(np.c_[0 * z, z] if K == 2 else z, 1)
    found = l2 / 2 * (w**2).sum() - log_p[np.arange(len(z)), labels].sum()
    p = np.asarray((jaxlin.logistic if K == 2 else jaxlin.softmax).predict_proba(params, X))
    p = np.repeat(np.c_[1 - p, p] if K == 2 else p, weights, axis=0)
    for best in filter(None, optima):
        if found - best.objective <= 1e-5 * best.objective + 1e-9 and abs(p - best.probabilities).max() < 0.01:
            return RIGHT
    return WRONG


def standard_errors(X, weights, y, K):
    """Right means within 1%, and NaN exactly for the weights that the data cannot identify."""
    try:
        params = fit_classifier(X, weights, y, K, 0.0)
    except (jaxlin.InputError, jaxlin.ConvergenceError):
        return None  # `classifier` judges this refusal.
    found = np.asarray(jaxlin.inference.standard_errors(params, X, y, sample_weight=weights)["w"])
    found, columns = found.reshape(X.shape[1], -1)[:, 1 - K :], standardised(X, weights)
    optima = filter(None, (optimum(columns, rank, np.repeat(y, weights), K, 0.0) for rank in columns.ranks))
    return RIGHT if any(np.allclose(found, best.errors, 0.01, 0, equal_nan=True) for best in optima) else WRONG


def pca(X, weights, k=None):
    """Right means that as many deviations as the rank are not 0, each within 0.1%."""
    Z, _, scale, ranks = standardised(X, weights)
    # With the widest columns first, the small singular values keep their relative accuracy.
    expected = np.linalg.svd((Z * scale)[:, np.argsort(-scale * Z.any(0))], compute_uv=False) / len(Z) ** 0.5
    found = np.asarray(jaxlin.pca.fit(X, n_components=k, sample_weight=weights)[0]["scale"])
    if np.count_nonzero(found) not in [min(rank, len(found)) for rank in ranks]:
        return WRONG
    sure = min(ranks[0], len(found))
    return RIGHT if np.allclose(found[:sure], expected[:sure], rtol=1e-3, atol=1e-15 * expected[0]) else WRONG


def pls(X, weights, y, k):
    """Right means NIPALS' predictions, within 0.1% of the spread of y beyond float32's rounding of them."""
    (Z, _, _, ranks), target = standardised(X, weights), np.repeat(y, weights).astype(float)
    found = jaxlin.pls.predict(jaxlin.pls.fit(X, y, n_components=k, sample_weight=weights)[0], X)
    found, spread = np.repeat(np.asarray(found), weights), abs(target - target.mean()).max()
    fits = (PLSRegression(count, scale=False).fit(Z, target) for count in {min(k, rank) for rank in ranks})
    return RIGHT if any(np.allclose(found, fit.predict(Z), 2e-7, 1e-3 * spread) for fit in fits) else WRONG


def ica(X, weights):
    """Right means white, at a stationary point of the contrast, and with as many sources as the rank."""
    params, _ = jaxlin.ica.fit(X, sample_weight=weights)
    S = np.repeat(np.asarray(jaxlin.ica.transform(params, X), float), weights, axis=0)
    cross = np.sign((np.logaddexp(S, -S) - np.log(2)).mean(0) - 0.3745672)[:, None] * (np.tanh(S).T @ S) / len(S)
    white = np.allclose(S.T @ S / len(S), np.eye(S.shape[1]), atol=5e-3)
    stationary = abs(cross - cross.T).max() < 5e-3
    return RIGHT if S.shape[1] in standardised(X, weights).ranks and white and stationary else WRONG
