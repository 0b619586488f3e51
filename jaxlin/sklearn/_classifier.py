"""Logistic regression as an estimator."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import NamedTuple, Self

import jax
import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import jaxlin
from jaxlin._core import arguments, errors
from jaxlin._core.arguments import NOT_NEGATIVE, Range
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data, Params
from jaxlin.sklearn import _bridge
from jaxlin.sklearn._bridge import DEFAULT_TOL, Matrix, Seed

POSITIVE = Range("positive", lambda x: x > 0)
RATIO = Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1))

_SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
_RATIO_OF_PENALTY = {"l2": 0.0, "l1": 1.0, None: 0.0}
_PASSES_PER_ITERATION = 10
_FLOAT32_FROM = 1 << 16  # From this many elements of X on, a fit in float32 saves time.


class Problem(NamedTuple):
    """Labelled rows, as the core takes them."""

    X: Matrix
    codes: np.ndarray  #: (n,), positions in `classes_`
    weights: np.ndarray | None  #: (n,), with the classes' weights multiplied in

    def rows(self, index: np.ndarray) -> "Problem":
        return Problem(self.X[index], self.codes[index], None if self.weights is None else self.weights[index])


class Path(NamedTuple):
    """A fit for each of several penalties. With two classes, K is 1."""

    coef: np.ndarray  #: (penalties, K, d)
    intercept: np.ndarray  #: (penalties, K)
    n_iter: np.ndarray  #: (penalties,)


class Classifier(ClassifierMixin, BaseEstimator):
    """What `LogisticRegression` and `LogisticRegressionCV` share: fitting for given penalties, and predicting."""

    coef_: Matrix
    intercept_: np.ndarray

    def decision_function(self, X: Data) -> np.ndarray:
        """The logits for X (n, d): shape (n,) for two classes, and otherwise (n, K)."""
        check_is_fitted(self, "coef_")
        logits = _dense(_bridge.project(_bridge.matrix(self, X), None, self.coef_.T)) + self.intercept_
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict(self, X: Data) -> np.ndarray:
        """The labels (n,) for X (n, d)."""
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_proba(self, X: Data) -> np.ndarray:
        """The probabilities (n, K) for X (n, d)."""
        z = self.decision_function(X)
        return expit(np.stack([-z, z], axis=1)) if z.ndim == 1 else softmax(z, axis=1)

    def predict_log_proba(self, X: Data) -> np.ndarray:
        """The logarithms (n, K) of the probabilities for X (n, d)."""
        z = self.decision_function(X)
        return log_expit(np.stack([-z, z], axis=1)) if z.ndim == 1 else log_softmax(z, axis=1)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an l1 penalty."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        self.coef_ = _dense(self.coef_)
        return self

    def _read(self, X: Data, y: Data, sample_weight: Data | None) -> tuple[Problem, np.ndarray | None]:
        """Check the data and the shared options, and record the classes. The sample weights come back too."""
        arguments.choice(self.solver, "solver", _SOLVERS)
        arguments.flag(self.dual, "dual")
        X, y = _bridge.matrix(self, X, fitting=True), _bridge.labels(y)
        if len(y) != X.shape[0]:
            raise InputError(f"X and y have inconsistent numbers of samples: {X.shape[0]} and {len(y)}.")
        codes, classes = jaxlin.labels.encode(y)
        if len(classes) < 2:
            raise InputError(f"y must have at least 2 classes, but has only one class: {classes[0]!r}.")
        if len(classes) > 2 and self.solver == "liblinear":
            raise InputError(
                f"solver='liblinear' fits two classes, but y has {len(classes)}. For a multiclass fit, leave solver at "
                "its default, or wrap the estimator in a OneVsRestClassifier."
            )
        self.classes_, self.solver_ = classes, self.solver
        if sample_weight is not None:
            sample_weight = np.full(len(y), sample_weight) if isinstance(sample_weight, Real) else sample_weight
            sample_weight = np.asarray(arguments.weights(sample_weight, arguments.vector(codes, "y")), float)
        return Problem(X, codes, self._with_class_weights(codes, sample_weight)), sample_weight

    def _with_class_weights(self, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        chosen, labels = self.class_weight, self.classes_.tolist()
        if chosen is None:
            return weights
        if isinstance(chosen, Mapping):
            if (unknown := chosen.keys() - set(labels)) and (unnamed := set(labels) - chosen.keys()):
                raise InputError(f"class_weight names {unknown}, but the classes {unnamed} are not in class_weight.")
            given = [chosen.get(label, 1.0) for label in labels]
            factors = arguments.number(given, "class_weight", NOT_NEGATIVE, each=len(labels))
        else:
            arguments.choice(chosen, "class_weight, if it is not a dict,", (None, "balanced"))
            totals = np.bincount(codes, weights)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        return factors[codes] * (1 if weights is None else weights)

    def _penalties(self, alphas: np.ndarray, ratios: Data | None, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The strengths and the l1 ratios that hold, once the older option `penalty` has had its say."""
        penalty = arguments.choice(self.penalty, "penalty", ("deprecated", "l2", "l1", "elasticnet", None))
        if ratios is None and penalty == "elasticnet":
            raise InputError(f'penalty="elasticnet" needs {name}, the share of the penalty that is l1.')
        implied = np.array([_RATIO_OF_PENALTY.get(penalty, 0.0)])
        ratios = implied if ratios is None else series(ratios, name, RATIO)
        if penalty in _RATIO_OF_PENALTY and not np.array_equal(ratios, implied):
            errors.warn(f'{name} has no effect with penalty={penalty!r}. It needs penalty="elasticnet".', UserWarning)
            ratios = implied
        if penalty is None and not set(alphas) <= {0, 1}:
            errors.warn("C and alpha have no effect with penalty=None.", UserWarning)
        return alphas * (penalty is not None), ratios

    def _path(self, problem: Problem, alphas: np.ndarray, ratio: float, start: Path | None = None) -> Path:
        """Fit for each strength in `alphas`. A class without weight is never predicted, as if its rows were deleted."""
        X, codes, weights = problem
        present = np.bincount(codes, weights, len(self.classes_)) > 0
        if present.sum() < 2:
            raise InputError("Fewer than 2 classes have rows with a sample weight that is not zero.")
        binary = len(present) == 2
        rows, d = present[1:] if binary else present, X.shape[1]
        coef = np.zeros((len(alphas), len(rows), d), X.dtype)
        intercept = np.tile(np.where(rows, 0, -np.inf).astype(X.dtype), (len(alphas), 1))
        warm = start is not None and start.coef.shape == coef.shape and rows.all() and self.solver != "liblinear"
        if start is not None and warm and np.isfinite(start.intercept).all():
            coef[:], intercept[:] = start.coef, start.intercept * self.fit_intercept
        if (max_iter := arguments.count(self.max_iter, "max_iter", low=0)) == 0:
            with _bridge.core(False):
                errors.warn("With max_iter=0, the coefficients are the starting point and have not converged.")
            return Path(coef, intercept, np.zeros(len(alphas), np.int32))

        # liblinear's intercept is the weight of a constant column, and so is penalised like the others.
        extended = self.solver == "liblinear" and arguments.flag(self.fit_intercept, "fit_intercept")
        if extended:
            height = float(arguments.number(self.intercept_scaling, "intercept_scaling", POSITIVE))
            column = np.full((X.shape[0], 1), height, X.dtype)
            X = sparse.hstack([X, column], format="csr") if sparse.issparse(X) else np.hstack([X, column])
        is_loose = arguments.number(self.tol, "tol", NOT_NEGATIVE) >= DEFAULT_TOL
        first = {"w": coef[0, 0], "b": intercept[0, 0]} if binary else {"w": coef[0].T, "b": intercept[0]}
        y = codes if present.all() else (present.cumsum() - 1).clip(0)[codes]

        def fit(l2: Data, l1: Data) -> tuple[Params, jaxlin.Info]:
            return (jaxlin.logistic if binary else jaxlin.softmax).fit(
                X,
                y,
                l2=l2,
                l1=l1 if ratio and alphas.any() else None,
                sample_weight=weights,
                fit_intercept=not extended and self.fit_intercept,
                start=first if warm else None,
                tol=None if is_loose else self.tol,
                max_iter=min(max_iter * _PASSES_PER_ITERATION, 2**31 - 1),
                allow_unconverged=True,
            )

        n_iter, penalties = np.zeros(len(alphas), np.int32), (alphas * (1 - ratio), alphas * ratio)

        def keep(place: int | slice, params: Params, info: jaxlin.Info) -> None:
            w, b = np.asarray(params["w"]), np.asarray(params["b"])
            w, b = (w[..., None, :], b[..., None]) if binary else (w.swapaxes(-1, -2), b)
            coef[place][..., rows, :] = w[..., :d]
            intercept[place][..., rows] = height * w[..., d] if extended else b
            n_iter[place] = np.minimum(-(-np.asarray(info.n_iter) // _PASSES_PER_ITERATION), max_iter)

        # A fit in float32 is exact to well within the default tol, or else the core repeats it in float64.
        with _bridge.core(x64=X.dtype == np.float64 and (X.size < _FLOAT32_FROM or not is_loose)):
            solved = np.zeros(len(alphas), bool)
            if len(alphas) > 1:
                params, info = jax.vmap(fit)(*penalties)
                keep(slice(None), params, info)
                solved = np.asarray(info.ok)
            for place in np.flatnonzero(~solved).tolist():  # Only a plain call can change precision, warn or raise.
                keep(place, *fit(penalties[0][place], penalties[1][place]))
        return Path(coef, intercept, n_iter)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags


class LogisticRegression(Classifier):
    """`sklearn.linear_model.LogisticRegression`, on `jaxlin.logistic` and `jaxlin.softmax`.

    Parameters
    ----------
    C, alpha : float
        The penalty, by its inverse strength or by its strength. Set one of them.
    l1_ratio : float, optional
        The share of the penalty that is l1, by default 0.
    penalty : "l2", "l1", "elasticnet" or None, optional
        The older way to choose the kind of penalty.
    solver : str
        All run jaxlin's solver, with any penalty. "liblinear" also penalises the intercept, as the weight of a column
        that holds `intercept_scaling`.
    tol : float
        1e-4 or more gives jaxlin's default accuracy, which is higher than scikit-learn's.
    max_iter : int
        Each iteration is ten passes over the data.
    fit_intercept, class_weight, warm_start
        As in scikit-learn.
    dual, random_state, verbose, n_jobs
        These only tune scikit-learn's solvers, and change nothing.

    Attributes
    ----------
    coef_ : shape (1, d) for two classes, and otherwise (K, d)
    intercept_ : shape (1,) or (K,)
    classes_ : shape (K,)
    n_iter_ : shape (1,)
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = None,
        dual: bool = False,
        tol: float = DEFAULT_TOL,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Mapping[Hashable, float] | str | None = None,
        random_state: Seed = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fit to X (n, d) and any labels y (n,)."""
        alpha, C = arguments.number(self.alpha, "alpha", NOT_NEGATIVE), arguments.number(self.C, "C", POSITIVE)
        if alpha != 1 and C != 1:
            raise InputError(f"Set C or its inverse alpha, not both. They are {self.C!r} and {self.alpha!r}.")
        ratio = None if self.l1_ratio is None else arguments.number(self.l1_ratio, "l1_ratio")
        alphas, ratios = self._penalties(np.array([alpha / C]), ratio, "l1_ratio")
        problem, start = self._read(X, y, sample_weight)[0], None
        if arguments.flag(self.warm_start, "warm_start") and hasattr(self, "coef_"):
            start = Path(_dense(self.coef_)[None], np.reshape(self.intercept_, (1, -1)), np.zeros(1))
        (self.coef_,), (self.intercept_,), self.n_iter_ = self._path(problem, alphas, ratios[0], start)
        return self


def series(values: Data, name: str, within: Range) -> np.ndarray:
    """One or more values of an option, shape (count,)."""
    if not np.size(values):
        raise InputError(f"{name} is empty.")
    return np.atleast_1d(arguments.number(values, name, within, each=np.size(values))).astype(float)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
