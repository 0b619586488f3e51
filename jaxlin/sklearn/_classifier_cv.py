"""Logistic regression that chooses its penalty by cross-validation, with each fold's path as one sweep."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral
from typing import Self

import numpy as np
import sklearn
from scipy.special import log_expit, log_softmax
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from jaxlin._core import arguments
from jaxlin._core.arguments import NOT_NEGATIVE
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data
from jaxlin.sklearn import _bridge
from jaxlin.sklearn._bridge import DEFAULT_TOL, Seed
from jaxlin.sklearn._classifier import POSITIVE, Classifier, LogisticRegression, Path, Problem, series

_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))


class LogisticRegressionCV(Classifier):
    """`sklearn.linear_model.LogisticRegressionCV`. The options not listed here are those of `LogisticRegression`.

    Parameters
    ----------
    Cs, alphas : int or list
        The penalties to try, by inverse strength or by strength: that many from 1e-4 to 1e4, or these. Set one of them.
    l1_ratios : list, optional
        The shares of l1 to try, by default only 0.
    cv : int, splitter or list of splits, optional
        By default five stratified folds.
    scoring : str or scorer, optional
        By default accuracy. It is also what `score` measures.
    refit : bool
        Fit all the rows with the penalty of the best mean score. Otherwise, average each fold's best fit.
    use_legacy_attributes : bool, optional
        Lay the attributes out as scikit-learn did before 1.10, with an entry for each class. The default is that of
        the installed version.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The chosen penalty.
    Cs_, alphas_, l1_ratios_ : arrays
        The penalties that were tried.
    scores_, n_iter_ : shape (folds, l1_ratios, Cs)
    coefs_paths_ : shape (folds, l1_ratios, Cs, K, d + 1)
        The intercept comes last, if there is one. With two classes, K is 1.
    """

    def __init__(
        self,
        *,
        Cs: Data = 10,
        alphas: Data = 10,
        l1_ratios: Data | None = None,
        fit_intercept: bool = True,
        cv: Data | None = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: str | Callable[..., float] | None = None,
        solver: str = "lbfgs",
        tol: float = DEFAULT_TOL,
        max_iter: int = 100,
        class_weight: Mapping[Hashable, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Seed = None,
        use_legacy_attributes: bool | None = None,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None, groups: Data | None = None) -> Self:
        """Fit to X (n, d) and any labels y (n,). The scores are weighted too, and `groups` go to the splitter."""
        if self.penalty is None:
            raise InputError("With penalty=None there is nothing to choose. Use LogisticRegression.")
        legacy = arguments.choice(self.use_legacy_attributes, "use_legacy_attributes", (None, True, False))
        Cs, alphas = self._strengths()
        alphas, ratios = self._penalties(alphas, self.l1_ratios, "l1_ratios")
        problem, sample_weight = self._read(X, y, sample_weight)
        labels, scored = self.classes_[problem.codes], problem._replace(weights=sample_weight)
        paths, fold_scores = [], []
        for train, test in check_cv(self.cv, labels, classifier=True).split(problem.X, labels, groups):
            training, held_out = problem.rows(train), scored.rows(test)
            paths.append([self._path(training, alphas, ratio) for ratio in ratios])
            fold_scores.append([self._scores(path, held_out) for path in paths[-1]])
        if not paths:
            raise InputError("cv gave no splits. A generator of splits can be used only once: pass a list.")
        coefs, intercepts, n_iter = (np.array([[path[i] for path in fold] for fold in paths]) for i in range(3))
        scores = np.array(fold_scores)
        if not np.isfinite(scores.sum(0)).any():
            raise InputError("The score is undefined on a held-out fold. Use fewer folds, or another scoring.")

        # The places of the best ratio and strength: once for all folds, or for each.
        refit = arguments.flag(self.refit, "refit")
        totals = scores.sum(0, keepdims=True) if refit else scores
        r, a = np.unravel_index(np.nanargmax(totals.reshape(len(totals), -1), axis=1), totals.shape[1:])
        if refit:
            (self.coef_,), (self.intercept_,), _ = self._path(problem, alphas[a], ratios[r[0]])
        else:
            self.coef_, self.intercept_ = (fits[np.arange(len(fits)), r, a].mean(0) for fits in (coefs, intercepts))
        self.Cs_, self.alphas_, self.l1_ratios_ = Cs, alphas, ratios
        self.C_: Data = float(Cs[a].mean())
        self.l1_ratio_: Data = float(ratios[r].mean())
        self.alpha_ = float(alphas[a].mean())
        self.scores_: Data = scores
        self.coefs_paths_: Data = np.concatenate([coefs, intercepts[..., None]], -1) if self.fit_intercept else coefs
        self.n_iter_ = n_iter
        if _VERSION < (1, 10) if legacy is None else legacy:
            self._lay_out_by_class()
        return self

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The `scoring` of the predictions for X (n, d) against the labels y (n,)."""
        return self._apply_scorer(self, X, y, sample_weight)

    def _strengths(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of C and of alpha to try, from whichever of the two options is set."""
        changed = [name for name in ("Cs", "alphas") if not np.array_equal(getattr(self, name), 10)] or ["Cs"]
        if len(changed) > 1:
            raise InputError("Set Cs or their inverses alphas, not both.")
        values = getattr(self, changed[0])
        if isinstance(values, Integral):
            Cs = np.logspace(-4, 4, arguments.count(values, changed[0]))
        elif changed == ["Cs"]:
            Cs = series(values, "Cs", POSITIVE)
        else:
            alphas = series(values, "alphas", NOT_NEGATIVE)
            return np.divide(1, alphas, out=np.full_like(alphas, np.inf), where=alphas > 0), alphas
        return Cs, 1 / Cs

    def _scores(self, path: Path, held_out: Problem) -> np.ndarray:
        """Each fit's score. The two usual ones are computed for the whole path at once: a scorer outlasts a fit."""
        X, codes, weights = held_out
        if self.scoring not in (None, "accuracy", "neg_log_loss"):
            model, scores = LogisticRegression(), []
            model.classes_, model.n_features_in_ = self.classes_, X.shape[1]
            for coef, intercept in zip(path.coef, path.intercept):
                model.coef_, model.intercept_ = coef, intercept
                scores.append(self._apply_scorer(model, X, self.classes_[codes], weights))
            return np.array(scores)
        z = _bridge.project(X, None, path.coef.reshape(-1, X.shape[1]).T).reshape(len(codes), *path.intercept.shape)
        z, codes = z + path.intercept, codes[:, None]
        binary = z.shape[2] == 1
        if self.scoring != "neg_log_loss":
            return np.average((z[..., 0] > 0 if binary else z.argmax(2)) == codes, 0, weights)
        if binary:
            log_p = log_expit(np.where(codes, z[..., 0], -z[..., 0]))
        else:
            log_p = np.take_along_axis(log_softmax(z, 2), codes[..., None], 2)[..., 0]
        return np.average(np.maximum(log_p, np.log(np.finfo(z.dtype).eps)).astype(float), 0, weights)

    def _apply_scorer(self, model: Classifier, X: Data, y: Data, weights: Data | None) -> float:
        scorer = get_scorer("accuracy" if self.scoring is None else self.scoring)
        return scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)

    def _lay_out_by_class(self) -> None:
        """The older layout: an entry for each class, and the l1 ratios, if any were given, on a later axis."""

        def reordered(array: np.ndarray) -> np.ndarray:
            return array[:, 0] if self.l1_ratios is None else array.swapaxes(1, 2)

        classes = self.classes_[-len(self.intercept_) :]
        self.C_, self.l1_ratio_ = np.full(len(classes), self.C_), np.full(len(classes), self.l1_ratio_)
        self.scores_ = dict.fromkeys(classes, reordered(self.scores_))
        self.coefs_paths_ = {label: reordered(self.coefs_paths_[..., k, :]) for k, label in enumerate(classes)}
        self.n_iter_ = reordered(self.n_iter_)[None]
