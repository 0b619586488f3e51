"""PCA, ICA and PLS as estimators."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted

import jaxlin
from jaxlin._core import arguments, errors
from jaxlin._core.arguments import FRACTION, NOT_NEGATIVE, Range
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data
from jaxlin.sklearn import _bridge, _contrast, _minka
from jaxlin.sklearn._bridge import DEFAULT_TOL, Matrix, Seed

_PASSES_PER_ITERATION = 25


class _Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _n_features_out: int

    def _rows(self, X: Data) -> Matrix:
        check_is_fitted(self, "_n_features_out")
        return _bridge.matrix(self, X)

    def _scores(self, scores: Data, name: str = "X") -> np.ndarray:
        check_is_fitted(self, "_n_features_out")
        scores = _bridge.floats(scores, name)
        if scores.shape[1] != self._n_features_out:
            raise InputError(f"{name} has {scores.shape[1]} columns, but there are {self._n_features_out} components.")
        return scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not isinstance(self, FastICA)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class PCA(_Reducer):
    """`sklearn.decomposition.PCA`, on `jaxlin.pca`. Variances divide by n - 1.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count, a share of the variance to exceed, or Minka's choice. By default all are kept.
    whiten : bool
        Give the scores unit variance.
    svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state, copy
        These only tune scikit-learn's solvers. The answer is always exact, and X is never changed.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Data, y: None = None) -> Self:
        """Fit to X (n, d)."""
        arguments.choice(self.svd_solver, "svd_solver", ("auto", "full", "covariance_eigh", "arpack", "randomized"))
        arguments.flag(self.whiten, "whiten")
        X, wanted = _bridge.matrix(self, X, fitting=True, least_rows=2), self.n_components
        n, k = X.shape[0], self._count(X)
        with _bridge.core(x64=X.dtype == np.float64):
            fitted, info = jaxlin.pca.fit(X, n_components=k or None, ddof=1)
        params = {name: np.array(value, X.dtype) for name, value in fitted.items()}
        variances, ratios = params["explained_variance"], params["explained_variance_ratio"]
        if k is None and wanted == "mle":
            k = _minka.most_probable_rank(variances, n)
        elif k is None:  # A share that equals a cumulative ratio, to within rounding, is not yet exceeded.
            k = 1 + int((ratios[ratios > 0].cumsum()[:-1] <= wanted * (1 + 8 * np.finfo(X.dtype).eps)).sum())
        left_over = variances[k:].sum() + float(info.loss) * n / (n - 1)
        self.mean_, self.components_, self._scale = params["mean"], params["components"][:k], params["scale"][:k]
        self.explained_variance_, self.explained_variance_ratio_ = variances[:k], ratios[:k]
        self.singular_values_ = self._scale * (n - 1) ** 0.5
        self.noise_variance_ = X.dtype.type(left_over / max(min(X.shape) - k, 1))
        self.n_samples_, self.n_components_, self._n_features_out = n, k, k
        return self

    def transform(self, X: Data) -> np.ndarray:
        """The scores (n, k) of X (n, d)."""
        scores = _bridge.project(self._rows(X), self.mean_, self.components_.T)
        return scores / np.where(self._scale > 0, self._scale, np.inf) if self.whiten else scores

    def inverse_transform(self, X: Data) -> np.ndarray:
        """The points (n, d) that have the scores X (n, k). One row (k,) gives one point."""
        if np.ndim(X) == 1:
            return self.inverse_transform([X])[0]
        return (self._scores(X) * (self._scale if self.whiten else 1)) @ self.components_ + self.mean_

    def get_covariance(self) -> np.ndarray:
        """The covariance (d, d) of probabilistic PCA: each component's variance along it, and the noise's elsewhere."""
        check_is_fitted(self, "components_")
        return self._with_spectrum(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> np.ndarray:
        """The inverse (d, d) of `get_covariance`."""
        return self._with_spectrum(*self._precisions())

    def score_samples(self, X: Data) -> np.ndarray:
        """The log-likelihood (n,) of each row of X (n, d) under probabilistic PCA."""
        X, (along, across) = self._rows(X), self._precisions()
        (k, d), scores = self.components_.shape, _bridge.project(X, self.mean_, self.components_.T)
        if sparse.issparse(X):
            residual = row_norms(X, squared=True) - 2 * (X @ self.mean_) + self.mean_ @ self.mean_ - (scores**2).sum(1)
        else:
            residual = ((X - self.mean_ - scores @ self.components_) ** 2).sum(1)
        log_determinant = np.log(along).sum() + ((d - k) * np.log(across) if k < d else 0)
        return (log_determinant - d * float(np.log(2 * np.pi)) - scores**2 @ along - residual * across) / 2

    def score(self, X: Data, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _count(self, X: Matrix) -> int | None:
        """The number of components, or None if it depends on their variances."""
        wanted = self.n_components
        if wanted is None:  # scikit-learn's ARPACK, which is its default for sparse X, finds all but one.
            by_arpack = self.svd_solver == "arpack" or (self.svd_solver == "auto" and sparse.issparse(X))
            return max(min(X.shape) - by_arpack, 1)
        if isinstance(wanted, str):
            arguments.choice(wanted, "n_components, if it is not a number,", ("mle",))
            if X.shape[0] < X.shape[1]:
                raise InputError("n_components='mle' needs at least as many rows as columns.")
        elif isinstance(wanted, Real) and not isinstance(wanted, Integral):
            arguments.number(wanted, "n_components, if it is not a whole number,", FRACTION)
        else:
            return arguments.count(wanted, "n_components", low=0, high=min(X.shape))
        return None

    def _precisions(self) -> tuple[np.ndarray, float]:
        """The inverse variances along the components (k,), and across them."""
        check_is_fitted(self, "components_")
        k, d = self.components_.shape
        if not self.explained_variance_.all() or (k < d and not self.noise_variance_):
            raise InputError("The components hold all the variance, so the covariance is singular. Keep fewer of them.")
        return 1 / self.explained_variance_, 1 / self.noise_variance_ if k < d else 0.0

    def _with_spectrum(self, along: np.ndarray, across: float) -> np.ndarray:
        V = self.components_
        return V.T * (along - across) @ V + across * np.eye(V.shape[1], dtype=V.dtype)


class FastICA(_Reducer):
    """`sklearn.decomposition.FastICA`, on `jaxlin.ica`. The sources come in falling order of non-Gaussianity.

    Parameters
    ----------
    n_components : int, optional
        There are never more sources than the rank of X, which is the default.
    whiten : "unit-variance", "arbitrary-variance" or False
        The sources have variance 1, or length 1. With False, X is taken to be white, and is only rotated.
    fun, fun_args
        "logcosh", "exp", "cube", or a function of a NumPy array whose first result is the contrast's derivative.
    tol : float
        1e-4 or more gives jaxlin's default accuracy, which is higher than scikit-learn's.
    max_iter : int
        Each iteration is 25 passes over the data.
    w_init : shape (k, k), optional
        Seeds the search in place of `random_state`, and gives each source the place and the sign of its nearest row.
    algorithm, whiten_solver, random_state
        As in scikit-learn.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: str | Callable[..., tuple[np.ndarray, np.ndarray]] = "logcosh",
        fun_args: Mapping[str, float] | None = None,
        max_iter: int = 200,
        tol: float = DEFAULT_TOL,
        w_init: Data | None = None,
        whiten_solver: str = "svd",
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state

    def fit(self, X: Data, y: None = None) -> Self:
        """Fit to X (n, d)."""
        arguments.choice(self.whiten, "whiten", ("unit-variance", "arbitrary-variance", False))
        arguments.choice(self.whiten_solver, "whiten_solver", ("svd", "eigh"))
        X, tol = _bridge.matrix(self, X, fitting=True, least_rows=2), arguments.number(self.tol, "tol", NOT_NEGATIVE)
        k, max_iter = self._count(X), arguments.count(self.max_iter, "max_iter")
        if self.w_init is None:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
        elif (w_init := _bridge.floats(self.w_init, "w_init")).shape == (k, k):
            seed = zlib.crc32(w_init.tobytes())
        else:
            raise InputError(f"w_init must have shape {(k, k)}, but has shape {w_init.shape}.")
        with _bridge.core(x64=X.dtype == np.float64):
            params, info = jaxlin.ica.fit(
                X,
                n_components=k,
                contrast=self._contrast(),
                algorithm=self.algorithm,
                key=jax.device_put(np.array([0, seed], np.uint32)),
                # scikit-learn bounds 1 - cos(angle), which is half the square of the angle.
                tol=None if tol >= DEFAULT_TOL else min((2 * tol) ** 0.5, 3e-4 if X.dtype == np.float32 else 1e-5),
                max_iter=min(_PASSES_PER_ITERATION * max_iter, 2**31 - 1),
                allow_unconverged=True,
            )
        W, A = np.asarray(params["unmixing"], float), np.asarray(params["mixing"], float)
        # The covariance is AAᵀ, so U holds the principal axes, and the sources are V times the whitened scores.
        U, _, Vt = np.linalg.svd(A, full_matrices=False)
        if self.whiten:
            rotation = Vt.T * np.where(U[0] < 0, -1, 1)
            self.mean_ = np.array(params["mean"], X.dtype)
            self.whitening_ = (rotation.T @ W / len(X) ** 0.5).astype(X.dtype)
        else:
            rotation = W = (U @ Vt).T
            A = W.T
        length = len(X) ** 0.5 if self.whiten == "arbitrary-variance" else 1
        order = np.eye(len(W)) if self.w_init is None else _nearest_order(rotation, w_init)
        self.components_, self.mixing_ = (order @ W / length).astype(X.dtype), (A @ order.T * length).astype(X.dtype)
        self.n_iter_, self._n_features_out = min(-(-int(info.n_iter) // _PASSES_PER_ITERATION), max_iter), len(W)
        return self

    def transform(self, X: Data, copy: bool = True) -> np.ndarray:
        """The sources (n, k) of X (n, d), which is never changed."""
        return _bridge.project(self._rows(X), self.mean_ if self.whiten else None, self.components_.T)

    def inverse_transform(self, X: Data, copy: bool = True) -> np.ndarray:
        """The data (n, d) that the sources X (n, k) mix into."""
        return self._scores(X) @ self.mixing_.T + (self.mean_ if self.whiten else 0)

    def _count(self, X: Matrix) -> int:
        most = min(X.shape)
        k = most if self.n_components is None else arguments.count(self.n_components, "n_components")
        if not self.whiten and self.n_components is not None:
            errors.warn("n_components has no effect with whiten=False.", UserWarning)
        elif k > most:
            errors.warn(f"n_components is too large for X, so {most} are fitted.", UserWarning)
        return min(k, most) if self.whiten else most

    def _contrast(self) -> str | _contrast.Spline:
        fun, options = self.fun, self.fun_args or {}
        if callable(fun):
            return _contrast.integral(lambda x: fun(x, **options)[0])
        arguments.choice(fun, "fun, if it is not a function,", ("logcosh", "exp", "cube"))
        alpha = arguments.number(options.get("alpha", 1), "alpha", Range("in [1,2]", lambda x: (x >= 1) & (x <= 2)))
        return _contrast.integral(lambda x: np.tanh(alpha * x)) if fun == "logcosh" and alpha != 1 else fun


def _nearest_order(rotation: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The signed permutation (k, k) that brings the rows of `rotation` nearest to those of `target`."""
    from scipy.optimize import linear_sum_assignment

    overlap = target[: len(rotation), : rotation.shape[1]] @ rotation.T
    order, matched = np.zeros_like(overlap), linear_sum_assignment(abs(overlap), maximize=True)
    order[matched] = np.where(overlap[matched] < 0, -1, 1)
    return order


class PLSRegression(MultiOutputMixin, RegressorMixin, _Reducer):
    """`sklearn.cross_decomposition.PLSRegression`, on `jaxlin.pls`. It can stand ahead of other steps in a `Pipeline`.

    Parameters
    ----------
    n_components : int
    scale : bool
        Give each column of X and y unit variance first.
    max_iter, tol, copy
        These only tune scikit-learn's solver. The weights are always exact, and X and y are never changed.
    """

    def __init__(
        self, n_components: int = 2, *, scale: bool = True, max_iter: int = 500, tol: float = 1e-6, copy: bool = True
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.copy = copy

    def fit(self, X: Data, y: Data) -> Self:
        """Fit to X (n, d) and y (n,) or (n, m), in float32 only if both are."""
        if y is None:
            raise InputError("PLSRegression requires y to be passed, but the target y is None.")
        X, y = _bridge.matrix(self, X, fitting=True, least_rows=2), _bridge.targets(y)
        n, dtype = X.shape[0], np.promote_types(X.dtype, y.dtype)
        if len(y) != n:
            raise InputError(f"X and y have inconsistent numbers of samples: {n} and {len(y)}.")
        X, k = X.astype(dtype, copy=False), arguments.count(self.n_components, "n_components", high=min(X.shape))
        with _bridge.core(x64=dtype == np.float64):
            fitted, _ = jaxlin.pls.fit(X, y.reshape(n, -1).astype(dtype), n_components=k, scale=self.scale)
        params = {name: np.array(value, dtype) for name, value in fitted.items()}
        if (found := int(params["weights"].any(1).sum())) < k:
            errors.warn(f"After {found} components, X has no covariance with y left. The others are zero.", UserWarning)
        bessel = (n / (n - 1)) ** 0.5 if self.scale else 1
        self._x_mean, self._x_std, self._y_std = params["mean"], params["scale"] * bessel, params["y_scale"] * bessel
        self.x_weights_, self.x_loadings_ = params["weights"].T, params["loadings"].T
        self.y_weights_ = self.y_loadings_ = params["y_loadings"].T
        self.x_rotations_, self.y_rotations_ = params["rotations"].T, np.linalg.pinv(self.y_loadings_).T
        self.coef_, self.intercept_ = params["w"].T, params["y_mean"]
        self.n_iter_, self._n_features_out, self._one_target = [1] * k, k, y.ndim == 1
        self.x_scores_ = self._project(X)
        # Each component's Y scores come from the Y that the earlier ones left.
        q, T = self.y_loadings_, self.x_scores_
        lengths = (q**2).sum(0)
        self.y_scores_ = (self._scaled_targets(y) @ q - T @ np.triu(q.T @ q, 1)) / np.where(lengths > 0, lengths, 1)
        return self

    def transform(self, X: Data, y: Data | None = None, copy: bool = True) -> Data:
        """The scores (n, k) of X (n, d), or with y (n, ...) the pair of the scores of each."""
        X = self._rows(X)
        scores = self._project(X).astype(X.dtype, copy=False)
        if y is None:
            return scores
        y_scores = self._scaled_targets(_bridge.targets(y)) @ self.y_rotations_
        return scores, y_scores.astype(X.dtype, copy=False)

    def fit_transform(self, X: Data, y: Data | None = None) -> Data:
        """Fit, and return the pair of the scores of X and of y. A following step of a pipeline gets only X's."""
        return self.fit(X, y).transform(X, None if _feeds_another_step() else y)

    def inverse_transform(self, X: Data, y: Data | None = None) -> Data:
        """The points (n, d) that have the scores X (n, k), or with y's scores (n, k) also the targets (n, m)."""
        points = self._scores(X) @ self.x_loadings_.T * self._x_std + self._x_mean
        if y is None:
            return points
        return points, self._scores(y, "y") @ self.y_loadings_.T * self._y_std + self.intercept_

    def predict(self, X: Data, copy: bool = True) -> np.ndarray:
        """Predictions (n,) or (n, m) for X (n, d)."""
        predicted = _bridge.project(self._rows(X), self._x_mean, self.coef_.T) + self.intercept_
        return predicted[:, 0] if self._one_target else predicted

    def _project(self, X: Matrix) -> np.ndarray:
        return _bridge.project(X, self._x_mean, self.x_rotations_ / self._x_std[:, None])

    def _scaled_targets(self, y: np.ndarray) -> np.ndarray:
        y = y.reshape(len(y), -1)
        if y.shape[1] != len(self.intercept_):
            raise InputError(f"y has {y.shape[1]} columns, but the fit had {len(self.intercept_)}.")
        return (y - self.intercept_) / self._y_std

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


def _feeds_another_step() -> bool:
    """Whether `fit_transform` was called for a step of a `Pipeline`, `FeatureUnion` or `ColumnTransformer`.

    Scripts unpack its result as a pair, and these call it in the same way but need a matrix. No value can be both.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("jaxlin.", "sklearn.", "imblearn.")):
        if frame.f_code.co_name == "_fit_transform_one":
            return True
        frame = frame.f_back
    return False
