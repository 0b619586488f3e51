"""The reducers."""

from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

import jaxlin
from jaxlin import _inputs
from jaxlin._errors import InputError
from jaxlin.sklearn import _bridge

_FLOATS = [np.float64, np.float32]


class _Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return _bridge.validate(self, X, reset=False)

    def _scores(self, Z: Any) -> np.ndarray:
        check_is_fitted(self)
        return check_array(Z, dtype=_FLOATS)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class PCA(_Reducer):
    """`sklearn.decomposition.PCA`, on `jaxlin.pca`: `components_` (k, d), with variances that divide by n - 1.

    Every `svd_solver` is accepted, and all give the exact answer. `n_components="mle"` is refused.
    """

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X (n, d)."""
        _bridge.refuse_unless(
            self, svd_solver=("auto", "full", "covariance_eigh", "arpack", "randomized"), whiten=(True, False)
        )
        X, wanted = _bridge.validate(self, X, reset=True, ensure_min_samples=2), self.n_components
        is_share = isinstance(wanted, Real) and not isinstance(wanted, Integral) and 0 < float(wanted) < 1
        count = None if is_share or wanted is None else _inputs.count(wanted, "n_components", high=min(X.shape))
        params, info = _bridge.fit(jaxlin.pca.fit, X, n_components=count, variance=wanted if is_share else None, ddof=1)
        self.mean_, self.components_ = params["mean"], params["components"]
        self.explained_variance_ = params["explained_variance"]
        self.explained_variance_ratio_ = params["explained_variance_ratio"]
        self.n_samples_, self.n_components_ = len(X), len(self.components_)
        self._n_features_out, self._scale = self.n_components_, params["scale"]
        self.singular_values_ = self._scale * (len(X) - 1) ** 0.5
        left = min(X.shape) - self.n_components_
        self.noise_variance_ = float(info.loss) * len(X) / (len(X) - 1) / left if left else 0.0
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The scores (n, k) of X (n, d)."""
        scores = (self._rows(X) - self.mean_) @ self.components_.T
        return scores / np.where(self._scale > 0, self._scale, np.inf) if self.whiten else scores

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The points (n, d) that have the scores X (n, k)."""
        return (self._scores(X) * (self._scale if self.whiten else 1)) @ self.components_ + self.mean_


class FastICA(_Reducer):
    """`sklearn.decomposition.FastICA`, on `jaxlin.ica`: `components_` (k, d) and `mixing_` (d, k).

    There are never more sources than the data's rank. `max_iter` allows 25 passes over the data each, and
    `n_iter_` counts those. A `tol` of 1e-4 or more gives jaxlin's default accuracy, which is higher than
    scikit-learn's. Only `whiten="unit-variance"` is supported.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: Any = "unit-variance",
        fun: str = "logcosh",
        max_iter: int = 200,
        tol: float = 1e-4,
        whiten_solver: str = "svd",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.max_iter = max_iter
        self.tol = tol
        self.whiten_solver = whiten_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X (n, d)."""
        _bridge.refuse_unless(
            self, whiten=("unit-variance",), whiten_solver=("svd", "eigh"), fun=("logcosh", "exp", "cube")
        )
        X = _bridge.validate(self, X, reset=True, ensure_min_samples=2)
        params, info = _bridge.fit(
            jaxlin.ica.fit,
            X,
            n_components=None
            if self.n_components is None
            else min(_inputs.count(self.n_components, "n_components"), *X.shape),
            contrast=self.fun,
            algorithm=self.algorithm,
            key=jax.random.key(check_random_state(self.random_state).randint(2**31 - 1)),
            # scikit-learn bounds 1 - cos(angle), which is half the square of the angle.
            tol=None if self.tol >= 1e-4 else min((2 * self.tol) ** 0.5, 3e-4 if X.dtype == np.float32 else 1e-5),
            max_iter=min(25 * _inputs.count(self.max_iter, "max_iter"), 2**31 - 1),
            allow_unconverged=True,
        )
        self.mean_, self.components_, self.mixing_ = params["mean"], params["unmixing"], params["mixing"]
        self.whitening_ = params["whitening"] / len(X) ** 0.5
        self.n_iter_, self._n_features_out = -(-int(info.n_iter) // 25), len(self.components_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The sources (n, k) of X (n, d)."""
        return (self._rows(X) - self.mean_) @ self.components_.T

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The data (n, d) that the sources X (n, k) mix into."""
        return self._scores(X) @ self.mixing_.T + self.mean_


class _Scores(NamedTuple):
    """A pair, as scikit-learn's PLS returns, which as an array is the scores of X."""

    x: Any
    y: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x, dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape


class PLSRegression(MultiOutputMixin, RegressorMixin, _Reducer):
    """`sklearn.cross_decomposition.PLSRegression`, on `jaxlin.pls`: `coef_` (m, d) and `x_weights_` (d, k).

    The weights are found exactly, so every `max_iter` and `tol` is met.
    """

    def __init__(
        self, n_components: int = 2, *, scale: bool = True, max_iter: int = 500, tol: float = 1e-6, copy: bool = True
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.copy = copy

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X (n, d) and y (n,) or (n, m)."""
        if y is None:
            raise InputError("PLSRegression requires y to be passed, but the target y is None.")
        X = _bridge.validate(self, X, reset=True, ensure_min_samples=2)
        y = check_array(y, input_name="y", dtype=X.dtype, ensure_2d=False)
        check_consistent_length(X, y)
        k = _inputs.count(self.n_components, "n_components", high=min(X.shape))
        params, _ = _bridge.fit(jaxlin.pls.fit, X, y.reshape(len(y), -1), n_components=k, scale=self.scale)
        bessel = (len(X) / (len(X) - 1)) ** 0.5 if self.scale else 1
        self._x_mean, self._x_std, self._y_std = (params["mean"], params["scale"] * bessel, params["y_scale"] * bessel)
        self.x_weights_, self.x_loadings_, self.x_rotations_ = (
            params[key].T for key in ("weights", "loadings", "rotations")
        )
        self.y_weights_ = self.y_loadings_ = params["y_loadings"].T
        self.y_rotations_ = np.linalg.pinv(self.y_loadings_).T
        self.coef_, self.intercept_ = params["w"].T, params["y_mean"]
        self.n_iter_, self._n_features_out, self._one_target = [1] * k, k, y.ndim == 1
        self.x_scores_ = self._project(X)
        # Each component's Y scores come from the Y that the earlier ones left.
        q, T = self.y_loadings_, self.x_scores_
        lengths = (q**2).sum(0)
        self.y_scores_ = (self._scaled_targets(y) @ q - T @ np.triu(q.T @ q, 1)) / np.where(lengths > 0, lengths, 1)
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """The scores (n, k) of X (n, d), and with y (n, ...) also its scores."""
        scores = self._project(self._rows(X))
        return (
            scores
            if y is None
            else (scores, self._scaled_targets(check_array(y, dtype=_FLOATS, ensure_2d=False)) @ self.y_rotations_)
        )

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the scores (n, k) of X and of y. The next step of a `Pipeline` sees those of X."""
        return _Scores(*self.fit(X, y).transform(X, y))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The points (n, d) that have the scores X (n, k)."""
        return self._scores(X) @ self.x_loadings_.T * self._x_std + self._x_mean

    def predict(self, X: Any) -> np.ndarray:
        """Predictions (n,) or (n, m) for X (n, d)."""
        predicted = (self._rows(X) - self._x_mean) @ self.coef_.T + self.intercept_
        return predicted[:, 0] if self._one_target else predicted

    def _project(self, X: np.ndarray) -> np.ndarray:
        return (X - self._x_mean) @ (self.x_rotations_ / self._x_std[:, None])

    def _scaled_targets(self, y: np.ndarray) -> np.ndarray:
        return (y.reshape(len(y), -1) - self.intercept_) / self._y_std

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags
