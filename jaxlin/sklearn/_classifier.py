"""The classifier."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_consistent_length, check_is_fitted, column_or_1d

import jaxlin
from jaxlin import _inputs
from jaxlin._errors import InputError
from jaxlin.sklearn import _bridge

_PASSES_PER_ITERATION = 10
_DEFAULT_TOL = 1e-4


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """`sklearn.linear_model.LogisticRegression`, on `jaxlin.logistic` and `jaxlin.softmax`.

    `coef_` has shape (1, d) for two classes and (K, d) for more. Every `solver` that finds the same optimum is
    accepted, and all run jaxlin's. A `tol` of 1e-4 or more gives jaxlin's default accuracy, which is higher
    than scikit-learn's. `max_iter` allows ten passes over the data each, and `n_iter_` counts those tens.
    Set the penalty by `C` or by its inverse, `alpha`.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = _DEFAULT_TOL,
        fit_intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        warm_start: bool = False,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, d) and any labels y (n,)."""
        options = self._options()
        X, y = _bridge.validate(self, X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        check_classification_targets(y)
        codes, classes = jaxlin.labels.encode(y)
        if len(classes) < 2:
            raise InputError(f"y must have at least two classes, but has only one class: {classes[0]!r}.")
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=X.dtype)
        if self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y, sample_weight=weights)
            weights = factors[codes] * (1 if weights is None else weights)
        # A class without weight is never predicted, as if its rows had been deleted.
        present = np.ones(len(classes), bool) if weights is None else np.bincount(codes, weights != 0) > 0
        if present.sum() < 2:
            raise InputError("Fewer than two classes have a sample weight that is not zero.")
        K, binary = len(classes), present.sum() == 2 == len(classes)
        if (
            self.warm_start
            and present.all()
            and getattr(self, "coef_", X[:0]).shape == (1 if binary else K, X.shape[1])
        ):
            options["start"] = (
                {"w": self.coef_[0], "b": self.intercept_[0]} if binary else {"w": self.coef_.T, "b": self.intercept_}
            )
        model = jaxlin.logistic if binary else jaxlin.softmax
        params, info = _bridge.fit(model.fit, X, (present.cumsum() - 1)[codes], sample_weight=weights, **options)

        rows = np.array([True]) if binary else present
        self.classes_ = classes
        self.coef_: np.ndarray = np.zeros((len(rows), X.shape[1]), X.dtype)
        self.intercept_: np.ndarray = np.full(len(rows), -np.inf, X.dtype)
        self.coef_[rows], self.intercept_[rows] = params["w"].T, params["b"]
        self.n_iter_ = np.array([-(-info.n_iter // _PASSES_PER_ITERATION)])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits for X (n, d): shape (n,) for two classes, and otherwise (n, K)."""
        check_is_fitted(self)
        logits = _bridge.validate(self, X, reset=False) @ self.coef_.T + self.intercept_
        return logits[:, 0] if len(self.coef_) == 1 else logits

    def predict(self, X: Any) -> np.ndarray:
        """The labels (n,) for X (n, d)."""
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities (n, K) for X (n, d)."""
        z = self.decision_function(X)
        return expit(np.stack([-z, z], axis=1)) if z.ndim == 1 else softmax(z, axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms (n, K) of the probabilities for X (n, d)."""
        z = self.decision_function(X)
        return log_expit(np.stack([-z, z], axis=1)) if z.ndim == 1 else log_softmax(z, axis=1)

    def _options(self) -> dict[str, Any]:
        # liblinear is missing because it penalises the intercept, which is another model.
        solvers = ("auto", "lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")
        _bridge.refuse_unless(
            self, penalty=("deprecated", "l2", "l1", "elasticnet", None), dual=(False,), solver=solvers
        )
        ratio: Any = {"l2": 0.0, "l1": 1.0, None: 0.0}.get(self.penalty, self.l1_ratio or 0.0)
        if not (isinstance(self.C, Real) and self.C > 0 and isinstance(ratio, Real) and 0 <= float(ratio) <= 1):
            raise InputError(
                f"C must be positive and l1_ratio in [0, 1], but they are {self.C!r} and {self.l1_ratio!r}."
            )
        if not (isinstance(self.alpha, Real) and self.alpha >= 0 and 1 in (self.alpha, self.C)):
            raise InputError(f"Set C, or an alpha that is not negative, but they are {self.C!r} and {self.alpha!r}.")
        strength = 0.0 if self.penalty is None else self.alpha / self.C
        return {
            "l2": strength * (1 - ratio),
            "l1": strength * ratio if ratio else None,
            "fit_intercept": self.fit_intercept,
            "tol": None if self.tol >= _DEFAULT_TOL else self.tol,
            "max_iter": min(_inputs.count(self.max_iter, "max_iter") * _PASSES_PER_ITERATION, 2**31 - 1),
            "allow_unconverged": True,
        }
